"""Writes a graph or its costs to files. The extension picks the format."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from graphkit.analysis.cost.result import Costs
from graphkit.analysis.inputs.bind import bind
from graphkit.analysis.inputs.fix import specialized
from graphkit.analysis.modules.recovery import keep_modules
from graphkit.analysis.shapes.open_sizes import check_given_sizes
from graphkit.errors import GraphkitError, UsageError, no_such
from graphkit.formats.atomic_write import staged
from graphkit.formats.onnx.writer import write_onnx, write_onnx_text
from graphkit.ir import Graph
from graphkit.passes.finish import finish
from graphkit.runtime.observe import inference_of
from graphkit.views.files import REPORT_FORMATS, check_renderable, render

MODEL_FORMATS = (".onnx", ".onnxtxt")


def check_outputs(paths: Sequence[Path]) -> None:
    """Refuse before any work is done."""
    for path in paths:
        suffix = path.suffix.lower()
        if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises where it may not look)
            raise GraphkitError(f"cannot write {path}: it is a folder", hint="Name a file")
        if not suffix:
            raise UsageError(
                f"the output {path} has no extension to pick its format", hint="Add one, such as .onnx or .json"
            )
        if suffix not in (*MODEL_FORMATS, *REPORT_FORMATS):
            raise no_such("output format", suffix, (*MODEL_FORMATS, *REPORT_FORMATS), str(path))
        if suffix in REPORT_FORMATS:
            check_renderable(suffix)


def write_outputs(
    graph: Graph, paths: Sequence[Path], costs: Callable[[], Costs], *, external_data: bool = False
) -> None:
    """Write all of the files, or none. A model gets the sizes that its graph was given."""
    check_outputs(paths)
    has_model = any(path.suffix.lower() in MODEL_FORMATS for path in paths)
    written = _ready_to_write(graph) if has_model else graph
    with staged() as stage:
        for path in dict.fromkeys(paths):
            suffix = path.suffix.lower()
            if suffix == ".html":
                from graphkit.analysis.planning.plan import with_plan_if_possible

                stage.write(path, render(with_plan_if_possible(costs(), inference_of(graph)), suffix))
            elif suffix in REPORT_FORMATS:
                stage.write(path, render(costs(), suffix))
            elif suffix == ".onnx":
                write_onnx(written, path, stage, external_data=external_data)
            else:
                write_onnx_text(written, path, stage)


def write_report(costs: Costs, path: Path) -> None:
    check_outputs([path])
    if path.suffix.lower() in MODEL_FORMATS:
        raise UsageError(
            f"cannot write {path}: a Report holds costs, not a model",
            hint=f"Save the Graph, or choose one of {', '.join(REPORT_FORMATS)}",
        )
    with staged() as stage:
        stage.write(path, render(costs, path.suffix.lower()))


def _ready_to_write(graph: Graph) -> Graph:
    if graph.model.modules is not None:
        raise GraphkitError(
            "a graph of aten calls is for costing", hint="To save ONNX, load the model with export=True"
        )
    if bind(graph).is_pending:
        check_given_sizes(graph)
        graph = specialized(graph)
    finish(graph)
    keep_modules(graph)
    return graph
