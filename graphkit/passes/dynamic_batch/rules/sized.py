"""Operators that are told sizes, in which an export has baked the batch: Expand, Tile, Slice, Pad and Resize."""

from collections.abc import Sequence

from graphkit.errors import Unsupported
from graphkit.ir import Node, Value
from graphkit.ops import array, axis_of, elements, setting
from graphkit.passes.dynamic_batch.editor import Editor
from graphkit.passes.dynamic_batch.layout import Batch, Layout
from graphkit.passes.dynamic_batch.rules.base import Lane, Rule, Way, aligned, batches, is_stacked
from graphkit.passes.rules.facts import same_size
from graphkit.symbolic import Dim

_TO_THE_END = 2**63 - 1


class Sized(Rule):
    def stackable(self, node: Node) -> Sequence[int]:
        return (0,)

    def axes(self, node: Node, given: Sequence[Dim] | None, count: int) -> list[int]:
        return [axis_of(int(axis), node.inputs[0].rank) for axis in given or range(count)]

    def all_but(self, node: Node, changed: Sequence[int]) -> list[Lane]:
        return [Lane({0: axis}, [axis]) for axis in range(node.inputs[0].rank) if axis not in changed]


@batches("ConstantOfShape")
class Filled(Rule):
    def sources(self, node: Node, output: int, layout: Layout, batch: Batch) -> list[tuple[Value, Layout]] | None:
        return []


@batches("Expand")
class Expand(Sized):
    broadcasts = True

    def lanes(self, node: Node) -> list[Lane]:
        rank = node.output.rank
        return [Lane(aligned(node, (0,), rank - axis), [axis]) for axis in range(rank)]

    def rewrite(self, node: Node, way: Way, edit: Editor) -> None:
        """A 1 in the target stands for each size that the input has already, as it has the batch."""
        source, shape = node.inputs[0], node.output.shape
        own = (1,) * (len(shape) - source.rank) + source.shape
        wanted = ([1] * len(shape) + elements(node.inputs[1]))[-len(shape) :] if shape else []
        target = [1 if same_size(old, new) else size for old, new, size in zip(own, shape, wanted, strict=True)]
        if is_stacked(way):
            edit.set_input(node, 0, edit.padded(source, source.shape, len(shape)))
        edit.set_input(node, 1, edit.sizes.vector(target))


@batches("Tile")
class Tile(Sized):
    def lanes(self, node: Node) -> list[Lane]:
        return self.all_but(node, [axis for axis, count in enumerate(elements(node.inputs[1])) if count != 1])

    def ways(self, node: Node, index: int, layout: Layout, batch: Batch) -> list[Way]:
        if index or layout.is_added:
            return super().ways(node, index, layout, batch)
        return [Way({0: layout}, [layout._replace(outer=layout.outer * elements(node.inputs[1])[layout.axis])])]

    def sources(self, node: Node, output: int, layout: Layout, batch: Batch) -> list[tuple[Value, Layout]] | None:
        source, period = node.inputs[0], node.output.shape[layout.axis] // (layout.outer * batch.baked)
        return [] if source.shape[layout.axis] in (1, period) else super().sources(node, output, layout, batch)

    def rewrite(self, node: Node, way: Way, edit: Editor) -> None:
        if is_stacked(way):
            edit.set_input(node, 1, edit.sizes.vector([1, *elements(node.inputs[1])]))


@batches("Slice")
class Slice(Sized):
    mixes = "indexes"

    def ranges(self, node: Node) -> dict[int, tuple[Dim, Dim, Dim]]:
        starts, ends = setting(node, "starts", 1) or [], setting(node, "ends", 2) or []
        axes, steps = self.axes(node, setting(node, "axes", 3), len(starts)), setting(node, "steps", 4)
        return dict(zip(axes, zip(starts, ends, steps or [1] * len(starts), strict=True), strict=True))

    def lanes(self, node: Node) -> list[Lane]:
        before, after = node.inputs[0].shape, node.output.shape
        cut = [
            axis
            for axis, (_, _, step) in self.ranges(node).items()
            if not same_size(before[axis], after[axis]) or (step != 1 and before[axis] != 1)
        ]
        return self.all_but(node, cut)

    def rewrite(self, node: Node, way: Way, edit: Editor) -> None:
        ranges, layout = self.ranges(node), way.inputs[0]
        if not layout.is_added and layout.axis not in ranges:
            return
        lists: dict[str, Sequence[Dim]]
        if layout.is_added:
            lists = {"axes": [axis + 1 for axis in ranges]}
        else:
            ranges[layout.axis] = 0, _TO_THE_END, 1
            lists = dict(zip(("starts", "ends", "steps"), zip(*ranges.values(), strict=True), strict=True))
            lists["axes"] = list(ranges)
        for index, name in enumerate(("starts", "ends", "axes", "steps")[: 3 if node.opset < 10 else 4], 1):
            if name in lists:
                edit.set_setting(node, name, index, lists[name], 10)
        edit.widen(node, range(1, 5))


@batches("Pad")
class Pad(Sized):
    mixes = "pads"

    def margins(self, node: Node) -> dict[int, tuple[Dim, Dim]]:
        pads = setting(node, "pads", 1) or []
        axes = self.axes(node, setting(node, "axes", 3), len(pads) // 2)
        return dict(zip(axes, zip(pads, pads[len(axes) :], strict=False), strict=True))

    def lanes(self, node: Node) -> list[Lane]:
        return self.all_but(node, [axis for axis, margins in self.margins(node).items() if margins != (0, 0)])

    def rewrite(self, node: Node, way: Way, edit: Editor) -> None:
        if not is_stacked(way):
            return
        margins = self.margins(node)
        if node.input(3):
            edit.set_input(node, 3, edit.sizes.vector([axis + 1 for axis in margins]))
        else:
            before, after = zip((0, 0), *margins.values(), strict=True)
            edit.set_setting(node, "pads", 1, [*before, *after], 11)


@batches("Resize", "Upsample")
class Resize(Sized):
    mixes = "interpolates"

    def stackable(self, node: Node) -> Sequence[int]:
        return ()

    def lanes(self, node: Node) -> list[Lane]:
        before, after = node.inputs[0].shape, node.output.shape
        axes = self.axes(node, node.attrs.get("axes"), len(before))
        changed = [axis for axis in axes if not same_size(before[axis], after[axis])]
        if not self.has_sizes(node):
            scales = node.attrs.get("scales") or array(node.inputs[2 if len(node.inputs) > 2 else 1]).tolist()
            changed = [axis for axis, scale in zip(axes, scales, strict=True) if scale != 1]
        if node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize":
            region = array(node.inputs[1]).reshape(2, -1).T.tolist()
            changed += [axis for axis, ends in zip(axes, region, strict=True) if ends != [0, 1]]
        return self.all_but(node, changed)

    def rewrite(self, node: Node, way: Way, edit: Editor) -> None:
        axes = self.axes(node, node.attrs.get("axes"), node.output.rank)
        if self.has_sizes(node) and way.inputs[0].axis in axes:
            if node.attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch":
                raise Unsupported("the aspect ratio that it keeps includes the batch axis")
            sizes, axis = elements(node.inputs[3]), way.inputs[0].axis
            sizes[axes.index(axis)] = edit.shape(node.inputs[0])[axis]
            edit.set_input(node, 3, edit.sizes.vector(sizes))

    def has_sizes(self, node: Node) -> bool:
        return bool(node.input(3)) and node.input(3).size != 0
