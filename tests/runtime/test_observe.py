"""What one run on real inputs adds to the costs."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import graphkit
from graphkit.errors import GraphkitWarning
from graphkit.passes.annotate_costs import AnnotateCosts
from graphkit.passes.fold_constants import FoldConstants
from graphkit.passes.infer_shapes import InferShapes
from graphkit.runtime.session import Session
from tests.helpers import parsed, random, rewritten, run_onnx

W = random(1, 4)
X = np.array([3, 0, 0, 1, 2, 0], np.float32)


def picking(x, y):
    """Four MACs for each element of `x` that is not zero."""
    return f"{y}i = NonZero({x}) {y}t = Transpose({y}i) {y}f = Cast<to=1>({y}t) {y} = MatMul({y}f, w)"


def picker(**options):
    return parsed(f"g (float[N] x) => (float[?,4] y) {{ {picking('x', 'y')} }}", w=W, **options)


def exact_macs(model, **feeds):
    report = graphkit.analyze(model, inputs=feeds).to_dict()
    assert report["status"] == "exact", (report["symbols"], report["uncounted"])
    return report["totals"]["macs"]


@pytest.mark.parametrize(("opset", "ir_version"), [(9, 4), (13, 7), (21, 10)])
def test_a_size_from_data_is_observed(opset, ir_version):
    model = picker(opset=opset, ir_version=ir_version)
    assert [exact_macs(model, x=x) for x in (X, 0 * X)] == [3 * 4, 0]


@pytest.mark.parametrize(("x", "macs"), [(X, 3 * 4), (X / 100, 6 * 4), (-X, 0)])
def test_sizes_within_nested_branches_are_observed(x, macs):
    model = parsed(
        f"""g (float[N] x) => (float[?,4] y) {{
        sum = ReduceSum<keepdims=0>(x) positive = Greater(sum, zero) large = Greater(sum, one)
        y = If(positive) <else_branch = a () => (float[?,4] p) {{ p = Identity(w) }},
                          then_branch = b () => (float[?,4] q) {{
            q = If(large) <then_branch = c () => (float[?,4] r) {{ {picking("x", "r")} }},
                           else_branch = d () => (float[?,4] s) {{ u = Add(x, one) {picking("u", "s")} }}> }}> }}""",
        w=W,
        zero=np.float32(0),
        one=np.float32(1),
    )
    assert exact_macs(model, x=x) == macs


DRAINING = f"""Loop("", yes, {{0}}) <body = b (int64 i, bool c, float[?] h) => (bool c2, float[?] h2, float top) {{{{
    {picking("h", "p")} less = Sub(h, one) h2 = Relu(less) top = ReduceMax<keepdims=0>(h2) c2 = Cast<to=9>(top) }}}}>"""
NUMBERS = {"w": W, "yes": np.True_, "one": np.float32(1)}


def test_a_loop_is_observed_trip_by_trip():
    model = parsed(f"g (float[N] x) => (float[?] y) {{ rest, y = {DRAINING.format('x')} }}", **NUMBERS)
    assert exact_macs(model, x=X) == (3 + 2 + 1) * 4
    assert graphkit.analyze(model, inputs={"x": X}).to_dict()["tensors"]["y"]["shape"] == [3]


def test_an_inner_loop_may_take_other_trips_each_time():
    model = parsed(
        f"""g (float[N] x) => (float[?] y) {{
        y = Loop(two, yes, x) <body = o (int64 j, bool d, float[?] k) => (bool d2, float[?] k2) {{
            rest, tops = {DRAINING.format("k")} k2 = Add(k, k) d2 = Identity(d) }}> }}""",
        two=np.int64(2),
        **NUMBERS,
    )
    assert exact_macs(model, x=X) == (X.sum() + 2 * X.sum()) * 4


def test_each_call_of_a_local_function_is_observed():
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    model = parsed(
        f"""g (float[N] x) => (float[?,4] y) {{
            a = local.Outer<by=1.0>(x, w) b = local.Outer<by=2.0>(x, w) y = Concat<axis=0>(a, b) }}
        {header} Outer<by>(x, w) => (y) {{
            c = Constant<value_float: float = @by>() less = Sub(x, c) r = Relu(less) y = local.Inner(r, w) }}
        {header} Inner(x, w) => (y) {{ {picking("x", "y")} }}""",
        domains={"local": 1},
        w=W,
    )
    assert exact_macs(model, x=X) == (2 + 1) * 4


def test_boxes_decide_the_samples_of_a_roi_align():
    model = parsed(
        """g (float[1,3,16,16] x, float[1,4] boxes) => (y) {
        y = RoiAlign<output_height=2, output_width=2>(x, boxes, batch) }""",
        batch=np.array([0]),
    )
    feeds = {"x": random(1, 3, 16, 16), "boxes": np.array([[0, 0, 8, 4]], np.float32)}
    assert graphkit.analyze(model, inputs=feeds).total(metric="flops") == 3 * (8 * 4) * 8


def test_noise_that_decides_a_size_is_the_same_each_time():
    model = parsed(f"g (float[N] x) => (y) {{ n = RandomNormalLike(x) r = Relu(n) {picking('r', 'y')} }}", w=W)
    assert len({exact_macs(model, x=np.zeros(5000, np.float32)) for _ in range(3)}) == 1


def test_what_was_observed_is_not_written():
    written, _ = rewritten(picker(), AnnotateCosts(), FoldConstants(), InferShapes(), inputs={"x": X})
    assert {entry.key: entry.value for entry in written.metadata_props}["graphkit.macs"] == "12"
    assert [node.op_type for node in written.graph.node] == [node.op_type for node in picker().graph.node]
    for declared in (*written.graph.value_info, *written.graph.output):
        assert 3 not in [dim.dim_value for dim in declared.type.tensor_type.shape.dim]
    assert run_onnx(written, {"x": X + 1})[0].shape == (6, 4)


def test_a_graph_is_run_once_however_often_it_is_costed(monkeypatch):
    runs, run = [], Session.run
    monkeypatch.setattr(Session, "run", lambda self, feeds: runs.append(1) or run(self, feeds))
    graph = graphkit.load(picker(), inputs={"x": X})
    assert [graphkit.analyze(graph).total() for _ in range(2)] == [12, 12]
    assert runs == [1]


def test_a_model_that_cannot_run_keeps_its_symbols():
    text = f"g (float[N] x) => (y) <float[N] r> {{ r = acme.Plugin(x) {picking('r', 'y')} }}"
    with pytest.warns(GraphkitWarning, match="cannot run"):
        report = graphkit.analyze(parsed(text, domains={"acme": 1}, w=W), inputs={"x": X})
    assert report.to_dict()["totals"]["macs"] == "4*nonzero_1"


def test_the_runtime_is_not_imported_if_the_inputs_settle_everything(tmp_path):
    text = """g (bool c, float[N,1] x) => (y) {
        y = If(c) <then_branch = a () => (p) { p = MatMul(x, w) }, else_branch = b () => (q) { q = Identity(w) }> }"""
    onnx.save(parsed(text, w=W), tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", c=np.True_, x=random(5, 1))
    code = (
        "import graphkit, sys; print(graphkit.analyze('m.onnx', inputs='in.npz').total(), 'onnxruntime' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert result.stdout.split() == ["20", "False"]
