import numpy as np
import onnx
import pytest

import graphkit
from graphkit.passes.annotate_costs import AnnotateCosts
from graphkit.passes.decompose import Decompose
from graphkit.passes.fold_constants import FoldConstants
from tests.helpers import parsed, random, rewritten, run_onnx

WITH_FUNCTIONS = """g (float[n,4] x, bool c) => (float[n,4] y, float[n,4] same) {
    ["/net/block"] a, same = local.Block <slope = 0.5> (x, w)
    y = If(c) <then_branch = t () => (float[n,4] r) { r, ignored = local.Block(a, w) },
               else_branch = e () => (float[n,4] r) { r = local.Project(a, w, b) }>
}
<domain: "local", opset_import: ["": 18, "local": 1]>
Block <slope: float = 0.1> (p, weight) => (q, copy) {
    h = local.Project(p, weight) q = LeakyRelu <alpha: float = @slope> (h) copy = Identity(p) }
<domain: "local", opset_import: ["": 18]>
Project (p, weight, bias) => (q) { q = Gemm(p, weight, bias) }
"""
SCRIPTS = """
import graphkit
from onnxscript import opset18 as op, script

@script()
def squared(x):
    return op.Mul(x, x)

@graphkit.decomposition("Energy", domain="acme")
@script()
def energy(x, w, gain: float):
    return op.ReduceMean(squared(op.MatMul(x, w)), [1]) * gain
"""


def metadata(node):
    return {entry.key: entry.value for entry in node.metadata_props}


def test_local_functions_are_inlined_everywhere():
    model = parsed(WITH_FUNCTIONS, domains={"local": 1}, w=random(4, 4), b=random(4))
    written, result = rewritten(model, Decompose(), AnnotateCosts())
    onnx.checker.check_model(written, full_check=True)
    assert (list(written.functions), [entry.domain for entry in written.opset_import]) == ([], [""])
    assert str(result.before.total()) == str(result.after.total()) == "32*n"
    assert metadata(written.graph.node[0])["graphkit.origin"] == "Block"
    assert metadata(written.graph.node[0])["graphkit.module"].startswith("net")
    for taken in (True, False):
        x = random(3, 4)
        first = np.where((h := x @ random(4, 4)) > 0, h, 0.5 * h) @ random(4, 4)
        expected = np.where(first > 0, first, 0.1 * first) if taken else first + random(4)
        y, same = run_onnx(written, {"x": x, "c": np.array(taken)})
        np.testing.assert_allclose(y, expected, atol=1e-5)
        np.testing.assert_array_equal(same, x)


def test_a_kept_function_keeps_its_definition():
    model = parsed(WITH_FUNCTIONS, domains={"local": 1}, w=random(4, 4), b=random(4))
    written, _ = rewritten(model, Decompose(keep=("Project",)))
    onnx.checker.check_model(written, full_check=True)
    assert [function.name for function in written.functions] == ["Project"]


@pytest.mark.parametrize(
    ("opset", "node", "names"),
    [
        (17, "y = LayerNormalization(x, w, w)", "LayerNormalization"),
        (20, 'y = Gelu <approximate = "tanh"> (x)', "Gelu"),
        (22, "y = HardSwish(x)", "HardSwish"),
        (23, "y = RMSNormalization(x, w)", "RMSNormalization"),
        (23, "y = Attention <is_causal = 1> (x, x, x)", "Attention"),
    ],
)
def test_standard_composites_decompose_only_when_named(opset, node, names):
    model = parsed(f"g (float[n,2,s,4] x) => (float[n,2,s,4] y) {{ {node} }}", opset, w=random(4))
    assert not rewritten(model, Decompose())[1].steps[0].changed
    written, result = rewritten(model, Decompose(ops=(names,)))
    onnx.checker.check_model(written, full_check=True)
    assert names not in {node.op_type for node in written.graph.node}
    assert str(result.after.total()) == str(result.before.total())
    feeds = {"x": random(3, 2, 5, 4)}
    np.testing.assert_allclose(run_onnx(written, feeds)[0], run_onnx(model, feeds)[0], atol=1e-5)


