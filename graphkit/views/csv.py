"""Costs as CSV, with exact quantities."""

import csv
import io
from collections.abc import Iterable

from graphkit.analysis.costs import Costs, Quantity
from graphkit.views.escape import for_spreadsheet


def to_csv(costs: Costs) -> str:
    header = ["path", "op", "module", "macs", "flops", "params"]
    return csv_text([header, *([n.path, n.op, n.module, n.macs, n.flops, n.params] for n in costs.nodes)])


def csv_text(rows: Iterable[Iterable[str | Quantity]]) -> str:
    out = io.StringIO()
    cells = ([for_spreadsheet(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(out, lineterminator="\n").writerows(cells)
    return out.getvalue()
