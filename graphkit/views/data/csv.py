"""Costs as CSV. Quantities are exact, an unknown is empty, and no cell is a formula to a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Sequence

from graphkit.analysis.cost.result import Costs, Quantity
from graphkit.analysis.cost.roofline import Machine
from graphkit.views.data.records import Record, row_keys, row_records
from graphkit.views.escape import for_spreadsheet
from graphkit.views.text.rows import Selection

Field = str | float | Quantity


def to_csv(costs: Costs, selection: Selection | None = None, machine: Machine | None = None) -> str:
    selection = selection or Selection()
    records = row_records(costs, selection, machine)
    return csv_text([row_keys(costs, selection.by or "node", machine), *(record.values() for record in records)])


def records_to_csv(records: Sequence[Record]) -> str:
    return csv_text([records[0], *(record.values() for record in records)])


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
