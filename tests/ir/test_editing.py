"""Whatever a program does to a graph, what is costed and saved is right, or there is an error."""

import copy

import numpy as np
import onnx
import pytest

import graphkit
from graphkit.errors import ModelError
from graphkit.ir import dtypes
from graphkit.passes.annotate_costs import AnnotateCosts
from graphkit.passes.infer_shapes import InferShapes
from tests.helpers import parsed, random, rewritten, run_onnx

CHAIN = "g (float[4] x) => (float[4] y) { v = Relu(x) y = Neg(v) }"
X = np.array([-1, 0, 1, 2], np.float32)


def saved(graph, folder):
    graphkit.save(graph, folder / "saved.onnx")
    model = onnx.load(folder / "saved.onnx")
    onnx.checker.check_model(model, full_check=True)
    return model


def metadata(model):
    return {entry.key.removeprefix("graphkit."): entry.value for entry in model.metadata_props}


def convolution(**annotation):
    text = "g (float[1,1,8,8] x) => (float[1,1,3,3] y) { c = Conv <strides = [2, 2]> (x, w) y = Relu(c) }"
    return rewritten(parsed(text, w=random(1, 1, 3, 3)), InferShapes(), AnnotateCosts(**annotation))[0]


@pytest.mark.parametrize("where", ["at the end", "before its user"])
def test_a_node_is_put_between_two_others(tmp_path, where):
    graph = graphkit.load(parsed(CHAIN))
    relu, neg = graph.nodes
    added = graph.add("Exp", [relu.output], before=None if where == "at the end" else neg)
    graph.replace_uses(relu.output, added.output)
    assert graphkit.analyze(graph).total(metric="peak_activation_bytes") == 2 * 16
    np.testing.assert_allclose(run_onnx(saved(graph, tmp_path), {"x": X})[0], -np.exp(np.maximum(X, 0)), rtol=1e-6)


def add_cycle(graph, relu, neg):
    first = graph.add("Exp", [relu.output], before=neg)
    graph.replace_uses(relu.output, graph.add("Abs", [first.output], before=neg).output)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (add_cycle, "form a cycle"),
        (lambda graph, relu, neg: graph.detach(relu), "reads the tensor 'v', which nothing"),
        (lambda graph, relu, neg: graph.detach(neg), "outputs include the tensor 'y'"),
        (lambda graph, relu, neg: graph.rename(relu.output, "x"), "'x' comes from both"),
        (lambda graph, relu, neg: graph.add("Abs", graph.inputs, outputs=relu.outputs), "'v' comes from both"),
        (lambda graph, relu, neg: graph.set_inputs(neg, graph.copy().inputs), "stands for another tensor"),
    ],
)
def test_a_broken_graph_is_neither_costed_nor_saved(tmp_path, edit, message):
    graph = graphkit.load(parsed(CHAIN))
    edit(graph, *graph.nodes)
    for use in (graph.validate, lambda: graphkit.analyze(graph), lambda: graphkit.save(graph, tmp_path / "m.onnx")):
        with pytest.raises(ModelError, match=message):
            use()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("way", ["assigned", "in place", "deleted", "set_attribute"])
def test_an_edited_attribute_reaches_the_costs_the_shapes_and_the_file(tmp_path, way):
    graph = graphkit.load(convolution())
    assert graphkit.analyze(graph).total() == 3 * 3 * 9
    conv = graph.nodes[0]
    if way == "assigned":
        conv.attrs["strides"] = [1, 1]
    elif way == "in place":
        conv.attrs["strides"][:] = 1, 1
    elif way == "deleted":
        del conv.attrs["strides"]
    else:
        conv.set_attribute("strides", np.array([1, 1]))
    model = saved(graph, tmp_path)
    assert run_onnx(model, {"x": random(1, 1, 8, 8)})[0].shape == (1, 1, 6, 6)
    assert int(metadata(model)["macs"]) == graphkit.analyze(graph).total() == 6 * 6 * 9


def test_a_float_attribute_takes_a_whole_number(tmp_path):
    graph = graphkit.load(parsed("g (float[4] x) => (float[4] y) { y = LeakyRelu <alpha = 0.5> (x) }"))
    graph.nodes[0].attrs["alpha"] = 3
    assert run_onnx(saved(graph, tmp_path), {"x": X})[0].tolist() == [-3, 0, 1, 2]


def test_assignments_to_a_node_are_noticed(tmp_path):
    graph = graphkit.load(parsed(CHAIN))
    assert graphkit.analyze(graph).total(metric="flops") == 8
    neg = graph.nodes[1]
    neg.op, neg.inputs[0] = "Identity", graph.inputs[0]
    assert graphkit.analyze(graph).total(metric="flops") == 4
    assert graph.remove_dead_code() == 1
    assert run_onnx(saved(graph, tmp_path), {"x": X})[0].tolist() == X.tolist()


def test_an_untouched_model_keeps_its_annotations_and_an_edited_one_its_weighting(tmp_path):
    model = convolution(activation_costs={"Relu": 10})
    graph = graphkit.load(model)
    assert saved(graph, tmp_path) == model
    graph.nodes[0].attrs["strides"] = [1, 1]
    assert int(metadata(saved(graph, tmp_path))["flops"]) == 36 * (2 * 9 + 10)


@pytest.mark.parametrize("copied", [graphkit.Graph.copy, copy.copy, copy.deepcopy])
def test_a_copy_is_independent(tmp_path, copied):
    text = """g (float[1,64] x, bool c) => (float[1,64] y) { p = MatMul(x, w) y = If(c) <then_branch = t () =>
        (float[1,64] a) { a = Relu(p) }, else_branch = e () => (float[1,64] b) { b = Neg(p) }> }"""
    model = parsed(text, w=random(64, 64))
    onnx.save(model, tmp_path / "m.onnx")
    graph = graphkit.load(tmp_path / "m.onnx")
    twin = copied(graph)
    assert len(next(iter(twin.initializers)).tensor.proto.raw_data) < 100  # The weight is still on disk.
    twin.nodes[1].bodies["then_branch"].nodes[0].op = "Abs"
    twin.nodes[0].metadata["note"] = twin.model.metadata["note"] = "mine"
    assert saved(graph, tmp_path) == model
    del graph
    feeds = {"x": random(1, 64), "c": np.array(True)}
    np.testing.assert_allclose(run_onnx(saved(twin, tmp_path), feeds)[0], abs(feeds["x"] @ random(64, 64)), atol=1e-5)


def test_the_interface_is_edited_through_verbs(tmp_path):
    graph = graphkit.load(parsed(CHAIN))
    relu, neg = graph.nodes
    cut = graph.declare(relu.output, dtypes.FLOAT, ["n"])
    graph.set_graph_inputs([cut])
    graph.rename(cut, "a")
    total = graph.add("Add", [neg.output, graph.add_input("b", dtypes.FLOAT, ["n"])])
    graph.set_outputs([total.output])
    graph.remove_dead_code()
    assert run_onnx(saved(graph, tmp_path), {"a": X, "b": 3 * X})[0].tolist() == (2 * X).tolist()
