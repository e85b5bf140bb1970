"""One loaded graph answers for many sizes, and only a written model has them built in."""

import numpy as np
import onnx
import pytest

import graphkit
from graphkit.errors import GraphkitWarning, UsageError
from graphkit.ir.to_proto import model_proto
from graphkit.passes.annotate_costs import AnnotateCosts
from tests.helpers import parsed, random, rewritten

CHOICE = """g (float[n,4] x, bool c) => (y) { y = If(c) <then_branch = t () => (a) { a = MatMul(x, w) },
    else_branch = e () => (b) { b = Identity(x) }> }"""
SELECT = "g (float[n] x) => (y) { i = NonZero(x) f = Cast <to = 1> (i) y = Relu(f) }"


def linear(rows="batch"):
    return parsed(f"g (float[{rows},4] x) => (float[{rows},3] y) {{ y = MatMul(x, w) }}", w=random(4, 3))


@pytest.mark.parametrize("loaded", [{}, {"dims": {"batch": 7}}, {"shapes": (7, 4)}, {"inputs": {"x": random(7, 4)}}])
def test_the_questions_sizes_win_and_leave_the_graph_alone(loaded):
    graph = graphkit.load(linear(), **loaded)
    assert graphkit.analyze(graph, dims={"batch": 2}).total() == 24
    assert graphkit.analyze(graph, shapes={"x": (3, 4)}).total() == 36
    assert graphkit.analyze(graph, inputs={"x": random(5, 4)}).total() == 60
    assert graphkit.analyze(graph, shapes="rows,4").total() == "12*rows"
    assert graphkit.analyze(graph).total() == (84 if loaded else "12*batch")
    assert model_proto(graph) == linear()


def test_sizes_from_load_and_from_the_question_combine():
    text = "g (float[past,4] a, float[total,4] b) => (y) { y = MatMul(b, w) }"
    graph = graphkit.load(parsed(text, w=random(4, 3)), dims={"total": "past+1"})
    assert [graphkit.analyze(graph, dims={"past": n}).total() for n in (1, 9)] == [24, 120]


def test_values_and_real_inputs_are_per_question():
    graph = graphkit.load(parsed(CHOICE, w=random(4, 4)), dims={"n": 2}, values={"c": False})
    assert [graphkit.analyze(graph, **given).total() for given in ({"values": {"c": True}}, {})] == [32, 0]
    assert [value.name for value in graph.inputs] == ["x", "c"]
    graph = graphkit.load(parsed(SELECT))
    for data in ([1, 0, 1], [0, 0, 0, 5]):
        report = graphkit.analyze(graph, inputs={"x": np.array(data, np.float32)})
        assert report.to_dict()["tensors"]["y"]["shape"] == [1, np.count_nonzero(data)]


def test_a_wrong_question_spoils_no_later_one():
    graph = graphkit.load(linear())
    for wrong in ({"dims": {"batsh": 2}}, {"shapes": (2, 4, 1)}, {"values": {"z": 1}}, {"export": True}):
        with pytest.raises(UsageError):
            graphkit.analyze(graph, **wrong)
    assert graphkit.analyze(graph).total() == "12*batch"


def test_a_saved_model_has_the_given_sizes_and_their_costs(tmp_path):
    annotated, _ = rewritten(linear(1), AnnotateCosts())
    with pytest.warns(GraphkitWarning, match="stored as"):
        graph = graphkit.load(annotated, shapes=(8, 4))
    graphkit.save(graph, tmp_path / "m.onnx")
    model = onnx.load(tmp_path / "m.onnx")
    onnx.checker.check_model(model, full_check=True)
    for holder in (model, model.graph.node[0]):
        assert {entry.key: entry.value for entry in holder.metadata_props}["graphkit.macs"] == "96"
    assert [dim.dim_value for dim in model.graph.output[0].type.tensor_type.shape.dim] == [8, 3]
    assert model_proto(graph) == annotated


def test_given_sizes_follow_a_renamed_input():
    graph = graphkit.load(linear(), shapes={"x": (2, 4)})
    graph.inputs[0].name = "features"
    assert graphkit.analyze(graph).total() == 24


def test_a_size_that_a_pipeline_built_in_cannot_be_given_again():
    graph = graphkit.load(linear(), dims={"batch": 2})
    graphkit.Pipeline.from_yaml("simplify").run(graph)
    with pytest.raises(UsageError, match="has been written into this graph"):
        graphkit.analyze(graph, dims={"batch": 3})


def test_a_recorded_module_is_not_costed_at_other_sizes():
    torch = pytest.importorskip("torch")
    graph = graphkit.load(torch.nn.Linear(4, 3), (torch.zeros(2, 4),))
    assert graphkit.analyze(graph.copy()).to_dict() == graphkit.analyze(graph).to_dict()
    with pytest.raises(UsageError, match="fits no others"), pytest.warns(GraphkitWarning):
        graphkit.analyze(graph, shapes=(5, 4))


def test_a_report_is_saved_without_its_graph(tmp_path):
    report = graphkit.analyze(linear(), dims={"batch": 2})
    graphkit.save(report, tmp_path / "r.json")
    assert '"macs": 24' in (tmp_path / "r.json").read_text()
    with pytest.raises(UsageError, match="not a model"):
        graphkit.save(report, tmp_path / "r.onnx")
