"""Constants that an export at a batch of 2 or more has repeated for each sample, such as class tokens and masks."""

from contextlib import suppress

import numpy as np

from graphkit.errors import Unknown, Unsupported
from graphkit.ir import Array, Value
from graphkit.ops import array, replaced
from graphkit.passes.dynamic_batch.editor import Editor
from graphkit.passes.dynamic_batch.layout import Batch, Layout
from graphkit.passes.dynamic_batch.rules import rule_for
from graphkit.passes.rules.facts import is_stored, stored


def one_sample(value: Value, layout: Layout, edit: Editor) -> Value:
    """What a shared tensor holds for each sample. It is refused unless that is the same for all of them."""
    baked, axis = edit.batch.baked, layout.axis
    if baked == 1:
        return value
    shape = replaced(value.shape, axis, value.shape[axis] // baked)
    if (data := _common_sample(value, layout, baked)) is not None:
        return value.graph.root.add_initializer(f"{value.name}_sample", data)  # type: ignore[union-attr]
    if not _is_repeated(value, layout, edit.batch):
        raise Unsupported(f"it treats each of the {baked} samples differently, by {value.name!r}")
    split = replaced(value.shape, axis, layout.outer, baked, shape[axis] // layout.outer)
    first = edit.sizes.constant(np.array(0, np.int64))
    sample = edit.add("Gather", [edit.reshaped(value, split), first], replaced(split, axis + 1), axis=axis + 1)
    return edit.reshaped(sample, shape)


def _common_sample(value: Value, layout: Layout, baked: int) -> Array | None:
    with suppress(Unknown, Unsupported):
        if value.is_fixed:
            data, axis = stored(value) if is_stored(value) else array(value), layout.axis
            samples = data.reshape(*data.shape[:axis], int(layout.outer), baked, -1, *data.shape[axis + 1 :])
            first, *others = np.moveaxis(samples, axis + 1, 0)
            if all(np.array_equal(first, other, equal_nan=data.dtype.kind == "f") for other in others):
                return np.array(first.reshape(*data.shape[:axis], -1, *data.shape[axis + 1 :]))
    return None


def _is_repeated(value: Value, layout: Layout, batch: Batch) -> bool:
    """Follow the batch backwards, until every path ends in a broadcast or in a constant with equal samples."""
    pending, seen = [(value, layout)], set()
    while pending:
        value, layout = step = pending.pop()
        if step in seen or _common_sample(value, layout, batch.baked) is not None:
            continue
        seen.add(step)
        node = value.producer
        sources = None if node is None else rule_for(node).sources(node, node.outputs.index(value), layout, batch)
        if sources is None:
            return False
        pending += sources
    return True
