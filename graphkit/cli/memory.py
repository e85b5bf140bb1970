"""The command `graphkit memory`."""

from dataclasses import replace
from typing import Annotated

import typer

from graphkit.cli.common import Adding, ModelArgument, Reading
from graphkit.cli.gates import BudgetOption, enforce, with_gates
from graphkit.cli.output import Format, FormatOption, TopOption, show, show_blocks, warn_if_incomplete
from graphkit.cli.progress import progress


def memory(
    model: ModelArgument,
    reading: Reading,
    align: Annotated[int, typer.Option(metavar="BYTES", help="What every offset is a multiple of.")] = 16,
    top: TopOption = None,
    format: FormatOption = Format.table,
    budget: BudgetOption = None,
) -> None:
    """Show where the activations peak, and plan one arena for them."""
    from graphkit.analysis.cost.budget import Budget
    from graphkit.views.data.json import dumps
    from graphkit.views.data.memory import plan_to_csv, plan_to_dict
    from graphkit.views.gates import budget_gate, gates_entry, strict_gate
    from graphkit.views.text.memory import plan_blocks

    budgets = [Budget.parse(text) for text in budget or ()]
    for each in budgets:
        each.require_absolute()
    with progress(f"planning {model.name}"):
        costs = reading.costs(model, replace(Adding().extras(budgets), memory_plan=align))
    gates = [budget_gate(each.check(costs)) for each in budgets]
    gates += [strict_gate(costs)] if reading.strict else []
    if format in (Format.json, Format.csv):
        show(dumps(plan_to_dict(costs) | gates_entry(gates)) if format == Format.json else plan_to_csv(costs))
        warn_if_incomplete(costs)
    else:
        show_blocks(with_gates(plan_blocks(costs, top), gates, format), format)
    enforce(gates)
