"""The HTML report: one file that holds its data, style and script, and asks for nothing else."""

import json
from importlib import resources
from string import Template

from graphkit.analysis.cost.estimates import Estimator
from graphkit.analysis.cost.metrics import METRICS
from graphkit.analysis.cost.result import Costs, SymbolInfo
from graphkit.symbolic import Expr
from graphkit.symbolic.conditions import where_formulas_hold
from graphkit.views.escape import for_html
from graphkit.views.framing import Framing
from graphkit.views.html.data import report_data
from graphkit.views.units import exact, human, is_bytes, shown_totals

_SCRIPTS = ("common.js", "icicle.js", "memory.js", "table.js", "main.js")
_MOST_REASONS = 5


def to_html(costs: Costs, framing: Framing | None = None) -> str:
    """The framing says which metric, module and depth the page starts with."""
    estimate = Estimator(costs)
    data = json.dumps(report_data(costs, framing or Framing(), estimate), separators=(",", ":"))
    return Template(_asset("report.html")).substitute(
        name=for_html(costs.name),
        status=costs.status,
        totals="\n".join(_total(costs, metric.name, estimate) for metric in shown_totals(costs)),
        caveats=_what_is_missing(costs) + _what_is_open(costs, estimate),
        style=_asset("report.css"),
        script="\n".join(map(_asset, _SCRIPTS)),
        data=data.replace("<", "\\u003c"),  # so no name can end the script element, or start a comment in it
    )


def _asset(name: str) -> str:
    return (resources.files("graphkit.views.html") / "assets" / name).read_text(encoding="utf-8")


def _total(costs: Costs, name: str, estimate: Estimator) -> str:
    amount = costs.totals[name]
    bound = "<small>at least</small> " if costs.is_lower_bound(name) and name != "weight_bytes" else ""
    rounded = f"≈ {human(estimate(amount), name)}" if isinstance(amount, Expr) else human(amount, name)
    whole = exact(amount) + (" bytes" if is_bytes(name) else "")
    return (
        f'<div id="total-{name}"><dt>{METRICS[name].label}</dt><dd class="rounded">{bound}{for_html(rounded)}</dd>'
        f'<dd class="exact">{for_html(whole)}</dd></div>'
    )


def _what_is_missing(costs: Costs) -> str:
    missing = costs.uncounted
    if not missing:
        return ""
    examples = list({node.op: node for node in reversed(missing)}.values())[-_MOST_REASONS:]
    items = "".join(f"<li><b>{for_html(n.path)}</b>: {for_html(n.uncounted)}</li>" for n in reversed(examples))
    return (
        f'<aside id="missing"><b>Uncounted nodes: {len(missing):,} of {len(costs.nodes):,}.</b> '
        f"Totals are lower bounds, and shares are of what is known. Search the nodes for “uncounted” to see all."
        f"<ul>{items}</ul></aside>"
    )


def _what_is_open(costs: Costs, estimate: Estimator) -> str:
    conditions = f" {for_html(where_formulas_hold(costs.conditions))}" if costs.conditions else ""
    if not estimate.assumptions:
        return f'<aside id="assumed">{conditions}</aside>' if conditions else ""
    from_data = {name: info for name, info in costs.symbols.items() if info.origin == "data"}
    items = "".join(f"<li><b>{for_html(name)}</b> {for_html(_origin(info))}</li>" for name, info in from_data.items())
    details = f"<details><summary>Sizes that depend on data</summary><ul>{items}</ul></details>" if items else ""
    return (
        '<aside id="assumed"><b>Some counts are formulas.</b> Values marked ≈, shares, sorting and charts assume '
        f"{for_html(estimate.assumptions)}. Set your own sizes with <code>--dim</code>.{conditions}{details}</aside>"
    )


def _origin(info: SymbolInfo) -> str:
    limits = [f"{word} {exact(limit)}" for word, limit in (("at least", info.min), ("at most", info.max)) if limit]
    return ", ".join([f"comes from {info.node or 'an input'}", *limits])
