"""`extract`."""

from typing import Annotated

import typer

from graphkit.cli.common import ModelArgument, Reading
from graphkit.cli.convert import OutputOption, rewrite_file

_Names = list[str] | None


def extract(
    model: ModelArgument,
    reading: Reading,
    output: OutputOption,
    starts: Annotated[
        _Names, typer.Option("--from", metavar="NAME", help="A tensor, node or glob to start at.")
    ] = None,
    ends: Annotated[_Names, typer.Option("--to", metavar="NAME", help="A tensor, node or glob to end at.")] = None,
    module: Annotated[_Names, typer.Option(metavar="PATH", help="A module to keep, such as encoder.layer.0.")] = None,
) -> None:
    """Cut a module, or the part between tensors or nodes, out of a model, and check the result."""
    from graphkit.passes.conversions import verified
    from graphkit.passes.extract import Extract

    rewrite_file(
        model, reading, output, verified([Extract(tuple(starts or ()), tuple(ends or ()), tuple(module or ()))])
    )
