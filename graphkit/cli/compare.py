"""The command `graphkit compare`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from graphkit.cli.common import NOT_SHOWN_TO_HOLD, Reading, tell
from graphkit.cli.output import Format, FormatOption, show, show_blocks
from graphkit.cli.progress import progress

ToleranceOption = Annotated[
    float | None,
    typer.Option(metavar="T", help="The relative error allowed in each output. By default it follows the types."),
]


def compare(
    a: Annotated[Path, typer.Argument(help="The reference. Other options name its inputs.", readable=False)],
    b: Annotated[Path, typer.Argument(help="The model to hold against it.", readable=False)],
    reading: Reading,
    tolerance: ToleranceOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Run two models on the same inputs, and show where their results part."""
    from graphkit.api import agreement
    from graphkit.formats.detect import detect
    from graphkit.views.data.agreement import agreement_to_csv
    from graphkit.views.data.json import dumps
    from graphkit.views.text.agreement import agreement_blocks

    is_torch = {model: detect(model) == "torch" for model in (a, b)}
    for_onnx = replace(reading, dtype=None, arg=None) if any(is_torch.values()) else reading
    with progress(f"reading {a.name}") as say:
        first = (reading if is_torch[a] else for_onnx).load(a, export=True)
        say(f"reading {b.name}")
        second = (reading if is_torch[b] else Reading(ops=reading.ops)).load(b, export=True)
        say("comparing")
        found = replace(agreement.compare(first, second, tolerance=tolerance), a=str(a), b=str(b))
    if format in (Format.json, Format.csv):
        show(dumps(found.to_dict()) if format == Format.json else agreement_to_csv(found))
        for gap in found.unchecked[:3]:
            tell(f"warning: not checked: {gap}")
    else:
        show_blocks(agreement_blocks(found), format)
    if not found.agrees or (reading.strict and found.unchecked):
        raise typer.Exit(NOT_SHOWN_TO_HOLD)
