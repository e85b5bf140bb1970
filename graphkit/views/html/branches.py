"""The tree that the page opens: modules, and groups by operator in a module with very many nodes of its own."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from graphkit.analysis.cost.result import Costs, NodeCost

_MOST_UNGROUPED = 100  # nodes directly in one module


@dataclass
class Branch:
    module: str
    operator: str  # empty unless the branch is a group by operator
    parent: int
    depth: int
    nodes: list[int] = field(default_factory=list)  # all that lie below it, in the graph's order


class BranchTree:
    """The first branch is the whole model, and each other one comes after its parent. Siblings are in running order."""

    def __init__(self, costs: Costs) -> None:
        nodes = costs.nodes
        self.branches = [Branch("", "", -1, 0)]
        self.routes: list[tuple[int, ...]] = []  # for each node, its modules from the whole model inwards
        self.homes: list[int] = []  # for each node, the innermost branch that it is in
        self._places: dict[tuple[int, str, str], int] = {}
        sizes = Counter(node.scopes for node in nodes)
        routes = {scopes: self._route(scopes) for scopes in _in_running_order(costs)}
        for index, node in enumerate(nodes):
            route = routes[node.scopes]
            self.routes.append(route)
            if sizes[node.scopes] > _MOST_UNGROUPED:
                route = (*route, self._child(route[-1], self.branches[route[-1]].module, node.op))
            self.homes.append(route[-1])
            for place in route:
                self.branches[place].nodes.append(index)

    def _route(self, scopes: tuple[str, ...]) -> tuple[int, ...]:
        route = [0]
        for scope in scopes:
            route.append(self._child(route[-1], scope))
        return tuple(route)

    def _child(self, parent: int, module: str, operator: str = "") -> int:
        place = self._places.setdefault((parent, module, operator), len(self.branches))
        if place == len(self.branches):
            self.branches.append(Branch(module, operator, parent, self.branches[parent].depth + 1))
        return place


def _in_running_order(costs: Costs) -> list[tuple[str, ...]]:
    """The nodes' scopes. An exporter may put a module's constants and shape arithmetic far earlier than its work."""
    starts: dict[tuple[str, ...], tuple[int, int]] = {}  # how idle the node is that places each, and its index
    for index, node in enumerate(costs.nodes):
        start = 0 if node.flops else 1 if _reads_activations(node, costs) else 2, index
        starts[node.scopes] = min(start, starts.get(node.scopes, start))
    return sorted(starts, key=lambda scopes: (starts[scopes][0] == 2, starts[scopes][1]))


def _reads_activations(node: NodeCost, costs: Costs) -> bool:
    return any(costs.tensors[key].kind != "weight" for key in node.inputs)
