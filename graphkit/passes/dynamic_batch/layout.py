"""Where the samples lie in a tensor.

After the pass, a batched tensor holds one independent copy of the original's sample for each sample of the batch.
Its Layout says how the copies are arranged, so every layout is a correct one and they differ only in cost.
"""

from math import prod
from typing import NamedTuple

from graphkit.errors import Unknown
from graphkit.ir import Shape, Value
from graphkit.ops import replaced
from graphkit.symbolic import Dim


class Layout(NamedTuple):
    """The tensor's `axis` runs over `[outer, batch, inner]`, as `[batch * heads]` does with an `outer` of 1."""

    axis: int
    outer: Dim = 1
    is_added: bool = False  # The batch has a new axis in front of `axis`, which only a batch of 1 can do without.

    def on(self, axis: int) -> "Layout":
        return self._replace(axis=axis)

    def blocks(self, shape: Shape) -> Dim:
        """How many separate runs of elements one sample has. A Reshape cannot change this number."""
        return prod(shape[: self.axis]) * self.outer


STACKED = Layout(0, is_added=True)


class Batch(NamedTuple):
    baked: int  # the batch that the model was exported for
    size: Dim  # the symbol that takes its place

    def shape(self, shape: Shape, layout: Layout | None) -> Shape:
        """What one of the original's shapes becomes."""
        if layout is None:
            return shape
        if layout.is_added:
            return (*shape[: layout.axis], self.size, *shape[layout.axis :])
        return replaced(shape, layout.axis, shape[layout.axis] // self.baked * self.size)

    def is_alone(self, shape: Shape, layout: Layout) -> bool:
        """Whether the batch has an axis to itself."""
        return layout.is_added or shape[layout.axis] == self.baked

    def places(self, shape: Shape, blocks: Dim) -> list[Layout]:
        """The layouts in which a sample of this shape has so many `blocks`. An axis of its own comes first."""
        found = []
        for axis, size in enumerate(shape):
            outer = exact_quotient(blocks, prod(shape[:axis]))
            if outer is not None and exact_quotient(size, outer * self.baked) is not None:
                found.append(Layout(axis, outer))
        return sorted(found, key=lambda layout: (not self.is_alone(shape, layout), layout.outer != 1))


def exact_quotient(whole: Dim, part: Dim) -> Dim | None:
    if whole == part:
        return 1
    return whole // part if part != 0 and whole // part * part == whole else None


def shape_of(value: Value) -> Shape:
    """The shape of a tensor, or of the tensors in a sequence."""
    if value.items is None:
        return value.shape
    shape = value.items.common if value.items.common is not None else next(iter(value.items.each or ()), None)
    if shape is None:
        raise Unknown(f"the shapes in the sequence {value.name!r} are unknown")
    return shape
