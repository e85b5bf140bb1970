"""Finds the Operator for a node: the user's, the model's own function, a standard one or a pack's."""

from __future__ import annotations

import importlib
import pkgutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

from onnx import FunctionProto

from graphkit.errors import UsageError
from graphkit.ir import Node
from graphkit.ops import schema
from graphkit.ops.operator import Composite, InferredByOnnx, Operator

Table = dict[tuple[str | None, str], Operator]  # by domain and name; the domain None matches any
OperatorClass = TypeVar("OperatorClass", bound=type[Operator])

ENTRY_POINT_GROUP = "graphkit.opsets"
_STANDARD = "graphkit.ops.standard"
_PACKS = "graphkit._opsets"
_PACK_OF_DOMAIN = {
    "com.microsoft": "microsoft",
    "com.microsoft.nchwc": "microsoft",
    "com.ms.internal.nhwc": "microsoft",
    "aten": "aten",
}

_built_in: Table = {}
_registered_by_user: Table = {}  # kept apart, so that it wins whenever the built-in operators happen to load
_target: ContextVar[Table] = ContextVar("operator table", default=_registered_by_user)


def op(*names: str, domain: str | Sequence[str] | None = None) -> Callable[[OperatorClass], OperatorClass]:
    """Register an Operator class under one or more names. Without `domain` it matches any."""
    # Anyone may import a module of built-in operators first, a user's operator file included.
    caller = sys._getframe(1).f_globals.get("__name__", "")
    is_standard = caller.startswith(f"{_STANDARD}.")
    is_built_in = is_standard or caller.startswith(f"{_PACKS}.")

    def decorate(cls: OperatorClass) -> OperatorClass:
        with collecting(_built_in if is_built_in else _target.get()):
            register(cls(), names, "" if is_standard and domain is None else domain)
        return cls

    return decorate


def register(operator: Operator, names: Sequence[str], domain: str | Sequence[str] | None = None) -> None:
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


_LOCAL_FUNCTION, _COMPOSITE, _INFERRED_BY_ONNX, _WITHOUT_TRAITS = (
    LocalFunction(),
    Composite(),
    InferredByOnnx(),
    Operator(),
)


def _in_table(table: Table, name: str, domain: str) -> Operator | None:
    return table.get((domain, name)) or table.get((None, name))


def find(node: Node) -> Operator | None:
    model = node.graph.model
    for table in (model.operators, _registered_by_user):
        if table and (own := _in_table(table, node.op, node.domain)) is not None:
            return own
    if model.functions and model.function_of(node) is not None:
        return _LOCAL_FUNCTION
    operator = _built_in.get((node.domain, node.op)) or lookup(node.op, node.domain)
    if operator is None and schema.is_standard(node.domain, node.op):
        return _COMPOSITE if schema.has_function_body(node) else _INFERRED_BY_ONNX
    return operator


def traits(node: Node) -> Operator:
    """The node's operator, to read its traits from. An unknown operator has none of them."""
    return find(node) or _WITHOUT_TRAITS


def lookup(name: str, domain: str = "") -> Operator | None:
    """A registered, standard or pack operator by name. Packs load when the first operator is missed."""
    if (own := _in_table(_registered_by_user, name, domain)) is not None:
        return own
    _load_standard()
    if (domain, name) not in _built_in and not schema.is_standard(domain, name):
        if domain in _PACK_OF_DOMAIN:
            _load(f"{_PACKS}.{_PACK_OF_DOMAIN[domain]}")
        if (domain, name) not in _built_in:
            _load_packs()
        return _in_table(_built_in, name, domain)
    return _built_in.get((domain, name))


def known_operators() -> Table:
    """Every registered, standard and pack operator."""
    _load_standard()
    _load_packs()
    return _built_in | _registered_by_user


@cache
def _load(module_name: str) -> None:
    """Import a module or, if it is a package, all the modules in it."""
    with collecting(_built_in):
        module = importlib.import_module(module_name)
    for child in pkgutil.iter_modules(getattr(module, "__path__", [])):
        _load(f"{module_name}.{child.name}")


def _load_standard() -> None:
    _load(_STANDARD)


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
