"""load, analyze, convert and save."""

from __future__ import annotations

import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial, wraps
from inspect import unwrap
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec

import numpy as np
from onnx import ModelProto

from graphkit.analysis.cost.activations import ActivationCosts
from graphkit.analysis.inputs.bind import bind
from graphkit.analysis.inputs.spec import InputSpec, ShapeSpec, spec_of
from graphkit.errors import UsageError, options_as_typed
from graphkit.extras import Extras
from graphkit.formats.detect import detect
from graphkit.formats.onnx.reader import from_model_proto, read_onnx, read_onnx_text
from graphkit.formats.text import pairs, read_bytes, read_text
from graphkit.ir import Array, Graph
from graphkit.ir.validation import fingerprint
from graphkit.outputs import write_outputs, write_report
from graphkit.pause import collector_paused
from graphkit.report import Report
from graphkit.runtime.observe import costs_of

if TYPE_CHECKING:
    from graphkit.formats.devices import DeviceSource
    from graphkit.passes import Pass
    from graphkit.pipeline import Result
    from graphkit.serving.result import Serving

FilePath = str | PathLike[str]
Names = str | Sequence[str]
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
        raise UsageError("--optimizer and a device are for a training step", hint="Add --train")
    by_input, feeds = _by_input(shapes), _arrays(inputs)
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
    _add_operators(graph, ops)
    graph.model.fingerprint, graph.model.validated_revision = None, graph.model.revision
    return graph


load_privately: Callable[..., Graph] = unwrap(load)  # for a graph that only graphkit will edit


@options_as_typed()
def analyze(
    model: FilePath | ModelProto | Graph | Any,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    activation_costs: ActivationCosts = None,
    memory_plan: bool | int = False,
    sparsity: bool = False,
    measure: bool = False,
    threads: int | None = None,
    provider: str | None = None,
    **options: Any,
) -> Report:
    """Cost a model as it is. It takes whatever `load` takes.

    It also takes a Graph, which stays unchanged. Sizes and values given here win over those given to `load`.
    `memory_plan` adds the plan of `graphkit memory`; a number is the alignment of its offsets.
    `sparsity` reads the weights, and adds the counts without their zeros.
    `measure` adds the time that each node takes in ONNX Runtime, with these `threads` and this `provider`.
    """
    extras = Extras(memory_plan=memory_plan, sparsity=sparsity, measure=measure, threads=threads, provider=provider)
    if isinstance(model, Graph):
        if args is not None or kwargs:
            raise UsageError("args and kwargs are for calling a PyTorch model", hint="A Graph takes `shapes`")
        if options.pop("train", False) and model.model.step is None:
            raise UsageError("a Graph has been read without a training step", hint="Give train=True to `load`")
        graph, spec = _question(model, **options)
        return Report(extras.costs(graph, activation_costs, spec))
    # A module's own code may leave large tensors in cycles, so the collector stays on for it.
    with collector_paused() if isinstance(model, str | PathLike | ModelProto) else nullcontext():
        return Report(extras.costs(load_privately(model, args, kwargs, **options), activation_costs))


@options_as_typed()
def load_report(
    path: FilePath,
    *,
    shapes: Mapping[str, ShapeSpec] | ShapeSpec | None = None,
    dims: Mapping[str, int | str] | None = None,
) -> Report:
    """Read a saved JSON report, to compare it or check it. `shapes` and `dims` give its open sizes."""
    from graphkit.formats.saved_report import read_report

    return Report(read_report(Path(path), spec_from(shapes, dims)))


@options_as_typed()
def llm(
    model: FilePath | ModelProto | Graph | Any,
    *,
    prompt: int = 512,
    generate: int = 128,
    batch: int = 1,
    weights: str | None = None,
    cache: str | None = None,
    device: DeviceSource | None = None,
    devices: int = 1,
    arguments: Mapping[str, Any] | None = None,
    dims: Mapping[str, int | str] | None = None,
    values: Mapping[str, object] | None = None,
    ops: FilePath | Sequence[FilePath] = (),
) -> Serving:
    """What it takes to serve a language model. The options are those of `graphkit llm`.

    `model` is an ONNX decoder, or a transformers config by name, as an object or within a model.
    """
    from graphkit.formats.devices import find_device
    from graphkit.serving.onnx.decoder import OnnxDecoder
    from graphkit.serving.plan import Workload, serve
    from graphkit.serving.sources import transformers_decoder
    from graphkit.serving.trace import Decoder
    from graphkit.views.text.serving import ServingReport

    found = None if device is None else find_device(device)
    workload = Workload(prompt, generate, batch, weights, cache, found, devices)
    source = Path(model) if isinstance(model, str | PathLike) else model
    decoder: Decoder
    if isinstance(source, Graph):
        if arguments or dims or values or ops:
            raise UsageError("a Graph has been read already", hint="Give dims, values and ops to `load`")
        source.validate()
        decoder = OnnxDecoder(source.copy())
    elif isinstance(source, ModelProto) or (isinstance(source, Path) and detect(source) != "torch"):
        decoder = OnnxDecoder(load(source, dims=dims, values=values, ops=ops, arguments=arguments))
    elif dims or values or ops:
        raise UsageError("dims, values and ops are for an ONNX decoder", hint="A config's fields are arguments")
    else:
        decoder = transformers_decoder(source, arguments)
    return ServingReport(**vars(serve(decoder, workload)))


