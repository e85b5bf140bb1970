"""The options that make a command fail, and how their results are shown."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graphkit.cli.common import NOT_SHOWN_TO_HOLD, tell
from graphkit.cli.output import Format
from graphkit.errors import UsageError

if TYPE_CHECKING:
    from graphkit.views.gates import Gate
    from graphkit.views.text.blocks import Block

AllowOpsOption = Annotated[
    list[str] | None,
    typer.Option(metavar="Conv,Relu|FILE", help="Exit with 3 if the model has any other operator."),
]
BudgetOption = Annotated[
    list[str] | None,
    typer.Option(metavar="macs=5G", help="Exit with 3 unless this total is shown to be within it."),
]
_OPERATOR = re.compile(r"(?:[\w.-]+::)?\w+(?:-\w+)*")


def allowed_operators(options: Sequence[str]) -> list[str]:
    """The names in each option, or in the file that it names: a plain, YAML or JSON list, with `#` comments."""
    from graphkit.formats.text import read_text

    names = []
    for option in options:
        is_file = len(option) < 255 and Path(option).exists() and not Path(option).is_dir()
        text = re.sub(r"#.*|(?m:^\s*(?:-+|\w+:(?!:))(?=\s|$))", " ", read_text(Path(option))) if is_file else option
        words = [word for word in re.split(r"""[\s,;\[\]"']+""", text) if word]
        if wrong := next((word for word in words if not _OPERATOR.fullmatch(word)), None) or not words:
            where = f"{option} lists" if is_file else "--allow-ops has"
            problem = f"{where} {wrong!r}, which is no operator and no file" if words else f"{where} no operator"
            raise UsageError(problem, hint="Write names such as Conv,Relu,com.microsoft::Gelu")
        names += words
    return names


def with_gates(blocks: "list[Block]", gates: "Sequence[Gate]", format: Format) -> "list[Block]":
    """A failure goes on top of a document, whose reader may never see the exit status. A terminal gets an error."""
    from graphkit.views.text.blocks import Paragraph

    failed = [Paragraph(f"FAILED: {gate.message}", "warning") for gate in gates if not gate.passed]
    passed = [Paragraph(f"OK: {gate.message}") for gate in gates if gate.passed and gate.kind != "strict"]
    return [*(() if format == Format.table else failed), *blocks, *passed]


def enforce(gates: "Sequence[Gate]") -> None:
    """Call it last, since the results are printed either way."""
    for gate in gates:
        if not gate.passed:
            tell(f"error: {gate.message}")
    if not all(gate.passed for gate in gates):
        raise typer.Exit(NOT_SHOWN_TO_HOLD)
