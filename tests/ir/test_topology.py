"""The live view of a graph, which networkx's own algorithms must accept."""

import networkx
import pytest

import graphkit
from graphkit.ir.topology import nodes_between
from tests.helpers import parsed

DIAMOND = "g (float[2] x) => (float[2] y) { [a] p = Relu(x) [b] q = Neg(p) [c] r = Abs(p) [d] y = Add(q, r) }"


def edges(topology):
    return {(a.name, b.name): edge["tensors"] for a, b, edge in topology.edges(data=True)}


def test_networkx_algorithms_work_on_the_view():
    graph = graphkit.load(parsed(DIAMOND))
    a, b, c, d = graph.nodes
    topology = graph.topology
    assert isinstance(topology, networkx.DiGraph)
    assert edges(topology) == {("a", "b"): ["p"], ("a", "c"): ["p"], ("b", "d"): ["q"], ("c", "d"): ["r"]}
    assert networkx.ancestors(topology, d) == {a, b, c}
    assert networkx.immediate_dominators(topology, a)[d] is a
    assert networkx.dag_longest_path_length(topology) == 2
    assert set(topology.subgraph([a, b]).edges) == {(a, b)}
    assert set(topology.reverse(copy=False)[d]) == {b, c}
    assert set(topology.reverse()[d]) == set(topology.to_undirected()[a]) == {b, c}
    assert nodes_between(graph, {a.output}, [b.output]) == {b}


def test_the_view_follows_edits_and_the_copy_does_not():
    graph = graphkit.load(parsed(DIAMOND))
    topology, frozen = graph.topology, graph.nx
    _, b, _, d = graph.nodes
    graph.replace_uses(b.output, graph.add("Exp", [graph.inputs[0]], name="e", before=d).output)
    graph.remove(b)
    assert graph.topology is topology and b not in topology
    assert set(edges(topology)) == {("a", "c"), ("c", "d"), ("e", "d")} == set(edges(graph.nx))
    assert set(edges(frozen)) == {("a", "b"), ("a", "c"), ("b", "d"), ("c", "d")}
    with pytest.raises(networkx.NetworkXError):
        topology.remove_node(d)


def test_the_view_outlasts_a_users_pass(tmp_path):
    (tmp_path / "mine.py").write_text("def edit(graph):\n    graph.nodes[1].op = 'Exp'\n")
    (tmp_path / "p.yaml").write_text("passes: [{python: 'mine.py:edit'}]")
    graph = graphkit.load(parsed(DIAMOND))
    topology = graph.topology
    graphkit.Pipeline.from_yaml(tmp_path / "p.yaml").run(graph)
    assert [node.op for node in topology] == ["Relu", "Exp", "Abs", "Add"] and len(topology.edges) == 4


def test_what_a_body_reads_or_returns_is_an_edge_both_ways():
    graph = graphkit.load(
        parsed("""g (float[2] x, bool c) => (float[2] y) { [a] p = Relu(x) [b] q = Neg(x)
        [choice] y = If(c) <then_branch = t () => (float[2] r) { r = Abs(p) },
        else_branch = e () => (float[2] q) {}> }""")
    )
    assert edges(graph.topology) == {("a", "choice"): ["p"], ("b", "choice"): ["q"]}
    assert {node.name for node in graph.topology.pred[graph.nodes[2]]} == {"a", "b"}
