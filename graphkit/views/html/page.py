"""The HTML report: one file that holds its data, style and script, and asks for nothing else."""

import json
from importlib import resources
from string import Template

from graphkit.analysis.cost.result import Costs
from graphkit.pause import collector_paused
from graphkit.views.escape import for_html
from graphkit.views.framing import Framing
from graphkit.views.html import summary
from graphkit.views.html.data import report_data

# Each script uses only those before it while it loads.
_SCRIPTS = (
    *("dom", "formula", "units", "model", "sizes", "figures", "address", "keyboard"),
    *("toolbar", "fields", "totals", "icicle", "heatmap", "chart", "growth", "memory", "arena", "rows", "table"),
    "main",
)


@collector_paused()
def to_html(costs: Costs, framing: Framing | None = None) -> str:
    """The framing says which metric, module and depth the page starts with."""
    data = json.dumps(report_data(costs, framing or Framing()), separators=(",", ":"))
    return Template(_asset("report.html")).substitute(
        name=for_html(costs.name),
        status=costs.status,
        inputs=summary.inputs(costs),
        totals=summary.totals(costs),
        notes=summary.notes(costs),
        plan_note=summary.plan_note(costs),
        style=_asset("report.css"),
        script="\n".join(_asset(f"{name}.js") for name in _SCRIPTS),
        data=data.replace("<", "\\u003c"),  # so no name can end the script element, or start a comment in it
    )


def _asset(name: str) -> str:
    return (resources.files("graphkit.views.html") / "assets" / name).read_text(encoding="utf-8")
