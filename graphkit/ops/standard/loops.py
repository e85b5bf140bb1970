"""Loop and Scan: the body's cost times the trips, or summed trip by trip where it changes."""

from collections.abc import Sequence

import numpy as np

from graphkit.errors import ShapeError, Unknown
from graphkit.ir import Graph, Items, Node, Shape, Value, dtypes
from graphkit.ir.value import is_unknown
from graphkit.ops import Context, Free, axis_of, data_size, equate, op, replaced, scalar, unknown_size
from graphkit.ops.shapes import is_from_data
from graphkit.ops.standard.branching import condition
from graphkit.ops.values import object_array
from graphkit.symbolic import Dim, maximum

MAX_FOLLOWED = 200_000  # nodes times trips, in a loop that is followed trip by trip
_ENDLESS = 2**31 - 1


def _copy(value: Value) -> Value:
    facts = Value(value.name)
    facts.take_facts(value)
    return facts


def _changes(node: Node) -> str:
    return f"its cost changes from trip to trip of {node}, whose trips are not known or are too many"


def settle(node: Node, context: Context, carried: Sequence[tuple[Value, Value, Value]], is_certain: bool) -> None:
    """Infer the body so that it holds for every trip. `carried` has each state's start, input and output."""
    for start, state, result in carried:
        state.take_facts(start)
        if result is not state:
            state.data, state.is_fixed, state.from_weights = None, False, False
    while True:
        context.infer_body(node.bodies["body"], is_certain=is_certain, repeats=True)
        if not any([_widen(state, result, _changes(node)) for _, state, result in carried]):  # noqa: C419
            return


def _widen(state: Value, result: Value, reason: str) -> bool:
    """Forget whatever about `state` a trip changes; returns whether there was any."""

    def widened(before: Shape | None, after: Shape | None) -> Shape | None:
        if before is None or after is None or len(before) != len(after):
            return None
        return tuple(a if a == b or is_unknown(a) else unknown_size(reason) for a, b in zip(before, after, strict=True))

    before = state.dims, state.items
    state.dims = widened(state.dims, result.dims)
    if state.items is not None and state.items != result.items:
        after = result.items or Items(-1, None)
        (length,) = widened((state.items.length,), (after.length,)) or ()
        common = after.common if state.items.length == 0 else widened(state.items.common, after.common)
        state.items = Items(length, common)
    if before != (state.dims, state.items):
        state.why_unknown = result.why_unknown or reason
        return True
    return False


def _varies(body: Graph) -> bool:
    def sizes(value: Value) -> Shape | None:
        if value.items is None:
            return value.dims
        return None if value.items.common is None else (value.items.length, *value.items.common)

    shapes = (sizes(value) for graph in body.graphs() for value in graph.values())
    branches_differ = any(node.bodies and node.inputs[0] and not node.inputs[0].is_fixed for node in body.walk())
    return branches_differ or any(shape is None or any(map(is_unknown, shape)) for shape in shapes)


def _can_follow(body: Graph, trips: Dim | None) -> bool:
    return isinstance(trips, int) and 0 < trips * (1 + sum(1 for _ in body.walk())) <= MAX_FOLLOWED


def _final(output: Value, state: Value) -> None:
    """A state after the last trip: what changed from trip to trip is now one size, which the data decide."""
    output.take_facts(state)
    if state.dims is not None:
        output.dims = tuple(data_size("size") if is_unknown(size) else size for size in state.dims)
    if state.items is not None and is_unknown(state.items.length):
        output.items = state.items._replace(length=data_size("length"))


def _stacked(output: Value, row: Value, trips: Dim, axis: int = 0) -> None:
    output.dtype, output.why_unknown = row.dtype, row.why_unknown
    if row.dims is not None:
        axis = axis_of(axis, row.rank + 1)
        sizes = [data_size("size") if is_unknown(size) else size for size in row.dims]
        output.dims = (*sizes[:axis], trips, *sizes[axis:])


class Repeater(Free):
    def traffic(self, node: Node) -> Dim:
        return 0

    def follow(self, node: Node, context: Context, most: int, exactly: bool) -> tuple[int, list[Value]] | None:
        """Go through the trips one by one. Returns their number and the body's last outputs."""
        body, carried = node.bodies["body"], self.carried(node)
        current = [_copy(start) for start, _, _ in carried]
        for trip in range(most):
            for (_, state, _), facts in zip(carried, current, strict=True):
                state.take_facts(facts)
            self.start_trip(node, trip)
            context.infer_body(body, is_certain=False)
            context.add_trip(body, is_first=trip == 0)
            current = [_copy(result) for _, _, result in carried]
            goes_on = trip + 1 < most if exactly else self.goes_on(node)
            if goes_on == 0:
                return trip + 1, [_copy(value) for value in body.outputs]
            if goes_on != 1:
                break
        context.drop_trips(body)
        return None

    def carried(self, node: Node) -> list[tuple[Value, Value, Value]]:
        raise NotImplementedError

    def start_trip(self, node: Node, trip: int | None) -> None:
        """Set the body's inputs that are not carried, for one trip or for any."""

    def goes_on(self, node: Node) -> Dim:
        return 1


