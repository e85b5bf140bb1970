"""Finds the Operator for a node: the user's, the model's own function, a standard one or a pack's."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

from onnx import FunctionProto

from graphkit.errors import UsageError
from graphkit.ir import Node
from graphkit.ops import schema
from graphkit.ops.operator import Composite, Operator, Rare

Table = dict[tuple[str | None, str], Operator]  # by domain and name; the domain None matches any
OperatorClass = TypeVar("OperatorClass", bound=type[Operator])

ENTRY_POINT_GROUP = "graphkit.opsets"
_PACKS = "graphkit._opsets"
_PACK_OF_DOMAIN = {"com.microsoft": "microsoft", "aten": "aten"}

_built_in: Table = {}
_target: ContextVar[Table] = ContextVar("operator table", default=_built_in)


def op(*names: str, domain: str | Sequence[str] | None = None) -> Callable[[OperatorClass], OperatorClass]:
    """Register an Operator class under one or more names. Without `domain` it matches any."""

    def decorate(cls: OperatorClass) -> OperatorClass:
        register(cls(), names, domain)
        return cls

    return decorate


def register(operator: Operator, names: Sequence[str], domain: str | Sequence[str] | None = None) -> None:
    is_standard_family = type(operator).__module__.startswith("graphkit.ops.standard.")
    if domain is None and is_standard_family:
        domain = ""
    table = _target.get()
    for each in [domain] if domain is None or isinstance(domain, str) else domain:
        for name in names:
            table["" if each == "ai.onnx" else each, name] = operator


@contextmanager
def collecting(table: Table) -> Iterator[None]:
    """Within this block, `op` and `register` add to `table`."""
    token = _target.set(table)
    try:
        yield
    finally:
        _target.reset(token)


class LocalFunction(Composite):
    """A call of a function that the model itself defines."""

    def decompose(self, node: Node) -> FunctionProto:
        function = node.graph.model.function_of(node)
        assert function is not None
        return function


_LOCAL_FUNCTION, _COMPOSITE, _RARE = LocalFunction(), Composite(), Rare()


def find(node: Node) -> Operator | None:
    model = node.graph.model
    if model.operators:
        own = model.operators.get((node.domain, node.op)) or model.operators.get((None, node.op))
        if own is not None:
            return own
    if model.functions and model.function_of(node) is not None:
        return _LOCAL_FUNCTION
    operator = _built_in.get((node.domain, node.op)) or lookup(node.op, node.domain)
    if operator is None and schema.is_standard(node.domain, node.op):
        return _COMPOSITE if schema.has_function_body(node) else _RARE
    return operator


def lookup(name: str, domain: str = "") -> Operator | None:
    """A standard or pack operator by name. Packs load when the first operator is missed."""
    _load_standard()
    if (domain, name) not in _built_in and not schema.is_standard(domain, name):
        if domain in _PACK_OF_DOMAIN:
            _load(f"{_PACKS}.{_PACK_OF_DOMAIN[domain]}")
        if (domain, name) not in _built_in:
            _load_packs()
        return _built_in.get((domain, name)) or _built_in.get((None, name))
    return _built_in.get((domain, name))


def known_operators() -> Table:
    """Every standard and pack operator."""
    _load_standard()
    _load_packs()
    return dict(_built_in)


@cache
def _load(module_name: str) -> None:
    """Import a module or, if it is a package, all the modules in it."""
    with collecting(_built_in):
        module = importlib.import_module(module_name)
    for child in pkgutil.iter_modules(getattr(module, "__path__", [])):
        _load(f"{module_name}.{child.name}")


def _load_standard() -> None:
    _load("graphkit.ops.standard")


@cache
def _load_packs() -> None:
    from importlib.metadata import entry_points

    _load(_PACKS)
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            with collecting(_built_in):
                entry.load()
        except Exception as error:
            raise UsageError(f"the installed operator pack {entry.name!r} fails to load: {error}") from error
