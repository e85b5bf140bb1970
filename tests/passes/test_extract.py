import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import graphkit
from graphkit.cli import app
from graphkit.errors import GraphkitError, UsageError
from graphkit.passes.extract import Extract
from tests.helpers import parsed, random, rewritten, run_onnx, whole_proto

W = random(4, 4)
MODEL = parsed(
    """g (float[N,4] x, float[N,4] other, bool c) => (float[N,4] y) {
        [first] h = MatMul(x, w)
        left, right = Split<axis=1, num_outputs=2>(h)
        joined = Concat<axis=1>(right, left)
        sum = Add(joined, other)
        y = If(c) <then_branch = a () => (p) { p = Neg(sum) }, else_branch = b () => (q) { q = Abs(h) }>
    }""",
    w=W,
)


def extracted(inputs=(), outputs=()):
    model, _ = rewritten(MODEL, Extract(inputs, outputs))
    onnx.checker.check_model(model, full_check=True)
    return model


def test_the_middle_stays_dynamic_and_loses_the_weights():
    model, h = extracted(("h",), ("joined",)), random(7, 4)
    assert (len(model.graph.node), len(model.graph.initializer)) == (2, 0)
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "N"
    np.testing.assert_array_equal(run_onnx(model, {"h": h})[0], np.roll(h, 2, axis=1))


def test_only_the_needed_inputs_stay():
    assert [info.name for info in extracted(outputs=("h", "left")).graph.input] == ["x"]


def test_a_cut_through_one_of_a_nodes_outputs():
    x, left = random(3, 4), random(3, 2)
    [found] = run_onnx(extracted(("left", "x"), ("joined",)), {"x": x, "left": left})
    np.testing.assert_allclose(found, np.hstack([(x @ W)[:, 2:], left]), atol=1e-5)


def test_a_weight_becomes_an_input():
    x = random(3, 4)
    np.testing.assert_array_equal(run_onnx(extracted(("x", "w"), ("h",)), {"x": x, "w": np.eye(4, dtype="f")})[0], x)


def test_what_a_body_captures_is_needed():
    with pytest.raises(GraphkitError, match=r"also depend on 'x' \(MatMul node 'first' reads 'x'"):
        extracted(("sum", "c"))
    assert [node.op_type for node in extracted(("sum", "c", "h")).graph.node] == ["If"]


@pytest.mark.parametrize(
    ("outputs", "problem"),
    [(("joind",), "Did you mean 'joined'"), (("p",), "inside If"), ((), "give")],
)
def test_wrong_names(outputs, problem):
    with pytest.raises(UsageError, match=problem):
        extracted(outputs=outputs)


def test_a_node_is_kept_at_either_end():
    model = extracted(("first",), ("first",))
    assert ([node.name for node in model.graph.node], model.graph.input[0].name) == (["first"], "x")


@pytest.mark.parametrize(("name", "found"), [("*i*", ["right", "joined"]), ("fir*", ["h"]), ("h,sum", ["h", "sum"])])
def test_globs_and_lists(name, found):
    assert [info.name for info in extracted(outputs=(name,)).graph.output] == found


LAYERS = parsed(
    """g (float[2,4] x) => (float[2,4] y) {
        ["/Shape"] size = Shape(x)
        ["/embed/Neg"] e = Neg(x)
        ["/Transpose"] t = Transpose(w)
        ["/layer.1/fc/MatMul"] h = MatMul(e, t)
        ["/layer.1/Reshape"] r = Reshape(h, size)
        ["/layer.1/Add"] out = Add(r, e)
        ["/layer.10/Relu"] y = Relu(out)
    }""",
    w=W,
)


@pytest.mark.parametrize(
    "options", [{"module": "layer.1"}, {"module": "/layer.1/"}, {"module": "l*.?"}, {"inputs": "e", "outputs": "out"}]
)
def test_a_part_takes_along_its_weights_and_fixed_sizes(options):
    graph, e = graphkit.load(LAYERS), random(2, 4)
    assert "largest difference" in graphkit.extract(graph, **options).steps[-1].summary
    model = whole_proto(graph)
    onnx.checker.check_model(model, full_check=True)
    assert [info.name for info in (*model.graph.input, *model.graph.output)] == ["e", "out"]
    np.testing.assert_allclose(run_onnx(model, {"e": e})[0], e @ W.T + e, atol=1e-5)
    assert graphkit.analyze(model).total("layer.1.fc") == 2 * 4 * 4


@pytest.mark.parametrize("inputs", [None, {"ids": np.int64([[0, 1, 3]])}])
def test_a_part_reads_open_sizes_from_its_own_inputs(inputs):
    text = """g (int64[batch,length] ids) => (y) {
        ["/Shape"] size = Shape(ids)  ["/Concat"] heads = Concat<axis=0>(size, two, two)
        ["/Gather"] n = Gather(size, one)  ["/Mul"] square = Mul(n, n)  ["/embed/Gather"] e = Gather(w, ids)
        ["/layer/Reshape"] r = Reshape(e, heads)  ["/layer/Cast"] f = Cast<to=1>(square)
        ["/layer/Mul"] y = Mul(r, f) }"""
    graph = graphkit.load(parsed(text, w=W, two=np.int64([2]), one=np.int64(1)), inputs=inputs)
    assert graphkit.extract(graph, module="layer").steps[-1].summary.startswith("largest difference 0")
    e = random(1, 3, 4) if inputs else random(3, 5, 4)
    [y] = run_onnx(whole_proto(graph), {"e": e})
    np.testing.assert_allclose(y, e.reshape(*e.shape[:2], 2, 2) * e.shape[1] ** 2, rtol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        (["--module", "layer.1"], 0, "verify: "),
        (["--from", "/layer.1/fc/MatMul", "--to", "h", "--to", "out"], 0, "2 outputs"),
        (["--module", "layer.2"], 2, "no module 'layer.2'"),
        (["--to", "layer.1"], 2, "is a module"),
        (["--module", "layer.1", "--to", "h"], 2, "either"),
        (["--from", "h"], 1, "also depend on 'x'"),
    ],
)
def test_the_command(tmp_path, arguments, status, text):
    onnx.save(LAYERS, tmp_path / "m.onnx")
    result = CliRunner().invoke(
        app, ["extract", str(tmp_path / "m.onnx"), "-o", str(tmp_path / "part.onnx"), *arguments]
    )
    assert (result.exit_code, text in result.output, (tmp_path / "part.onnx").exists()) == (status, True, not status)
