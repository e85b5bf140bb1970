"""Checks that a total is within a limit. A budget that cannot be proved to hold does not pass."""

from __future__ import annotations

from fractions import Fraction
from typing import Any, Literal, NamedTuple

from graphkit.analysis.cost.amounts import parse_amount, parse_seconds
from graphkit.analysis.cost.comparison import Change, Comparison
from graphkit.analysis.cost.metrics import find_metric
from graphkit.analysis.cost.result import Amount, Costs
from graphkit.errors import UsageError
from graphkit.symbolic import Expr, at_most


class Budget(NamedTuple):
    metric: str
    limit: int | float  # the highest total or, with a `factor`, what may be added to the earlier total times that
    text: str  # as the user wrote it
    factor: Fraction | None = None

    @staticmethod
    def parse(text: str, option: str = "--budget") -> Budget:
        """Read `macs=5G`, or a change such as `macs=+5%` or `params=-1M`. Errors name `option` as its source."""
        name, equals, amount = (part.strip() for part in text.partition("="))
        if not equals:
            raise UsageError(f"{option} takes TOTAL=AMOUNT, such as macs=5G or weight_bytes=100MB, not {text!r}")
        name = name.lower()
        metric, text, where = find_metric(name, "totals", where=option), f"{name}={amount}", f"{option} {name}"
        is_change, sign = amount.startswith(("+", "-")), -1 if amount.startswith("-") else 1
        size = amount[1:] if is_change else amount
        if size.endswith("%"):
            percent = parse_amount(size[:-1], (), where, "+5%")
            if sign < 0 and percent > 100:
                raise UsageError(f"{where} cannot fall by more than 100%")
            return Budget(metric.name, 0, text, 1 + sign * percent / 100)
        units, example = (("b",), "100MB or 1GiB") if metric.unit == "bytes" else ((), "5G or 5e9")
        limit = (
            parse_seconds(size, where) if metric.unit == "seconds" else int(parse_amount(size, units, where, example))
        )
        return Budget(metric.name, sign * limit, text, Fraction(1) if is_change else None)

    def check(self, costs: Costs) -> Verdict:
        self.require_absolute()
        total = costs.totals[costs.metric(self.metric, "totals").name]
        return self._verdict(Change(0, total, False, costs.is_lower_bound(self.metric)), costs)

    def check_change(self, comparison: Comparison) -> Verdict:
        """A change is measured from the first model, and a plain limit applies to the second."""
        if self.factor is None:
            return self.check(comparison.b)
        for costs in (comparison.a, comparison.b):
            costs.metric(self.metric, "totals")
        return self._verdict(comparison.totals[self.metric], comparison.a, comparison.b)

    def require_absolute(self) -> None:
        if self.factor is not None:
            raise UsageError(
                f"the budget {self.text} is a change, which takes two models",
                hint="Give it to `diff`, or give a limit such as 5G",
            )

    def _verdict(self, change: Change, *models: Costs) -> Verdict:
        """Both sides are scaled to whole numbers, so that no rounding decides."""
        factor = self.factor or Fraction(0)
        total: Any = change.b * factor.denominator
        limit: Any = change.a * factor.numerator + self.limit * factor.denominator  # type: ignore[operator]
        if isinstance(total, Expr) or isinstance(limit, Expr):
            is_over, is_within = at_most(limit + 1, total), at_most(total, limit)
        else:
            is_over, is_within = total > limit, total <= limit
        outcome: Outcome = "holds" if is_within else "open"
        if any(each.conditions for each in models) and self.metric not in ("params", "weight_bytes"):
            outcome = "conditional"
        elif is_over and not change.a_is_bound:
            outcome = "exceeded"
        elif change.b_is_bound or (change.a_is_bound and not is_within):
            outcome = "incomplete"
        return Verdict(self, change.b, change.b_is_bound, outcome, None if self.factor is None else change.a)


# "open": it depends on sizes that were not given. "conditional": its formula holds only for some of them.
Outcome = Literal["holds", "exceeded", "incomplete", "open", "conditional"]


class Verdict(NamedTuple):
    budget: Budget
    total: Amount
    is_lower_bound: bool
    outcome: Outcome
    before: Amount | None  # for a budget that limits a change

    @property
    def holds(self) -> bool:
        return self.outcome == "holds"
