"""Every kind of graph comes out with valid types and few Casts."""

import numpy as np
import onnx
import pytest

from graphkit.errors import GraphkitWarning, UsageError
from tests.helpers import parsed, random, run_onnx
from tests.passes.precision.judging import BFLOAT16, FLOAT, FLOAT16, W, casts, converted, nodes, product_types, types

X = {"x": random(4, 16, seed=7)}


def model_of(body, outputs="float[4,16] y", inputs="", opset=18, **stored):
    return parsed(f"g (float[4,16] x {inputs}) => ({outputs}) {{ {body} }}", opset, w=W, **stored)


GRAPHS = {  # each with the Casts that it needs
    "plain": ("h = MatMul(x, w) y = Relu(h)", 2),
    "idle casts": ("a = Cast<to=1>(x) h = MatMul(a, w) b = Cast<to=1>(h) y = Relu(b)", 2),
    "cast like": ("k = Constant<value_float=2.0>() h = MatMul(x, w) c = CastLike(k, h) y = Mul(h, c)", 2),
    "a 16-bit part": ("h = MatMul(x, w) a = Cast<to=10>(h) b = Relu(a) c = Cast<to=1>(b) y = Tanh(c)", 2),
    "a double part": ("h = MatMul(x, w) a = Cast<to=11>(h) b = Neg(a) c = Cast<to=1>(b) y = Tanh(c)", 4),
    "filled": ("h = MatMul(x, w) s = Shape(h) f = ConstantOfShape<value=float[1]{0.5}>(s) y = Add(h, f)", 2),
    "zeros": ("h = MatMul(x, w) s = Shape(h) f = ConstantOfShape(s) y = Max(h, f)", 2),
    "eye": ("e = EyeLike(w) v = Add(w, e) y = MatMul(x, v)", 2),
    "bounds": ("l = Constant<value_float=-3.4e38>() h = MatMul(x, w) y = Clip(h, l)", 2),
    "layer norm": ("s = ReduceMax<keepdims=0>(w, zero) h = MatMul(x, w) y = LayerNormalization(h, s)", 2),
    "sequence": ("h = MatMul(x, w) s = SequenceConstruct(h, h) t = SequenceAt(s, first) y = Relu(t)", 2),
    "empty sequence": (
        "e = SequenceEmpty() h = MatMul(x, w) s = SequenceInsert(e, h) y = ConcatFromSequence<axis=0>(s)", 2
    ),
    "branches": (
        """h = MatMul(x, w) m = ReduceSum<keepdims=0>(h) z = Constant<value_float=0.0>() c = Greater(m, z)
        y = If(c) <then_branch = a () => (float[4,16] p) { p = MatMul(h, w) },
                   else_branch = b () => (float[4,16] q) { q = Neg(h) }>""", 2,
    ),
    "loop": (
        """h = MatMul(x, w) go = Constant<value=bool{1}>()
        s, all = Loop(three, go, h) <body = b (int64 i, bool c, float[4,16] old) =>
            (bool d, float[4,16] new, float[4,16] each) {
            d = Identity(c) p = MatMul(old, w) new = Add(p, h) each = Relu(p) }>
        y = Tanh(s)""", 2,
    ),
    "scan": (
        """h = MatMul(x, w) start = ReduceMax<keepdims=0>(h, zero)
        last, y = Scan(start, h) <num_scan_inputs=1, body = b (float[16] old, float[16] row) =>
            (float[16] new, float[16] each) { new = Add(old, row) each = MatMul(new, w) }>""", 2,
    ),
}  # fmt: skip
INTEGERS = {"zero": np.int64([0]), "first": np.int64(0), "three": np.int64(3)}


@pytest.mark.parametrize("name", GRAPHS)
def test_float16_needs_only_these_casts(name):
    body, needed = GRAPHS[name]
    result, _ = converted(model_of(body, **INTEGERS), X)
    assert casts(result) == needed
    assert product_types(result) == {FLOAT16}


@pytest.mark.parametrize("name", GRAPHS)
def test_bfloat16_is_valid(name):
    result, log = converted(model_of(GRAPHS[name][0], **INTEGERS), None, "bfloat16", tolerance=0.05)
    assert product_types(result) == {BFLOAT16}
    assert "relative error" in log


def test_an_output_that_is_also_read_inside():
    result, _ = converted(model_of("h = MatMul(x, w) y = Relu(h)", "float[4,16] y, float[4,16] h"), X)
    assert [each.name for each in result.graph.output] == ["y", "h"]
    assert casts(result) == 3


def test_a_weight_is_shared_by_a_kept_and_a_converted_node():
    model = model_of("[a] h = MatMul(x, w) [b] y = MatMul(h, w)")
    result, log = converted(model, X, keep="b")
    assert sorted(each.data_type for each in result.graph.initializer) == [FLOAT, FLOAT16]
    assert "float32 for the option `keep`: 1 node (1 MatMul): b" in log


