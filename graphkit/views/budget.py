"""Whether a total is within a limit. What cannot be proved does not pass."""

from __future__ import annotations

from typing import NamedTuple

from graphkit.analysis.cost.result import TOTALS, Costs
from graphkit.errors import UsageError, no_such
from graphkit.symbolic import at_most, symbols_of
from graphkit.views.amounts import parse_amount
from graphkit.views.units import exact, is_bytes


class Verdict(NamedTuple):
    holds: bool
    text: str


class Budget(NamedTuple):
    total: str
    limit: int
    text: str  # as the user wrote it

    @staticmethod
    def parse(text: str) -> Budget:
        name, equals, amount = (part.strip() for part in text.partition("="))
        if not equals:
            raise UsageError(f"--budget takes TOTAL=AMOUNT, such as macs=5G or weight_bytes=100MB, not {text!r}")
        name = name.lower()
        if name not in TOTALS:
            raise no_such("total", name, TOTALS, "--budget")
        units, example = (("b",), "100MB or 1GiB") if is_bytes(name) else ((), "5G or 5e9")
        return Budget(name, int(parse_amount(amount, units, f"--budget {name}", example)), f"{name}={amount}")

    def judge(self, costs: Costs) -> Verdict:
        total, is_incomplete = costs.totals[self.total], costs.status == "incomplete"
        found = f"{self.total} is {'at least ' * is_incomplete}{exact(total)}"
        if at_most(self.limit + 1, total):
            excess = f", {total - self.limit:,} over" if isinstance(total, int) else " at every size"
            return Verdict(False, f"the budget {self.text} is exceeded: {found}{excess}")
        unproven = f"the budget {self.text} cannot be shown to hold"
        if is_incomplete:
            return Verdict(False, f"{unproven}: {found}, since the count is incomplete")
        if not at_most(total, self.limit):
            names = ", ".join(symbol.name for symbol in symbols_of([total]))
            return Verdict(False, f"{unproven}: {self.total} depends on {names}. Give sizes with --dim or --inputs")
        return Verdict(True, f"the budget {self.text} holds: {found}")