@options_as_typed()
def convert(graph: Graph, **options: Any) -> Result:
    """Convert a graph in place and verify it. The options are those of `graphkit convert`, such as `opset=13`."""
    from graphkit.passes.conversions import conversion_passes

    return _rewrite(graph, conversion_passes(**options))


@options_as_typed()
def extract(graph: Graph, *, inputs: Names = (), outputs: Names = (), module: Names = ()) -> Result:
    """Cut a graph down to a part of it, in place, and verify that. `inputs` is `--from`, and `outputs` is `--to`."""
    from graphkit.passes.conversions import verified
    from graphkit.passes.extract import Extract

    names = ((given,) if isinstance(given, str) else tuple(given) for given in (inputs, outputs, module))
    return _rewrite(graph, verified([Extract(*names)]))


def _rewrite(graph: Graph, passes: list[Pass]) -> Result:
    from graphkit.pipeline import Pipeline

    if not isinstance(graph, Graph):
        raise UsageError(f"only a Graph can be rewritten, not a {type(graph).__name__}", hint="`load` gives a Graph")
    return Pipeline(passes).run(graph)


@options_as_typed()
def save(graph: Graph | Report, path: FilePath, *, external_data: bool = False) -> None:
    """Write a model, a report or a picture; the extension picks which.

    Weights go to a `.data` file beside an ONNX model if they exceed 2 GB, or with `external_data`.
    """
    if isinstance(graph, Report):
        write_report(graph.costs, Path(path))
    elif isinstance(graph, Graph):
        graph.validate()
        write_outputs(graph, [Path(path)], partial(costs_of, graph), external_data=external_data)
    else:
        raise UsageError(f"save takes a Graph or a Report, not a {type(graph).__name__}", hint="`load` gives a Graph")


def _question(
    graph: Graph,
    shapes: Mapping[str, ShapeSpec] | ShapeSpec | None = None,
    dims: Mapping[str, int | str] | None = None,
    values: Mapping[str, object] | None = None,
    inputs: FilePath | Mapping[str, Array] | None = None,
    ops: FilePath | Sequence[FilePath] = (),
    **others: object,
) -> tuple[Graph, InputSpec]:
    """The graph to cost and its sizes, for the options of `analyze` on a graph that a program holds."""
    if others:
        raise UsageError(
            f"{next(iter(others))} is no option for a Graph", hint="It takes shapes, dims, values and inputs"
        )
    graph.validate()
    if ops:
        graph = graph.copy()
        _add_operators(graph, ops)
    spec = spec_from(shapes, dims, values, inputs).over(spec_of(graph))
    return graph, spec


def spec_from(
    shapes: Mapping[str, ShapeSpec] | ShapeSpec | None = None,
    dims: Mapping[str, int | str] | None = None,
    values: Mapping[str, object] | None = None,
    inputs: FilePath | Mapping[str, Array] | None = None,
) -> InputSpec:
    """The specification that these options of `load` stand for."""
    return InputSpec.of(_by_input(shapes), dims, values, _arrays(inputs))


def _add_operators(graph: Graph, ops: FilePath | Sequence[FilePath]) -> None:
    if ops:
        from graphkit.formats.op_files import load_operators

        files = [Path(ops)] if isinstance(ops, str | PathLike) else [Path(each) for each in ops]
        graph.model.operators |= load_operators(files)
        graph.touch()


def _by_input(shapes: Mapping[str, ShapeSpec] | ShapeSpec | None) -> Mapping[str, ShapeSpec] | None:
    if isinstance(shapes, str):
        return pairs([shapes], "shapes", may_omit_name=True)
    return shapes if shapes is None or isinstance(shapes, Mapping) else {"": shapes}


def _arrays(inputs: FilePath | Mapping[str, Array] | None) -> Mapping[str, Array] | None:
    return inputs if inputs is None or isinstance(inputs, Mapping) else _read_arrays(Path(inputs))


def _read_arrays(path: Path) -> dict[str, Array]:
    try:
        content = np.load(BytesIO(read_bytes(path)) if path.is_fifo() else path, allow_pickle=False)
        if isinstance(content, np.ndarray):
            return {"arr_0": content}
        with content:
            return dict(content)
    except OSError as error:
        raise UsageError(f"cannot read the inputs {path}: {error.strerror or error}") from error
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise UsageError(
            f"{path} holds no plain arrays", hint="Save them with np.savez(path, NAME=array, ...)"
        ) from None
