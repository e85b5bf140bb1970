"""Loop. Its trip count is observed, solved from its limit and counters, found by unrolling, or else a symbol."""

from graphkit.errors import ShapeError, Unknown
from graphkit.ir import Graph, Node, Value, dtypes
from graphkit.ops import Context, data_size, op, scalar
from graphkit.ops.shapes import is_from_data
from graphkit.ops.standard.control.branching import condition
from graphkit.ops.standard.control.repeating import (
    LoopBase,
    any_trip,
    is_worth_unrolling,
    stack_rows,
    unroll_trips,
    why_varying,
)
from graphkit.ops.standard.control.states import States, as_elements
from graphkit.ops.standard.control.trips import trip_limits
from graphkit.symbolic import Dim, Expr, as_symbol, assume_at_least, at_most, maximum, minimum

_ENDLESS = 2**31 - 1  # exporters write "no limit" as this or any larger number


@op("Loop")
class Loop(LoopBase):
    observes = (0, 1)

    def start_trip(self, node: Node, number: Dim) -> None:
        counter, going = node.bodies["body"].inputs[:2]
        for value, dtype, item in ((counter, dtypes.INT64, number), (going, dtypes.BOOL, 1)):
            value.forget()
            is_vector = value.proto is not None and len(value.proto.type.tensor_type.shape.dim) == 1
            value.dtype, value.dims = dtype, (1,) if is_vector else ()
            value.data = as_elements([item], value)

    def limit(self, node: Node) -> Dim | None:
        """The most trips that its first input allows."""
        if not node.input(0):
            return None
        try:
            limit = scalar(node.inputs[0])
        except Unknown:
            return data_size("trips")
        if is_from_data(limit):
            return data_size("trips")
        if (symbol := as_symbol(limit)) is not None and symbol.node is None:  # a graph input names the trip count
            assume_at_least(limit, 0)
        return maximum(limit, 0)

    def infer(self, node: Node, context: Context) -> None:
        body = node.bodies["body"]
        if len(body.inputs) != max(len(node.inputs), 2) or len(body.outputs) != len(node.outputs) + 1:
            raise ShapeError("it and its body differ in their numbers of inputs or outputs")
        states = States(body, node.inputs[2:], body.inputs[2:], body.outputs[1:], why_varying(node))
        starts, limit = condition(node.inputs[1]) if node.input(1) else 1, self.limit(node)
        is_certain = starts == 1 and (limit is None or at_most(1, limit))
        counter = any_trip(node, limit)
        self.start_trip(node, counter)
        states.settle(context, is_certain=is_certain)

        trips: Dim | None = 0 if 0 in (starts, limit) else context.observed_trips(node)
        if trips is None:
            trips = self.counted_trips(states, counter, starts, limit)
        last: list[Value] = []
        if trips is None and is_certain and not self.is_endless(body, limit):
            last = self.unroll(node, context, states, limit, asks_condition=True)
            trips = scalar(body.inputs[0]) + 1 if last else None
        elif trips is not None:
            self.finish(node, context, states, trips, last)  # bounds on the counter may settle what seemed to vary
            if is_worth_unrolling(body, context, trips):
                last = self.unroll(node, context, states, trips, asks_condition=False)
        if trips is None:
            is_limited = limit is not None and not at_most(_ENDLESS, limit) and not _is_new(limit)
            trips = data_size("trips", limit if is_limited else None, at_least=int(is_certain))
        context.set_runs(body, trips)
        rows = self.finish(node, context, states, trips, last)
        for output, row in zip(node.outputs[len(states.inputs) :], rows, strict=True):
            stack_rows(output, row, trips)

    def counted_trips(self, states: States, counter: Expr, starts: Dim, limit: Dim | None) -> Dim | None:
        """The trip count, if it depends only on the limit and on counters."""
        try:
            limits = trip_limits(states.body.outputs[0], counter, states.on_trip(counter))
        except Unknown:
            return None
        if limit is not None and not (limits and at_most(_ENDLESS, limit)):
            limits.append(limit)
        return starts * minimum(*limits) if limits and not is_from_data(starts) else None

    def is_endless(self, body: Graph, limit: Dim | None) -> bool:
        return limit is None and condition(body.outputs[0]) == 1

    def unroll(
        self, node: Node, context: Context, states: States, most: Dim | None, asks_condition: bool
    ) -> list[Value]:
        def goes_on(trip: int) -> Dim | None:
            if trip + 1 == most:
                return 0
            wanted = condition(states.body.outputs[0]) if asks_condition else 1
            return wanted if wanted == 0 or most is None or at_most(trip + 2, most) else None

        return unroll_trips(states, context, lambda trip: self.start_trip(node, trip), goes_on)


def _is_new(size: Dim) -> bool:
    """Whether the size holds a data-dependent symbol that has not been assigned to a node yet."""
    return isinstance(size, Expr) and any(s.origin == "data" and s.is_size and s.node is None for s in size.symbols)
