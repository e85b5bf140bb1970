"""One forward sweep that gives every value its type, its shape and, where it is small, its elements."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from math import prod

import numpy as np
from onnx import FunctionProto

from graphkit.analysis.memory import peak_bytes
from graphkit.analysis.sizes import Sizes
from graphkit.analysis.twins import Twins
from graphkit.analysis.work import Findings, work_of
from graphkit.errors import GraphkitError, ModelError, ShapeError, Unknown
from graphkit.ir import Array, Graph, Node, Shape, Value, dtypes, format_shape
from graphkit.ir.from_proto import instantiate
from graphkit.ir.value import is_unknown
from graphkit.ops import Operator, find
from graphkit.ops.advice import unknown_operator
from graphkit.ops.schema import check_signature
from graphkit.ops.shapes import data_size, is_from_data
from graphkit.ops.values import MAX_CARRIED, array, conformed, has_value_rule, symbols_for
from graphkit.pause import collector_paused
from graphkit.symbolic import (
    Dim,
    Expr,
    Symbol,
    assume_at_least,
    bounds,
    identifier,
    maximum,
    substituter,
    symbols_of,
    variable,
)

MAX_CALL_DEPTH = 64
MAX_EXPANDED_NODES = 2_000_000  # over all calls of functions and all followed trips
MAX_TRACKED = 16  # elements of a computed integer vector that each get a symbol

_INDEX_TYPES = (dtypes.INT64, dtypes.INT32, dtypes.BOOL)
_RULE_FAILURES = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


@dataclass
class Observations:
    """What one run on real inputs showed."""

    shapes: dict[Value, tuple[int, ...]] = field(default_factory=dict)
    elements: dict[Value, Array] = field(default_factory=dict)
    trips: dict[Node, int] = field(default_factory=dict)


def infer(graph: Graph, *, trust_defaults: bool = False, observed: Observations | None = None) -> Inference:
    """Bring the facts on every Value up to date. It costs nothing if they are.

    With `trust_defaults`, an initializer that is also an input counts as a constant: right for costs,
    wrong for rewrites.
    """
    graph = graph.root
    key = (graph.model.revision, trust_defaults and bool(graph.overridable), len(graph.model.operators))
    latest: Inference | None = graph.model.inference
    if latest is None or latest.key != key or latest.observed is not observed:
        graph.model.inference = None
        solved: dict[str, int] = {}
        with collector_paused(), np.errstate(all="ignore"):
            while forced := (latest := Inference(graph, key, solved, observed)).run():
                solved = solved | forced
        graph.model.inference = latest
    return latest


def is_tracked(value: Value) -> bool:
    """Whether it is the kind of tensor that shapes, conditions and trip counts are made of."""
    dims = value.dims
    if value.dtype not in _INDEX_TYPES or dims is None or len(dims) > 1:
        return False
    return not dims or (type(dims[0]) is int and dims[0] <= MAX_TRACKED)


class Inference:
    """The sweep, and the Context that operators with bodies are handed."""

    def __init__(
        self, graph: Graph, key: tuple[int, bool, int], solved: Mapping[str, int], observed: Observations | None
    ) -> None:
        self.graph, self.key, self.observed = graph, key, observed
        self.sizes = Sizes(graph, solved)
        self.findings = Findings()
        self.input_values: dict[str, Symbol] = {}  # the elements of small inputs, named after them
        self._is_certain = True  # whether the present node runs whenever the model does
        self._is_repeated = False  # whether the findings must hold for every trip of a loop
        self._is_in_trip = False
        self._calls: list[FunctionProto] = []
        self._expanded = 0
        self._twins = Twins()
        self._first_symbols: dict[Hashable, list[Symbol]] = {}
        self._size_of: dict[Dim, Dim] = {}

    def run(self) -> dict[str, int]:
        """Returns the input sizes that the model turned out to force."""
        graph, overridable = self.graph, set(self.graph.overridable)
        for value in graph.inputs:
            value.forget()
            if value.tensor is None or value in overridable:
                self.sizes.describe_input(value)
        self.sizes.rule_out_empty_inputs(graph)
        distrusted = set() if self.key[1] else overridable
        for value in graph.inputs:
            if value.tensor is None or value in distrusted:
                self._track_input(value)
        self._sweep(graph, distrusted)
        for value in distrusted:
            value.from_weights = True
        return {name: symbol.forced for name, symbol in self.sizes.symbols.items() if symbol.forced is not None}

    def infer_body(self, body: Graph, *, is_certain: bool, repeats: bool = False) -> None:
        before = self._is_certain, self._is_repeated, self._is_in_trip, self._twins, self._first_symbols
        forced = {symbol: symbol.forced for symbol in self.sizes.symbols.values()}
        self._is_certain &= is_certain
        self._is_repeated |= repeats
        if body.inputs:  # a trip computes other values than the one before
            self._is_in_trip, self._twins, self._first_symbols = True, Twins(), {}
        try:
            self._count(body)
            self._sweep(body)
        finally:
            if not self._is_certain:
                for symbol, number in forced.items():
                    symbol.forced = number
            self._is_certain, self._is_repeated, self._is_in_trip, self._twins, self._first_symbols = before

    def set_runs(self, body: Graph, runs: Dim) -> None:
        assert body.parent is not None
        self._adopt(body.parent, [runs])
        self.findings.runs[body] = runs

    def add_trip(self, body: Graph, *, is_first: bool) -> None:
        works, peak = work_of(body, self.findings), peak_bytes(body, self.findings)
        if not is_first:
            earlier, earlier_peak = self.findings.sums[body]
            works = {node: earlier[node] + work for node, work in works.items()}
            peak = maximum(peak, earlier_peak)
        self.findings.sums[body] = works, peak

    def drop_trips(self, body: Graph) -> None:
        self.findings.sums.pop(body, None)

    def observed_trips(self, node: Node) -> int | None:
        return None if self.observed is None else self.observed.trips.get(node)

    def declared(self, value: Value) -> None:
        self.sizes.trust_declaration(value)

    def expand(self, node: Node, function: FunctionProto) -> None:
        if any(function is caller for caller in self._calls) or len(self._calls) >= MAX_CALL_DEPTH:
            chain = " -> ".join(caller.name for caller in (*self._calls[-4:], function))
            raise ModelError(f"functions call themselves or nest more than {MAX_CALL_DEPTH} deep: {chain}")
        body = self.findings.expansions[node] = instantiate(function, node)
        for inner, outer in zip(body.inputs, filter(None, node.inputs), strict=False):
            inner.take_facts(outer)
            if outer.is_fixed and outer.is_static and outer.size <= MAX_CARRIED:
                with suppress(Unknown):
                    inner.data = array(outer)
        self._count(body)
        self._calls.append(function)
        try:
            self._sweep(body)
        finally:
            self._calls.pop()
        for outer, inner in zip(filter(None, node.outputs), body.outputs, strict=False):
            outer.take_facts(inner)

    def _count(self, body: Graph) -> None:
        self._expanded += len(body.nodes)
        if self._expanded > MAX_EXPANDED_NODES:
            raise ModelError(f"its functions and loops unfold to over {MAX_EXPANDED_NODES:,} nodes, graphkit's limit")

    def _track_input(self, value: Value) -> None:
        feeds = self.graph.model.feeds
        if is_tracked(value) and self.observed is not None and feeds and value.name in feeds:
            value.data = feeds[value.name]
        elif is_tracked(value) and value.size:
            value.data = symbols_for(value)
            for position, symbol in enumerate(symbols_of(value.data.flat)):
                symbol.name, symbol.node = (
                    identifier(value.name if value.size == 1 else f"{value.name}_at_{position}"),
                    None,
                )
                while symbol.name in self.sizes.symbols or symbol.name in self.input_values:
                    symbol.name += "_"
                self.input_values[symbol.name] = symbol

    def _sweep(self, graph: Graph, distrusted: set[Value] | frozenset[Value] = frozenset()) -> None:
        for value in graph.initializers:
            assert value.tensor is not None
            if value not in distrusted or value.dims is None:
                value.forget()
                value.dtype, value.dims = value.tensor.dtype, value.tensor.shape
                value.is_fixed = value.from_weights = value not in distrusted
        for node in graph.nodes:
            self._visit(node)

    def _visit(self, node: Node) -> None:
        outputs, findings = node.outputs, self.findings
        for value in outputs:
            value.forget()
        for body in node.bodies.values():
            findings.runs.pop(body, None)
            findings.sums.pop(body, None)
        operator = findings.operators[node] = find(node)
        problem = self._apply(operator, node) if operator is not None else unknown_operator(node)
        findings.problems[node] = problem
        is_fixed = from_weights = not problem and not node.bodies and not self._is_random(operator, node)
        for value in node.inputs:
            if value.name:
                is_fixed = is_fixed and value.is_fixed
                from_weights = from_weights and value.from_weights
        for value in outputs:
            value.is_fixed, value.from_weights = is_fixed and value.items is None, from_weights
            if value.name and (problem or not value.is_static):
                self._settle_sizes(node, value, problem)
        if operator is not None and not problem and node.op != "Constant":
            self._carry(operator, node)
        if self.observed is not None and not self._is_in_trip:
            for value in outputs:
                if value in self.observed.elements and not value.is_fixed:
                    value.data = self.observed.elements[value]

    def _apply(self, operator: Operator, node: Node) -> str:
        """Run the shape rule. Returns why it gave no answer, or nothing."""
        if not node.graph.model.operators or operator not in node.graph.model.operators.values():
            check_signature(node)
        try:
            operator.infer(node, self)
            for value in node.outputs:
                for size in value.dims or ():
                    if type(size) is not Expr and (type(size) is not int or size < 0):
                        value.dims = _checked(value.shape)
        except Unknown as gap:
            return _with_cause(node, gap)
        except ShapeError as error:
            inputs = " and ".join(format_shape(value.dims) for value in node.inputs if value)
            message = str(error) if node.bodies and error.__cause__ else f"{node} cannot take {inputs}: {error}"
            if self._is_certain:
                raise ShapeError(message) from error
            for value in node.outputs:
                value.dims = None
            return message
        except GraphkitError:
            raise
        except _RULE_FAILURES as error:
            inputs = " and ".join(format_shape(value.dims) for value in node.inputs if value)
            return f"the rule for {node} fails on {inputs} ({type(error).__name__}: {error})"
        return ""

    def _is_random(self, operator: Operator | None, node: Node) -> bool:
        if node in self.findings.expansions:
            inner = self.findings.expansions[node].walk()
            return any(self._is_random(self.findings.operators.get(each), each) for each in inner)
        return operator is None or operator.is_random(node)

    def _settle_sizes(self, node: Node, value: Value, problem: str) -> None:
        """Adopt an output's new symbols, and fill its gaps from what was observed or declared."""
        if self.observed is not None and not self._is_in_trip and value in self.observed.shapes:
            value.dims = self.observed.shapes[value]
            value.why_unknown = ""
            if not value.dtype:
                self.sizes.fill_from_declaration(value, problem)
            return
        if value.dims is None or problem or any(map(is_unknown, value.dims)):
            inherited = next((source.why_unknown for source in node.inputs if source.why_unknown), "")
            reasons = [symbol.reason for symbol in symbols_of(value.dims or ()) if symbol.reason]
            if value.items is None or value.items.common is None:
                value.why_unknown = value.why_unknown or problem or next(iter(reasons), inherited)
            if not self._is_in_trip:
                self.sizes.fill_from_declaration(value, value.why_unknown)
            if value.dims is not None and value.dtype and not any(map(is_unknown, value.dims)):
                value.why_unknown = ""
        if value.items is not None:
            self._adopt(node, [value.items.length])
        if value.dims is not None:
            value.dims = self._adopt(node, value.dims, of=value)
            if self._is_certain:
                for size in value.dims:
                    assume_at_least(size, 0)

    def _adopt(self, node: Node, sizes: Shape | list[Dim], of: Value | None = None) -> Shape:
        """Make `node` the source of the new symbols in `sizes`, unless its twin has them already."""
        if all(type(size) is int or all(s.origin == "input" for s in size.symbols) for size in sizes):  # type: ignore[union-attr]
            return tuple(sizes)
        if of is not None:
            sizes = [self._as_size(size) if is_from_data(size) else size for size in sizes]
        own = set(self.input_values.values())
        new = [
            symbol for symbol in symbols_of(sizes) if symbol.origin == "data" and not symbol.node and symbol not in own
        ]
        for symbol in new:
            symbol.node = node
        if self._is_repeated:
            for symbol in symbols_of(sizes):
                if symbol.origin == "data" and isinstance(symbol.node, Node) and _is_in_loop(symbol.node):
                    symbol.origin, symbol.reason = "unknown", f"the data that {node} gets changes from trip to trip"
        elif new and of is not None and len(node.outputs) == 1 and not node.bodies:
            first = self._first_symbols.setdefault(self._twins.key(node), new)
            if first is not new and len(first) == len(new):
                return tuple(map(substituter(dict(zip(new, map(variable, first), strict=True))), sizes))
        return tuple(sizes)

    def _as_size(self, formula: Dim) -> Dim:
        """One symbol for a size that is computed from data, however it is computed."""
        key = maximum(formula, 0)
        if key not in self._size_of:
            low, high = bounds(key)
            self._size_of[key] = data_size("length", high if isinstance(high, int) else None, int(low))
        return self._size_of[key]

    def _carry(self, operator: Operator, node: Node) -> None:
        """Compute small outputs. Integers that cannot be computed become symbols."""
        outputs = node.outputs
        if has_value_rule(operator) and all(_is_small(value) for value in outputs):
            with suppress(Unknown, *_RULE_FAILURES):
                inputs = _known_inputs(operator, node) if operator.reads_elements else []
                if inputs is not None:
                    result = operator.value(node, inputs)
                    for value, data in zip(
                        outputs, result if isinstance(result, list | tuple) else [result], strict=False
                    ):
                        value.data = conformed(data, value)
        for value in outputs:
            if value.data is None and value.name and is_tracked(value):
                if value.is_fixed:
                    with suppress(Unknown):
                        array(value)
                elif value.size:
                    value.data = symbols_for(value)
            elif value.data is not None and not value.is_fixed and not self._is_in_trip:
                value.is_fixed = value.data.dtype != object and self.observed is None


