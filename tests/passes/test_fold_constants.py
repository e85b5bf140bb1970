import numpy as np
import onnx
import pytest

import graphkit
from graphkit.formats.onnx.writer import whole_proto
from graphkit.passes.fold_constants import FoldConstants
from graphkit.passes.infer_shapes import InferShapes
from tests.helpers import parsed, random, rewritten, run_onnx

FLATTEN = """g (float[N,3,4] x) => (float[N,12] y) {
    s = Shape(x) n = Gather(s, first) target = Concat <axis = 0> (n, rest) r = Reshape(x, target) y = Relu(r) }"""
FLATTEN_STORED = {"first": np.array([0]), "rest": np.array([-1])}


def folded(model, feeds, fold=None, **load_options):
    """The operators that are left and the log's notes, once the outputs are seen to be the same."""
    written, result = rewritten(model, InferShapes(), fold or FoldConstants(), **load_options)
    onnx.checker.check_model(written, full_check=True)
    for old, new in zip(run_onnx(model, feeds), run_onnx(written, feeds), strict=True):
        np.testing.assert_allclose(new, old, rtol=1e-5, atol=1e-6, strict=True)
    return [node.op_type for node in written.graph.node], " ".join(result.steps[1].notes)


def test_shape_arithmetic_folds_once_shapes_are_given():
    model, feeds = parsed(FLATTEN, **FLATTEN_STORED), {"x": random(5, 3, 4)}
    assert folded(model, feeds, dims={"N": 5})[0] == ["Reshape", "Relu"]
    assert folded(model, feeds)[0] == ["Shape", "Gather", "Concat", "Reshape", "Relu"]


def test_weights_are_folded_through_operators_without_a_value_rule():
    model = parsed(
        "g (float[1,40] x) => (float[1,50] y) { e = Exp(w) t = Transpose(e) y = MatMul(x, t) }", w=random(50, 40)
    )
    assert folded(model, {"x": np.abs(random(1, 40))}, FoldConstants(max_bytes=0))[0] == ["MatMul"]


@pytest.mark.parametrize(
    ("fold", "left", "note"),
    [
        (FoldConstants(), ["Add"], ""),
        (FoldConstants(max_bytes=1000), ["Expand", "Neg", "Add"], "max_bytes"),
        (FoldConstants(max_tensor_bytes=1000), ["Expand", "Neg", "Add"], "max_tensor_bytes"),
        (FoldConstants(skip=("neg",)), ["Neg", "Add"], ""),
    ],
)
def test_limits(fold, left, note):
    text = "g (float[1] x) => (float[64,64] y) { e = Expand(w, s) n = Neg(e) y = Add(x, n) }"
    ops, notes = folded(parsed(text, w=random(64), s=np.array([64, 64])), {"x": random(1)}, fold)
    assert ops == left and note in notes


def test_a_constant_output_keeps_its_name():
    model = parsed("g (float[2,3] x) => (int64[2] shape, float[2,3] y) { shape = Shape(x) y = Neg(x) }")
    assert folded(model, {"x": random(2, 3)})[0] == ["Constant", "Neg"]


def test_an_overridable_initializer_is_folded_only_on_request():
    model = parsed("g (float[4] x, float[4] w) => (float[4] y) { n = Neg(w) y = Add(x, n) }", w=random(4))
    ops, notes = folded(model, {"x": random(4), "w": random(4, seed=1)})
    assert ops == ["Neg", "Add"] and "freeze_initializers" in notes
    assert folded(model, {"x": random(4)}, FoldConstants(freeze_initializers=True)) == (["Add"], "")


def test_an_overridable_shape_is_not_trusted():
    model = parsed("g (float[6] x, int64[2] s) => (int64[2] y) { r = Reshape(x, s) y = Shape(r) }", s=np.array([2, 3]))
    assert folded(model, {"x": random(6), "s": np.array([-1, 2])})[0] == ["Reshape", "Shape"]
    assert graphkit.analyze(model).to_dict()["tensors"]["r"]["shape"] == [2, 3]


def test_a_test_for_an_empty_input_stays():
    model = parsed("g (float[N] x) => (bool y) { n = Size(x) y = Equal(n, zero) }", zero=np.array(0))
    assert folded(model, {"x": random(0)})[0] == ["Size", "Equal"]


