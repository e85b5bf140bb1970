"""ONNX from PyTorch, through torch's own exporters."""

from __future__ import annotations

import importlib
import io
import json
import logging
import os
import re
import sys
import tempfile
import warnings
import weakref
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import torch
from torch.export.pt2_archive._package import load_pt2
from torch.utils._pytree import SERIALIZED_TYPE_TO_PYTHON_TYPE

from graphkit.analysis.inputs.fix import fix_inputs
from graphkit.analysis.inputs.spec import InputSpec, Setting, update_spec
from graphkit.errors import ModelError
from graphkit.formats.onnx.reader import read_onnx
from graphkit.formats.torch.archive import Archive, is_plain_data, pickled_globals
from graphkit.formats.torch.eager.script import register_torchvision
from graphkit.formats.torch.eager.snapshot import Snapshot, tensors_in
from graphkit.formats.torch.eager.target import all_modules
from graphkit.formats.torch.exported.program import MALFORMED, Program, damaged, saved_graph, serialized
from graphkit.formats.torch.exported.size_text import is_plain_size
from graphkit.formats.torch.exported.weights import saved_weights
from graphkit.formats.torch.extras import require
from graphkit.formats.torch.failure import in_brief
from graphkit.formats.torch.inputs.examples import Example
from graphkit.formats.torch.request import Request, by_input
from graphkit.ir import Graph

_SCRIPT_OPSET = 20  # the newest that the TorchScript exporter writes


def export_module(module: Any, example: Example, request: Request, path: Path | None) -> Graph:
    if any(tensor.is_meta for tensor in (*module.parameters(), *module.buffers())):
        raise ModelError(
            "a model on the meta device has no weights to write", hint="It can be costed, but not exported"
        )
    modules = all_modules(module).values()
    export = _with_tracer if any(isinstance(each, torch.jit.ScriptModule) for each in modules) else _with_dynamo
    with _for_inference(module, example):
        graph = _exported(lambda target: export(module, example, target), path)
    tensors = tensors_in(example.by_name, each_once=False)
    inputs = {value.name: tensors[value.name] for value in graph.required_inputs if value.name in tensors}
    fixed: set[Setting] = set()
    if request.shapes or request.feeds:  # A pipeline's own shapes must not replace these.
        fixed.update(("dim", name) for name in request.dims or ())
        for name, tensor in inputs.items():
            axes = set(range(tensor.dim())) - set(example.open_sizes.get(name, ()))
            fixed.update(("axis", name, axis) for axis in axes)
    has_feeds = request.feeds and len(inputs) == len(graph.required_inputs)
    feeds = {name: tensor.numpy(force=True) for name, tensor in inputs.items()} if has_feeds else None
    update_spec(graph, feeds=feeds, fixed=frozenset(fixed))
    return graph


def export_program(program: Any, request: Request, path: Path | None = None) -> Graph:
    reading = Program(serialized(program))
    dims = reading.settle(request).dims
    if any(tensor.is_meta for tensor in program.state_dict.values()):
        raise ModelError(
            "a program on the meta device has no weights to write", hint="It can be costed, but not exported"
        )
    names = {old: symbol.name for old, symbol in reading.sizes.symbols.items()}

    def write(target: Path) -> None:
        result = torch.onnx.export(program, (), dynamo=True, verbose=False)
        _rename_sizes(result, names)  # to those that they have when the program is costed
        result.save(target)

    graph = _exported(write, path)
    names_of_inputs = list(reading.inputs)
    fix_inputs(graph, InputSpec.of(dims=dims, feeds=by_input(request.feeds, names_of_inputs, names_of_inputs) or None))
    return graph


def _rename_sizes(result: Any, names: Mapping[str, str]) -> None:
    """The exporter leaves dynamic sizes with names like `s77`."""
    from torch.onnx._internal.exporter._ir_passes import rename_axis

    rename_axis(result.model, names)


def export_saved_program(archive: Archive, request: Request) -> Graph:
    try:
        saved = saved_graph(archive)
        _check_holds_no_code(archive, saved)
    except MALFORMED as error:
        raise damaged(archive, error) from error
    if b"torch.ops.torchvision." in archive.read(archive.programs[0]):
        register_torchvision()
    _register_classes(archive, saved)
    try:
        with _quiet(), archive.path.open("rb") as stream:  # by its path, torch would insist on the extension
            program = load_pt2(stream).exported_programs["model"]  # torch.export.load would only log the cause
    except Exception as error:
        raise ModelError(
            f"torch cannot load {archive.path}: {in_brief(_root_cause(error))}",
            hint="If it uses a library's operators or classes, "
            "import that in Python and call graphkit.load(..., export=True)",
        ) from error
    program._guards_code = []  # Python text that torch would run
    return export_program(program, request, archive.path)