def _is_small(value: Value) -> bool:
    return value.is_static and prod(value.dims or ()) <= MAX_CARRIED


def _known_inputs(operator: Operator, node: Node) -> list[Array | None] | None:
    for value in node.inputs:
        if value.data is None:
            if value.name and not (value.is_fixed and _is_small(value) and _is_at_hand(value)):
                return None
        elif value.data.dtype == object and not operator.takes_formulas:
            return None
    return [array(value) if value.name else None for value in node.inputs]


def _is_at_hand(value: Value) -> bool:
    """Stored, or else so short that it is probably part of a shape and worth computing."""
    return value.tensor is not None or (value.rank <= 1 and value.size <= MAX_TRACKED and value.dtype in _INDEX_TYPES)


def _checked(shape: Shape) -> Shape:
    sizes = tuple(size if isinstance(size, Expr) else int(size) for size in shape)
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise ShapeError(f"its output would be {format_shape(sizes)}")
    return sizes


def _with_cause(node: Node, gap: Unknown) -> str:
    """The reason as it reads for every node downstream."""
    reason = str(gap)
    is_inherited = any(reason == value.why_unknown for value in node.inputs)
    return reason if is_inherited else next((v.why_unknown for v in node.inputs if v.why_unknown), f"{node}: {reason}")


def _is_in_loop(node: Node) -> bool:
    parent = node.graph.parent
    return parent is not None and (bool(node.graph.inputs) or _is_in_loop(parent))
