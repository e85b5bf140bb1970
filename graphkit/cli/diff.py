"""The command `graphkit diff`."""

from pathlib import Path
from typing import Annotated

import typer

from graphkit.cli.common import Adding, Reading
from graphkit.cli.gates import enforce, with_gates
from graphkit.cli.output import DepthOption, Format, FormatOption, TopOption, show, show_blocks, warn_if_incomplete
from graphkit.cli.progress import progress


def diff(
    a: Annotated[Path, typer.Argument(help="The model before, or its JSON report.", readable=False)],
    b: Annotated[Path, typer.Argument(help="The model after, or its JSON report.", readable=False)],
    reading: Reading,
    adding: Adding,
    depth: DepthOption = None,
    top: TopOption = None,
    format: FormatOption = Format.table,
    budget: Annotated[
        list[str] | None,
        typer.Option(
            metavar="macs=+5%", help="Exit with 3 unless this change, or B's total, is shown to be within it."
        ),
    ] = None,
) -> None:
    """Compare two models in total, by operator and by module."""
    from graphkit.analysis.cost.budget import Budget
    from graphkit.analysis.cost.comparison import compare
    from graphkit.cli.several import cost_each
    from graphkit.views.data.csv import records_to_csv
    from graphkit.views.data.diff import diff_to_dict
    from graphkit.views.data.json import dumps
    from graphkit.views.data.records import change_records
    from graphkit.views.gates import budget_gate, gates_entry, strict_gate
    from graphkit.views.text.diff import diff_blocks

    budgets = [Budget.parse(text) for text in budget or ()]
    with progress(f"costing {a.name}") as say:
        before, after = cost_each([a, b], reading, adding.extras(budgets), say)
    comparison = compare(before, after)
    gates = [budget_gate(each.check_change(comparison)) for each in budgets]
    gates += [strict_gate(before, after)] if reading.strict else []
    if format in (Format.json, Format.csv):
        is_json = format == Format.json
        show(
            dumps(diff_to_dict(comparison) | gates_entry(gates))
            if is_json
            else records_to_csv(change_records(comparison))
        )
        warn_if_incomplete(before)
        warn_if_incomplete(after)
    else:
        show_blocks(with_gates(diff_blocks(comparison, depth, top), gates, format), format)
    enforce(gates)
