"""Indices in which an export at a batch of 2 or more has baked each sample's number, as `x[arange(2), last]` does."""

from collections.abc import Sequence

import numpy as np

from graphkit.errors import Unknown, Unsupported
from graphkit.ir import Array, Node, Value, dtypes
from graphkit.ops import array, axis_of, traits
from graphkit.passes.dynamic_batch.editor import Editor
from graphkit.passes.dynamic_batch.layout import Layout
from graphkit.symbolic import Dim

Steps = tuple[Dim, ...]  # how much each column of an index grows from one sample to the next


def first_sample(value: Value, layout: Layout, baked: int) -> tuple[Array, Steps] | None:
    """The first sample of constant integers and their steps, if every later sample is one step further."""
    if not value.is_fixed or value.dtype not in dtypes.INTEGERS or value.shape[layout.axis] != baked or not value.size:
        return None
    try:
        data = array(value)
    except Unknown:
        return None
    differences = np.diff(data, axis=layout.axis)
    steps = differences.reshape(-1, differences.shape[-1])[0]
    if not (differences == steps).all():
        return None
    return data.take([0], layout.axis), tuple(steps.tolist())


def are_same(found: Steps, wanted: Sequence[Dim]) -> bool:
    """One step stands for all columns."""
    return found == tuple(wanted) or len({*found, *wanted}) == 1


class Offsets:
    """The batched integers whose offsets were taken out. Only an indexing node can put them back."""

    def __init__(self, edit: Editor) -> None:
        self.edit = edit
        self.steps: dict[Value, Steps] = {}

    def take_out(self, node: Node, layouts: dict[int, Layout]) -> None:
        """Follow offsets through a node that builds indices, and keep only the first sample of its constants."""
        found: dict[int, Steps] = {}
        for index, layout in layouts.items() if node.op in ("Add", "Concat") else ():
            value = node.inputs[index]
            first = None if value in self.edit.layouts else first_sample(value, layout, self.edit.batch.baked)
            if first is not None and any(first[1]):
                repeated = np.repeat(first[0], self.edit.batch.baked, layout.axis)
                self.edit.set_input(node, index, node.graph.root.add_initializer(value.name, repeated))
                found[index] = first[1]
        found |= {index: self.steps[value] for index, value in enumerate(node.inputs) if value in self.steps}
        if found:
            self.steps[node.output] = self._combined(node, found)

    def _combined(self, node: Node, found: dict[int, Steps]) -> Steps:
        if node.op == "Concat" and axis_of(node.attrs["axis"], node.output.rank) == node.output.rank - 1:
            columns = [int(value.shape[-1]) for value in node.inputs]
            parts = [found.get(index, (0,)) for index in range(len(columns))]
            return tuple(
                part[column % len(part)] for part, count in zip(parts, columns, strict=True) for column in range(count)
            )
        (index, steps), *others = found.items()
        is_copy = (
            traits(node).is_view or node.op == "Expand" or (node.op == "Cast" and node.output.dtype == dtypes.INT64)
        )
        if not others and len(set(steps)) == 1 and (node.op == "Add" or (is_copy and index == 0)):
            return steps[:1]
        raise Unsupported(f"it reads {node.inputs[index].name!r}, which depends on a sample's place in the batch")
