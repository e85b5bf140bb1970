"""Finds the groups of a QDQ model that a runtime executes as one integer operator.

before: q -> DequantizeLinear -> Conv -> Relu -> QuantizeLinear -> r
after:  q -> Conv -> r, and the three float tensors never exist
"""

from typing import NamedTuple

import numpy as np

from graphkit.errors import Unknown
from graphkit.ir import Graph, Node, Value, dtypes
from graphkit.ops import array, traits


class IntegerGroup(NamedTuple):
    """An operator with the integer tensors that it reads and writes, and the nodes after it that it takes in."""

    inputs: list[Value]
    outputs: list[Value]
    absorbed: list[Node]  # its QuantizeLinear nodes, and a clamp before them
    keeps_scale: bool  # Whether its first input and its output are quantized alike.


def integer_groups(graph: Graph) -> dict[Node, IntegerGroup]:
    """The groups by their operator, in the graph's order."""
    groups: dict[Node, IntegerGroup] = {}
    for node in graph.nodes if any(map(_quantizes, graph.nodes)) else ():
        if (group := _group_at(node)) is not None:
            groups[node] = group
    return groups


def unneeded_dequantizers(groups: dict[Node, IntegerGroup]) -> set[Node]:
    """The DequantizeLinear nodes whose elements only these groups read. A Shape needs no float tensor."""
    sources = {value.producer for node in groups for value in node.inputs}
    candidates = (node for node in sources if node is not None and node not in groups and _dequantizes(node))
    return {
        node
        for node in candidates
        if not node.output.exports
        and all(user in groups or not traits(user).reads_elements for user in node.output.users)
    }


def _group_at(node: Node) -> IntegerGroup | None:
    if node.bodies or node.output.from_weights or _quantizes(node) or node.graph.model.function_of(node):
        return None
    reads = [node] if _dequantizes(node) else _dequantizers_before(node)  # A change of scale is a group of its own.
    if not reads:
        return None
    outputs: list[Value] = []
    absorbed: list[Node] = []
    for value in filter(None, node.outputs):
        if value.dtype not in dtypes.FLOATS:
            outputs.append(value)
            continue
        if len(value.users) == 1 and not value.exports and _clamps(clamp := next(iter(value.users)), node.graph):
            absorbed.append(clamp)
            value = clamp.output
        if value.exports or not all(_quantizes(user) and user.graph is node.graph for user in value.users):
            return None
        absorbed += value.users
        outputs += (user.output for user in value.users)
    if not absorbed or not _quantizes(absorbed[-1]):
        return None
    integer_of = {each.output: each.inputs[0] for each in reads}
    keeps_scale = len(absorbed) == 1 and _is_quantized_alike(reads[0], absorbed[0])
    return IntegerGroup([integer_of.get(value, value) for value in node.inputs], outputs, absorbed, keeps_scale)


def _dequantizers_before(node: Node) -> list[Node]:
    """The sources of a node's float operands, or nothing if one of them is not quantized."""
    found = []
    for value in node.inputs:
        source = value.producer
        if source is not None and source.graph is node.graph and _dequantizes(source):
            found.append(source)
        elif value.dtype in dtypes.FLOATS and not (value.is_fixed and value.dims is not None and value.rank < 2):
            return []  # A bias, a limit or a scale may stay a float.
    return found


def _dequantizes(node: Node) -> bool:
    return node.op == "DequantizeLinear" and _has_fixed_settings(node)


def _quantizes(node: Node) -> bool:
    return node.op == "QuantizeLinear" and _has_fixed_settings(node)


def _clamps(node: Node, graph: Graph) -> bool:
    return node.graph is graph and traits(node).is_clamp and _has_fixed_settings(node)


def _has_fixed_settings(node: Node) -> bool:
    return all(value.is_fixed or value.from_weights for value in node.inputs[1:] if value)


def _is_quantized_alike(before: Node, after: Node) -> bool:
    pairs = list(zip(before.inputs_padded(3)[1:], after.inputs_padded(3)[1:], strict=True))
    if before.inputs[0].dtype != after.output.dtype or any(bool(a) != bool(b) for a, b in pairs):
        return False
    try:
        return all(a.size == b.size == 1 and np.array_equal(array(a).flat, array(b).flat) for a, b in pairs if a)
    except Unknown:
        return False
