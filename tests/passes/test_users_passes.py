"""`rewrite`, `surgeon` and `python`, each making the same edits."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import graphkit
from graphkit.errors import GraphkitError, UsageError
from graphkit.ir.storage import Span
from tests.helpers import parsed, random, run_onnx, whole_proto

USERS_FILE = """
import onnx_ir as ir
from onnxscript.rewriter import pattern

def doubled(op, x, w):
    return op.MatMul(x, op.initializer(ir.tensor(w.const_value.numpy() * 2, name="twice")))

def is_wide(context, x, w):
    return w.name == "w" and x.shape[1] == 64

rewrite = [pattern.RewriteRule(lambda op, x, w: op.MatMul(x, w), doubled, is_wide)]

def surgeon(graph):
    graph.tensors()["w"].values *= 2

def python(graph):
    w = next(value for value in graph.initializers if value.name == "w")
    graph.store(w, w.tensor.array() * 2)

def broken(*arguments, **names):
    return 1 / 0

broken_rule = pattern.RewriteRule(lambda op, x: op.Relu(x), broken)

def dangling(graph):
    graph.detach(graph.nodes[0])

def slope(graph):
    graph.nodes[0].op = "LeakyRelu"
    graph.nodes[0].attrs["alpha"] = 0.5

def plugin(graph):
    graph.nodes[0].op, graph.nodes[0].domain = "Fast", "acme"

endless = pattern.RewriteRule(lambda op, x: op.Relu(x), lambda op, x: op.Abs(op.Relu(x)))

def through_onnx(graph):
    import onnx, onnx_graphsurgeon
    model = onnx_graphsurgeon.export_onnx(graph)
    w = model.graph.initializer[0]
    w.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(w) * 2, w.name))
    return model

def nothing(graph):
    pass
"""
TEXT = """
g (float[N,64] x, float[64] bias, optional(float[2]) maybe) => (float[N,64] y) {
    ["/block/act/Relu"] r = Relu(x)  ["/block/fc/MatMul"] h = MatMul(r, w)  k = MatMul(h, u)
    s = Sum(k, bias, sparse)  y = f.Twice(s)
}
<domain: "f", opset_import: ["": 18]> Twice (i) => (o) { o = Add(i, i) }
"""
W, U, BIAS = random(64, 64), random(64, 64, seed=1), random(64)


@pytest.fixture
def run(tmp_path):
    model = parsed(TEXT, domains={"f": 1}, w=W, u=U, bias=BIAS)
    values, indices = numpy_helper.from_array(np.float32([1]), "sparse"), numpy_helper.from_array(np.int64([0]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [64]))
    for each in noted_parts(model):
        each.doc_string = "words"
        helper.set_metadata_props(each, {"key": "value"})
    onnx.save(model, tmp_path / "model.onnx")
    (tmp_path / "mine.py").write_text(USERS_FILE)

    def run(kind, name):
        (tmp_path / "passes.yaml").write_text(f"passes:\n  - {kind}: mine.py:{name}")
        graph = graphkit.load(tmp_path / "model.onnx")
        return graph, graphkit.Pipeline.from_yaml(tmp_path / "passes.yaml").run(graph).steps[0]

    return run


def noted_parts(model):
    graph = model.graph
    weight = next(tensor for tensor in graph.initializer if tensor.name == "u")
    return model, graph, graph.node[0], graph.node[-1], graph.input[0], graph.output[0], weight, model.functions[0]


@pytest.mark.parametrize("kind", ["rewrite", "surgeon", "python"])
def test_an_edit_of_a_weight_loses_nothing_else(run, kind, monkeypatch):
    reads, read = [], Span.read
    monkeypatch.setattr(Span, "read", lambda span: reads.append(span) or read(span))
    graph, step = run(kind, kind)
    assert (step.changed, len(reads)) == (True, 1)
    assert [node.module for node in graph.nodes[:2]] == ["block.act", "block.fc"]
    model, x = whole_proto(graph), random(3, 64)
    for each in noted_parts(model):
        assert (each.doc_string, [(e.key, e.value) for e in each.metadata_props]) == ("words", [("key", "value")])
    assert (model.ir_version, [info.name for info in model.graph.input]) == (10, ["x", "bias", "maybe"])
    assert model.graph.input[2].type.HasField("optional_type")
    expected = 2 * (np.maximum(x, 0) @ (2 * W) @ U + BIAS + np.eye(64)[0])
    np.testing.assert_allclose(run_onnx(model, {"x": x})[0], expected, atol=1e-3)


@pytest.mark.parametrize(("kind", "name"), [("rewrite", "broken_rule"), ("surgeon", "broken"), ("python", "broken")])
def test_an_exception_names_the_file_and_line(run, kind, name):
    line = USERS_FILE.splitlines().index("    return 1 / 0") + 1
    with pytest.raises(GraphkitError, match=rf"{kind}: .*mine.py, line {line}: ZeroDivisionError"):
        run(kind, name)


def test_a_broken_graph_is_refused(run):
    with pytest.raises(GraphkitError, match=r"not valid: .* reads the tensor 'r', which nothing produces"):
        run("python", "dangling")


def test_assigning_to_attrs_takes_effect(run):
    assert whole_proto(run("python", "slope")[0]).graph.node[0].attribute[0].f == 0.5


@pytest.mark.parametrize("kind", ["surgeon", "python"])
def test_a_new_domain_is_imported_and_no_edit_is_no_change(run, kind):
    assert run(kind, "plugin")[0].opsets["acme"] == 1
    assert not run(kind, "nothing")[1].changed


@pytest.mark.parametrize(("kind", "name"), [("rewrite", "python"), ("python", "rewrite"), ("surgeon", "absent")])
def test_the_wrong_kind_of_thing(run, kind, name):
    with pytest.raises(UsageError, match=name):
        run(kind, name)


def test_a_rule_that_matches_its_own_result_is_stopped(run):
    with pytest.raises(GraphkitError, match="a rule on Relu never ends"):
        run("rewrite", "endless")


def test_a_surgeon_can_export_the_weights_and_return_a_model(tmp_path):
    onnx.save(parsed("g (float[3,64] x) => (float[3,64] y) { y = MatMul(x, w) }", w=W), tmp_path / "model.onnx")
    (tmp_path / "mine.py").write_text(USERS_FILE)
    (tmp_path / "passes.yaml").write_text("passes:\n  - surgeon: mine.py:through_onnx")
    graph, x = graphkit.load(tmp_path / "model.onnx"), random(3, 64)
    graphkit.Pipeline.from_yaml(tmp_path / "passes.yaml").run(graph)
    np.testing.assert_allclose(run_onnx(whole_proto(graph), {"x": x})[0], 2 * x @ W, atol=1e-4)
