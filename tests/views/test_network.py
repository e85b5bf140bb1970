import json

import networkx as nx
import pytest

import graphkit
from tests.cli.costed import AWKWARD_NAMES, awkward, invoke, two_layers, with_unknown
from tests.helpers import parsed, random


def read_back(model, folder):
    graphkit.save(graphkit.load(model), folder / "m.graphml")
    return nx.read_graphml(folder / "m.graphml")


def test_nodes_have_their_costs_and_edges_their_tensors():
    graph = graphkit.analyze(two_layers()).to_networkx()
    first = graph.nodes["/enc/fc/MatMul"]
    assert (first["op"], first["module"], first["macs"], first["params"]) == ("MatMul", "enc.fc", 2 * 4 * 8, 4 * 8)
    assert list(graph.edges(data=True)) == [
        ("/enc/fc/MatMul", "/enc/act/Sigmoid", {"tensors": ["h"], "bytes": 2 * 8 * 4}),
        ("/enc/act/Sigmoid", "/head/Gemm", {"tensors": ["a"], "bytes": 2 * 8 * 4}),
    ]


def test_an_edge_has_each_tensor_once():
    text = """g (float16[n,6] x) => (y) {
        [split] a, b, c = Split<axis=1, num_outputs=3>(x)  [join] y = Concat<axis=1>(a, b, a) }"""
    edge = graphkit.analyze(parsed(text)).to_networkx().edges["split", "join"]
    assert edge["tensors"] == ["a", "b"] and edge["bytes"].at(n=5) == 2 * (5 * 2 * 2)


def test_what_bodies_capture_and_return_reaches_their_nodes():
    text = """g (float[2,4] x, bool c) => (float[2,4] y) {
        [source] h = Relu(x)
        [outer] y = If(c) <then_branch = a () => (float[2,4] p) { [keep] p = Identity(x) },
            else_branch = b () => (float[2,4] q) {
                [inner] q = If(c) <then_branch = d () => (float[2,4] r) { [fc] r = MatMul(h, w) [dead] u = Neg(r) },
                                   else_branch = e () => (float[2,4] s) { [neg] s = Neg(x) }> }> }"""
    graph = graphkit.analyze(parsed(text, w=random(4, 4))).to_networkx()
    short = nx.relabel_nodes(graph, lambda path: path.rpartition("/")[2])
    assert {node: sorted(short[node]) for node in short} == {
        "source": ["fc", "inner", "outer"],
        "fc": ["dead", "inner"],
        "neg": ["inner"],
        "inner": ["outer"],
        "keep": ["outer"],
        "dead": [],
        "outer": [],
    }
    assert short.edges["source", "outer"] == {"tensors": ["h"], "bytes": 32}


def test_graphml_keeps_numbers_and_formulas(tmp_path):
    graph = read_back(two_layers("n"), tmp_path)
    assert [graph.nodes[node]["macs"] for node in graph] == ["32*n", 0, "24*n"]
    edge = graph.edges["/enc/fc/MatMul", "/enc/act/Sigmoid"]
    assert json.loads(edge["tensors"]) == ["h"] and edge["bytes"] == "32*n"
    assert graph.is_directed() and graph.graph["status"] == "symbolic"


def test_an_unknown_is_none_and_absent_from_graphml(tmp_path):
    graph, stored = graphkit.analyze(with_unknown()).to_networkx(), read_back(with_unknown(), tmp_path)
    assert graph.nodes["mix"]["macs"] is None and graph.edges["mix", "turn"]["bytes"] is None
    assert "macs" not in stored.nodes["mix"] and "bytes" not in stored.edges["mix", "turn"]
    assert stored.nodes["fine"]["macs"] == 24 and stored.nodes["mix"]["uncounted"]


def test_any_names_make_valid_graphml(tmp_path):
    model = awkward()
    model.graph.name = "\x02"
    model.graph.node[0].name, model.graph.node[1].name = "\x01\ufffe", "\\x01\\ufffe"
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = '\x00"<&'
    graph = read_back(model, tmp_path)
    assert len(graph) == len(AWKWARD_NAMES) == graph.number_of_edges() + 1 and "漢字" * 30 in graph
    assert json.loads(next(iter(graph.edges.values()))["tensors"]) == ['\x00"<&']


@pytest.mark.parametrize("command", [["draw"], ["run", "profile"]])
def test_commands_write_graphml(command, tmp_path):
    assert invoke(tmp_path, *command, two_layers(), "-o", tmp_path / "m.graphml").exit_code == 0
    assert sum(macs for _, macs in nx.read_graphml(tmp_path / "m.graphml").nodes(data="macs")) == 64 + 48
