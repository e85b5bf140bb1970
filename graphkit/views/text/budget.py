"""A budget's verdict as a sentence."""

from graphkit.analysis.cost.budget import Verdict
from graphkit.analysis.cost.result import difference
from graphkit.symbolic import Expr, symbols_of
from graphkit.views.units import at_least, exact


def verdict_text(verdict: Verdict) -> str:
    budget, total = verdict.budget, verdict.total
    subject = f"the budget {budget.text}"
    found = f"{budget.metric} is {at_least(verdict.is_lower_bound)}{exact(total)}"
    if verdict.outcome == "holds":
        return f"{subject} holds: {found}"
    if verdict.outcome == "exceeded":
        excess = " at every size" if isinstance(total, Expr) else f", {exact(difference(budget.limit, total))} over"
        return f"{subject} is exceeded: {found}{excess}"
    if verdict.outcome == "incomplete":
        return f"{subject} cannot be shown to hold: {found}, since the count is incomplete"
    if verdict.outcome == "conditional":
        return f"{subject} cannot be shown to hold: {found} only at some sizes. Give sizes with --dim"
    names = ", ".join(symbol.name for symbol in symbols_of([total]))
    return f"{subject} cannot be shown to hold: {budget.metric} depends on {names}. Give sizes with --dim or --inputs"
