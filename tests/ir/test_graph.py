import networkx
import numpy as np
import pytest

import graphkit
from graphkit.formats.onnx.writer import whole_proto
from tests.helpers import parsed, random, run_onnx

BRANCHING = """g (float[2] x, bool c) => (float[2] y) {
    a = Relu(x)
    unused = Neg(x)
    y = If(c) <then_branch = t () => (float[2] r) { r = Add(a, a) }, else_branch = e () => (float[2] r) { r = Neg(x) }>
}"""


def test_captured_values_are_edges():
    topology = graphkit.load(parsed(BRANCHING)).nx
    assert isinstance(topology, networkx.DiGraph)
    assert [(a.op, b.op, [v.name for v in values]) for a, b, values in topology.edges(data="values")] == [
        ("Relu", "If", ["a"])
    ]


def test_dead_code_spares_what_a_body_reads():
    graph = graphkit.load(parsed(BRANCHING))
    assert len(graph.nx) == 3
    assert graph.remove_dead_code() == 1
    assert [node.op for node in graph.nx] == ["Relu", "If"]


def test_verbs_reach_into_bodies():
    graph = graphkit.load(parsed(BRANCHING))
    relu = graph.nodes[0]
    two = graph.add_initializer("two", np.float32([2]))
    doubled = graph.add("Mul", [graph.inputs[0], two], before=relu)
    graph.replace_uses(relu.output, doubled.output)
    graph.remove(relu)
    x = random(2)
    np.testing.assert_allclose(run_onnx(whole_proto(graph), {"x": x, "c": np.array(True)})[0], 4 * x)


def test_a_node_in_use_cannot_be_removed():
    graph = graphkit.load(parsed(BRANCHING))
    with pytest.raises(graphkit.GraphkitError, match="'a' is still in use"):
        graph.remove(graph.nodes[0])


def test_a_long_reversed_chain_is_sorted_without_recursion():
    lines = [f"t{index + 1} = Neg(t{index})" for index in reversed(range(3000))]
    graph = graphkit.load(parsed("g (float[2] t0) => (float[2] t3000) {" + "\n".join(lines) + "}"))
    assert [node.output.name for node in graph] == [f"t{index + 1}" for index in range(3000)]
    assert graphkit.analyze(graph).total(metric="flops") == 6000


def test_fresh_names_avoid_those_in_bodies():
    graph = graphkit.load(parsed(BRANCHING))
    assert [graph.fresh_name(name) for name in ("r", "r", "new")] == ["r_1", "r_2", "new"]
