"""From a name to a module: on the meta device where its constructor allows that, or else on the CPU."""

from __future__ import annotations

import importlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakSet

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from graphkit.errors import GraphkitError, GraphkitWarning, ModelError, UsageError, no_such
from graphkit.formats.model_names import Name
from graphkit.formats.python_file import blame, running_file
from graphkit.formats.torch.failure import NeedsWeights, in_brief
from graphkit.formats.torch.named.configs import contained, model_from_config, saved_model
from graphkit.formats.torch.named.usual_inputs import with_usual_inputs
from graphkit.formats.torch.request import Request
from graphkit.ir import Graph

_MAX_UNASKED_BYTES = 2 << 30  # of weights that are made only because the model does not run without


def read_named(name: Name, request: Request, read: Callable[[Any, Request], Graph]) -> Graph:
    """Build the model, and `read` it. It gets real weights for an export, or if it does not run without."""
    if request.training and name.is_config:
        request = request._replace(training=request.training._replace(adds_labels=True))

    def read_built(model: Any) -> Graph:
        is_from_transformers = hasattr(model, "main_input_name") and hasattr(model, "config")
        with _in_mode(model, is_training=request.training is not None):
            graph = read(model, with_usual_inputs(model, request) if is_from_transformers else request)
        graph.proto.name = name.title
        return graph

    # What a model's code prints must not end up in a JSON report.
    with redirect_stdout(sys.stderr), ExitStack() as stack:
        watch = _RandomWeights()
        with watch if request.export else nullcontext():  # a file may build its model as it runs
            build = stack.enter_context(_constructor(name, request.arguments or {}))
        if not request.export:
            model = _on_meta_if_possible(build)
            try:
                return read_built(model)
            except NeedsWeights:
                if sum(each.nbytes for each in model.parameters()) > _MAX_UNASKED_BYTES:
                    raise
        with watch:
            model = build("cpu")
        graph = read_built(model)
    if watch.made_any_of(model):
        effect = "the ONNX model has them too" if request.export else "its costs may differ with trained ones"
        warnings.warn(f"{name.title} was built with random weights, and {effect}", GraphkitWarning, stacklevel=2)
    return graph


def _on_meta_if_possible(build: Callable[[str], Any]) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*meta")  # torch says that loading weights has no effect
            return build("meta")
    except ModelError as error:
        if "meta" not in str(error.__cause__).lower() and not isinstance(error.__cause__, RuntimeError):
            raise
    return build("cpu")


@contextmanager
def _constructor(name: Name, arguments: Mapping[str, Any]) -> Iterator[Callable[[str], Any]]:
    """A function from a device to the model. A Python file's neighbours can be imported while the block runs."""
    with ExitStack() as stack:
        if name.is_config:
            yield partial(_from_config, name, arguments, stack)
            return
        with _seeded():
            found = stack.enter_context(
                running_file(Path(name.source)) if name.kind == "file" else _imported(name.source)
            )
        for key in name.member.split("."):
            if not hasattr(found, key):
                raise no_such("name", key, [each for each in dir(found) if not each.startswith("_")], name.source)
            found = getattr(found, key)
        yield partial(_from_python, name, found, arguments)


def _from_config(name: Name, arguments: Mapping[str, Any], stack: ExitStack, device: str) -> Any:
    if device != "meta" and hasattr(os, "sysconf"):
        needed = sum(each.nbytes for each in model_from_config(name, arguments).parameters())
        if needed > os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
            problem = f"the weights of {name.title} take {needed / 1e9:,.0f} GB, more than this machine's memory"
            raise ModelError(problem, hint="It can still be costed")
    with _seeded():
        model = saved_model(name, arguments) if device != "meta" else None
        model = model_from_config(name, arguments, device=device) if model is None else model
    stack.enter_context(contained())
    return model


def _from_python(name: Name, found: Any, arguments: Mapping[str, Any], device: str) -> Any:
    shown = f"{name.source}:{name.member}"
    if isinstance(found, torch.nn.Module):
        if arguments:
            raise UsageError(f"{shown} is a module that is built already, so it takes no arguments")
        return found
    if not callable(found):
        raise UsageError(f"{shown} is a {type(found).__name__}", hint="Name a module, or a callable that returns one")
    try:
        with _seeded(), torch.device(device):
            model = found(**arguments)
    except (Exception, SystemExit) as error:
        cause = blame(Path(name.source), error) if name.kind == "file" else f"{type(error).__name__}: {in_brief(error)}"
        if isinstance(error, TypeError) and "argument" in str(error):
            raise UsageError(
                f"cannot build {shown}: {cause}", hint="Give its arguments with --arg KEY=VALUE"
            ) from error
        raise ModelError(f"cannot build {shown}: {cause}") from error
    if not isinstance(model, torch.nn.Module):
        raise UsageError(f"{shown} returns a {type(model).__name__}, not a torch.nn.Module")
    return model


@contextmanager
def _imported(module: str) -> Iterator[Any]:
    """The working folder is searched too, as `python -m` does, but last."""
    folder = str(Path.cwd())
    sys.path.append(folder)
    try:
        try:
            imported = importlib.import_module(module)
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
                hint = "Install it, or check the name. For a Python file, write FILE.py:NAME"
                raise UsageError(f"there is no Python module {error.name!r}", hint=hint) from error
            raise GraphkitError(f"cannot import {module}: {type(error).__name__}: {in_brief(error)}") from error
        yield imported
    finally:
        sys.path.remove(folder)


@contextmanager
def _seeded() -> Iterator[None]:
    """The same name gives the same weights each time, and the caller's random numbers go on as before."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        yield


@contextmanager
def _in_mode(model: Any, *, is_training: bool) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    model.train(is_training)
    try:
        yield
    finally:
        for module, was_training in modes:
            module.training = was_training


class _RandomWeights(TorchDispatchMode):  # type: ignore[misc]
    """Notes the storages that are filled with random numbers, and not overwritten by loading afterwards."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self._random: WeakSet[Any] = WeakSet()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if type(result) in (torch.Tensor, torch.nn.Parameter) and result.layout == torch.strided:
            sources = args[1:2] if func is torch.ops.aten.copy_.default else args
            if torch.Tag.nondeterministic_seeded in getattr(func, "tags", ()) or any(map(self._is_random, sources)):
                self._random.add(result.untyped_storage())
            else:
                self._random.discard(result.untyped_storage())
        return result

    def _is_random(self, item: Any) -> bool:
        is_plain = type(item) in (torch.Tensor, torch.nn.Parameter) and item.layout == torch.strided
        return is_plain and item.untyped_storage() in self._random

    def made_any_of(self, model: Any) -> bool:
        return any(map(self._is_random, model.parameters()))
