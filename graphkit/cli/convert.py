"""`convert`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graphkit.cli.common import ModelArgument, Reading, tell
from graphkit.errors import UsageError
from graphkit.views.escape import printable

if TYPE_CHECKING:
    from graphkit.passes import Pass

OutputOption = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="A .onnx or .onnxtxt file.")]


def convert(
    model: ModelArgument,
    reading: Reading,
    output: OutputOption,
    opset: Annotated[int | None, typer.Option(metavar="N", help="The opset to convert to.")] = None,
    ir_version: Annotated[str | None, typer.Option(metavar="N|oldest", help="The IR version to write.")] = None,
    dynamic_batch: Annotated[bool, typer.Option("--dynamic-batch", help="Let a fixed batch take any size.")] = False,
    fuse: Annotated[bool, typer.Option("--fuse", help="Fuse attention, norms and GELU; add --opset 23.")] = False,
    precision: Annotated[str | None, typer.Option(metavar="TYPE", help="Convert to float16 or bfloat16.")] = None,
    tolerance: Annotated[
        float | None, typer.Option(metavar="T", help="The relative error that --precision may cause; 0.01.")
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="An operator, node or module to keep in float32.")
    ] = None,
    min_share: Annotated[
        float | None, typer.Option(metavar="F", help="The part of the MACs that --precision does not give up; 0.9.")
    ] = None,
) -> None:
    """Write a model as ONNX or ONNX text, converted as the options say, and check the result."""
    from graphkit.passes.conversions import conversion_passes

    passes = conversion_passes(
        dynamic_batch=dynamic_batch,
        fuse=fuse,
        opset=opset,
        ir_version=ir_version,
        precision=precision,
        tolerance=tolerance,
        keep=keep or (),
        min_share=min_share,
    )
    rewrite_file(model, reading, output, passes)


def rewrite_file(model: Path, reading: Reading, output: Path, passes: "list[Pass]") -> None:
    """Read a model, run the passes, write the result, and print a line for each pass."""
    from graphkit.cli.progress import progress
    from graphkit.outputs import MODEL_FORMATS, check_outputs, write_outputs
    from graphkit.pipeline import Pipeline
    from graphkit.runtime.observe import costs_of

    if output.suffix.lower() not in MODEL_FORMATS:
        raise UsageError(f"the output must be a {' or '.join(MODEL_FORMATS)} file, not {output}")
    check_outputs([output])
    with progress(f"reading {model.name}") as say:
        graph = reading.load(model, export=True)
        log = Pipeline(passes).run(graph, on_start=say).steps
        say("writing")
        write_outputs(graph, [output], lambda: costs_of(graph))
    for entry in log:
        for line in (f"{entry.name}: {entry.summary}", *(f"  note: {note}" for note in entry.notes)):
            print(printable(line))
    tell(f"wrote {output}")
    if reading.strict:
        reading.enforce_strict(costs_of(graph))
