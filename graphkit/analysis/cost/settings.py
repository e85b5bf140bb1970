"""Tells the tensors that set an operator up (sizes, scales, rotary tables) from those that it computes with."""

from __future__ import annotations

from collections.abc import Iterable

from graphkit.analysis.cost.node_work import Findings
from graphkit.ir import Graph, Node, Value, dtypes
from graphkit.ops import Operator

_DEFAULT = Operator()


def operator_of(node: Node, findings: Findings) -> Operator:
    return findings.operators.get(node) or _DEFAULT


def adds_to_integer_product(node: Node) -> bool:
    return node.op == "Add" and any(map(_is_integer_product, node.inputs))


def _is_integer_product(value: Value) -> bool:
    return value.producer is not None and value.producer.op in ("MatMulInteger", "ConvInteger")


def takes_as_setting(node: Node, index: int, findings: Findings) -> bool:
    cast = node.inputs[1 - index].producer if node.op == "Mul" and len(node.inputs) == 2 else None
    if cast is not None and cast.op == "Cast":  # dynamic quantization spells its rescaling out
        sums = cast.input(0)
        if _is_integer_product(sums) or (sums.producer is not None and adds_to_integer_product(sums.producer)):
            return True
    return index in operator_of(node, findings).settings


def setting_makers(graph: Graph, findings: Findings) -> set[Node]:
    """The nodes whose results all end as settings, without meeting an activation on the way."""
    makers: set[Node] = set()

    def is_setting_for(user: Node, value: Value) -> bool:
        places = (index for index, each in enumerate(user.inputs) if each is value)
        is_index = value.dtype == dtypes.INT64
        return is_index or user in makers or all(takes_as_setting(user, index, findings) for index in places)

    for each in (graph, *findings.expansions.values()):
        for node in reversed(_without_activations(each.walk(), findings)):
            uses = (is_setting_for(user, value) for value in node.outputs for user in value.users)
            if next(uses, False) and all(uses) and not any(value.exports for value in node.outputs):
                makers.add(node)
    return makers


def _without_activations(nodes: Iterable[Node], findings: Findings) -> list[Node]:
    """The nodes that compute from stored tensors and sizes alone, only move their first input, or multiply scales."""
    from_sizes: set[Value] = set()
    found = []
    for node in nodes:
        operator = operator_of(node, findings)
        if node.bodies:
            continue
        meets_activation = False
        for value in node.inputs if operator.reads_elements else ():
            if value.name and not value.is_fixed and value not in from_sizes:
                meets_activation = True
                break
        if not meets_activation:
            from_sizes.update(node.outputs)
        elif node.op == "Mul":
            if not all(value.is_fixed or value.dims in ((), (1,)) for value in node.inputs):
                continue
        elif not (operator.forwards_weight or 0 in operator.moves):
            continue
        found.append(node)
    return found
