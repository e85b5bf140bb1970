"""`load` and `save`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from inspect import unwrap
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec

from onnx import ModelProto

from graphkit.analysis.inputs.bind import bind
from graphkit.analysis.inputs.spec import InputSpec, ShapeSpec
from graphkit.api.options import FilePath, add_operators, arrays_from, shapes_by_input
from graphkit.errors import UsageError, options_as_typed
from graphkit.formats.detect import detect
from graphkit.formats.onnx.reader import from_model_proto, read_onnx, read_onnx_text
from graphkit.formats.text import read_text
from graphkit.ir import Array, Graph
from graphkit.ir.validation import fingerprint
from graphkit.report import Report
from graphkit.runtime.observe import costs_of

if TYPE_CHECKING:
    from graphkit.formats.devices import DeviceSource

Options = ParamSpec("Options")


def _for_programs(read: Callable[Options, Graph]) -> Callable[Options, Graph]:
    """A program may edit a graph by plain assignments, which only a fingerprint taken beforehand reveals."""

    @wraps(read)
    def load(*args: Options.args, **kwargs: Options.kwargs) -> Graph:
        graph = read(*args, **kwargs)
        graph.model.fingerprint = fingerprint(graph)
        return graph

    return load


@options_as_typed()
@_for_programs
def load(
    model: FilePath | ModelProto | Any,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    shapes: Mapping[str, ShapeSpec] | ShapeSpec | None = None,
    dims: Mapping[str, int | str] | None = None,
    values: Mapping[str, object] | None = None,
    inputs: FilePath | Mapping[str, Array] | None = None,
    dtypes: Mapping[str, str] | None = None,
    ops: FilePath | Sequence[FilePath] = (),
    rules: Mapping[str, Callable[..., Any]] | None = None,
    export: bool = False,
    arguments: Mapping[str, Any] | None = None,
    train: bool = False,
    optimizer: str | None = None,
    device: DeviceSource | None = None,
) -> Graph:
    """Read a file, a ModelProto, or a PyTorch model with the `args` and `kwargs` to call it with.

    `shapes`, `dims`, `values`, `inputs`, `dtypes` and `ops` are the command line's options of those names.
    `rules` adds or overrides the costs of aten operators. A PyTorch model becomes a graph of aten calls,
    which can be costed, or with `export` an ONNX graph, which can also be rewritten and saved.
    A model may also be given by name, as on the command line, with `arguments` for its constructor or config.
    `train` records a training step with this `optimizer` (adamw), and finds the largest batch that fits on `device`.
    """
    if not train and (optimizer is not None or device is not None):
        option = "device" if optimizer is None else "--optimizer"
        raise UsageError(f"{option} is for a training step", hint="Add --train")
    by_input, feeds = shapes_by_input(shapes), arrays_from(inputs)
    source: Any = Path(model) if isinstance(model, str | PathLike) else model
    kind = detect(source) if isinstance(source, Path) else "proto" if isinstance(source, ModelProto) else "torch"
    if kind == "torch":
        from graphkit.formats.torch import Request, TrainingRequest, read_torch

        request = Request(args, kwargs, by_input, dims, values, feeds, dtypes, rules, export, arguments)
        graph = read_torch(source, request._replace(training=TrainingRequest.of(optimizer, device) if train else None))
    elif train:
        from graphkit.formats.torch import no_training

        raise no_training("an ONNX model has only its forward pass")
    else:
        given = {"args": args is not None, "kwargs": kwargs, "--dtype": dtypes, "rules": rules, "--arg": arguments}
        if option := next((name for name, item in given.items() if item), ""):
            hint = "An ONNX model declares its inputs; set their open sizes with --shape"
            raise UsageError(f"{option} is for PyTorch models", hint=hint)
        if kind == "proto":
            graph = from_model_proto(source)
        else:
            graph = read_onnx(source) if kind == "onnx" else read_onnx_text(source, read_text(source))
        graph.model.spec = bind(graph, InputSpec.of(by_input, dims, values, feeds)).checked_spec
    add_operators(graph, ops)
    graph.model.fingerprint, graph.model.validated_revision = None, graph.model.revision
    return graph


load_privately: Callable[..., Graph] = unwrap(load)  # for a graph that only graphkit will edit


@options_as_typed()
def save(graph: Graph | Report, path: FilePath, *, external_data: bool = False) -> None:
    """Write a model, a report or a picture; the extension picks which.

    Weights go to a `.data` file beside an ONNX model if they exceed 2 GB, or with `external_data`.
    """
    from graphkit.outputs import write_outputs, write_report

    if isinstance(graph, Report):
        write_report(graph.costs, Path(path))
    elif isinstance(graph, Graph):
        graph.validate()
        write_outputs(graph, [Path(path)], partial(costs_of, graph), external_data=external_data)
    else:
        raise UsageError(f"save takes a Graph or a Report, not a {type(graph).__name__}", hint="`load` gives a Graph")