def test_ir_3_lists_every_initializer_as_an_input():
    text = """g (float[4] x, bool c, float[4] w) => (float[4] y) {
        y = If(c) <then_branch = t () => (float[4] r) { n = Neg(w) r = Add(x, n) },
                   else_branch = e () => (float[4] r) { n = Abs(w) r = Add(x, n) }> }"""
    model = parsed(text, opset=8, ir_version=3, w=random(4))
    for taken in (True, False):
        folded(model, {"x": random(4), "c": np.array(taken)})
    written, _ = rewritten(model, FoldConstants())
    assert written.ir_version == 3
    assert [len(branch.g.node) for branch in written.graph.node[0].attribute] == [1, 1]


def test_a_loop_body_is_folded_only_where_every_trip_agrees():
    text = """g (float[1] x) => (float[?] y) {
        y = Loop(trips, , x) <body = b (int64 i, bool go, float[?] s) => (bool more, float[?] longer) {
            more = Identity(go) n = Shape(s) f = Cast <to = 1> (n) k = Neg(w) t = Add(f, k)
            longer = Concat <axis = 0> (s, t) }> }"""
    model = parsed(text, trips=np.array(3), w=random(1))
    folded(model, {"x": random(1)})
    body = rewritten(model, FoldConstants())[0].graph.node[0].attribute[0].g
    assert {"Shape"} == {"Shape", "Neg"} & {node.op_type for node in body.node}


def test_an_unknown_operator_with_constant_inputs_is_left_alone():
    graph = graphkit.load(parsed("g (float[4] x) => (float[4] y) { k = Mystery(w) y = Add(x, k) }", w=random(4)))
    assert graphkit.Pipeline.from_yaml("profile").run(graph).after.status == "incomplete"
    assert [node.op_type for node in whole_proto(graph).graph.node] == ["Mystery", "Add"]


@pytest.mark.parametrize(("op", "left"), [("Identity", []), ("Transpose", ["Transpose"])])
def test_a_shared_weight_is_not_stored_twice(op, left):
    text = f"g (float[1,4] x) => (float[1,4] y) {{ v = {op}(w) h = MatMul(x, v) y = MatMul(h, w) }}"
    model = parsed(text, w=random(4, 4))
    assert folded(model, {"x": random(1, 4)})[0] == [*left, "MatMul", "MatMul"]
    assert rewritten(model, FoldConstants())[1].after.total(metric="params") == 16


def test_a_folded_name_does_not_clash_with_one_in_an_earlier_body():
    text = """g (float[4] x, bool c) => (float[4] z) {
        y = If(c) <then_branch = t () => (float[4] r) { k = Neg(x) r = Abs(k) },
                   else_branch = e () => (float[4] r) { r = Relu(x) }>
        k = Neg(w) z = Add(y, k) }"""
    assert folded(parsed(text, w=random(4)), {"x": random(4), "c": np.array(True)})[0] == ["If", "Add"]


def test_a_shared_constant_that_meets_no_activation_is_folded():
    text = """g (float[4,4] x) => (float[4,4] y) {
        a = Unsqueeze(w, zero) b = Unsqueeze(w, one) mask = Sub(a, b) y = Add(x, mask) }"""
    model = parsed(text, w=random(4), zero=np.array([0]), one=np.array([1]))
    assert folded(model, {"x": random(4, 4)}) == (["Add"], "")


@pytest.mark.parametrize(
    ("product", "fold", "note"),
    [("MatMul(w, v)", FoldConstants(), "MACs"), ("Add(w, v)", FoldConstants(max_tensor_bytes=2 << 20), "too large")],
)
def test_a_fold_that_takes_too_much_time_or_memory(product, fold, note):
    text = f"g (float[1] x) => (float[700,700] y) {{ k = {product} y = Add(x, k) }}"
    ops, notes = folded(parsed(text, w=random(700, 700), v=random(700, 700, seed=1)), {"x": random(1)}, fold)
    assert len(ops) == 2 and note in notes


def test_a_size_that_floats_divide_and_multiply_again_is_not_taken_for_itself():
    text = """g (float[N] x) => (bool y) {
        n = Size(x) f = Cast <to = 1> (n) d = Div(f, k) m = Mul(d, k) back = Cast <to = 7> (m) y = Equal(back, n) }"""
    assert "Equal" in folded(parsed(text, k=np.float32(41)), {"x": random(1)})[0]


def test_a_constant_mask_is_resized_with_all_that_follows_it():
    text = """g (float[1,1,25,34] x) => (float[1,1,25,34] y) {
        r = Resize<mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor">(mask, , , sizes)
        c = CumSum(r, axis) y = Add(x, c) }"""
    mask = np.tri(800, 1066, dtype=np.float32)[None, None]
    model = parsed(text, mask=mask, sizes=np.int64([1, 1, 25, 34]), axis=np.int64(2))
    assert folded(model, {"x": random(1, 1, 25, 34)})[0] == ["Add"]
