"""Reads an inferred graph for what steers it: the numbers that its inputs and sizes are compared with."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from graphkit.errors import GraphkitError
from graphkit.ir import Graph, Node, Value, dtypes
from graphkit.ops import array, traits
from graphkit.symbolic import Dim, Expr
from graphkit.symbolic.atoms import Extreme

_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_SIGNED = ("Mod", "Div", "Abs", "Sign")  # What they do to an integer depends on its sign.
_GUARDS = ("IsNaN", "IsInf")
_FEW = 4  # The most elements that a threshold may have.
_REACH = 8  # How many nodes may lie between an input and its comparison.
_NO_LIMIT = 1e9  # Exporters write such numbers for a side that is open.


class Limit(NamedTuple):
    """A constant at which Clip, Min or Max holds a tensor back, or at which a comparison turns."""

    node: Node
    subject: Value
    number: float
    is_upper: bool

    @property
    def is_guard(self) -> bool:
        """Whether it is a test for NaN or inf, which no finite number passes."""
        return self.node.op in _GUARDS


class Steering(NamedTuple):
    numbers: dict[Value, list[float]]  # by input: what its elements are compared with
    lengths: dict[Dim, list[float]]  # by a size of a tensor: the same, where no formula leads to the comparison
    differences: list[Expr]  # formulas in sizes and small inputs, whose sign decides something
    farthest: float  # the largest magnitude that any computed float is compared with
    caps: dict[int, list[Expr]]  # by a number: the sizes that are cut to it or raised to it, as by a Slice


def limits_of(node: Node) -> Iterator[Limit]:
    if node.domain:
        return
    if node.op == "Clip":
        for index, name in ((1, "min"), (2, "max")):
            numbers = [node.attrs[name]] if name in node.attrs else _numbers(node.input(index))
            yield from (Limit(node, node.inputs[0], each, index == 2) for each in numbers if abs(each) < _NO_LIMIT)
    elif node.op in ("Min", "Max") and len(node.inputs) == 2:
        for subject, other in (node.inputs, node.inputs[::-1]):
            yield from (Limit(node, subject, each, node.op == "Min") for each in _numbers(other))


def thresholds_of(node: Node) -> Iterator[Limit]:
    """Its limits, guards, and constants that it orders a tensor against. The far side of one is that away from zero."""
    yield from limits_of(node)
    if node.op in _GUARDS and not node.domain:
        yield Limit(node, node.inputs[0], np.inf, True)
    if node.op in _COMPARISONS and node.op != "Equal" and not node.domain:
        for subject, other in (node.inputs, node.inputs[::-1]):
            yield from (Limit(node, subject, each, each > 0) for each in _numbers(other))


def steering_of(graph: Graph) -> Steering:
    numbers: dict[Value, list[float]] = {}
    lengths: dict[Dim, list[float]] = {}
    differences: dict[Expr, None] = {}
    farthest = 0.0
    for subject, other in _comparisons(graph):
        if subject.is_fixed:
            continue
        formulas = _formulas(subject)
        others = _formulas(other) if isinstance(other, Value) else [int(other)]
        differences.update((gap, None) for a in formulas for b in others if isinstance(gap := a - b, Expr))
        for number in _numbers(other) if isinstance(other, Value) else [other]:
            farthest = max(farthest, abs(number)) if subject.dtype in dtypes.FLOATS else farthest
            for source, is_size in _sources(subject):
                if not is_size:
                    numbers.setdefault(source, []).append(number)
                for size in source.dims or () if is_size and not formulas else ():
                    lengths.setdefault(size, []).append(number)
    numbers = {value: list(dict.fromkeys(each)) for value, each in numbers.items()}
    return Steering(numbers, lengths, list(differences), farthest, _caps(graph))


def _caps(graph: Graph) -> dict[int, list[Expr]]:
    shapes = dict.fromkeys(value.dims for node in graph.walk() for value in node.outputs if value.dims)
    pending = list(dict.fromkeys(size for shape in shapes for size in shape if isinstance(size, Expr)))
    seen, caps = set(pending), dict[int, list[Expr]]()
    for formula in pending:
        for atom in (atom for monomial in formula.terms for atom in monomial if isinstance(atom, Extreme)):
            sizes = [option for option in atom.options if isinstance(option, Expr)]
            for number in (option for option in atom.options if isinstance(option, int) and 1 < option < _NO_LIMIT):
                caps.setdefault(number, []).extend(sizes)
            pending += (size for size in sizes if size not in seen)
            seen.update(sizes)
    return caps


def _comparisons(graph: Graph) -> Iterator[tuple[Value, Value | float]]:
    for node in graph.walk():
        if node.domain:
            continue
        if node.op in _COMPARISONS:
            yield from ((node.inputs[0], node.inputs[1]), (node.inputs[1], node.inputs[0]))
        elif _turns_at_zero(node):
            yield node.inputs[0], 0
        yield from ((limit.subject, limit.number) for limit in limits_of(node))


def _turns_at_zero(node: Node) -> bool:
    if node.op in _SIGNED:  # A size is never negative.
        return node.output.dtype in dtypes.INTEGERS and node.inputs[0].data is None
    return node.op == "Cast" and node.output.dtype == dtypes.BOOL


def _numbers(value: Value) -> list[float]:
    """The elements of a small constant. An initializer that may be overridden counts with its default."""
    if not value or not value.is_static or not 0 < int(value.size) <= _FEW or value.dtype == dtypes.STRING:
        return []
    with suppress(GraphkitError):
        if value.is_fixed or value.tensor is not None:
            data = array(value) if value.tensor is None else value.tensor.array()
            return [number for number in np.unique(data.astype(np.float64)).tolist() if abs(number) < _NO_LIMIT]
    return []


def _formulas(value: Value) -> list[Dim]:
    if value.data is None or value.data.dtype != object:
        return [int(number) for number in _numbers(value)]
    items = value.data.ravel().tolist()
    return [item for item in items if isinstance(item, int | Expr)] if len(items) <= _FEW else []


def _sources(value: Value) -> Iterator[tuple[Value, bool]]:
    """The inputs shortly before `value`, and the tensors whose sizes it comes from. The flag tells the second kind."""
    layer, seen = [value], {value}
    for _ in range(_REACH):
        earlier = []
        for each in layer:
            node = each.producer
            if node is None:
                if each.graph is not None and each.graph.parent is None and each in each.graph.inputs:
                    yield each, False
            elif not traits(node).reads_elements:
                yield node.inputs[0], True
            elif traits(node).is_lookup:
                earlier.append(node.inputs[0])
            elif not any(source.from_weights and not _numbers(source) for source in node.inputs[1:]):
                earlier += filter(None, node.inputs)  # Behind weights, a threshold says nothing about the inputs.
        layer = [each for each in dict.fromkeys(earlier) if not each.is_fixed and each not in seen]
        seen.update(layer)
