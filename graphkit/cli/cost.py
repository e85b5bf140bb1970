"""The command `graphkit cost`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graphkit.cli.common import MODEL_HELP, Adding, Reading
from graphkit.cli.devices import DeviceOption
from graphkit.cli.gates import AllowOpsOption, BudgetOption, allowed_operators, enforce, with_gates
from graphkit.cli.output import (
    DepthOption,
    EachOption,
    Format,
    FormatOption,
    TopOption,
    show,
    show_blocks,
    warn_if_incomplete,
)
from graphkit.cli.progress import progress
from graphkit.errors import UsageError

if TYPE_CHECKING:
    from graphkit.analysis.cost.result import Costs
    from graphkit.analysis.cost.roofline import Machine
    from graphkit.views.gates import Gate
    from graphkit.views.text.rows import Selection


class Grouping(StrEnum):
    op = "op"
    module = "module"
    node = "node"


def cost(
    model: Annotated[list[Path], typer.Argument(help=f"{MODEL_HELP} Several give a row each.", readable=False)],
    reading: Reading,
    adding: Adding,
    by: Annotated[Grouping | None, typer.Option(help="What a row is. Default: the main operators and modules.")] = None,
    depth: DepthOption = None,
    top: TopOption = None,
    each: EachOption = False,
    format: FormatOption = Format.table,
    peak_flops: Annotated[str | None, typer.Option(metavar="19.5T", help="FLOPs a second, for a roofline.")] = None,
    bandwidth: Annotated[str | None, typer.Option(metavar="900GB/s", help="Bytes a second, for a roofline.")] = None,
    device: DeviceOption = None,
    budget: BudgetOption = None,
    allow_ops: AllowOpsOption = None,
) -> None:
    """Print a model's MACs, FLOPs, parameters and memory."""
    from graphkit.analysis.cost.budget import Budget
    from graphkit.cli.several import cost_each
    from graphkit.formats.saved_report import is_report
    from graphkit.views.gates import budget_gate, operator_gate, strict_gate
    from graphkit.views.text.rows import Selection

    if depth is not None and by not in (None, Grouping.module):
        raise UsageError(f"--depth counts levels of modules, so it goes with --by module, not --by {by}")
    if len(model) > 1 and (by or depth or top is not None):
        raise UsageError("--by, --depth and --top are for one model, since several get one row each")
    budgets, allowed = [Budget.parse(text) for text in budget or ()], allowed_operators(allow_ops or ())
    machine = _machine(peak_flops, bandwidth, device)
    for limit in budgets:
        limit.require_absolute()
    extras = adding.extras(budgets, device)
    with progress(f"costing {model[0].name}") as say:
        models = (
            cost_each(model, reading, extras, say)
            if len(model) > 1 or is_report(model[0])
            else [reading.costs(model[0], extras)]
        )
    for costs in models if machine else ():
        costs.require_model("a roofline needs each node's traffic")

    def gates_of(costs: "Costs") -> "list[Gate]":
        gates = [budget_gate(limit.check(costs)) for limit in budgets]
        gates += [operator_gate(costs, allowed)] if allowed else []
        gates += [strict_gate(costs)] if reading.strict else []
        return [gate.about(costs.name) for gate in gates] if len(models) > 1 else gates

    gates = [gate for costs in models for gate in gates_of(costs)]
    if len(models) > 1:
        _show_several(models, machine, gates, format)
    else:
        selection = Selection(by.value if by else "module" if depth else None, depth, top, each)
        _show_one(models[0], selection, machine, gates, format)
    for costs in models if format in (Format.json, Format.csv) else ():
        warn_if_incomplete(costs)
    enforce(gates)


def _machine(peak_flops: str | None, bandwidth: str | None, device: str | None) -> "Machine | None":
    from graphkit.analysis.cost.roofline import Machine

    if device is None:
        return Machine.parse(peak_flops, bandwidth)
    from graphkit.formats.devices import find_device  # It brings in YAML, a twentieth of a short run.

    return Machine.parse(peak_flops, bandwidth, device=find_device(device))


def _show_one(
    costs: "Costs", selection: "Selection", machine: "Machine | None", gates: "list[Gate]", format: Format
) -> None:
    if format == Format.json:
        from graphkit.analysis.cost.roofline import roofline_figures
        from graphkit.views.data.json import dumps, to_dict
        from graphkit.views.gates import gates_entry

        roofline = {"roofline": roofline_figures(costs, machine)} if machine else {}
        show(dumps(to_dict(costs) | roofline | gates_entry(gates)))
    elif format == Format.csv:
        from graphkit.views.data.csv import to_csv

        show(to_csv(costs, selection, machine))
    else:
        from graphkit.views.text.summary import summarize

        show_blocks(with_gates(summarize(costs, selection, machine), gates, format), format)


def _show_several(models: "list[Costs]", machine: "Machine | None", gates: "list[Gate]", format: Format) -> None:
    from graphkit.views.data.csv import records_to_csv
    from graphkit.views.data.json import dumps, models_to_dict
    from graphkit.views.data.records import model_records
    from graphkit.views.gates import gates_entry
    from graphkit.views.text.several import models_blocks

    if format == Format.json:
        show(dumps(models_to_dict(models, machine) | gates_entry(gates)))
    elif format == Format.csv:
        show(records_to_csv(model_records(models, machine)))
    else:
        show_blocks(with_gates(models_blocks(models, machine), gates, format), format)