def _register_classes(archive: Archive, saved: Mapping[str, Any]) -> None:
    """torch rebuilds the containers of a program's inputs and outputs, so it must know their classes.

    Those of transformers register themselves when imported. A file gets no other module imported.
    """
    signatures = json.dumps([entry.get("signature") for entry in saved["graph_module"].get("module_call_graph", ())])
    for name in dict.fromkeys(re.findall(r'\\"type\\": \\"([\w.]+)\\"', signatures)):
        if re.fullmatch(r"transformers\.(\w+\.)*modeling_\w+\.\w+", name):
            require("transformers", f"converting {archive.path}, which returns a {name.rpartition('.')[2]},")
            with suppress(ImportError):
                importlib.import_module(name.rpartition(".")[0])
        if name not in SERIALIZED_TYPE_TO_PYTHON_TYPE:
            raise ModelError(
                f"{archive.path} takes or returns a {name[:200]}, which torch does not know",
                hint="Import that class in Python, and call graphkit.load(..., export=True)",
            )


def _check_holds_no_code(archive: Archive, saved: Mapping[str, Any]) -> None:
    """torch's loader unpickles objects and evaluates sizes as Python, so it gets only files with plain ones."""
    pending: list[Any] = [saved, saved_weights(archive)]
    found = ""
    while pending and not found:
        item = pending.pop()
        if isinstance(item, dict):
            is_pickled = item.get("use_pickle") or "custom_obj" in item
            found = "a pickled object" if is_pickled else "" if is_plain_size(item.get("expr_str", "0")) else "code"
        pending += item.values() if isinstance(item, dict) else item if isinstance(item, list) else ()
    for name in archive.names:
        if name.endswith(".pt") and not found:
            found = next((f"a pickled {each}" for each in _globals_in(archive, name) if not is_plain_data(each)), "")
    if found:
        raise ModelError(
            f"{archive.path} holds {found[:100]}, which torch would run to convert it",
            hint="If you trust the file, load it with torch.export.load and call graphkit.load(program, export=True)",
        )


def _globals_in(archive: Archive, name: str) -> list[str]:
    with archive.open(name) as stream:
        if not stream.read(1):
            return []
        if not zipfile.is_zipfile(stream):
            return ["object"]
        with Archive(archive.path, zipfile.ZipFile(stream)) as inner, inner.open("data.pkl") as pickled:
            return ["script"] if "constants.pkl" in inner.names else list(pickled_globals(pickled))


def _with_dynamo(module: Any, example: Example, target: Path) -> None:
    dynamic = {name: example.open_sizes.get(name) for name in example.by_name} if example.open_sizes else None
    result = torch.onnx.export(
        module, example.args, kwargs=example.kwargs, dynamo=True, dynamic_shapes=dynamic, verbose=False
    )
    inputs = {value.name: value.shape for value in result.model.graph.inputs}
    wanted = ((inputs[name][axis], text) for name, axes in example.open_sizes.items() for axis, text in axes.items())
    _rename_sizes(result, {str(size): text for size, text in wanted if str(size).isidentifier()})
    result.save(target)


def _with_tracer(module: Any, example: Example, target: Path) -> None:
    """The older exporter is the only one that takes TorchScript."""
    torch.onnx.export(
        module,
        example.args,
        str(target),
        kwargs=example.kwargs or None,
        dynamo=False,
        opset_version=_SCRIPT_OPSET,
        input_names=list(tensors_in(example.by_name, each_once=False)),
        output_names=["output"],
        dynamic_axes=example.open_sizes or None,
    )


def _exported(write: Callable[[Path], None], path: Path | None) -> Graph:
    folder = tempfile.TemporaryDirectory(prefix="graphkit-", ignore_cleanup_errors=True)
    target = Path(folder.name) / "model.onnx"
    try:
        with _quiet():
            write(target)
    except Exception as error:
        folder.cleanup()
        raise ModelError(
            f"torch cannot export {path or 'the model'} to ONNX: {in_brief(_root_cause(error))}",
            hint="It can still be costed",
        ) from error
    graph = read_onnx(target)
    graph.model.path = path
    weakref.finalize(graph.model.scratch, folder.cleanup)  # the weights stay in the folder while the graph needs them
    return graph


def _root_cause(error: BaseException) -> BaseException:
    return error if error.__cause__ is None else _root_cause(error.__cause__)


@contextmanager
def _for_inference(module: Any, example: Example) -> Iterator[None]:
    """Put the model in eval mode for this block, and afterwards undo whatever the exporter's run changed."""
    snapshot, modules = Snapshot(), all_modules(module).values()
    modes = [(each, each.training) for each in modules if hasattr(each, "training")]
    snapshot.keep_arguments(example.by_name)
    for each in modules:
        snapshot.keep_module(each)
    for tensor in (*module.buffers(), *tensors_in(example.by_name).values()):
        snapshot.keep_tensor(tensor)
        snapshot.before_writing(tensor)
    try:
        for each, _ in modes:
            each.training = False
        with torch.random.fork_rng([]):
            yield
    finally:
        snapshot.restore()
        for each, was_training in modes:
            each.training = was_training


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence the exporters, which print progress and whole graphs from Python, through logging and from C++."""
    with ExitStack() as stack:
        sink = stack.enter_context(Path(os.devnull).open("w"))
        for stream, descriptor in ((sys.stdout, 1), (sys.stderr, 2)):
            stream.flush()
            saved = os.dup(descriptor)
            stack.callback(os.close, saved)
            stack.callback(os.dup2, saved, descriptor)
            os.dup2(sink.fileno(), descriptor)
        stack.enter_context(redirect_stdout(io.StringIO()))
        stack.enter_context(redirect_stderr(io.StringIO()))
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.CRITICAL)
        yield
