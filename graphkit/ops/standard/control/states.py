"""Finds the shapes and small integers of a loop's carried values that hold on every trip.

The body is inferred as on the first trip. Each size or small integer that this changes becomes an unknown,
and the body is inferred again, until nothing changes. An unknown that moves by a fixed step is then
`start + step * trip`.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from math import inf

import numpy as np

from graphkit.errors import Unknown
from graphkit.ir import Array, Graph, Items, Shape, Value, dtypes
from graphkit.ir.value import is_unknown
from graphkit.ops import Context, array, data_size, unknown_size
from graphkit.ops.shapes import is_from_data
from graphkit.ops.values import MAX_CARRIED, conformed, object_array
from graphkit.symbolic import Dim, Expr, Symbol, as_symbol, substituter, variable

Change = Callable[[Dim], Dim]


def facts_of(value: Value) -> Value:
    """A detached copy of the value's type, shape and known elements, for use in another graph."""
    facts = Value(value.name)
    facts.take_facts(value)
    facts.is_fixed = False
    if value.is_fixed and value.is_static and value.size <= MAX_CARRIED:
        with suppress(Unknown):
            facts.data = array(value)
    return facts


def holds_integers(value: Value) -> bool:
    """Whether its elements are few, and may be formulas."""
    is_integer = value.dtype in (dtypes.INT32, dtypes.INT64, dtypes.BOOL)
    return is_integer and value.is_static and value.size <= MAX_CARRIED


def integers_in(value: Value) -> list[Dim] | None:
    if value.data is None or not holds_integers(value):
        return None
    return [item if isinstance(item, Expr) else int(item) for item in value.data.flat]


def as_elements(items: Sequence[Dim], value: Value) -> Array:
    return conformed(object_array(items, value.shape), value)


def unknown_element(dtype: int, reason: str) -> Dim:
    low, high = (0, 1) if dtype == dtypes.BOOL else (-inf, inf)
    return variable(Symbol("unknown", "unknown", low, high, reason=reason, is_size=False))


def changed(value: Value, change: Change) -> Value:
    """A copy with `change` applied to every size and small integer."""

    def of_shape(shape: Shape | None) -> Shape | None:
        return None if shape is None else tuple(map(change, shape))

    facts = facts_of(value)
    if (numbers := integers_in(facts)) is not None:
        facts.data = as_elements(list(map(change, numbers)), facts)
    elif facts.data is not None and facts.data.dtype == object:
        facts.data = None
    facts.dims = of_shape(value.dims)
    if (items := value.items) is not None:
        each = None if items.each is None else tuple(map(of_shape, items.each))
        elements = None if items.elements is None else change(items.elements)
        facts.items = Items(change(items.length), of_shape(items.common), each, elements)
    return facts


def leave_loop(output: Value, facts: Value) -> None:
    """Describe a loop's output. A size that changed from trip to trip becomes a data-dependent symbol."""
    output.take_facts(facts)
    if any(map(is_unknown, integers_in(output) or ())):
        output.data = None
    if output.dims is not None:
        output.dims = tuple(data_size("size") if is_unknown(size) else size for size in output.dims)
        output.why_unknown = ""
    if (items := output.items) is not None and items.each is None:
        length = data_size("length") if is_unknown(items.length) else items.length
        is_uniform = items.common is not None and not any(map(is_unknown, items.common))
        is_sized = is_uniform or (items.elements is not None and not is_unknown(items.elements))
        output.items = items._replace(length=length, elements=items.elements if is_sized else data_size("elements"))
        output.why_unknown = "" if items.common is not None else output.why_unknown


class States:
    """A loop's carried values: how each starts, and the body's input and output for it."""

    def __init__(
        self, body: Graph, starts: Iterable[Value], inputs: Iterable[Value], results: Iterable[Value], reason: str
    ) -> None:
        self.body, self.reason = body, reason
        self.starts = [facts_of(start) for start in starts]
        self.inputs = list(inputs)
        self.results = list(results)[: len(self.inputs)]
        self.general = self.starts  # what holds on every trip
        self._first: dict[Symbol, Dim] = {}
        self._steps: dict[Symbol, Dim] = {}

    def enter(self, facts: Sequence[Value]) -> None:
        """Set the body's inputs."""
        for state, result, each in zip(self.inputs, self.results, facts, strict=True):
            state.take_facts(each)
            state.from_weights = each.from_weights and result is state

    def settle(self, context: Context, *, is_certain: bool) -> None:
        """Infer the body until its facts hold on every trip. `is_certain` says that it runs at least once."""
        while True:
            self.enter(self.general)
            context.infer_body(self.body, is_certain=is_certain, repeats=True)
            before, is_certain, self._steps = self.general, False, {}
            self.general = [self._widened(*pair) for pair in zip(before, map(facts_of, self.results), strict=True)]
            if list(map(_summary, before)) == list(map(_summary, self.general)):
                return

    def on_trip(self, trip: Dim) -> Change:
        """Puts `start + step * trip` in the place of each unknown that moves by a fixed step."""
        return substituter({symbol: self._first[symbol] + step * trip for symbol, step in self._steps.items()})

    def before_trip(self, trip: Dim) -> list[Value]:
        change = self.on_trip(trip)
        return [changed(facts, change) for facts in self.general]

    def _widened(self, state: Value, result: Value) -> Value:
        """A copy of `state` in which whatever a trip changes is unknown."""
        facts = facts_of(state)
        facts.dims, facts.is_optional = self._shape(state.dims, result.dims), state.is_optional or result.is_optional
        if state.items is not None and state.items != result.items:
            after = result.items or Items(unknown_size(self.reason), None)
            common = after.common if state.items.length == 0 else self._shape(state.items.common, after.common)
            facts.items = Items(self._number(state.items.length, after.length), common)
        shape = facts.dims if facts.items is None else facts.items.common
        if (shape is None or any(map(is_unknown, shape))) and not (facts.items and facts.items.each is not None):
            facts.why_unknown = state.why_unknown or result.why_unknown or self.reason
        if holds_integers(facts):
            unknowns = [unknown_element(state.dtype, self.reason) for _ in range(int(state.size))]
            pairs = zip(integers_in(state) or unknowns, integers_in(result) or unknowns, strict=True)
            facts.data = as_elements([self._number(a, b, state.dtype) for a, b in pairs], facts)
        elif state.data is None or result.data is None or not np.array_equal(state.data, result.data):
            facts.data = None
        return facts

    def _shape(self, before: Shape | None, after: Shape | None) -> Shape | None:
        if before is None or after is None or len(before) != len(after):
            return None
        return tuple(map(self._number, before, after))

    def _number(self, before: Dim, after: Dim, dtype: int | None = None) -> Dim:
        """Widen one size, or with `dtype` one element: it becomes an unknown if the trip changed it."""
        symbol = as_symbol(before)
        if symbol is not None and symbol in self._first:
            step = after - before
            if not is_unknown(step) and not is_from_data(step):
                self._steps[symbol] = step
            return before
        if before == after:
            return before
        unknown = unknown_size(self.reason) if dtype is None else unknown_element(dtype, self.reason)
        self._first.update(dict.fromkeys(unknown.symbols if isinstance(unknown, Expr) else (), before))
        return unknown


def _summary(value: Value) -> object:
    return value.dims, value.items, value.is_optional, value.data is None, integers_in(value)
