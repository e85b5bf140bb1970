"""The command `graphkit cost`."""

from enum import StrEnum
from typing import Annotated

import typer

from graphkit.cli.common import NOT_SHOWN_TO_HOLD, ModelArgument, Reading, tell
from graphkit.cli.devices import DeviceOption
from graphkit.cli.output import DepthOption, Format, FormatOption, TopOption, show, show_blocks, warn_if_incomplete
from graphkit.cli.progress import progress
from graphkit.errors import UsageError


class Grouping(StrEnum):
    op = "op"
    module = "module"
    node = "node"


def cost(
    model: ModelArgument,
    reading: Reading,
    by: Annotated[Grouping | None, typer.Option(help="What a row is. Default: the main operators and modules.")] = None,
    depth: DepthOption = None,
    top: TopOption = None,
    format: FormatOption = Format.table,
    peak_flops: Annotated[str | None, typer.Option(metavar="19.5T", help="FLOPs a second, for a roofline.")] = None,
    bandwidth: Annotated[str | None, typer.Option(metavar="900GB/s", help="Bytes a second, for a roofline.")] = None,
    device: DeviceOption = None,
    budget: Annotated[
        list[str] | None,
        typer.Option(metavar="macs=5G", help="Exit with 3 unless this total is shown to be within it."),
    ] = None,
) -> None:
    """Print a model's MACs, FLOPs, parameters and memory."""
    from graphkit.analysis.cost.budget import Budget
    from graphkit.analysis.cost.roofline import Machine, roofline_figures
    from graphkit.cli.memory import planned
    from graphkit.formats.devices import find_device
    from graphkit.runtime.observe import costs_of
    from graphkit.views.data.json import dumps, to_dict
    from graphkit.views.text.blocks import Paragraph
    from graphkit.views.text.budget import verdict_text
    from graphkit.views.text.rows import Selection
    from graphkit.views.text.summary import summarize

    if depth is not None and by not in (None, Grouping.module):
        raise UsageError(f"--depth counts levels of modules, so it goes with --by module, not --by {by}")
    selection = Selection(by.value if by else "module" if depth else None, depth, top)
    budgets = [Budget.parse(text) for text in budget or ()]
    machine = Machine.parse(peak_flops, bandwidth, device=None if device is None else find_device(device))
    with progress(f"costing {model.name}"):
        graph = reading.load(model)
        costs = costs_of(graph, reading.activation_costs)
        if any(each.metric == "arena_bytes" for each in budgets):
            costs = planned(costs, graph)
    verdicts = [each.check(costs) for each in budgets]
    if format == Format.json:
        show(dumps(to_dict(costs) | ({"roofline": roofline_figures(costs, machine)} if machine else {})))
    elif format == Format.csv:
        from graphkit.views.data.csv import to_csv

        show(to_csv(costs, selection, machine))
    else:
        passed = [Paragraph(f"OK: {verdict_text(verdict)}") for verdict in verdicts if verdict.holds]
        show_blocks([*summarize(costs, selection, machine), *passed], format)
    if format in (Format.json, Format.csv):
        warn_if_incomplete(costs)
    failures = [verdict_text(verdict) for verdict in verdicts if not verdict.holds]
    for failure in failures:
        tell(f"error: {failure}")
    reading.enforce_strict(costs)
    if failures:
        raise typer.Exit(NOT_SHOWN_TO_HOLD)
