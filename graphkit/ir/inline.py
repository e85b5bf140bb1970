"""Moves a function's body into the graph that calls it."""

from collections.abc import Callable

from graphkit.ir.graph import Graph
from graphkit.ir.node import Node
from graphkit.ir.value import Value


def splice(call: Node, body: Graph, name_of: Callable[[Node], str]) -> list[Node]:
    """Replace `call` with the nodes of `body`, from `instantiate`, and return them."""
    graph = call.graph
    results = list(body.outputs)
    body.set_outputs(())
    moved = list(body.walk())
    for inner in list(body.graphs())[1:]:
        inner.model, inner.opsets = graph.model, graph.opsets
        for value in (*inner.inputs, *inner.initializers):
            value.name = graph.fresh_name(f"{call.label}_{value.name}")
    for node in moved:
        node.name = graph.fresh_name(name_of(node))
        for index, value in enumerate(node.outputs):
            value.name = value.name and graph.fresh_name(f"{node.name}_output_{index}")
    for node in body.nodes:
        body.detach(node)
        graph.insert(node, before=call)
    stands_for = dict(zip(body.inputs, filter(None, call.inputs), strict=False))
    for formal, actual in stands_for.items():
        _redirect(graph, moved, formal, actual)
    for output, result in zip(filter(None, call.outputs), results, strict=True):
        producer = result.producer
        if result in stands_for or producer is None:
            moved.append(graph.add("Identity", [stands_for[result]], outputs=[output], before=call, like=call))
        else:
            producer.outputs = [output if value is result else value for value in producer.outputs]
            output.producer, output.tensor, stands_for[result] = producer, None, output
            _redirect(graph, moved, result, output)
    graph.remove(call)
    return moved


def _redirect(graph: Graph, moved: list[Node], old: Value, new: Value) -> None:
    graph.replace_uses(old, new)
    if old.exports:
        for body in (body for node in moved for body in node.bodies.values()):
            body.set_outputs([new if value is old else value for value in body.outputs])
