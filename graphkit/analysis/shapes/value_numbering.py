"""Value numbering finds the nodes that compute the same thing, so that they share their data-dependent sizes."""

from collections.abc import Hashable
from contextlib import suppress

from graphkit.errors import Unknown
from graphkit.ir import Node, Value
from graphkit.ops import find, traits
from graphkit.ops.shapes import is_from_data
from graphkit.ops.values import MAX_CARRIED, array


class ValueNumbering:
    """Numbers values so that equal numbers mean equal elements."""

    def __init__(self) -> None:
        self._numbers: dict[Value, int] = {}
        self._by_key: dict[Hashable, int] = {}
        self._negated: dict[int, int] = {}  # for the output of a Not, its input

    def key(self, node: Node) -> Hashable:
        """A key that is the same for nodes that give the same outputs."""
        self._number_ancestors(node)
        return self._node_key(node)

    def mask(self, node: Node) -> tuple[int, bool]:
        """The number of the mask that the node reads, and whether a Not stands between the mask and the node."""
        self._number_ancestors(node)
        number = self._numbers[node.inputs[0]]
        return self._negated.get(number, number), number in self._negated

    def _number_ancestors(self, node: Node) -> None:
        stack = list(node.inputs)
        while stack:
            value = stack[-1]
            sources = [] if value.producer is None or _has_known_elements(value) else value.producer.inputs
            missing = [source for source in sources if source not in self._numbers]
            if missing and value not in self._numbers:
                stack += missing
            elif stack.pop() not in self._numbers:
                self._numbers[value] = self._number(value)

    def _number(self, value: Value) -> int:
        node = value.producer
        if _has_known_elements(value):
            with suppress(Unknown):
                return self._numbered((value.dtype, value.dims, tuple(array(value).ravel().tolist())))
        if node is None or _has_known_elements(value):
            return self._numbered(value)
        source = node.input(0)
        if traits(node).may_be_identity and value.dims and (source.dtype, source.dims) == (value.dtype, value.dims):
            return self._numbers[source]
        number = self._numbered((self._node_key(node), node.outputs.index(value)))
        if (node.domain, node.op) == ("", "Not"):
            self._negated[number] = self._numbers[source]
        return number

    def _numbered(self, key: Hashable) -> int:
        return self._by_key.setdefault(key, len(self._by_key))

    def _node_key(self, node: Node) -> Hashable:
        operator = find(node)
        if operator is None or node.bodies or node.graph.model.function_of(node) or operator.is_random(node):
            return node
        attributes = tuple(attribute.SerializeToString() for attribute in node.proto.attribute)
        return node.domain, node.op, attributes, tuple(self._numbers[value] for value in node.inputs)


def _has_known_elements(value: Value) -> bool:
    """Whether its elements are known, so that they identify it better than its producer does."""
    if value.data is None:
        return value.is_fixed and value.tensor is not None and value.tensor.size <= MAX_CARRIED
    return not any(map(is_from_data, value.data.flat))
