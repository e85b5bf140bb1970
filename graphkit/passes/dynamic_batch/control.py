"""If, Loop and Scan, whose bodies run once for the whole batch. All samples must take the same path."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from graphkit.errors import Unknown, Unsupported
from graphkit.ir import Graph, Node, Value
from graphkit.ops import axis_of
from graphkit.passes.dynamic_batch.layout import STACKED, Layout, shape_of

if TYPE_CHECKING:
    from graphkit.passes.dynamic_batch.tracing import Tracer


def rewrite_control_flow(node: Node, tracer: Tracer) -> None:
    if node.op == "If":
        _branch(node, tracer)
    elif node.op == "Loop":
        _loop(node, tracer)
    elif node.op == "Scan" and node.opset >= 9:
        _scan(node, tracer)
    else:
        raise Unsupported("graphkit has no batching rule for it")


def _branch(node: Node, tracer: Tracer) -> None:
    if node.inputs[0] in tracer.batched:
        raise Unsupported("its condition depends on the samples, which may need different branches")
    bodies, layouts = list(node.bodies.values()), {}
    for body in bodies:
        tracer.trace(body)
    for index, output in enumerate(node.outputs):
        results = [body.outputs[index] for body in bodies]
        if output in tracer.batched:
            if len({len(shape_of(result)) for result in results}) > 1:
                raise Unsupported(f"its branches give {output.name!r} different ranks")
            layouts[index] = tracer.layouts[output] = next(tracer.layouts[v] for v in results if v in tracer.layouts)
    for body in bodies:
        _fit_results(body, layouts, tracer)


def _loop(node: Node, tracer: Tracer) -> None:
    body = node.bodies["body"]
    if any(value in tracer.batched for value in (*node.inputs[:2], body.outputs[0])):
        raise Unsupported("its number of trips depends on the samples, which may need different ones")
    states = _enter_states(node, range(2, len(node.inputs)), tracer)
    _finish_loop(node, states, len(node.inputs) - 2, tracer)


def _scan(node: Node, tracer: Tracer) -> None:
    body, scanned = node.bodies["body"], node.attrs["num_scan_inputs"]
    carried = len(node.inputs) - scanned
    states = _enter_states(node, range(carried), tracer)
    axes = []
    for index, given in enumerate(node.attrs.get("scan_input_axes") or [0] * scanned, carried):
        value = node.inputs[index]
        axis, layout = axis_of(given, value.rank), tracer.layouts.get(value)
        if layout is not None and (layout.is_added or layout.axis == axis):
            if tracer.batch.baked > 1 or value in tracer.certain:
                raise Unsupported("it scans across the batch, which mixes samples")
            tracer.edit.set_input(node, index, tracer.fitted(value, STACKED))
            axis, tracer.layouts[body.inputs[index]] = axis + 1, STACKED
        elif layout is not None:
            tracer.layouts[body.inputs[index]] = layout.on(layout.axis - (layout.axis > axis))
        axes.append(axis)
    if any(axes):
        node.set_attribute("scan_input_axes", axes)
    _finish_loop(node, states, carried, tracer)


def _enter_states(node: Node, indices: range, tracer: Tracer) -> dict[int, Layout]:
    """Give the batched states their layouts, by their numbers among the states."""
    layouts = {}
    for number, index in enumerate(indices):
        start, state = node.inputs[index], node.bodies["body"].inputs[index]
        if state in tracer.batched:
            layouts[number] = tracer.layouts[state] = tracer.layouts.get(start) or _likely_layout(state, tracer)
            tracer.edit.set_input(node, index, tracer.fitted(start, layouts[number]))
    return layouts


def _likely_layout(state: Value, tracer: Tracer) -> Layout:
    """For a state that starts out shared. A wrong guess costs a Transpose at a batch of 1, and is refused at others."""
    assert state.graph is not None and state.graph.parent is not None
    index = state.graph.inputs.index(state) - (state.graph.parent.op == "Loop")
    try:
        shape = shape_of(state)
    except Unknown:  # An empty sequence has the shapes of what the body puts in it.
        shape = shape_of(state.graph.outputs[index])
    if tracer.batch.baked in shape:
        return Layout(shape.index(tracer.batch.baked))
    if tracer.batch.baked > 1:
        raise Unsupported(f"its state {state.name!r} has no axis for the batch")
    return STACKED


def _finish_loop(node: Node, states: Mapping[int, Layout], carried: int, tracer: Tracer) -> None:
    body = node.bodies["body"]
    first = len(body.outputs) - len(node.outputs)  # A Loop's body gives its condition first.
    tracer.trace(body)
    _fit_results(body, {first + number: layout for number, layout in states.items()}, tracer)
    tracer.layouts.update({node.outputs[number]: layout for number, layout in states.items() if node.outputs[number]})
    rows, axes = body.outputs[first + carried :], []
    for output, row, given in zip(
        node.outputs[carried:], rows, node.attrs.get("scan_output_axes") or [0] * len(rows), strict=True
    ):
        layout = tracer.layouts.get(row)
        axis = given if layout is None else axis_of(given, row.rank + 1)
        if layout is not None and output:
            tracer.layouts[output] = layout.on(layout.axis + (axis <= layout.axis))
        axes.append(axis + (layout is not None and layout.is_added and axis > layout.axis))
    if any(axes):
        node.set_attribute("scan_output_axes", axes)


def _fit_results(body: Graph, layouts: Mapping[int, Layout], tracer: Tracer) -> None:
    tracer.edit.go_to(body, None, body.parent)
    results = list(body.outputs)
    for index, layout in layouts.items():
        fitted = tracer.fitted(results[index], layout)
        if fitted is not results[index]:  # A body's output must be its own, and be listed only once.
            results[index] = tracer.edit.add("Identity", [fitted], fitted.shape)
            tracer.layouts[results[index]] = layout
    body.set_outputs(results)
