"""`convert`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from graphkit.cli.common import ModelArgument, Reading, tell
from graphkit.errors import UsageError
from graphkit.views.escape import printable


def convert(
    model: ModelArgument,
    reading: Reading,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="A .onnx or .onnxtxt file.")],
    opset: Annotated[int | None, typer.Option(metavar="N", help="The opset to convert to.")] = None,
) -> None:
    """Write a model as ONNX or ONNX text, in another opset if you like, and check the result."""
    from graphkit.cli.progress import progress
    from graphkit.formats.detect import detect
    from graphkit.outputs import MODEL_FORMATS, check_outputs, write_outputs
    from graphkit.passes import Pass
    from graphkit.passes.convert_opset import ConvertOpset, composites_newer_than
    from graphkit.passes.decompose import Decompose
    from graphkit.passes.verify import Verify
    from graphkit.pipeline import Pipeline
    from graphkit.runtime.observe import costs_of
    from graphkit.runtime.session import HOW_TO_INSTALL

    if output.suffix.lower() not in MODEL_FORMATS:
        raise UsageError(f"convert writes {' or '.join(MODEL_FORMATS)} files, not {output}")
    check_outputs([output])
    can_run = find_spec("onnxruntime") is not None
    with progress(f"reading {model.name}") as say:
        graph = reading.load(model, export=True)
        passes: list[Pass] = []
        if opset is not None and opset != graph.opsets.get(""):
            # An exporter chose its own opset, so its newer composites are no reason to refuse.
            newer = composites_newer_than(graph, opset) if detect(model) == "torch" else ()
            passes = [*[Decompose(ops=newer)] * bool(newer), ConvertOpset(opset), *[Verify()] * can_run]
        steps = Pipeline(passes).run(graph, on_start=say).steps
        say("writing")
        write_outputs(graph, [output], lambda: costs_of(graph))
    for step in steps:
        for line in (f"{step.name}: {step.summary}", *(f"  note: {note}" for note in step.notes)):
            print(printable(line))
    if passes and not can_run:
        tell(
            "warning: the nodes fit the new opset, but results were not compared, which needs ONNX Runtime. "
            + HOW_TO_INSTALL
        )
    tell(f"wrote {output}")
    if reading.strict:
        reading.enforce_strict(costs_of(graph))
