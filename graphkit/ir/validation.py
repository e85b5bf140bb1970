"""The promises of a graph: each tensor has one source and one name, and is computed before it is read."""

from __future__ import annotations

from itertools import chain
from operator import attrgetter
from typing import TYPE_CHECKING

from graphkit.errors import ModelError
from graphkit.ir.value import ABSENT, Value

if TYPE_CHECKING:
    from graphkit.ir.graph import Graph


def ensure_valid(graph: Graph) -> None:
    """Check a main graph that was edited since its last check. Links and order are mended; the rest is an error."""
    model = graph.model
    if model.validated_revision == model.revision:
        return
    try:
        _relink(graph)
        _check(graph, [])
    except ModelError as error:
        raise ModelError(f"the edited graph is not valid: {error.problem}") from None
    model.validated_revision = model.revision


def fingerprint(graph: Graph) -> int:
    """A number that changes with any edit, also with one that assigns to a node or value directly."""
    parts = []
    for each in graph.graphs():
        sources, nodes = (*each.inputs, *each.initializers), each.nodes
        for items in (
            (*each.inputs, None, *each.outputs, *each.opsets.items()),
            map(attrgetter("name", "tensor"), sources),
            map(id, map(attrgetter("proto"), chain(sources, nodes))),
            chain.from_iterable(map(attrgetter("name", "op", "domain", "module"), nodes)),
            map(len, map(attrgetter("inputs"), nodes)),
            chain.from_iterable(map(attrgetter("inputs"), nodes)),
            map(attrgetter("name"), each.values()),
        ):
            parts.append(hash(tuple(items)))
    return hash(tuple(parts))


def _relink(graph: Graph) -> None:
    """Bring each value's users in step with the nodes' inputs, which a program may have assigned to."""
    links, is_in_step = 0, True
    for node in graph.walk():
        for value in set(node.inputs):
            if value is not ABSENT:
                links += 1
                is_in_step = is_in_step and node in value.users
    values = [value for each in graph.graphs() for value in each.values()]
    if is_in_step and links == sum(len(value.users) for value in values):
        return
    for value in values:
        value.users.clear()
    for node in graph.walk():
        for value in node.inputs:
            if value is not ABSENT:
                value.users[node] = None


def _check(graph: Graph, outer: list[dict[str, Value]]) -> None:
    """`outer` holds the tensors of the enclosing graphs by name, innermost first."""
    own: dict[str, Value] = {}
    for value in dict.fromkeys((*graph.inputs, *graph.initializers)):
        if own.setdefault(value.name, value) is not value:
            raise ModelError(f"two inputs or initializers are named {value.name!r}")
        value.graph, value.producer = graph, None
    for node in graph.nodes:
        for value in node.outputs:
            if value.name in own:
                first = own[value.name].producer or "an input or initializer"
                raise ModelError(f"the tensor {value.name!r} comes from both {first} and {node}")
            if value.name:
                own[value.name], value.graph, value.producer = value, graph, node
    scopes, pending, is_sorted = [own, *outer], set(graph.nodes), True
    for node in graph.nodes:
        for value in node.inputs:
            if value.name and own.get(value.name) is not value:
                _check_visible(value, scopes, f"{node} reads")
        for body in node.bodies.values():
            _check(body, scopes)
        for value in node.reads() if node.bodies else node.inputs:
            is_sorted = is_sorted and value.producer not in pending
        pending.discard(node)
    for value in graph.outputs:
        _check_visible(value, scopes, "the outputs include")
    if not is_sorted:
        graph.sort()


def _check_visible(value: Value, scopes: list[dict[str, Value]], reader: str) -> None:
    found = next((scope[value.name] for scope in scopes if value.name in scope), None)
    if found is None:
        raise ModelError(f"{reader} the tensor {value.name!r}, which nothing in reach produces")
    if found is not value:
        raise ModelError(f"{reader} a tensor named {value.name!r}, but that name stands for another tensor there")
