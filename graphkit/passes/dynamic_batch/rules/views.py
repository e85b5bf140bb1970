"""Reshape and its kin, and Transpose.

before: Reshape([197, 1, 768], [197, 12, 64])
after:  Reshape([197, batch, 768], [197, -1, 64]), or [-1, 12, 64] if later nodes need the batch with the tokens
"""

from collections.abc import Iterator, Sequence
from math import prod

from graphkit.ir import Node, Value
from graphkit.ops import axis_of, elements, setting
from graphkit.passes.dynamic_batch.editor import Editor
from graphkit.passes.dynamic_batch.layout import STACKED, Batch, Layout
from graphkit.passes.dynamic_batch.rules.base import Lane, Rule, Way, batches, is_stacked


@batches("Reshape")
class View(Rule):
    """Elements keep their order, so the batch may land wherever a sample keeps its number of blocks."""

    def ways(self, node: Node, index: int, layout: Layout, batch: Batch) -> list[Way]:
        if index:
            return []
        blocks = layout.blocks(node.inputs[0].shape)
        places = batch.places(node.output.shape, blocks)
        if batch.baked == 1 and blocks == 1:
            places.append(STACKED)
        return [Way({0: layout}, [place]) for place in places]

    def other_ways(self, node: Node, batch: Batch) -> Iterator[Way]:
        yield from self.ways(node, 0, STACKED, batch)

    def sources(self, node: Node, output: int, layout: Layout, batch: Batch) -> list[tuple[Value, Layout]] | None:
        places = batch.places(node.inputs[0].shape, layout.blocks(node.output.shape))
        return [(node.inputs[0], places[0])] if places else None

    def rewrite(self, node: Node, way: Way, edit: Editor) -> None:
        if node.op == "Reshape" and not node.output.is_static:
            source, wanted = node.inputs[0], elements(node.inputs[1])
            known = [size if size != 0 else node.output.shape[axis] for axis, size in enumerate(wanted)]
            for size, formula in zip(node.output.shape, known, strict=True):
                if formula != size and 0 not in known:
                    edit.sizes.define(
                        size,
                        source.size // prod(each for each in known if each != -1) if formula == -1 else formula,
                        node,
                    )
        edit.make_reshape(node, edit.shape(node.output))


@batches("Flatten")
class Flatten(View):
    def rewrite(self, node: Node, way: Way, edit: Editor) -> None:
        source, result, split = way.inputs[0], way.outputs[0], node.attrs.get("axis", 1)
        split += node.inputs[0].rank if split < 0 else 0
        if source.is_added or result.is_added or result.axis != int(source.axis >= split):
            super().rewrite(node, way, edit)


@batches("Squeeze", "Unsqueeze")
class UnitAxes(View):
    """They say where each axis goes, unless it is the batch's own that is squeezed."""

    def ways(self, node: Node, index: int, layout: Layout, batch: Batch) -> list[Way]:
        if not index and not layout.is_added and layout.axis in (kept := self.kept(node)):
            return [Way({0: layout}, [layout.on(kept[layout.axis])])]
        return super().ways(node, index, layout, batch)

    def rewrite(self, node: Node, way: Way, edit: Editor) -> None:
        source = way.inputs[0]
        if source.is_added or source.axis not in self.kept(node) or not setting(node, "axes", 1):
            super().rewrite(node, way, edit)

    def kept(self, node: Node) -> dict[int, int]:
        """The output's axis for each of the input's that stays."""
        longer = node.inputs[0].shape if node.op == "Squeeze" else node.output.shape
        given = setting(node, "axes", 1) or [axis for axis, size in enumerate(longer) if size == 1]
        units = {axis_of(int(axis), len(longer)) for axis in given}
        others = [axis for axis in range(len(longer)) if axis not in units]
        return {axis: index for index, axis in enumerate(others)} if node.op == "Squeeze" else dict(enumerate(others))


@batches("Transpose")
class Transpose(Rule):
    def lanes(self, node: Node) -> list[Lane]:
        return [Lane({0: source}, [axis]) for axis, source in enumerate(self.order(node))]

    def stackable(self, node: Node) -> Sequence[int]:
        return (0,)

    def rewrite(self, node: Node, way: Way, edit: Editor) -> None:
        if is_stacked(way):
            node.set_attribute("perm", [0, *(axis + 1 for axis in self.order(node))])

    def order(self, node: Node) -> list[int]:
        rank = node.inputs[0].rank
        return [axis_of(axis, rank) for axis in node.attrs.get("perm") or reversed(range(rank))]
