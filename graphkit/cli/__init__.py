"""The command line. Commands parse, call the library and print; each imports the library on use."""

from typing import Annotated

import typer

import graphkit
from graphkit.cli import convert, cost, devices, diff, draw, explain, ops, pipelines
from graphkit.cli.common import DebugOption, guarded

app = typer.Typer(
    help="Rewrite ONNX and PyTorch graphs, and say exactly what they cost.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    pipelines.run,
    cost.cost,
    draw.draw,
    explain.explain,
    diff.diff,
    convert.convert,
    pipelines.init,
    pipelines.passes,
    ops.ops,
    devices.devices,
):
    app.command()(guarded(command))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"graphkit {graphkit.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
    debug: DebugOption = False,
) -> None:
    pass
