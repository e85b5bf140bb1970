"""Checks that a total is within a limit. A budget that cannot be proved to hold does not pass."""

from __future__ import annotations

from typing import Literal, NamedTuple

from graphkit.analysis.cost.amounts import parse_amount, parse_seconds
from graphkit.analysis.cost.metrics import find_metric
from graphkit.analysis.cost.result import Amount, Costs
from graphkit.errors import UsageError
from graphkit.symbolic import Expr, at_most


class Budget(NamedTuple):
    metric: str
    limit: int | float
    text: str  # as the user wrote it

    @staticmethod
    def parse(text: str, option: str = "--budget") -> Budget:
        """Read `macs=5G` or the like. Errors name `option` as its source."""
        name, equals, amount = (part.strip() for part in text.partition("="))
        if not equals:
            raise UsageError(f"{option} takes TOTAL=AMOUNT, such as macs=5G or weight_bytes=100MB, not {text!r}")
        name = name.lower()
        metric = find_metric(name, "totals", where=option)
        if metric.unit == "seconds":
            return Budget(metric.name, parse_seconds(amount, f"{option} {name}"), f"{name}={amount}")
        units, example = (("b",), "100MB or 1GiB") if metric.unit == "bytes" else ((), "5G or 5e9")
        return Budget(metric.name, int(parse_amount(amount, units, f"{option} {name}", example)), f"{name}={amount}")

    def check(self, costs: Costs) -> Verdict:
        total, is_lower_bound = (
            costs.totals[costs.metric(self.metric, "totals").name],
            costs.is_lower_bound(self.metric),
        )
        if isinstance(total, Expr):
            is_over, is_within = at_most(int(self.limit) + 1, total), at_most(total, int(self.limit))
        else:
            is_over, is_within = total > self.limit, total <= self.limit
        if costs.conditions and costs.metric(self.metric, "totals").name not in ("params", "weight_bytes"):
            return Verdict(self, total, is_lower_bound, "conditional")
        outcome: Outcome = (
            "exceeded" if is_over else "incomplete" if is_lower_bound else "holds" if is_within else "open"
        )
        return Verdict(self, total, is_lower_bound, outcome)


# "open": it depends on sizes that were not given. "conditional": its formula holds only for some of them.
Outcome = Literal["holds", "exceeded", "incomplete", "open", "conditional"]


class Verdict(NamedTuple):
    budget: Budget
    total: Amount
    is_lower_bound: bool
    outcome: Outcome

    @property
    def holds(self) -> bool:
        return self.outcome == "holds"
