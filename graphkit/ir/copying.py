"""Copies of a graph. Protos and weights are never edited in place, so a copy shares them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphkit.ir.node import Node
from graphkit.ir.value import ABSENT, Value
from graphkit.pause import collector_paused

if TYPE_CHECKING:
    from graphkit.ir.graph import Graph


class _Copies(dict[Value, Value]):
    """Each value's copy, which is made when it is first asked for."""

    def __missing__(self, value: Value) -> Value:
        copy = self[value] = Value(value.name)
        copy.proto, copy.tensor = value.proto, value.tensor
        return copy


def copy_graph(graph: Graph) -> Graph:
    """An independent copy of a main graph, with a Model of its own."""
    copies = _Copies({ABSENT: ABSENT})
    with collector_paused():
        copy = _fill(type(graph)(graph.model.copy(), None, graph.proto), graph, copies)
    copy.model.take_history(graph.model, copies)
    return copy


def _fill(copy: Graph, graph: Graph, copies: _Copies) -> Graph:
    copy.inputs = [copies[value] for value in graph.inputs]
    copy.initializers = {copies[value]: None for value in graph.initializers}
    for value in (*copy.inputs, *copy.initializers):
        value.graph = copy
    for node in graph.nodes:
        twin = Node(node.proto, copy)
        twin.name, twin.op, twin.domain = node.name, node.op, node.domain
        twin.module, twin.callers = node.module, node.callers
        if node.opened_metadata is not None:
            twin.metadata = dict(node.opened_metadata)
        twin.inputs = [copies[value] for value in node.inputs]
        twin.outputs = [copies[value] for value in node.outputs]
        if node.bodies:
            twin.bodies = {
                name: _fill(type(graph)(copy.model, twin, body.proto), body, copies)
                for name, body in node.bodies.items()
            }
        copy.insert(twin)
    copy.set_outputs(copies[value] for value in graph.outputs)
    return copy
