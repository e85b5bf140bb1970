"""What a recording calls: a module, one of its methods, or a function that uses modules."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import torch

from graphkit.formats.torch.eager.snapshot import reachable

_COMPILED_CHILD = "_orig_mod"  # where torch.compile's wrapper keeps its module


class Target(NamedTuple):
    root: Any  # the module that holds all the others
    function: Callable[..., Any] | None = None  # what is called, if not the root

    @property
    def name(self) -> str:
        if self.function is None:
            module = getattr(self.root, _COMPILED_CHILD, self.root)
            return str(getattr(module, "original_name", type(module).__name__))
        function = self.function.func if isinstance(self.function, partial) else self.function
        name = getattr(function, "__name__", type(function).__name__)
        return f"{type(function.__self__).__name__}.{name}" if inspect.ismethod(function) else name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return (self.root if self.function is None else self.function)(*args, **kwargs)


def function_target(function: Callable[..., Any], arguments: Mapping[str, Any], others: Iterable[Any] = ()) -> Target:
    """Its modules are those that it is bound to, names or is given, and the `others` that it was seen to call.

    One module alone is the root. Several are named after their variables.
    """
    found = {name: item for name, item in reachable(_variables(function) | dict(arguments)) if _is_module(item)}
    named = [(name.rpartition(".")[2], module) for name, module in found.items()]
    named += [(type(module).__name__, module) for module in others]
    nested = {id(inner) for _, module in named for inner in module.modules() if inner is not module}
    outermost = {id(module): (name, module) for name, module in reversed(named) if id(module) not in nested}
    if len(outermost) == 1:
        return Target(outermost.popitem()[1][1], function)
    root = torch.nn.Module()
    for name, module in reversed(outermost.values()):
        root._modules[f"{name}_{len(root._modules)}" if name in root._modules else name] = module
    return Target(root, function)


def _is_module(item: Any) -> bool:
    return isinstance(item, torch.nn.Module)


def _variables(function: Any) -> dict[str, Any]:
    if isinstance(function, partial):
        return _variables(function.func) | {"args": function.args} | function.keywords
    if inspect.ismethod(function):
        return {"self": function.__self__}
    if not inspect.isfunction(function):
        return {"self": function}
    with suppress(ValueError):  # a variable that is not assigned yet
        variables = inspect.getclosurevars(inspect.unwrap(function))
        return {**variables.nonlocals, **variables.globals}
    return {}


def all_modules(root: Any) -> dict[str, Any]:
    """Every module under each of its names. A module that holds one of its parents does not lead back into it."""
    found: dict[str, Any] = {}
    pending: list[tuple[str, Any, tuple[int, ...]]] = [("", root, ())]
    while pending:
        name, module, parents = pending.pop()
        found[name] = module
        if id(module) not in parents:
            children = [(key, child) for key, child in module._modules.items() if child is not None]
            pending += [(joined(name, key), child, (*parents, id(module))) for key, child in reversed(children)]
    return found


def joined(parent: str, name: str) -> str:
    return f"{parent}.{name}" if parent else name


def uncompiled(name: str) -> str:
    """The name that a module or a weight had before torch.compile wrapped it or its parents."""
    return ".".join(part for part in name.split(".") if part != _COMPILED_CHILD)
