"""Checks that a model uses only the operators that a target has."""

from collections.abc import Iterable

from graphkit.analysis.cost.result import Costs
from graphkit.ops.advice import qualified
from graphkit.ops.schema import is_standard


def operators_outside(costs: Costs, allowed: Iterable[str]) -> dict[str, list[str]]:
    """For each operator that is not allowed, the paths of the nodes that use it, themselves or within a function.

    A bare name stands for the standard operator of that name or, if there is none, for that of any domain.
    """
    names = {name.removeprefix("ai.onnx::") for name in allowed}

    def is_allowed(domain: str, op: str) -> bool:
        return qualified(domain, op) in names or (op in names and not is_standard("", op))

    outside: dict[str, list[str]] = {}
    for node in costs.nodes:
        key = node.domain, node.op
        for domain, op in () if is_allowed(*key) else costs.functions.get(key, [key]):
            if not is_allowed(domain, op):
                outside.setdefault(qualified(domain, op), []).append(node.path)
    return outside
