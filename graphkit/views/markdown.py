"""Costs as Markdown."""

from graphkit.analysis.costs import Costs
from graphkit.views.escape import for_markdown
from graphkit.views.units import exact


def to_markdown(costs: Costs) -> str:
    rows = [f"| {name} | {for_markdown(exact(total))} |" for name, total in costs.totals.items()]
    return "\n".join([f"| total | {costs.status} |", "|---|--:|", *rows, ""])
