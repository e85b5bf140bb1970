"""Costs as CSV. Quantities are exact, an unknown is empty, and no cell is a formula to a spreadsheet."""

import csv
import io
from collections.abc import Iterable

from graphkit.analysis.cost.result import Costs, Quantity
from graphkit.views.escape import for_spreadsheet
from graphkit.views.roofline import Machine, Roofline, has_numbers
from graphkit.views.text.notes import traffic_of
from graphkit.views.text.rows import By, Row, Selection
from graphkit.views.text.summary import Breakdown

_METRICS = ("macs", "flops", "params", "output_bytes", "traffic_bytes")

Field = str | float | Quantity


def to_csv(costs: Costs, selection: Selection | None = None, machine: Machine | None = None) -> str:
    """By node unless told otherwise. Nodes are in the graph's order unless only the top ones are wanted."""
    selection = selection or Selection()
    by, breakdown = selection.by or "node", Breakdown(costs, machine)
    rows = [row for row in breakdown.rows(by, selection) if not row.name.is_minor]
    if by == "node" and not selection.top:
        by_path = {row.name.text: row for row in rows}
        rows = [by_path[node.path] for node in costs.nodes]
    if by == "module":
        rows.insert(0, Row.whole(costs))
    header = ["node", "op", "module"] if by == "node" else [by, "count"]
    header += [*_METRICS, "uncounted", *(("arithmetic_intensity", "seconds_lower_bound") if machine else ())]
    return csv_text([header, *([*_fields(by, row), *_bound(row, breakdown.roofline)] for row in rows)])


def _fields(by: By, row: Row) -> list[Field]:
    if by == "node":
        node = row.nodes[0]
        quantities = (node.macs, node.flops, node.params, node.output_bytes, traffic_of(node))
        return [node.path, node.op, node.module, *quantities, node.uncounted]
    counts = {metric: getattr(row.group, metric) for metric in _METRICS}
    if row.nodes and all(node.macs is None for node in row.nodes):
        counts = {metric: count if count != 0 or metric == "params" else None for metric, count in counts.items()}
    return [row.name.text, row.group.count, *counts.values(), row.group.uncounted]


def _bound(row: Row, roofline: Roofline | None) -> list[Field]:
    if roofline is None:
        return []
    if not has_numbers(row.nodes):
        return [None, None]
    return [roofline.intensity(row.group.flops, row.group.traffic_bytes), roofline.seconds(roofline.ticks(row.nodes))]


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
    return f"({formula})" if formula.startswith("-") else formula  # still Python, and text to a spreadsheet
