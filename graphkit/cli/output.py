"""What the commands that print tables share: their options, and writing to standard output."""

import os
import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from graphkit.cli.common import tell

if TYPE_CHECKING:
    from graphkit.analysis.cost.result import Costs
    from graphkit.views.text.blocks import Block


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    markdown = "markdown"
    latex = "latex"


FormatOption = Annotated[Format, typer.Option("--format", help="How to print it.")]
DepthOption = Annotated[int | None, typer.Option(min=1, metavar="N", help="Levels of modules to show.")]
EachOption = Annotated[bool, typer.Option("--each", help="Show each of several equal modules, not one for all.")]
TopOption = Annotated[int | None, typer.Option(min=0, metavar="N", help="Rows to show; 0 is all.")]


def show(text: str) -> None:
    """Print the text. A pipe that closes early, as with `head`, does not change the exit status."""
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding).rstrip("\n"), flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def show_blocks(blocks: "list[Block]", format: Format = Format.table) -> None:
    from graphkit.views.text.markdown import render_markdown
    from graphkit.views.text.terminal import Terminal

    if format == Format.latex:
        from graphkit.views.text.latex import render_latex

        show(render_latex(blocks))
        return
    terminal = Terminal.of_stdout()
    show(terminal.encodable(render_markdown(blocks)) if format == Format.markdown else terminal.render(blocks))


def warn_if_incomplete(costs: "Costs") -> None:
    """Warn on standard error, since JSON and CSV have no room for notes."""
    from graphkit.views.text.notes import causes

    if costs.status == "incomplete":
        tell(f"warning: the count of {costs.name} is incomplete, so its totals are lower bounds")
        for cause in causes(costs):
            tell(f"- {cause}")
    elif costs.partial:
        names = ", ".join(sorted(costs.partial))
        tell(f"warning: these totals of {costs.name} are lower bounds, since some nodes lack them: {names}")
