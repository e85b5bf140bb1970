"""A recording really runs the model. This puts back whatever the run changed."""

from __future__ import annotations

import random
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from operator import is_
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

_CONTAINERS = (dict, list, set, deque)
_LEAVES = (str, bytes, int, float, type, Enum, ModuleType, FunctionType, MethodType, type(None))
_MAX_DEPTH = 8
_STATE_DEPTH = 4  # of a module's attributes: enough for a cache of layers, but not for a trainer's data
_TORCH_OWN = frozenset(vars(torch.nn.Module()))  # tables of hooks, weights and children


def reachable(roots: Mapping[str, Any], *, each_once: bool = True) -> Iterator[tuple[str, Any]]:
    """The tensors, containers and plain objects within `roots`, with their dotted names."""
    seen: dict[int, Any] = {}
    pending = [(name, item, 0) for name, item in reversed(list(roots.items()))]
    while pending:
        name, item, depth = pending.pop()
        if isinstance(item, _LEAVES) or id(item) in seen or depth > _MAX_DEPTH:
            continue
        if each_once or not isinstance(item, torch.Tensor):
            seen[id(item)] = item
        yield name, item
        pending += [(f"{name}.{key}", inner, depth + 1) for key, inner in reversed(list(_members(item)))]


def _members(item: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(item, torch.Tensor | torch.nn.Module):
        return ()
    if isinstance(item, dict):
        return item.items()
    if isinstance(item, tuple | list | deque):
        return enumerate(item)
    return getattr(item, "__dict__", {}).items()


def tensors_in(roots: Mapping[str, Any], *, each_once: bool = True) -> dict[str, Any]:
    return {name: item for name, item in reachable(roots, each_once=each_once) if isinstance(item, torch.Tensor)}


def _storage_of(tensor: Any) -> int | None:
    """Identify a tensor's memory, or return None if it has none that can be restored."""
    try:
        return None if tensor.is_meta else tensor.untyped_storage()._cdata
    except RuntimeError:  # sparse and opaque tensors have none
        return None


def _is_machinery(item: Any) -> bool:
    """Whether it is an object such as a logger, a queue or a thread pool, which restoring would break."""
    library = str(type(item).__module__).partition(".")[0]
    return library in sys.stdlib_module_names and not isinstance(item, (*_CONTAINERS, tuple, SimpleNamespace))


class Snapshot:
    """Attributes are copied at once. A tensor's elements are copied only just before they are overwritten."""

    def __init__(self) -> None:
        self._containers: list[tuple[Any, Any]] = []
        self._empty: list[Any] = []  # most of a module's containers are empty, and need no copy
        self._tensors: list[tuple[Any, Any, bool, Any]] = []
        self._storages: set[int] = set()
        self._overwritten: dict[Hashable, tuple[Any, Any]] = {}
        self._seen: set[int] = set()
        self._undo: list[Callable[[], object]] = [
            partial(random.setstate, random.getstate()),
            partial(np.random.set_state, np.random.get_state()),
        ]

    def keep_module(self, module: Any) -> None:
        self._keep_container(vars(module))
        is_script = isinstance(module, torch.jit.ScriptModule)
        for name, item in vars(module).items():
            if not is_script and name not in _TORCH_OWN:
                self._keep_state(item, _STATE_DEPTH)
            elif isinstance(item, _CONTAINERS):
                self._keep_container(item)
        if is_script:
            self._keep_script(module._c)

    def keep_arguments(self, arguments: Mapping[str, Any]) -> None:
        """Keep the state of the arguments, since a cache that is passed in grows with each call."""
        for item in arguments.values():
            if isinstance(item, torch.nn.Module):
                self._keep_container(vars(item))
            self._keep_state(item, _MAX_DEPTH)

    def keep_tensor(self, tensor: Any) -> None:
        """Protect a tensor that existed before the run."""
        if (storage := _storage_of(tensor)) is not None:
            self._storages.add(storage)
            self._tensors.append(
                (tensor, tensor.detach(), tensor.requires_grad, tensor.grad if tensor.is_leaf else None)
            )

    def before_writing(self, tensor: Any) -> None:
        if (storage := _storage_of(tensor)) in self._storages:
            region = storage, tensor.storage_offset(), tensor.shape, tensor.stride()
            if region not in self._overwritten:
                self._overwritten[region] = tensor.detach(), tensor.detach().clone()

    def restore(self) -> None:
        with torch.inference_mode():  # the only mode in which every kind of tensor may be written
            for view, elements in reversed(self._overwritten.values()):
                view.data.copy_(elements)
        for tensor, original, required_grad, grad in self._tensors:
            if tensor.shape != original.shape or _storage_of(tensor) != _storage_of(original):
                tensor.data = original
            if tensor.is_leaf and (tensor.requires_grad != required_grad or tensor.grad is not grad):
                tensor.requires_grad, tensor.grad = required_grad, grad
        for container in filter(None, self._empty):
            container.clear()
        for container, content in self._containers:
            refill(container, content)
        for undo in self._undo:
            undo()

    def _keep_state(self, item: Any, depth: int) -> None:
        if isinstance(item, (*_LEAVES, torch.Tensor, torch.nn.Module)) or id(item) in self._seen:
            return
        self._seen.add(id(item))
        if isinstance(item, torch.Generator):
            self._undo.append(partial(item.set_state, item.get_state()))
        elif not _is_machinery(item):
            content = item if isinstance(item, _CONTAINERS) else getattr(item, "__dict__", None)
            if isinstance(content, _CONTAINERS):
                self._keep_container(content)
            for _, inner in _members(item) if depth else ():
                self._keep_state(inner, depth - 1)

    def _keep_script(self, compiled: Any) -> None:
        """TorchScript holds its attributes outside Python, and hands out copies of its lists and dicts."""
        for name in torch._C.ConcreteModuleType.from_jit_type(compiled._type()).get_attributes():
            with suppress(RuntimeError):  # an object of a class that only the file defines cannot be read
                self._undo.append(partial(_put_back, compiled, name, compiled.getattr(name)))

    def _keep_container(self, container: Any) -> None:
        if container:
            self._containers.append((container, dict(container) if isinstance(container, dict) else list(container)))
        else:
            self._empty.append(container)


def _put_back(compiled: Any, name: str, item: Any) -> None:
    with suppress(RuntimeError):  # an object of a class that only the file defines cannot be read
        if compiled.getattr(name) is not item and not isinstance(item, torch.ScriptObject):
            compiled.setattr(name, item)


def refill(container: Any, content: dict[Any, Any] | list[Any]) -> None:
    """Give a container its old content. An unchanged one is left alone, since it may be read-only."""
    is_same = len(container) == len(content) and all(map(is_, container, content))
    if is_same and (isinstance(content, list) or all(map(is_, container.values(), content.values()))):
        return
    container.clear()
    if isinstance(content, dict):
        for key, item in content.items():
            container[key] = item
    else:
        (container.update if isinstance(container, set) else container.extend)(content)