@pytest.mark.parametrize(("opset", "written_opset"), [(11, 18), (18, 18), (21, 21)])
def test_one_script_gives_shapes_costs_and_a_decomposition(tmp_path, opset, written_opset):
    (tmp_path / "ops.py").write_text(SCRIPTS)
    text = "g (float[n,4] x) => (float[n,1] y) { s = Softmax(x) y = acme.Energy <gain = 3.0> (s, w) }"
    model = parsed(text, opset, domains={"acme": 1}, w=random(4, 6))
    written, result = rewritten(model, Decompose(), ops=tmp_path / "ops.py")
    assert str(result.before.total()) == str(result.after.total()) == "24*n"
    assert [(entry.domain, entry.version) for entry in written.opset_import] == [("", written_opset)]
    assert ("opset raised" in " ".join(result.steps[0].notes)) == (opset != written_opset)
    x = random(2, 4)
    expected = 3 * ((np.exp(x) / np.exp(x).sum(1, keepdims=True) @ random(4, 6)) ** 2).mean(1, keepdims=True)
    np.testing.assert_allclose(run_onnx(written, {"x": x})[0], expected, rtol=1e-4)


def test_a_scripted_node_with_constant_inputs_folds(tmp_path):
    (tmp_path / "ops.py").write_text(SCRIPTS)
    text = "g (float[4,1] x) => (float[4,1] y) { k = acme.Energy <gain = 1.0> (w, w) y = Add(x, k) }"
    written, _ = rewritten(parsed(text, domains={"acme": 1}, w=random(4, 4)), FoldConstants(), ops=tmp_path / "ops.py")
    expected = ((random(4, 4) @ random(4, 4)) ** 2).mean(1, keepdims=True)
    np.testing.assert_allclose(run_onnx(written, {"x": np.zeros((4, 1), np.float32)})[0], expected, rtol=1e-4)


def test_a_node_without_a_decomposition_stays_and_the_log_says_why():
    written, result = rewritten(parsed("g (float[2] x) => (float[2] y) { y = Relu(x) }", 12), Decompose(ops=("Relu",)))
    assert written.graph.node[0].op_type == "Relu"
    assert "kept: Relu has no decomposition" in result.steps[0].notes[0]


def test_a_mistyped_operator():
    with pytest.raises(graphkit.GraphkitError, match=r"decompose: .*Did you mean 'Attention'"):
        rewritten(parsed("g (float[2] x) => (float[2] y) { y = Relu(x) }"), Decompose(ops=("Atention",)))


def test_shape_arithmetic_in_a_function_is_folded_with_it():
    text = """g (float[2,3] x) => (float[2,3] y) { y = local.Same(x) }
    <domain: "local", opset_import: ["": 18]> Same (p) => (q) { s = Shape(p) q = Expand(p, s) }"""
    written, _ = rewritten(parsed(text, domains={"local": 1}), Decompose())
    assert [node.op_type for node in written.graph.node] == ["Expand"]


def test_a_named_operator_is_found_within_functions():
    model = parsed(WITH_FUNCTIONS, domains={"local": 1}, w=random(4, 4), b=random(4))
    written, _ = rewritten(model, Decompose(ops=("LeakyRelu",)))
    onnx.checker.check_model(written, full_check=True)
    assert [function.name for function in written.functions] == ["Project"]  # which holds no LeakyRelu
    assert "LeakyRelu" not in {node.op_type for node in written.graph.node}
    assert not rewritten(model, Decompose(ops=("LeakyRelu",), keep=("Block",)))[1].steps[0].changed


def test_equal_weights_of_two_functions_stay_two():
    function = '<domain: "local", opset_import: ["": 18]> {} (p) => (q) {{ w = Constant() q = MatMul(p, w) }}'
    text = "g (float[2,4] x) => (float[2,4] y) { t = local.A(x) y = local.B(t) }"
    model = parsed(text + function.format("A") + function.format("B"), domains={"local": 1})
    for each in model.functions:
        each.node[0].attribute.append(onnx.helper.make_attribute("value", onnx.numpy_helper.from_array(random(4, 4))))
    assert graphkit.analyze(rewritten(model, Decompose())[0]).total(metric="params") == 32


def test_portable_warns_of_the_operators_that_are_left():
    text = """g (float[4,5] x) => (float[4,4] y) {
        a = com.microsoft.QuickGelu(x) b = LayerNormalization(a, w) y = com.microsoft.CDist(a, b) }"""
    graph = graphkit.load(parsed(text, opset=14, domains={"com.microsoft": 1}, w=random(5)))
    with pytest.warns(graphkit.GraphkitWarning, match="may lack: 1 LayerNormalization, 1 com.microsoft::CDist$"):
        graphkit.Pipeline.from_yaml("portable").run(graph)
