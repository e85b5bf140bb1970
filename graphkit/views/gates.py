"""The gates that decide a command's exit status, in words and as data."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from graphkit.analysis.cost.budget import Verdict
from graphkit.analysis.cost.operator_gate import operators_outside
from graphkit.analysis.cost.result import Costs, difference
from graphkit.errors import counted
from graphkit.symbolic import Expr, symbols_of
from graphkit.views.units import at_least, exact, plain

_MOST_OPERATORS = 12


class Gate(NamedTuple):
    """One check, such as a budget. `facts` are its fields in JSON."""

    kind: str
    passed: bool
    message: str
    facts: dict[str, Any]

    def about(self, model: str) -> "Gate":
        """The same gate in a report on several models."""
        return self._replace(message=f"{model}: {self.message}", facts={"model": model, **self.facts})


def gates_entry(gates: Sequence[Gate]) -> dict[str, Any]:
    """The fields `passed` and `gates` of a JSON document, which are absent if nothing was checked."""
    entries = [{"gate": gate.kind, "passed": gate.passed, "message": gate.message, **gate.facts} for gate in gates]
    return {"passed": all(gate.passed for gate in gates), "gates": entries} if gates else {}


def budget_gate(verdict: Verdict) -> Gate:
    budget = verdict.budget
    facts = {"budget": budget.text, "metric": budget.metric, "value": plain(verdict.total), "outcome": verdict.outcome}
    before = {} if verdict.before is None else {"before": plain(verdict.before)}
    return Gate("budget", verdict.holds, _verdict_text(verdict), facts | before)


def operator_gate(costs: Costs, allowed: Iterable[str]) -> Gate:
    outside = operators_outside(costs, allowed)
    if not outside:
        return Gate("allow_ops", True, "every operator is allowed", {"operators": {}})
    listed = [f"{op} ({counted(len(paths), 'node')}, first {paths[0]!r})" for op, paths in outside.items()]
    more = f", and {len(listed) - _MOST_OPERATORS} more" if len(listed) > _MOST_OPERATORS else ""
    message = f"these operators are not allowed: {', '.join(listed[:_MOST_OPERATORS])}{more}"
    return Gate("allow_ops", False, message, {"operators": outside})


def strict_gate(*all_costs: Costs) -> Gate:
    reason = next((node.uncounted for costs in all_costs for node in costs.uncounted), "")
    message = f"the count is incomplete (--strict): {reason}" if reason else "the count is complete"
    return Gate("strict", not reason, message, {})


def _verdict_text(verdict: Verdict) -> str:
    budget, total, before = verdict.budget, verdict.total, verdict.before
    subject = f"the budget {budget.text}"
    found = f"{budget.metric} is {at_least(verdict.is_lower_bound)}{exact(total)}"
    if before is not None:
        has_share = not isinstance(before, Expr) and not isinstance(total, Expr) and before
        share = f" ({difference(before, total) / before:+.2%})" if has_share else ""  # type: ignore[operator]
        found += f", after {exact(before)}{share}"
    if verdict.outcome == "holds":
        return f"{subject} holds: {found}"
    if verdict.outcome == "exceeded":
        if isinstance(total, Expr) or isinstance(before, Expr):
            return f"{subject} is exceeded: {found} at every size"
        excess = f", {exact(difference(budget.limit, total))} over" if before is None else ""
        return f"{subject} is exceeded: {found}{excess}"
    if verdict.outcome == "incomplete":
        return f"{subject} cannot be shown to hold: {found}, since the count is incomplete"
    if verdict.outcome == "conditional":
        return f"{subject} cannot be shown to hold: {found}, but only for some sizes. Give sizes with --dim"
    names = ", ".join(symbol.name for symbol in symbols_of([total, before]))
    return f"{subject} cannot be shown to hold: {budget.metric} depends on {names}. Give sizes with --dim or --inputs"
