"""What an export at a batch of 2 or more has baked for each sample, in tensors that read no sample.

Class tokens, masks and initial states repeat one sample. Indices such as `arange(2) * length` grow by a step from each
sample to the next. Anything else treats the samples differently, and cannot be extended to another batch.
"""

from collections.abc import Sequence

import numpy as np

from graphkit.errors import Unknown, Unsupported
from graphkit.ir import Array, Node, Value, dtypes
from graphkit.ops import array, axis_of, replaced, scalar, traits
from graphkit.passes.dynamic_batch.editor import Editor
from graphkit.passes.dynamic_batch.layout import Batch, Layout
from graphkit.passes.dynamic_batch.rules import rule_for
from graphkit.passes.dynamic_batch.rules.indexing import Indexing
from graphkit.passes.rules.facts import is_stored, stored
from graphkit.symbolic import Dim

Steps = tuple[Dim, ...]  # by position on the last axis; a single step holds for all positions
_MAX_DEPTH = 12  # nodes between a Range of the samples and the indices that are made from it


def first_sample(value: Value, layout: Layout, edit: Editor) -> Value:
    baked, axis = edit.batch.baked, layout.axis
    if baked == 1:
        return value
    shape = replaced(value.shape, axis, value.shape[axis] // baked)
    if (samples := _samples(value, layout, baked)) is not None:
        return edit.sizes.graph.add_initializer(f"{value.name}_sample", np.array(samples[0]))
    split = replaced(value.shape, axis, layout.outer, baked, shape[axis] // layout.outer)
    zero = edit.sizes.constant(np.array(0, np.int64))
    sample = edit.add("Gather", [edit.reshaped(value, split), zero], replaced(split, axis + 1), axis=axis + 1)
    return edit.reshaped(sample, shape)


def is_repeated(value: Value, layout: Layout, batch: Batch) -> bool:
    """Follow the batch backwards, until every path ends in a broadcast or in a constant with equal samples."""
    pending, seen = [(value, layout)] if batch.baked > 1 else [], set()
    while pending:
        value, layout = entry = pending.pop()
        if entry in seen:
            continue
        seen.add(entry)
        first, *others = _samples(value, layout, batch.baked) or [np.empty(0)]
        if others and all(np.array_equal(first, other, equal_nan=first.dtype.kind == "f") for other in others):
            continue
        sources = _sources(value.producer, value, layout, batch) if value.producer else None
        if sources is None:
            return False
        pending += sources
    return True


def steps_of(value: Value, layout: Layout, batch: Batch, depth: int = _MAX_DEPTH) -> Steps | None:
    """How much a shared tensor grows from each sample to the next, or None if that is not always the same."""
    if is_repeated(value, layout, batch):
        return (0,)
    if value.dtype not in dtypes.INTEGERS or not batch.is_alone(value.shape, layout) or not depth:
        return None
    if (samples := _samples(value, layout, batch.baked)) is not None:
        differences = np.diff(samples, axis=0)
        steps = differences.reshape(-1, differences.shape[-1])[0]
        return tuple(steps.tolist()) if (differences == steps).all() else None
    node = value.producer
    sources = node and rule_for(node).sources(node, 0, layout, batch)
    if node is None or not sources:
        return None
    found = {source: steps_of(source, each, batch, depth - 1) for source, each in sources}
    steps_by_input = [found.get(source, (0,)) for source in node.inputs]
    return None if None in steps_by_input else steps_after(node, list(filter(None, steps_by_input)))


def steps_after(node: Node, steps: Sequence[Steps]) -> Steps | None:
    """The steps of a node's result, from those of each input. Only nodes that build indices have any."""
    if node.op == "Concat" and axis_of(node.attrs["axis"], node.output.rank) == node.output.rank - 1:
        widths = [int(value.shape[-1]) for value in node.inputs]
        return tuple(part[at % len(part)] for part, width in zip(steps, widths, strict=True) for at in range(width))
    if any(len(set(part)) > 1 for part in steps):
        return None
    first, *others = (part[0] for part in steps)
    if node.op == "Add":
        return (first + others[0],)
    if node.op == "Mul":
        step, factor = (first, node.inputs[1]) if others == [0] else (others[0], node.inputs[0])
        return (
            (step * scalar(factor),) if factor.size == 1 and factor.data is not None and 0 in (first, *others) else None
        )
    is_copy = traits(node).is_view or node.op == "Expand" or (node.op == "Cast" and node.output.dtype == dtypes.INT64)
    return (first,) if is_copy and not any(others) else None


def are_same(found: Steps | None, wanted: Sequence[Dim]) -> bool:
    return found is not None and (found == tuple(wanted) or len({*found, *wanted}) == 1)


def reads_own_sample(indices: Value, layout: Layout, wanted: Sequence[Dim], batch: Batch) -> bool:
    """Whether shared indices point to the same places in each sample, whose data lie the `wanted` steps apart."""
    if not are_same(steps_of(indices, layout, batch), wanted):
        return False
    samples = _samples(indices, layout, batch.baked)
    column, step = next((column, step) for column, step in enumerate(wanted) if step != 0)
    positions = np.empty(0) if samples is None else samples[0].reshape(-1, len(wanted))[:, column]
    return bool(np.min(positions, initial=0) >= 0) and not (
        isinstance(step, int) and np.max(positions, initial=0) >= step
    )


def _sources(node: Node, value: Value, layout: Layout, batch: Batch) -> list[tuple[Value, Layout]] | None:
    rule = rule_for(node)
    if traits(node).is_random(node):
        return None
    if isinstance(rule, Indexing) and node.op != "ScatterND":
        for way in rule.per_sample_ways(node, batch):
            is_own = way.outputs[0] == layout and reads_own_sample(
                node.inputs[1], way.inputs[1], rule.steps(node, way, batch), batch
            )
            if is_own:
                return [(node.inputs[0], way.inputs[0])]
    return rule.sources(node, node.outputs.index(value), layout, batch)


def _samples(value: Value, layout: Layout, baked: int) -> list[Array] | None:
    """A constant's part for each sample, or None if its elements cannot be had."""
    if not value.is_fixed or not value.is_static:
        return None
    try:
        data = stored(value) if is_stored(value) else array(value)
    except (Unknown, Unsupported):
        return None
    before, (size, *after), outer = data.shape[: layout.axis], data.shape[layout.axis :], int(layout.outer)
    parts = np.moveaxis(data.reshape(*before, outer, baked, size // outer // baked, *after), layout.axis + 1, 0)
    return [part.reshape(*before, size // baked, *after) for part in parts]
