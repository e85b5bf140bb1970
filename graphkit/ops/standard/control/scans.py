"""Scan and SequenceMap, which run a body once for each row of a tensor or each tensor of a sequence."""

from graphkit.errors import ShapeError
from graphkit.ir import Items, Node, Value
from graphkit.ops import Context, Free, axis_of, equate, op, replaced
from graphkit.ops.standard.control.repeating import (
    LoopBase,
    any_trip,
    is_worth_unrolling,
    stack_rows,
    unroll_trips,
    why_varying,
)
from graphkit.ops.standard.control.states import States, as_elements, facts_of, holds_integers, unknown_element
from graphkit.ops.standard.sequences import each_of, is_known, items_of, listed, set_items
from graphkit.ops.values import symbols_for
from graphkit.symbolic import Dim, at_most


@op("Scan")
class Scan(LoopBase):
    def sources(self, node: Node) -> list[Value]:
        """Its inputs as opset 9 has them. Opset 8 also takes lengths, and a leading batch axis."""
        if node.opset >= 9:
            return node.inputs
        unbatched = [facts_of(value) for value in node.inputs[1:]]
        for value in unbatched:
            value.dims, value.data = value.shape[1:], None
        return unbatched

    def scanned(self, node: Node) -> list[tuple[Value, Value, int]]:
        """Each scanned input, with the body's input for its rows, and its axis."""
        number = node.attrs["num_scan_inputs"]
        wholes, rows = self.sources(node)[-number:], node.bodies["body"].inputs[-number:]
        axes = node.attrs.get("scan_input_axes") or [0] * number
        return [(whole, row, axis_of(axis, whole.rank)) for whole, row, axis in zip(wholes, rows, axes, strict=True)]

    def start_trip(self, node: Node, number: Dim) -> None:
        directions = node.attrs.get("scan_input_directions") or ()
        for index, (whole, row, axis) in enumerate(self.scanned(node)):
            row.forget()
            row.dtype, row.dims = whole.dtype, replaced(whole.shape, axis)
            if not holds_integers(row):
                continue
            if not isinstance(number, int):
                row.data = as_elements(
                    [unknown_element(row.dtype, why_varying(node)) for _ in range(int(row.size))], row
                )
            elif (data := facts_of(whole).data) is None:
                row.data = symbols_for(row)
            else:
                taken = data.take([-1 - number if any(directions[index : index + 1]) else number], axis)
                row.data = as_elements(taken.ravel().tolist(), row)

    def infer(self, node: Node, context: Context) -> None:
        body, sources = node.bodies["body"], self.sources(node)
        carried = len(sources) - node.attrs["num_scan_inputs"]
        if (
            len(body.inputs) != len(sources)
            or len(body.outputs) != len(node.outputs)
            or not 0 <= carried < len(sources)
        ):
            raise ShapeError("it and its body differ in their numbers of inputs or outputs")
        trips, *lengths = (whole.shape[axis] for whole, _, axis in self.scanned(node))
        for length in lengths:
            trips = equate(trips, length, "the scanned lengths")
        states = States(body, sources[:carried], body.inputs[:carried], body.outputs, why_varying(node))
        self.start_trip(node, any_trip(node, trips))
        states.settle(context, is_certain=at_most(1, trips))
        last: list[Value] = []
        if node.opset >= 9 and is_worth_unrolling(body, context, trips):
            last = unroll_trips(states, context, lambda trip: self.start_trip(node, trip), lambda t: int(t + 1 < trips))
        batch = () if node.opset >= 9 else node.inputs[-1].shape[:1]
        context.set_runs(body, trips * batch[0] if batch else trips)
        rows = self.finish(node, context, states, trips, last)
        axes = node.attrs.get("scan_output_axes") or [0] * len(rows)
        for output, row, axis in zip(node.outputs[carried:], rows, axes, strict=True):
            stack_rows(output, row, trips, axis)
        for output in node.outputs if batch else ():
            output.dims, output.data = None if output.dims is None else batch + output.dims, None


@op("SequenceMap")
class SequenceMap(Free):
    is_control_flow = True

    def traffic(self, node: Node) -> Dim:
        return 0

    def infer(self, node: Node, context: Context) -> None:
        body, length = node.bodies["body"], items_of(node.inputs[0]).length
        if len(body.inputs) != len(node.inputs) or len(body.outputs) != len(node.outputs):
            raise ShapeError("it and its body differ in their numbers of inputs or outputs")
        sequences = {inner: outer.items for inner, outer in zip(body.inputs, node.inputs, strict=True) if outer.items}
        for items in sequences.values():
            length = equate(length, items.length, "the sequences' lengths")
        listings = {inner: each_of(items._replace(length=length)) for inner, items in sequences.items()}

        def run(trip: int | None) -> list[Value]:
            for inner, outer in zip(body.inputs, node.inputs, strict=True):
                inner.take_facts(facts_of(outer))
                if inner in sequences:
                    each = listings[inner]
                    inner.items, inner.dims = None, sequences[inner].common if trip is None or not each else each[trip]
                    inner.why_unknown = "" if is_known(inner.dims) else outer.why_unknown or why_varying(node)
            context.infer_body(body, is_certain=at_most(1, length), repeats=trip is None)
            return list(map(facts_of, body.outputs))

        general, trips = run(None), []
        if all(listings.values()) and is_worth_unrolling(body, context, length):
            for trip in range(int(length)):
                trips.append(run(trip))
                context.add_trip(body, is_first=trip == 0)
            run(None)
        context.set_runs(body, length)
        for index, output in enumerate(node.outputs):
            items = listed([results[index].dims for results in trips]) if trips else Items(length, general[index].dims)
            set_items(node, output, general[index].dtype, items)
