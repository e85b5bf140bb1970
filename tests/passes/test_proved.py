"""A rewrite relies on no declared shape, no rounded size and no point on which runtimes and the standard differ."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import graphkit
from graphkit.passes.decompose import Decompose
from graphkit.passes.fold_constants import FoldConstants
from graphkit.passes.infer_shapes import InferShapes
from graphkit.passes.simplify import Simplify
from tests.helpers import parsed, random, rewritten, run_onnx
from tests.passes.rules.checking import assert_same_results, ops

SQUEEZED = """g (float[batch,4,2,2] x) => (float[3] y) <float[4] s> {
    p = GlobalAveragePool(x) f = Flatten(p) s = Squeeze(f) y = MatMul(s, w) }"""
AFTER_PLUGIN = (
    """g (float[n,4] x) => (y, size) <float[1,4] p> { p = acme.Plugin(x) size = Shape(p) y = MatMul(p, w) }"""
)


def floats(*numbers):
    return np.array(numbers, np.float32)


def same_after_simplify(model, *shapes):
    result, _ = rewritten(model, InferShapes(), Simplify())
    for shape in shapes:
        feeds = {"x": random(*shape)}
        assert_same_results(run_onnx(model, feeds), run_onnx(result, feeds))
    return result


def test_the_shape_of_an_export_at_batch_1_is_not_believed():
    text = "g (float[batch,4,2,2] x) => (float[4] y) { p = GlobalAveragePool(x) f = Flatten(p) y = Squeeze(f) }"
    same_after_simplify(parsed(text), (1, 4, 2, 2), (3, 4, 2, 2))


def test_costs_reject_a_declaration_that_loses_the_batch():
    report = graphkit.analyze(parsed(SQUEEZED, w=random(4, 3)))
    assert report.status == "symbolic" and str(report.total()) == "12*batch" and not report.declared_shapes()
    assert report.assumptions() == report.to_dict()["assumptions"] and "Squeeze" in report.assumptions()[0]
    assert "assumes that Squeeze" in " ".join(str(report).split())
    assert not graphkit.analyze(parsed(SQUEEZED, w=random(4, 3)), dims={"batch": 1}).assumptions()
    assert graphkit.analyze(parsed(SQUEEZED, w=random(4, 3)), dims={"batch": 5}).total() == 5 * 4 * 3


@pytest.mark.parametrize("rest", ["y = Concat<axis=0>(s, v)", "t = Transpose(s) y = MatMul(t, w)"])
def test_no_rank_is_assumed_that_contradicts_the_model_or_forces_a_size(rest):
    model = parsed(f"g (float[batch,4] x) => (y) {{ s = Squeeze(x) {rest} }}", v=random(2), w=random(4, 3))
    run_onnx(model, {"x": random(1, 4)})
    report = graphkit.analyze(model)
    assert report.status == "incomplete" and not report.assumptions() and not report.costs.solved


def test_an_assumed_rank_reaches_no_rewrite():
    model = parsed("g (float[batch,1,4] x) => (y) { s = Squeeze(x) d = Shape(s) y = Size(d) }")
    same_after_simplify(model, (1, 1, 4), (3, 1, 4))


def test_a_declared_shape_informs_costs_which_say_so_and_no_rewrite():
    model = parsed(AFTER_PLUGIN, domains={"acme": 1}, w=random(4, 3))
    assert "Shape" in ops(rewritten(model, Simplify())[0])
    report = graphkit.analyze(model)
    assert report.total() == 12
    assert report.declared_shapes() == report.to_dict()["declared_shapes"] == ["p"]
    assert "the file declares for 'p'" in " ".join(str(report).split())
    assert graphkit.analyze(rewritten(model, Simplify())[0]).total() == 12


@pytest.mark.parametrize(
    "resize",
    [
        "s = Shape(x) f = Cast<to=1>(s) goal = Where(last, hundred, f) k = Div(goal, f) r = Resize(x, , k)",
        "s = Shape<start=1>(x) f = Cast<to=1>(s) q = Div(hundred, f) k = Concat<axis=0>(one, q) r = Resize(x, , k)",
    ],
)
def test_a_size_from_a_computed_scale_is_not_folded(resize):
    text = f"g (float[1,L] x) => (y) {{ {resize} y = Shape(r) }}"
    model = parsed(text, hundred=floats(100), one=floats(1), last=np.array([False, True]))
    assert run_onnx(model, {"x": random(1, 97)})[0].tolist() == [1, 99]
    same_after_simplify(model, (1, 97), (1, 50))


@pytest.mark.parametrize("steps", ["a = Mul(f, tenth) b = Div(a, tenth)", "a = Add(f, tenth) b = Sub(a, tenth)"])
def test_float_arithmetic_on_a_size_does_not_cancel(steps):
    text = f"g (float[N] x) => (y) {{ n = Size(x) f = Cast<to=1>(n) {steps} k = Cast<to=7>(b) y = Sub(k, n) }}"
    result = same_after_simplify(parsed(text, tenth=np.float32(0.1)), *((size,) for size in range(1, 30)))
    assert "Sub" in ops(result)


def test_exact_float_arithmetic_on_a_size_is_still_used():
    text = """g (float[N] x) => (y) { n = Size(x) f = Cast<to=1>(n) q = Div(f, seven) d = Floor(q) a = Cast<to=7>(d)
        b = Div(n, whole) y = Sub(a, b) }"""
    model = parsed(text, seven=np.float32(7), whole=np.int64(7))
    assert ops(same_after_simplify(model, (6,), (7,), (50,))).count("Div") == 1


@pytest.mark.parametrize(
    ("shape", "nodes", "stored"),
    [
        ((1, 1, 8), 'r = MaxPool<kernel_shape=[3], dilations=[2], auto_pad="SAME_UPPER">(x)', {}),
        ((2, 3), "q = SplitToSequence<keepdims=0>(x, a) r = SequenceAt(q, a)", {"a": np.int64(1)}),
        ((1,), "r = Range(a, b, a)", {"a": np.float32(0.1), "b": np.float32(0.4)}),
        ((1, 3), "r = Resize(x, , a)", {"a": floats(1, 7 / 3)}),
        ((5,), "r = Slice(x, a, b, , a)", {"a": np.array([-1]), "b": np.array([2**63 - 1])}),
        ((1, 3), "r = Squeeze(x, a)", {"a": np.array([], np.int64)}),
    ],
    ids=["pool", "split", "range", "resize", "slice", "squeeze"],
)
def test_a_size_on_which_the_standard_and_the_runtime_differ_is_not_folded(shape, nodes, stored):
    model = parsed(f"g (float{list(shape)} x) => (y) {{ {nodes} y = Shape(r) }}", **stored)
    assert "Shape" in ops(same_after_simplify(model, shape))


@pytest.mark.parametrize(
    ("declared", "target", "shapes"),
    [
        ("1,2,B", "rest, c", [(1, 2, 0), (1, 2, 3)]),
        ("A,4,B", "a, c, four", [(0, 4, 0), (0, 4, 2), (2, 4, 3)]),
    ],
)
def test_a_computed_size_of_0_stands_for_the_inputs(declared, target, shapes):
    text = f"""g (float[{declared}] x) => (y, size) {{ a = Shape<end=1>(x) c = Shape<start=2>(x)
        target = Concat<axis=0>({target}) y = Reshape(x, target) size = Shape<start=1, end=2>(y) }}"""
    same_after_simplify(parsed(text, rest=np.array([-1]), four=np.array([4])), *shapes)


def test_a_size_of_0_at_which_the_model_cannot_run_costs_no_simplification():
    text = """g (float[B,S,4] x) => (y) { s = Shape(x) flat = Reshape(x, rows) r = Relu(flat) back = Reshape(r, s)
        sum = Add(back, x) same = Shape(back) y = Expand(sum, same) }"""
    assert "Expand" not in ops(same_after_simplify(parsed(text, rows=np.array([-1, 4])), (2, 3, 4)))


def test_a_batch_norm_is_not_fused_into_a_gemm_of_rank_3():
    text = "g (float[2,3,3] x) => (y) { g = Gemm(x, w) y = BatchNormalization(g, a, a, a, v) }"
    model = parsed(text, 29, w=random(3, 3), a=random(3), v=floats(1, 2, 3))
    assert ops(rewritten(model, Simplify())[0]) == ["Gemm", "BatchNormalization"]


def test_an_opset_from_the_future_is_left_alone():
    model = parsed("g (float[2] x) => (y) { a = Neg(w) b = Identity(x) y = Add(a, b) }", 99, w=random(2))
    assert ops(rewritten(model, Simplify())[0]) == ["Neg", "Identity", "Add"]


@pytest.mark.parametrize(
    ("declared", "expected"), [("1,T", ["W", 1, 4]), ("1,1,4", ["W", 1, 4]), ("T,2,4", ["T", 1, 4])]
)
def test_a_wrong_declared_output_is_corrected(declared, expected):
    text = f"""g (float[W,4] x) => (float[{declared}] y) {{
        n = Shape<end=1>(x) m = Abs(n) target = Concat<axis=0>(m, rest) y = Reshape(x, target) }}"""
    result, _ = rewritten(parsed(text, rest=np.array([1, 4])), Simplify())
    onnx.checker.check_model(result, full_check=True)
    assert [dim.dim_param or dim.dim_value for dim in result.graph.output[0].type.tensor_type.shape.dim] == expected


def with_hidden_uses():
    """Only `a` and `y` are needed by a node."""
    text = "g (float[2] x) => (y) { a = Identity(x) spare = Neg(x) k = Neg(w) y = Add(a, k) }"
    return parsed(text, domains={"acme": 1}, w=random(2), scale=floats(1), twin=floats(1))


def names_in(model):
    return {*(name for node in model.graph.node for name in node.output), *(w.name for w in model.graph.initializer)}


@pytest.mark.parametrize("rewrite", [Simplify(), FoldConstants()], ids=lambda each: each.name)
def test_tensors_that_only_a_list_of_bodies_reads_are_kept(rewrite):
    model = with_hidden_uses()
    reads = helper.make_node("Sum", ["a", "spare", "scale"], ["inner"])
    body = helper.make_graph([reads], "body", [], [onnx.ValueInfoProto(name="inner")])
    model.graph.node.append(helper.make_node("Switch", ["x"], ["z"], domain="acme", cases=[body, body]))
    model.graph.output.append(helper.make_tensor_value_info("z", TensorProto.FLOAT, [2]))
    result, _ = rewritten(model, rewrite)
    bodies = result.graph.node[-1].attribute[0].graphs
    assert len(bodies) == 2 and all(set(each.node[0].input) <= {"x", *names_in(result)} for each in bodies)


@pytest.mark.parametrize("rewrite", [Simplify(), FoldConstants(), Decompose()], ids=lambda each: each.name)
def test_annotated_tensors_are_kept(rewrite):
    model = with_hidden_uses()
    annotation = model.graph.quantization_annotation.add(tensor_name="a")
    annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="scale")
    annotation.quant_parameter_tensor_names.add(key="ZERO_POINT_TENSOR", value="twin")
    assert {"a", "scale", "twin"} <= names_in(rewritten(model, rewrite)[0])


def test_what_training_reads_is_kept_and_what_it_updates_is_no_constant():
    model = with_hidden_uses()
    info = model.training_info.add()
    step = helper.make_node("Mul", ["spare", "scale"], ["new_w"])
    info.algorithm.CopyFrom(helper.make_graph([step], "step", [], [onnx.ValueInfoProto(name="new_w")]))
    info.update_binding.add(key="w", value="new_w")
    result, _ = rewritten(model, Simplify())
    assert {"spare", "scale", "w"} <= names_in(result)
    assert ["w"] in [list(node.input) for node in result.graph.node]


def test_a_constant_mask_is_folded_through_a_tensor_that_is_too_large_to_store():
    text = """g (float[1,1,25,34] x) => (y) { mask = ConstantOfShape(full)
        small = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(mask, , , sizes)
        rows = CumSum(small, axis) y = Add(x, rows) }"""
    model = parsed(text, full=np.array([1, 1, 800, 1066]), sizes=np.array([1, 1, 25, 34]), axis=np.int64(2))
    model.graph.node[0].attribute.append(helper.make_attribute("value", numpy_helper.from_array(floats(1))))
    assert ops(same_after_simplify(model, (1, 1, 25, 34))) == ["Add"]
