"""The user's own costs for aten operators, which hold for one graph."""

import warnings
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

from graphkit.errors import GraphkitWarning, UsageError, nearest
from graphkit.formats.torch.builder import operator_name
from graphkit.ir import Graph, Node
from graphkit.ops import Cost, Operator
from graphkit.ops.aten import DOMAIN, Aten, plain_name, rule_for
from graphkit.symbolic import Dim, Expr

Rule = Cost | int | Callable[[Node], Cost | Dim]


class OwnRule(Aten):
    def __init__(self, rule: Rule, overridden: Operator | None) -> None:
        self.rule, self.overridden = rule, overridden or Aten()
        self.forwards_weight = self.overridden.forwards_weight

    def cost(self, node: Node) -> Cost:
        """The cost comes from the rule that was given in `rules`."""
        result: object = self.rule(node) if callable(self.rule) else self.rule
        if isinstance(result, Integral) and int(result) >= 0:
            return Cost(macs=int(result))
        if isinstance(result, Cost | Expr):
            return result if isinstance(result, Cost) else Cost(macs=result)
        raise UsageError(f"its rule must give a whole number of MACs or a graphkit.Cost, not {result!r}")

    def traffic(self, node: Node) -> Dim:
        return self.overridden.traffic(node)


class Rules:
    def __init__(self, given: Mapping[Any, Any] | None) -> None:
        if not isinstance(given, Mapping | None):
            raise UsageError("rules must map operators' names to rules, such as {'linear': lambda node: 0}")
        self.rules: dict[str, Rule] = {_name_of(key): rule for key, rule in (given or {}).items()}
        for name, rule in self.rules.items():
            if not callable(rule) and not isinstance(rule, Cost) and not (isinstance(rule, int) and rule >= 0):
                raise UsageError(f"the rule for {name} must be a function of the node, a Cost or MACs, not {rule!r}")

    def key_for(self, op: str) -> str | None:
        """Find the name of the operator's rule. A rule also holds for the in-place form, and may omit the library."""
        spellings = (each for name in (op, op.rpartition("::")[2]) for each in (name, plain_name(name)))
        return next((name for name in spellings if name in self.rules), None)

    def apply(self, graph: Graph) -> None:
        """They also hold for the backward pass of a training step."""
        graphs = [graph, *([graph.model.step.kernels] if graph.model.step else [])] if self.rules else []
        keys = {node.op: self.key_for(node.op) for each in graphs for node in each.walk() if node.domain == DOMAIN}
        own = {(DOMAIN, op): OwnRule(self.rules[key], rule_for(op)) for op, key in keys.items() if key is not None}
        for each in graphs:
            each.model.operators |= own
        for name in self.rules:
            if keys and name not in keys.values() and rule_for(name) is None:
                problem = (
                    f"the model calls no {name!r}, so its rule is unused; the nearest is {nearest(name, keys)[0]!r}"
                )
                warnings.warn(problem, GraphkitWarning, stacklevel=5)


def _name_of(key: object) -> str:
    """Shorten `aten::linear`, `aten.linear.default` or `torch.ops.aten.linear` to `linear`."""
    if isinstance(key, type):
        raise UsageError(f"rules go by operator, such as 'linear', not by a class such as {key.__name__}")
    first, *rest = str(key).removeprefix("torch.ops.").split(".")
    return operator_name(f"{first}::{rest[0]}" if rest and "::" not in first else first)
