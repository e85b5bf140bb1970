"""A recording really runs the model. This puts back whatever the run changed."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Mapping
from enum import Enum
from operator import is_
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch

_CONTAINERS = (dict, list, set, deque)
_LEAVES = (str, bytes, int, float, type, Enum, ModuleType, FunctionType, MethodType, type(None))
_MAX_DEPTH = 8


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
    """An identity for a plain tensor's memory."""
    try:
        return None if tensor.is_meta else tensor.untyped_storage()._cdata
    except RuntimeError:  # sparse and opaque tensors have none
        return None


class Snapshot:
    """Attributes are copied at once. A tensor's elements are copied only just before they are overwritten."""

    def __init__(self) -> None:
        self._containers: list[tuple[Any, Any]] = []
        self._empty: list[Any] = []  # containers too: most of a module's are
        self._tensors: list[tuple[Any, Any, bool, Any]] = []
        self._storages: set[int] = set()
        self._overwritten: dict[Hashable, tuple[Any, Any]] = {}

    def keep_module(self, module: Any) -> None:
        self._keep_container(vars(module))
        for item in vars(module).values():
            if isinstance(item, _CONTAINERS):
                self._keep_container(item)

    def keep_arguments(self, arguments: Mapping[str, Any]) -> None:
        """A cache that is passed in grows with each call."""
        for _, item in reachable(arguments):
            if isinstance(item, _CONTAINERS):
                self._keep_container(item)
            elif not isinstance(item, torch.Tensor) and isinstance(getattr(item, "__dict__", None), dict):
                self._keep_container(vars(item))

    def keep_tensor(self, tensor: Any) -> None:
        """A tensor that was there before the run."""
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
            _refill(container, content)

    def _keep_container(self, container: Any) -> None:
        if container:
            self._containers.append((container, dict(container) if isinstance(container, dict) else list(container)))
        else:
            self._empty.append(container)


def _refill(container: Any, content: dict[Any, Any] | list[Any]) -> None:
    """A container that is unchanged is left alone, since it may be read-only."""
    is_same = len(container) == len(content) and all(map(is_, container, content))
    if is_same and (isinstance(content, list) or all(map(is_, container.values(), content.values()))):
        return
    container.clear()
    if isinstance(content, dict):
        for key, item in content.items():
            container[key] = item
    else:
        (container.update if isinstance(container, set) else container.extend)(content)
