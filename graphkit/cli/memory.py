"""The command `graphkit memory`."""

from typing import TYPE_CHECKING, Annotated

import typer

from graphkit.cli.common import ModelArgument, Reading
from graphkit.cli.output import Format, FormatOption, TopOption, show, show_blocks, warn_if_incomplete
from graphkit.cli.progress import progress
from graphkit.errors import UsageError

if TYPE_CHECKING:
    from graphkit.analysis.cost.result import Costs
    from graphkit.ir import Graph


def memory(
    model: ModelArgument,
    reading: Reading,
    align: Annotated[int, typer.Option(metavar="BYTES", help="What every offset is a multiple of.")] = 16,
    top: TopOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Show where the activations peak, and plan one arena for them."""
    from graphkit.runtime.observe import costs_of
    from graphkit.views.data.json import dumps
    from graphkit.views.data.memory import plan_to_csv, plan_to_dict
    from graphkit.views.text.memory import plan_blocks

    with progress(f"planning {model.name}"):
        graph = reading.load(model)
        costs = planned(costs_of(graph, reading.activation_costs), graph, align)
    if format in (Format.json, Format.csv):
        show(dumps(plan_to_dict(costs)) if format == Format.json else plan_to_csv(costs))
        warn_if_incomplete(costs)
    else:
        show_blocks(plan_blocks(costs, top), format)
    reading.enforce_strict(costs)


def planned(costs: "Costs", graph: "Graph", alignment: int = 16) -> "Costs":
    """The costs with a memory plan. If sizes are open, the error names the options that give them."""
    from graphkit.analysis.cost.estimates import Estimator
    from graphkit.analysis.planning.plan import OpenSizes, with_memory_plan
    from graphkit.runtime.observe import inference_of
    from graphkit.views.text.notes import way_to_numbers

    try:
        return with_memory_plan(costs, inference_of(graph), alignment)
    except OpenSizes as error:
        raise UsageError(error.problem, hint=way_to_numbers(costs, list(error.symbols), Estimator(costs))) from None
