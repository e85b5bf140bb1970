"""The command `graphkit memory`."""

from typing import Annotated

import typer

from graphkit.cli.common import ModelArgument, Reading
from graphkit.cli.output import Format, FormatOption, TopOption, show, show_blocks, warn_if_incomplete
from graphkit.cli.progress import progress


def memory(
    model: ModelArgument,
    reading: Reading,
    align: Annotated[int, typer.Option(metavar="BYTES", help="What every offset is a multiple of.")] = 16,
    top: TopOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Show where the activations peak, and plan one arena for them."""
    from graphkit.extras import Extras
    from graphkit.views.data.json import dumps
    from graphkit.views.data.memory import plan_to_csv, plan_to_dict
    from graphkit.views.text.memory import plan_blocks

    with progress(f"planning {model.name}"):
        costs = reading.costs(model, Extras(memory_plan=align))
    if format in (Format.json, Format.csv):
        show(dumps(plan_to_dict(costs)) if format == Format.json else plan_to_csv(costs))
        warn_if_incomplete(costs)
    else:
        show_blocks(plan_blocks(costs, top), format)
    reading.enforce_strict(costs)
