"""The rows of any table as records: dicts with the same keys, which CSV writes and pandas reads.

A quantity is exact, and an unknown one is None.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from graphkit.analysis.cost.comparison import Comparison
from graphkit.analysis.cost.metrics import Metric
from graphkit.analysis.cost.result import Amount, Costs
from graphkit.analysis.cost.roofline import Machine, Roofline, has_numbers, roofline_figures
from graphkit.views.text.rows import By, Row, Selection
from graphkit.views.text.summary import Breakdown

Record = dict[str, Any]
_ROOFLINE = ("arithmetic_intensity", "seconds_lower_bound")


def row_keys(costs: Costs, by: By, machine: Machine | None = None) -> list[str]:
    names = ["node", "op", "module"] if by == "node" else [by, "count"]
    return [*names, *(metric.name for metric in costs.metrics("details")), "uncounted", *(_ROOFLINE if machine else ())]


def row_records(costs: Costs, selection: Selection, machine: Machine | None = None) -> list[Record]:
    """By default there is one for each node, in the order of the graph; with `top`, the costliest come first."""
    by, breakdown = selection.by or "node", Breakdown(costs, machine)
    rows = [row for row in breakdown.rows(by, replace(selection, each=True)) if not row.name.is_minor]
    if by == "node" and not selection.top:
        by_path = {row.name.text: row for row in rows}
        rows = [by_path[node.path] for node in costs.nodes]
    if by == "module":
        rows.insert(0, Row.whole(costs))
    keys, metrics = row_keys(costs, by, machine), costs.metrics("details")
    fields = ([*_fields(by, row, metrics), *_roofline_fields(row, breakdown.roofline)] for row in rows)
    return [dict(zip(keys, each, strict=True)) for each in fields]


def model_records(models: Sequence[Costs], machine: Machine | None = None) -> list[Record]:
    """One for each model, with the totals that they all have."""
    names = [name for name in models[0].totals if all(name in costs.totals for costs in models)]
    return [
        {"model": costs.name, "status": costs.status, **{name: costs.totals[name] for name in names}}
        | ({key: roofline_figures(costs, machine)[key] for key in _ROOFLINE} if machine else {})
        for costs in models
    ]


def change_records(comparison: Comparison) -> list[Record]:
    """One for each metric of the totals, of each operator and of each module."""
    tables = (("total", {"": comparison.totals}), ("op", comparison.by_op), ("module", comparison.by_module))
    return [
        {"by": by, "name": name, "metric": metric, "a": change.a, "b": change.b, "change": change.difference}
        for by, groups in tables
        for name, changes in groups.items()
        for metric, change in changes.items()
    ]


def _fields(by: By, row: Row, metrics: list[Metric]) -> list[object]:
    if by == "node":
        node = row.nodes[0]
        return [node.path, node.op, node.module, *(node.amount(metric.name) for metric in metrics), node.uncounted]
    return [row.name.text, row.group.count, *(_sum(row, metric) for metric in metrics), row.group.uncounted]


def _sum(row: Row, metric: Metric) -> Amount | None:
    """The row's sum, or None where 0 would only mean that nothing is known."""
    amount = row.group.amount(metric.name)
    if amount != 0 or metric.name == "params":
        return amount
    if metric.added_by:
        return None if row.group.is_lower_bound(metric.name) else 0
    are_unknown = (node.macs is None or node.amount(metric.name) is None for node in row.nodes)
    return None if row.nodes and all(are_unknown) else 0


def _roofline_fields(row: Row, roofline: Roofline | None) -> list[float | None]:
    if roofline is None:
        return []
    if not has_numbers(row.nodes):
        return [None, None]
    seconds = float(roofline.seconds(roofline.ticks(row.nodes)))
    return [roofline.intensity(row.group.flops, row.group.traffic_bytes), seconds]
