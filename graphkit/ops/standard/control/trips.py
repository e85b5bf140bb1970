"""How many trips a Loop makes, where its condition compares a counter with a fixed limit."""

from graphkit.errors import Unknown
from graphkit.ir import Value
from graphkit.ir.value import is_unknown
from graphkit.ops.shapes import is_from_data
from graphkit.ops.standard.control.states import Change, facts_of, integers_in
from graphkit.symbolic import Dim, Expr, ceil_div, maximum, substituter

_COMPARISONS = {  # the smaller operand, and whether it may equal the other
    "Less": (0, False), "LessOrEqual": (0, True), "Greater": (1, False), "GreaterOrEqual": (1, True),
}  # fmt: skip
_PASSING = ("And", "Identity", "Cast")


def trip_limits(going_on: Value, counter: Expr, in_counter: Change) -> list[Dim]:
    """The loop ends after the least of these numbers of trips. Raises Unknown if it may end otherwise.

    `going_on` is the body's condition; `in_counter` writes the body's numbers in terms of the trip's number.
    """
    limits: list[Dim] = []
    pending, seen = [going_on], set()
    while pending:
        value = pending.pop()
        node, numbers = value.producer, integers_in(facts_of(value))
        if value in seen or numbers == [1]:
            continue
        seen.add(value)
        if numbers == [0]:
            limits.append(1)
        elif node is None or node.domain or numbers is None:
            raise Unknown("its condition depends on data")
        elif node.op in _PASSING and all(source.dtype == value.dtype for source in node.inputs):
            pending += node.inputs
        elif node.op in _COMPARISONS:
            smaller, may_equal = _COMPARISONS[node.op]
            gap = _number(node.inputs[1 - smaller]) - _number(node.inputs[smaller]) + may_equal
            limits.append(_trips_until_closed(in_counter(gap), counter))
        else:
            raise Unknown("its condition is not a simple comparison")
    return limits


def _number(value: Value) -> Dim:
    numbers = integers_in(facts_of(value))
    if numbers is None or len(numbers) != 1:
        raise Unknown("it compares something other than two integers")
    return numbers[0]


def _trips_until_closed(gap: Dim, counter: Expr) -> Dim:
    """The last trip is the first on which the gap is not positive."""
    first, second = (substituter(dict.fromkeys(counter.symbols, trip))(gap) for trip in (0, 1))
    step = first - second
    if (
        not isinstance(step, int)
        or step < 1
        or gap != first - step * counter
        or is_unknown(first)
        or is_from_data(first)
    ):
        raise Unknown("its counter does not approach a fixed limit in equal steps")
    return maximum(ceil_div(first, step) + 1, 1)
