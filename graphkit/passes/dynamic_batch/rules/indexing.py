"""Gather, GatherND and ScatterND.

Where the indices run along the axis that holds the batch, each sample's are shifted to its own part of the data.

before: Gather(Flatten(mask), [[0, 1, 2], [3, 4, 5]])
after:  Gather(Flatten(mask), [[0, 1, 2]] + 3 * Range(batch)[:, None])
"""

from collections.abc import Iterator, Sequence

from graphkit.ir import Node, Shape, dtypes
from graphkit.ops import axis_of
from graphkit.passes.dynamic_batch.editor import Editor
from graphkit.passes.dynamic_batch.layout import STACKED, Batch, Layout, exact_quotient
from graphkit.passes.dynamic_batch.rules.base import MICROSOFT, Lane, Rule, Way, batches
from graphkit.passes.rules.facts import is_stored, stored
from graphkit.symbolic import Dim


class Indexing(Rule):
    """Input 1 holds positions on some axes of input 0."""

    def indexed(self, node: Node) -> Sequence[int]:
        """The axes of the data that a position names."""
        raise NotImplementedError

    def listing(self, node: Node) -> Shape:
        """The axes of the indices that list positions."""
        return node.inputs[1].shape[:-1]

    def per_sample(self, node: Node, data: Layout, indices: Layout) -> Way:
        raise NotImplementedError

    def ways(self, node: Node, index: int, layout: Layout, batch: Batch) -> list[Way]:
        ways = super().ways(node, index, layout, batch)
        if index == 0 and self.is_indexed(node, layout):
            ways += [self.per_sample(node, layout, each) for each in self.index_layouts(node, batch)]
        elif index:
            ways += [way for way in self.per_sample_ways(node, batch) if way.inputs.get(index) == layout]
        return ways

    def other_ways(self, node: Node, batch: Batch) -> Iterator[Way]:
        yield from super().other_ways(node, batch)
        yield from self.per_sample_ways(node, batch)

    def per_sample_ways(self, node: Node, batch: Batch) -> Iterator[Way]:
        for axis in self.indexed(node):
            if exact_quotient(node.inputs[0].shape[axis], batch.baked):
                yield from (self.per_sample(node, Layout(axis), each) for each in self.index_layouts(node, batch))

    def shifts(self, node: Node, way: Way) -> bool:
        return self.is_indexed(node, way.inputs.get(0))

    def rewrite(self, node: Node, way: Way, edit: Editor) -> None:
        if self.shifts(node, way):
            self._shift(node, way, edit)

    def is_indexed(self, node: Node, layout: Layout | None) -> bool:
        return layout is not None and not layout.is_added and layout.outer == 1 and layout.axis in self.indexed(node)

    def index_layouts(self, node: Node, batch: Batch) -> list[Layout]:
        alone = [Layout(axis) for axis, size in enumerate(self.listing(node)) if size == batch.baked]
        return [*alone, STACKED] if batch.baked == 1 else alone

    def steps(self, node: Node, way: Way, batch: Batch) -> list[Dim]:
        """How far the positions of one sample lie from those of the one before, on each indexed axis."""
        data, shape = way.inputs[0], node.inputs[0].shape
        return [shape[axis] // batch.baked if axis == data.axis else 0 for axis in self.indexed(node)]

    def _shift(self, node: Node, way: Way, edit: Editor) -> None:
        """Turn positions within a sample into positions within the batch."""
        batch, sizes, indices = edit.batch, edit.sizes, node.inputs[1]
        steps, rank = self.steps(node, way, batch), len(batch.shape(indices.shape, way.inputs[1]))
        may_count_back = batch.baked == 1 and not (is_stored(indices) and stored(indices).min(initial=0) >= 0)
        shape = edit.shape(indices)
        if indices.dtype != dtypes.INT64:
            indices = edit.add("Cast", [indices], shape, to=dtypes.INT64)
        if may_count_back:
            lengths = [node.inputs[0].shape[axis] for axis in self.indexed(node)]
            indices = edit.add("Mod", [indices, sizes.vector(lengths)], shape)
        column = [-1 if axis == way.inputs[1].axis else 1 for axis in range(rank)]
        samples = sizes.node("Reshape", sizes.count_to(batch.size), sizes.vector(column))
        edit.set_input(node, 1, edit.add("Add", [indices, sizes.node("Mul", samples, sizes.vector(steps))], shape))


@batches("Gather")
class Gather(Indexing):
    mixes = "indexes"

    def indexed(self, node: Node) -> Sequence[int]:
        return [axis_of(node.attrs.get("axis", 0), node.inputs[0].rank)]

    def listing(self, node: Node) -> Shape:
        return node.inputs[1].shape

    def lanes(self, node: Node) -> list[Lane]:
        (along,), count = self.indexed(node), node.inputs[1].rank
        others = [axis for axis in range(node.inputs[0].rank) if axis != along]
        lanes = [Lane({0: axis}, [axis if axis < along else axis + count - 1]) for axis in others]
        return lanes + [Lane({1: axis}, [along + axis]) for axis in range(count)]

    def stackable(self, node: Node) -> Sequence[int]:
        return (0,)

    def ways(self, node: Node, index: int, layout: Layout, batch: Batch) -> list[Way]:
        lookup = [Way({1: layout}, [layout.on(self.indexed(node)[0])])] if index == 1 and layout == STACKED else []
        return lookup + super().ways(node, index, layout, batch)

    def other_ways(self, node: Node, batch: Batch) -> Iterator[Way]:
        yield from self.ways(node, 1, STACKED, batch)
        yield from super().other_ways(node, batch)

    def per_sample(self, node: Node, data: Layout, indices: Layout) -> Way:
        return Way({0: data, 1: indices}, [indices.on(data.axis + indices.axis)])

    def rewrite(self, node: Node, way: Way, edit: Editor) -> None:
        super().rewrite(node, way, edit)
        if way.inputs.get(0) == STACKED:
            node.set_attribute("axis", self.indexed(node)[0] + 1)


@batches("GatherBlockQuantized", domain=MICROSOFT)
class QuantizedLookup(Rule):
    def lanes(self, node: Node) -> list[Lane]:
        along = axis_of(node.attrs.get("gather_axis", 0), node.inputs[0].rank)
        return [Lane({1: axis}, [along + axis]) for axis in range(node.inputs[1].rank)]


@batches("GatherND")
class GatherND(Indexing):
    def indexed(self, node: Node) -> Sequence[int]:
        return [] if node.attrs.get("batch_dims") else range(int(node.inputs[1].shape[-1]))

    def lanes(self, node: Node) -> list[Lane]:
        paired, listed = node.attrs.get("batch_dims", 0), len(self.listing(node))
        lanes = [Lane({0: axis, 1: axis}, [axis]) for axis in range(paired)]
        lanes += [Lane({1: axis}, [axis]) for axis in range(paired, listed)]
        rest = range(paired + int(node.inputs[1].shape[-1]), node.inputs[0].rank)
        return lanes + [Lane({0: axis}, [listed + axis - rest.start]) for axis in rest]

    def stackable(self, node: Node) -> Sequence[int]:
        return (0, 1) if node.attrs.get("batch_dims") else ()

    def per_sample(self, node: Node, data: Layout, indices: Layout) -> Way:
        return Way({0: data, 1: indices}, [indices])

    def rewrite(self, node: Node, way: Way, edit: Editor) -> None:
        super().rewrite(node, way, edit)
        if way.inputs.get(0) == STACKED:
            node.set_attribute("batch_dims", node.attrs["batch_dims"] + 1)


@batches("ScatterND")
class ScatterND(Indexing):
    def indexed(self, node: Node) -> Sequence[int]:
        return range(int(node.inputs[1].shape[-1]))

    def lanes(self, node: Node) -> list[Lane]:
        rest, listed = range(len(self.indexed(node)), node.output.rank), len(self.listing(node))
        return [Lane({0: axis, 2: listed + axis - rest.start}, [axis]) for axis in rest]

    def per_sample(self, node: Node, data: Layout, indices: Layout) -> Way:
        return Way({0: data, 1: indices, 2: indices}, [data])
