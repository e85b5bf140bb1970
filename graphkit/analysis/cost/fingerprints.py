"""Tells whether two groups of nodes, such as two layers, are equal in structure and cost."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import cache

from graphkit.analysis.cost.result import Costs, NodeCost
from graphkit.ops import Operator, lookup


class Fingerprints:
    """Equal groups have the same operators, wiring, shapes, types and counts, in whatever order their nodes run.

    An exporter stores equal constants once and computes equal shapes once, and the first layer is charged for them.
    So weights are compared by their shapes, and shape arithmetic without FLOPs is left out. Two equal groups always
    have the same MACs and FLOPs, but such sharing may change their parameters and bytes. Measured time is ignored.
    """

    def __init__(self, costs: Costs) -> None:
        self._tensors, self._is_saved = costs.tensors, costs.is_saved
        self._operator = cache(lambda op, domain: lookup(op, domain) or Operator())
        self._counted = [each.name for each in costs.metrics("details") if each.added_by and not each.is_measured]
        self._numbers: dict[Hashable, int] = {}
        self._types = {key: tensor[:2] for key, tensor in costs.tensors.items()}
        self._weights = {key for key, tensor in costs.tensors.items() if tensor.kind == "weight"}
        # Each tensor that depends on nothing but weights and sizes, with the shapes of the weights behind it.
        self._fixed: dict[str, frozenset[object]] = {}
        for node in costs.nodes:
            self._note_if_fixed(node)

    def of(self, nodes: Sequence[NodeCost]) -> int | None:
        """A number that equal groups share, or None if the nodes compute nothing. They must be in running order."""
        roles = sorted(role for role in self.roles(nodes) if role is not None)
        return self._number(tuple(roles)) if roles else None

    def roles(self, nodes: Sequence[NodeCost]) -> list[int | None]:
        """For each node, a number that its counterpart in an equal group shares. A node that is left out has None."""
        made = {key for node in nodes for key in node.outputs}
        viewed: dict[str, str] = {}  # The first layer may hold the view of a mask that all the layers read.
        compared = []
        for node in nodes:
            if node.flops != 0:  # Most nodes are settled here, which matters in a large graph.
                compared.append(True)
                continue
            is_compared = not self._is_bookkeeping(node)
            if is_compared and self._is_view(node) and (node.inputs[0] not in made or node.inputs[0] in viewed):
                viewed.update(dict.fromkeys(node.outputs, viewed.get(node.inputs[0], node.inputs[0])))
                is_compared = False
            compared.append(is_compared)
        readers = Counter(
            viewed.get(key, key) for node, kept in zip(nodes, compared, strict=True) if kept for key in node.inputs
        )
        sources: dict[str, tuple[int, int]] = {}
        roles: list[int | None] = []
        for node, is_compared in zip(nodes, compared, strict=True):
            if not is_compared:
                roles.append(None)
                continue
            wiring = tuple(
                sources.get(key) or self._weights_behind(key, readers[viewed.get(key, key)]) for key in node.inputs
            )
            role = self._number((self._facts(node), wiring))
            for slot, key in enumerate(node.outputs):
                sources[key] = role, slot
            roles.append(role)
        return roles

    def shared_work(self, first: Sequence[NodeCost], later: Sequence[NodeCost]) -> list[NodeCost]:
        """The nodes that the first group has beyond a later one, if they only prepare what both read, such as a mask.

        They have no MACs and come before any. The list is empty unless the groups are equal without them.
        """
        downstream: set[str] = set()  # of the first group's MACs
        for node in first:
            if node.macs != 0 or not downstream.isdisjoint(self._elements_read(node)):
                downstream.update(node.outputs)
        wanted = {key for node in later for key in self._elements_read(node)} - downstream
        shared: dict[str, NodeCost] = {}
        for node in reversed(first):
            if not wanted.isdisjoint(node.outputs):
                wanted.update(self._elements_read(node))
                if not self._is_bookkeeping(node):
                    shared[node.path] = node
        rest = self.of([node for node in first if node.path not in shared]) if shared else None
        return list(reversed(shared.values())) if rest is not None and rest == self.of(later) else []

    def _elements_read(self, node: NodeCost) -> tuple[str, ...]:
        return node.inputs if self._operator(node.op, node.domain).reads_elements else ()

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _facts(self, node: NodeCost) -> Hashable:
        types = tuple(map(self._types.__getitem__, node.inputs + node.outputs))
        counts = node.macs, node.flops, node.traffic_bytes, node.runs, *map(node.amount, self._counted)
        weights = node.params if self._is_saved else None  # A saved report does not list the inputs of its nodes.
        return node.op, node.domain, node.body, node.kernel, bool(node.uncounted), types, counts, weights

    def _weights_behind(self, key: str, otherwise: int) -> frozenset[object] | int:
        """The shapes of the weights that a fixed tensor comes from. Any other tensor gives `otherwise`."""
        if key in self._fixed:
            return self._fixed[key]
        if key not in self._weights:
            return otherwise
        tensor = self._tensors[key]
        return frozenset(() if tensor.dtype == "int64" else [tensor.shape])

    def _note_if_fixed(self, node: NodeCost) -> None:
        if node.uncounted or not node.inputs or self._operator(node.op, node.domain).takes_seed:
            return
        behind: frozenset[object] = frozenset()
        for key in self._elements_read(node):
            weights = self._weights_behind(key, 0)
            if isinstance(weights, int):
                return
            behind |= weights
        self._fixed.update(dict.fromkeys(node.outputs, behind))

    def _is_bookkeeping(self, node: NodeCost) -> bool:
        if node.flops != 0 or node.macs != 0:
            return False
        if self._is_saved:
            return not node.params
        return all(key in self._fixed or key in self._weights for key in node.outputs)

    def _is_view(self, node: NodeCost) -> bool:
        return node.flops == 0 and bool(node.inputs) and self._operator(node.op, node.domain).is_view
