"""A graph's topology as networkx sees it, and the questions about a whole graph that are asked of it.

Importing networkx takes longer than costing most models, so this module is imported on use.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import networkx

from graphkit.errors import ModelError
from graphkit.ir.node import Node
from graphkit.ir.value import Value

if TYPE_CHECKING:
    from graphkit.ir.graph import Graph

_Edges = dict[Node, dict[str, Any]]


class _ByNode(Mapping[Node, Any]):
    """A mapping from each node of a graph, whose entries are read from the graph whenever they are asked for."""

    def __init__(self, graph: Graph, entry: Callable[[Node], Any]) -> None:
        self._graph, self._entry = graph, entry

    def __getitem__(self, node: Node) -> Any:
        if node not in self:
            raise KeyError(node)
        return self._entry(node)

    def __contains__(self, node: object) -> bool:
        return isinstance(node, Node) and node in self._graph

    def __iter__(self) -> Iterator[Node]:
        return iter(self._graph.nodes)

    def __len__(self) -> int:
        return len(self._graph.nodes)


def live_view(graph: Graph) -> networkx.DiGraph[Node]:
    """A read-only DiGraph that stores nothing, and follows the links between producers and users."""
    view: Any = networkx.DiGraph()
    view._node = _ByNode(graph, lambda node: {})
    view._succ, view._pred = _ByNode(graph, _successors), _ByNode(graph, _predecessors)
    view.__networkx_cache__ = None  # What networkx would cache here goes stale with the next edit.
    return networkx.freeze(view)


def frozen_copy(graph: Graph) -> networkx.DiGraph[Node]:
    """The topology as it is now, which later edits leave alone."""
    return networkx.freeze(graph.topology.copy())


def _predecessors(node: Node) -> _Edges:
    links = ((value.producer, value) for value in dict.fromkeys(node.reads()))
    return _edges((producer, value) for producer, value in links if producer is not None and producer in node.graph)


def _successors(node: Node) -> _Edges:
    own = (value for value in node.outputs if value.producer is node)
    return _edges((reader, value) for value in own for reader in _readers(value, node.graph))


def _edges(links: Iterable[tuple[Node, Value]]) -> _Edges:
    edges: _Edges = {}
    for neighbour, value in links:
        edge = edges.setdefault(neighbour, {"values": [], "tensors": []})
        edge["values"].append(value)
        edge["tensors"].append(value.name)
    return edges


def _readers(value: Value, graph: Graph) -> dict[Node, None]:
    """The nodes of `graph` that read a value, themselves or from within a body."""
    readers: dict[Node, None] = {}
    for user in value.users:
        while user.graph is not graph and user.graph.parent is not None:
            user = user.graph.parent
        if user in graph:
            readers[user] = None
    if value.exports and value.exports > graph.outputs.count(value):  # A body returns it without any node reading it.
        readers.update((node, None) for node in graph.nodes if node.bodies and value in node.reads())
    return readers


def running_order(graph: Graph) -> list[Node]:
    """The nodes with each producer before its users, as near to their present order as can be."""
    position = {node: index for index, node in enumerate(graph.nodes)}
    try:
        return list(networkx.lexicographical_topological_sort(graph.topology, key=position.__getitem__))
    except networkx.NetworkXUnfeasible:
        cycle = [repr(edge[0].label) for edge in networkx.find_cycle(graph.topology)]
        shown = cycle if len(cycle) <= 8 else [*cycle[:8], "..."]
        problem = f"these nodes form a cycle: {' -> '.join([*shown, cycle[0]])}"
        raise ModelError(problem, hint="Export the model again") from None


def nodes_between(graph: Graph, inputs: Collection[Value], outputs: Iterable[Value]) -> set[Node]:
    """The nodes that must run to compute `outputs` when `inputs` are given."""
    topology = graph.topology
    pending = [value.producer for value in outputs if value.producer is not None and value not in inputs]
    found = set(pending)
    while pending:
        for producer, edge in topology.pred[pending.pop()].items():
            if producer not in found and any(value not in inputs for value in edge["values"]):
                found.add(producer)
                pending.append(producer)
    return found
