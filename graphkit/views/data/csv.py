"""Costs as CSV. Quantities are exact, an unknown is empty, and no cell is a formula to a spreadsheet."""

import csv
import io
from collections.abc import Iterable

from graphkit.analysis.cost.metrics import Metric
from graphkit.analysis.cost.result import Costs, Quantity
from graphkit.analysis.cost.roofline import Machine, Roofline, has_numbers
from graphkit.views.escape import for_spreadsheet
from graphkit.views.text.rows import By, Row, Selection
from graphkit.views.text.summary import Breakdown

Field = str | float | Quantity


def to_csv(costs: Costs, selection: Selection | None = None, machine: Machine | None = None) -> str:
    """By default there is a row for each node, in the order of the graph; with `top`, the costliest come first."""
    selection = selection or Selection()
    by, breakdown = selection.by or "node", Breakdown(costs, machine)
    rows = [row for row in breakdown.rows(by, selection) if not row.name.is_minor]
    if by == "node" and not selection.top:
        by_path = {row.name.text: row for row in rows}
        rows = [by_path[node.path] for node in costs.nodes]
    if by == "module":
        rows.insert(0, Row.whole(costs))
    header = ["node", "op", "module"] if by == "node" else [by, "count"]
    metrics = costs.metrics("details")
    header += [
        *(metric.name for metric in metrics),
        "uncounted",
        *(("arithmetic_intensity", "seconds_lower_bound") if machine else ()),
    ]
    return csv_text(
        [header, *([*_fields(by, row, metrics), *_roofline_fields(row, breakdown.roofline)] for row in rows)]
    )


def _fields(by: By, row: Row, metrics: list[Metric]) -> list[Field]:
    if by == "node":
        node = row.nodes[0]
        return [node.path, node.op, node.module, *(node.amount(metric.name) for metric in metrics), node.uncounted]
    return [row.name.text, row.group.count, *(_sum(row, metric) for metric in metrics), row.group.uncounted]


def _sum(row: Row, metric: Metric) -> Field:
    """The row's sum, or None where 0 would only mean that nothing is known."""
    amount = row.group.amount(metric.name)
    if amount != 0 or metric.name == "params":
        return amount
    if metric.added_by:
        return None if row.group.is_lower_bound(metric.name) else 0
    return None if row.nodes and all(node.macs is None for node in row.nodes) else 0


def _roofline_fields(row: Row, roofline: Roofline | None) -> list[Field]:
    if roofline is None:
        return []
    if not has_numbers(row.nodes):
        return [None, None]
    seconds = float(roofline.seconds(roofline.ticks(row.nodes)))
    return [roofline.intensity(row.group.flops, row.group.traffic_bytes), seconds]


def csv_text(rows: Iterable[Iterable[Field]]) -> str:
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return out.getvalue()


def _cell(field: Field) -> str | float | None:
    if isinstance(field, str):
        return for_spreadsheet(field)
    if isinstance(field, int | float | None):
        return field
    formula = str(field)
    return f"({formula})" if formula.startswith("-") else formula  # a spreadsheet would evaluate a leading minus
