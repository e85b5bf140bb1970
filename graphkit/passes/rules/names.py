"""Keeps names unambiguous. A file refers to a tensor by name, and rules move tensors and nodes between graphs."""

from collections import ChainMap
from collections.abc import Container

from graphkit.ir import Graph, Node, Value


def resolve_clashes(graph: Graph, moved: Container[Value | Node], outer: ChainMap[str, Value] | None = None) -> None:
    """Rename whatever shares its name with another of its graph, or hides a tensor of an outer graph."""
    scope = ChainMap() if outer is None else outer.new_child()
    for value in sorted(graph.values(), key=moved.__contains__):
        if value.name in scope:
            value.name = graph.fresh_name(value.name)
        scope[value.name] = value
    taken = {node.name for node in graph if node not in moved}
    for node in graph:
        if node in moved and node.name:
            node.name = graph.fresh_name(node.name) if node.name in taken else node.name
            taken.add(node.name)
        for body in node.bodies.values():
            resolve_clashes(body, moved, scope)