@op("Loop")
class Loop(Repeater):
    def carried(self, node: Node) -> list[tuple[Value, Value, Value]]:
        body = node.bodies["body"]
        return list(zip(node.inputs[2:], body.inputs[2:], body.outputs[1:], strict=False))

    def start_trip(self, node: Node, trip: int | None) -> None:
        counter, going = node.bodies["body"].inputs[:2]
        for value, dtype in ((counter, dtypes.INT64), (going, dtypes.BOOL)):
            value.forget()
            is_vector = value.proto is not None and len(value.proto.type.tensor_type.shape.dim) == 1
            value.dtype, value.dims = dtype, (1,) * is_vector
        if trip is None:
            counter.data = object_array([unknown_size(_changes(node))], counter.shape)
        else:
            counter.data = np.full(counter.shape, trip, np.int64)  # type: ignore[arg-type]
        going.data = np.ones(going.shape, bool)  # type: ignore[arg-type]

    def goes_on(self, node: Node) -> Dim:
        body, limit = node.bodies["body"], self.limit(node)
        is_last = isinstance(limit, int) and scalar(body.inputs[0]) + 1 == limit
        return 0 if is_last else condition(body.outputs[0])

    def limit(self, node: Node) -> Dim | None:
        if not node.input(0):
            return None
        try:
            limit = scalar(node.inputs[0])
        except Unknown:
            return data_size("trips")
        return None if isinstance(limit, int) and limit >= _ENDLESS else maximum(limit, 0)

    def infer(self, node: Node, context: Context) -> None:
        body, carried = node.bodies["body"], self.carried(node)
        if len(body.inputs) != max(len(node.inputs), 2) or len(body.outputs) != len(node.outputs) + 1:
            raise ShapeError("it and its body differ in their numbers of inputs or outputs")
        starts, limit = condition(node.inputs[1]) if node.input(1) else 1, self.limit(node)
        self.start_trip(node, None)
        settle(node, context, carried, is_certain=False)
        trips = context.observed_trips(node) if starts != 0 else 0
        if trips is None and limit is not None and not is_from_data(limit) and condition(body.outputs[0]) == 1:
            trips = starts * limit  # type: ignore[assignment]
        followed = None
        if (trips is None and starts == 1) or (_can_follow(body, trips) and _varies(body)):
            most = trips or MAX_FOLLOWED // (1 + sum(1 for _ in body.walk()))
            followed = self.follow(node, context, most, exactly=trips is not None) if limit != 0 else (0, [])
            self.start_trip(node, None)
            settle(node, context, carried, is_certain=False)
        runs: Dim
        if followed is not None:
            runs = followed[0]
        else:
            runs = (
                data_size("trips", None if limit is None or is_from_data(limit) else limit) if trips is None else trips
            )
        context.set_runs(body, runs)
        last = followed[1][1:] if followed else []
        for index, output in enumerate(node.outputs):
            if index >= len(carried):
                _stacked(output, (last or body.outputs[1:])[index], runs)
            else:
                _final(output, carried[index][0] if runs == 0 else last[index] if last else carried[index][1])


@op("Scan")
class Scan(Repeater):
    def sources(self, node: Node) -> list[Value]:
        """Its inputs as opset 9 has them. Opset 8 also takes lengths, and a leading batch axis."""
        if node.opset >= 9:
            return node.inputs
        unbatched = [_copy(value) for value in node.inputs[1:]]
        for value in unbatched:
            value.dims, value.data, value.is_fixed = value.shape[1:], None, False
        return unbatched

    def carried(self, node: Node) -> list[tuple[Value, Value, Value]]:
        body, states = node.bodies["body"], self.sources(node)[: -node.attrs["num_scan_inputs"]]
        return list(zip(states, body.inputs, body.outputs, strict=False))

    def infer(self, node: Node, context: Context) -> None:
        body, sources, carried = node.bodies["body"], self.sources(node), self.carried(node)
        if len(body.inputs) != len(sources) or len(body.outputs) != len(node.outputs):
            raise ShapeError("it and its body differ in their numbers of inputs or outputs")
        scanned = sources[len(carried) :]
        axes = node.attrs.get("scan_input_axes") or [0] * len(scanned)
        trips = scanned[0].shape[axis_of(axes[0], scanned[0].rank)]
        for whole, row, axis in zip(scanned, body.inputs[len(carried) :], axes, strict=True):
            row.forget()
            row.dtype, row.dims = whole.dtype, replaced(whole.shape, axis)
            trips = equate(trips, whole.shape[axis], "the scanned lengths")
        settle(node, context, carried, is_certain=False)
        last = None
        if node.opset >= 9 and _can_follow(body, trips) and _varies(body):
            _, last = self.follow(node, context, int(trips), exactly=True) or (0, None)
            settle(node, context, carried, is_certain=False)
        batch = () if node.opset >= 9 else node.inputs[-1].shape[:1]
        context.set_runs(body, trips * batch[0] if batch else trips)
        output_axes = node.attrs.get("scan_output_axes") or [0] * len(node.outputs)
        for index, output in enumerate(node.outputs):
            if index >= len(carried):
                _stacked(output, (last or body.outputs)[index], trips, output_axes[index - len(carried)])
            else:
                _final(output, last[index] if last else carried[index][1])
            if output.dims is not None:
                output.dims = batch + output.dims