def test_keep_takes_operators_and_modules_and_refuses_other_names():
    model = model_of('["/body/MatMul"] h = MatMul(x, w) ["/head/inner/Relu"] r = Relu(h) ["/Tanh"] y = Tanh(r)')
    assert types(converted(model, X, keep=("head", "Tanh"))[0])["r"] == FLOAT
    with pytest.raises(UsageError, match="Did you mean 'Tanh'"):
        converted(model, X, keep="Tanhh")


def test_data_moves_in_float32_only_between_kept_nodes():
    model = model_of("a = Transpose(x) b = Transpose(a) h = MatMul(b, w) r = Relu(h) t = Identity(r) y = Tanh(t)")
    found = types(converted(model, X, keep=("Relu", "Tanh"))[0])
    assert (found["a"], found["b"], found["t"]) == (FLOAT16, FLOAT16, FLOAT)


def test_inputs_outputs_and_overridable_initializers():
    model = model_of("y = MatMul(x, w)", inputs=", float[16,16] w")
    result, log = converted(model, X)
    assert result.graph.input == model.graph.input
    assert "also inputs stay float32" in log
    result, _ = converted(model, None, keep_io=False)
    assert set(types(result).values()) == {FLOAT16}
    np.testing.assert_allclose(run_onnx(result, {"x": X["x"].astype(np.float16)})[0], X["x"] @ W, atol=0.01)


@pytest.mark.parametrize("opset", [11, 13, 19])
def test_resize_keeps_exact_scales(opset):
    text = """g (float[1,1,4,16] x) => (float[1,1,4,?] y) {
        h = MatMul(x, w) s = Mul(a, a) y = Resize(h, roi, s) }"""
    model = parsed(text, opset, w=W, a=np.float32([1, 1, 1, 1.4142]), roi=np.float32([]))
    result, _ = converted(model, {"x": random(1, 1, 4, 16)})
    assert types(result)["s"] == FLOAT


@pytest.mark.parametrize("opset", [13, 19, 21, 23])
def test_quantized_weights(opset):
    stored = {"q": np.rint(W * 100).clip(-127, 127).astype(np.int8), "scale": np.float32(0.01)}
    model = model_of("v = DequantizeLinear(q, scale) y = MatMul(x, v)", opset=opset, **stored)
    result, _ = converted(model, None)
    assert product_types(result) == {FLOAT16}
    assert types(result)["q"] == onnx.TensorProto.INT8
    np.testing.assert_allclose(run_onnx(result, X)[0], run_onnx(model, X)[0], atol=0.01)


@pytest.mark.parametrize("draw", ["RandomNormalLike<seed=1.0>(h)", "RandomUniform<seed=1.0, shape=[4,16]>()"])
def test_generators_draw_what_they_drew(draw):
    model = model_of(f"h = MatMul(x, w) n = {draw} y = Add(h, n)")
    result, _ = converted(model, None)
    np.testing.assert_allclose(run_onnx(result, X)[0], run_onnx(model, X)[0], atol=0.01)


def test_a_function_is_called_in_both_types():
    text = """g (float[4,16] x) => (float[4,16] y) { [one] h = mine.Layer(x, w) [two] y = mine.Layer(h, w) }
        <domain: "mine", opset_import: ["": 18]> Layer (a, b) => (c) {
            k = Constant<value_float=0.5>() p = MatMul(a, b) c = Mul(p, k) }"""
    result, log = converted(parsed(text, domains={"mine": 1}, w=W), X, keep="two")
    assert product_types(result) == {FLOAT, FLOAT16}
    assert "inlined" in log


def test_a_contrib_operator_follows_the_runtimes_schema():
    text = "g (float[4,16] x) => (float[4,16] y) { h = MatMul(x, w) y = com.microsoft.FastGelu(h) }"
    model = parsed(text, domains={"com.microsoft": 1}, w=W)
    result, _ = converted(model, None)
    assert [node.op_type for node in nodes(result.graph)] == ["Cast", "MatMul", "FastGelu", "Cast"]
    np.testing.assert_allclose(run_onnx(result, X)[0], run_onnx(model, X)[0], atol=0.01)


def test_a_plugin_stays_in_float32_and_nothing_is_measured():
    text = "g (float[4,16] x) => (float[4,16] y) { h = MatMul(x, w) y = mine.Magic(h) }"
    with pytest.warns(GraphkitWarning, match="nothing was measured"):
        result, log = converted(parsed(text, domains={"mine": 1}, w=W), None)
    assert [node.op_type for node in nodes(result.graph)] == ["Cast", "MatMul", "Cast", "Magic"]
    assert "nothing was measured" in log


def test_bfloat16_raises_the_opset_for_conv_unless_that_is_forbidden():
    model = parsed("g (float[1,4,8,8] x) => (float[1,4,6,6] y) { y = Conv(x, k) }", 11, 7, k=random(4, 4, 3, 3))
    result, log = converted(model, None, "bfloat16")
    assert result.opset_import[0].version == 22
    assert product_types(result) == {BFLOAT16}
    assert "opset raised from 11 to 22, for Conv" in log
    assert "lacks bfloat16 kernels" in log
    result, log = converted(model, None, "bfloat16", opset=17)
    assert product_types(result) == {FLOAT}
    assert "only 0.0% of the MACs" in log
