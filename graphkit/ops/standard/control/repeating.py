"""Shared by Loop and Scan: the body's cost times the trip count, or summed trip by trip if it changes."""

from collections.abc import Callable
from itertools import count
from math import inf

from graphkit.ir import Graph, Node, Value
from graphkit.ir.value import is_unknown
from graphkit.ops import Context, Free, axis_of, find
from graphkit.ops.standard.control.states import States, changed, facts_of, leave_loop
from graphkit.ops.standard.sequences import is_known
from graphkit.symbolic import Dim, Expr, Symbol, at_most, bounds, substituter, symbols_of, variable

MAX_UNROLLED = 300_000  # nodes times trips, over all the loops of a model that are unrolled
MAX_TRIPS_WITH_SYMBOLS = 100  # where each trip adds symbols of its own to the formulas


def why_varying(node: Node) -> str:
    return f"its cost changes from trip to trip of {node}, whose trips are not known or are too many"


def any_trip(node: Node, trips: Dim | None) -> Expr:
    """A symbol for the index of an arbitrary trip."""
    last = None if trips is None else trips - 1
    high = inf if last is None else max(bounds(last)[1], 0)
    return variable(Symbol("unknown", "unknown", 0, high, limit=last, reason=why_varying(node)))


def _varies(body: Graph, context: Context) -> bool:
    """Whether something in the body, as inferred for every trip, is known only trip by trip."""
    for value in (value for graph in body.graphs() for value in graph.values()):
        if not (is_known(value.dims) if value.items is None else is_known(value.items.common)):
            return True
    for node in body.walk():
        if any((runs := context.runs_of(inner)) is None or is_unknown(runs) for inner in node.bodies.values()):
            return True
        if not node.bodies and (operator := find(node)) is not None and operator.observes:
            return True
    return False


def _makes_symbols(body: Graph, context: Context) -> bool:
    """Whether the trip that was last inferred has sizes or branches that its own data decide."""
    nodes = set(body.walk())
    sizes = [size for node in nodes for value in node.outputs for size in value.dims or ()]
    runs = [context.runs_of(inner) for node in nodes for inner in node.bodies.values()]
    return any(symbol.node in nodes for symbol in symbols_of([*sizes, *runs]))


def _room_for_trips(body: Graph, context: Context) -> int:
    return (MAX_UNROLLED - context.unfolded) // (1 + body.count_nodes())


def is_worth_unrolling(body: Graph, context: Context, trips: Dim) -> bool:
    return isinstance(trips, int) and 0 < trips <= _room_for_trips(body, context) and _varies(body, context)


def unroll_trips(
    states: States, context: Context, start: Callable[[int], None], goes_on: Callable[[int], Dim | None]
) -> list[Value]:
    """Go through the trips one by one. Returns the body's last outputs, or none if the end was not reached."""
    body, current = states.body, states.starts
    for trip in count():
        states.enter(current)
        start(trip)
        context.infer_body(body, is_certain=False, trip=trip)
        context.add_trip(body, is_first=trip == 0)
        current, another = list(map(facts_of, states.results)), goes_on(trip)
        if another == 0:
            return list(map(facts_of, body.outputs))
        is_too_long = trip == MAX_TRIPS_WITH_SYMBOLS - 1 and _makes_symbols(body, context)
        if another != 1 or context.unfolded > MAX_UNROLLED or is_too_long:
            break
    context.drop_trips(body)
    return []


def stack_rows(output: Value, row: Value, trips: Dim, axis: int = 0) -> None:
    leave_loop(output, row)
    output.data = None
    if output.dims is not None:
        axis = axis_of(axis, row.rank + 1)
        output.dims = (*output.dims[:axis], trips, *output.dims[axis:])


class LoopBase(Free):
    is_control_flow = True

    def traffic(self, node: Node) -> Dim:
        return 0

    def finish(self, node: Node, context: Context, states: States, trips: Dim, last: list[Value]) -> list[Value]:
        """Infer the body for every trip, now that their number is known, and describe the final states.

        `last` has the body's last outputs if the trips were unrolled. Returns the rows that the body adds to stacks.
        """
        body, counter = states.body, any_trip(node, trips)
        self.start_trip(node, counter)
        states.enter(states.before_trip(counter))
        context.infer_body(body, is_certain=False, repeats=True)
        at_last_trip = substituter(dict.fromkeys(counter.symbols, trips - 1))
        results = (last or [changed(value, at_last_trip) for value in body.outputs])[-len(node.outputs) :]
        finals = states.starts if trips == 0 else results if at_most(1, trips) else states.before_trip(trips)
        for output, facts in zip(node.outputs[: len(states.inputs)], finals, strict=False):
            leave_loop(output, facts)
        return results[len(states.inputs) :]

    def start_trip(self, node: Node, number: Dim) -> None:
        """Set the body's inputs that are not carried."""
        raise NotImplementedError
