"""Gives a container, such as a ModuleList, the sum of its children. It is never called, so it has no nodes itself."""

from dataclasses import replace
from functools import cache

from graphkit.analysis.cost.result import Costs


def with_containers(costs: Costs) -> Costs:
    """The same costs, with each node also in the uncalled modules that own its modules, as in an ONNX file."""
    if costs.modules is None:
        return costs
    called = {scope for node in costs.nodes for scope in node.scopes}

    @cache
    def completed(scopes: tuple[str, ...]) -> tuple[str, ...]:
        names: list[str] = []
        for scope in scopes:
            owners = (scope[:end] for end, letter in enumerate(scope) if letter == ".")
            names += [*(owner for owner in owners if owner not in called), scope]
        return tuple(dict.fromkeys(names))

    return replace(costs, nodes=[replace(node, scopes=completed(node.scopes)) for node in costs.nodes])
