"""Operators that work along given axes, and treat the positions on every other axis alike."""

from collections.abc import Sequence

import numpy as np

from graphkit.ir import Node
from graphkit.ops import axis_of, integers, setting
from graphkit.passes.dynamic_batch.editor import Editor
from graphkit.passes.dynamic_batch.layout import Batch, Layout, exact_quotient, shape_of
from graphkit.passes.dynamic_batch.rules.base import (
    MICROSOFT,
    Lane,
    Rule,
    Way,
    batches,
    is_constant_along,
    is_stacked,
    register,
)


class AlongAxis(Rule):
    def __init__(self, mixes: str, default: int, operands: Sequence[int] = (0,)) -> None:
        self.mixes, self.default, self.operands = mixes, default, operands

    def axis(self, node: Node) -> int:
        return axis_of(node.attrs.get("axis", self.default), len(shape_of(node.output)))

    def lanes(self, node: Node) -> list[Lane]:
        others = (axis for axis in range(len(shape_of(node.output))) if axis != self.axis(node))
        return [Lane(dict.fromkeys(self.stackable(node), axis), [axis]) for axis in others]

    def stackable(self, node: Node) -> Sequence[int]:
        return self.operands or range(len(node.inputs))

    def rewrite(self, node: Node, way: Way, edit: Editor) -> None:
        if is_stacked(way):
            node.set_attribute("axis", self.axis(node) + 1)


register(AlongAxis("concatenates", 0, ()), "Concat")
register(AlongAxis("normalizes", -1), "LpNormalization")
register(AlongAxis("sorts", -1), "TopK")


@batches("QLinearConcat", domain=MICROSOFT)
class QLinearConcat(AlongAxis):
    def __init__(self) -> None:
        super().__init__("concatenates", 0)

    def stackable(self, node: Node) -> Sequence[int]:
        return range(2, len(node.inputs), 3)


class Elements(AlongAxis):
    """The indices may be shorter than the data, and then the two do not line up for a merged batch."""

    def lanes(self, node: Node) -> list[Lane]:
        data, indices = node.inputs[0].shape, node.inputs[1].shape
        return [lane for lane in super().lanes(node) if data[lane.outputs[0]] == indices[lane.outputs[0]]]


register(Elements("indexes", 0, (0, 1)), "GatherElements")
register(Elements("indexes", 0, (0, 1, 2)), "ScatterElements", "Scatter")


@batches("Softmax", "LogSoftmax", "Hardmax")
@batches("QLinearSoftmax", domain=MICROSOFT)
class Softmax(AlongAxis):
    """Before opset 13 it works on all axes from `axis` on, which is 1 by default."""

    def __init__(self) -> None:
        super().__init__("normalizes", -1)

    def axis(self, node: Node) -> int:
        default = 1 if self.flattens(node) and not node.domain else -1
        return axis_of(node.attrs.get("axis", default), node.output.rank)

    def lanes(self, node: Node) -> list[Lane]:
        lanes = super().lanes(node)
        return lanes[: self.axis(node)] if self.flattens(node) else lanes

    def flattens(self, node: Node) -> bool:
        return bool(node.attrs.get("opset", node.opset) < 13)


@batches("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
class LayerNorm(AlongAxis):
    def __init__(self) -> None:
        super().__init__("normalizes", -1)

    def lanes(self, node: Node) -> list[Lane]:
        leading = super().lanes(node)[: self.axis(node)]
        return [lane for lane in leading if is_constant_along(node, (1, 2), node.output.rank - lane.outputs[0])]


@batches("CumSum", "CumProd")
class Cumulative(AlongAxis):
    def __init__(self) -> None:
        super().__init__("accumulates", 0)

    def axis(self, node: Node) -> int:
        return axis_of(integers(node.inputs[1])[0], node.output.rank)

    def rewrite(self, node: Node, way: Way, edit: Editor) -> None:
        if is_stacked(way):
            edit.set_input(node, 1, edit.sizes.constant(np.array(self.axis(node) + 1, np.int64)))


@batches("Split")
class Split(AlongAxis):
    """It can also cut the axis that holds the batch, if each part has all the samples."""

    def __init__(self) -> None:
        super().__init__("splits", 0)

    def ways(self, node: Node, index: int, layout: Layout, batch: Batch) -> list[Way]:
        if index or layout.is_added or layout.axis != self.axis(node):
            return super().ways(node, index, layout, batch)
        period = node.inputs[0].shape[layout.axis] // layout.outer
        outers = [exact_quotient(value.shape[layout.axis], period) for value in node.outputs]
        parts = [Layout(layout.axis, outer) for outer in outers if outer]
        return [Way({0: layout}, parts)] if len(parts) == len(outers) else []

    def rewrite(self, node: Node, way: Way, edit: Editor) -> None:
        super().rewrite(node, way, edit)
        layout = way.inputs[0]
        if not layout.is_added and layout.axis == self.axis(node):
            edit.set_setting(node, "split", 1, [edit.shape(value)[layout.axis] for value in node.outputs], 13)
            node.set_attribute("num_outputs", None)


@batches("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceL2")
@batches("ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare")
class Reduction(Rule):
    mixes = "reduces"

    def axes(self, node: Node) -> list[int]:
        rank, given = node.inputs[0].rank, setting(node, "axes", 1)
        if not given:
            return [] if node.attrs.get("noop_with_empty_axes") else list(range(rank))
        return [axis_of(int(axis), rank) for axis in given]

    def lanes(self, node: Node) -> list[Lane]:
        kept = [axis for axis in range(node.inputs[0].rank) if axis not in self.axes(node)]
        return [Lane({0: axis}, [axis if node.attrs.get("keepdims", 1) else kept.index(axis)]) for axis in kept]

    def stackable(self, node: Node) -> Sequence[int]:
        return (0,) if node.inputs[0].rank else ()

    def rewrite(self, node: Node, way: Way, edit: Editor) -> None:
        if is_stacked(way) and (axes := self.axes(node)):
            edit.set_setting(node, "axes", 1, [axis + 1 for axis in axes], 13 if node.op == "ReduceSum" else 18)


@batches("ArgMax", "ArgMin")
class ArgExtreme(Reduction):
    def axes(self, node: Node) -> list[int]:
        return [axis_of(node.attrs.get("axis", 0), node.inputs[0].rank)]

    def rewrite(self, node: Node, way: Way, edit: Editor) -> None:
        if is_stacked(way):
            node.set_attribute("axis", self.axes(node)[0] + 1)


@batches("OneHot")
class OneHot(AlongAxis):
    def __init__(self) -> None:
        super().__init__("", -1)

    def lanes(self, node: Node) -> list[Lane]:
        return [Lane({0: axis}, [axis + (axis >= self.axis(node))]) for axis in range(node.inputs[0].rank)]


@batches("Trilu", "Det")
@batches("Trilu", domain=MICROSOFT)
class PerMatrix(Rule):
    def lanes(self, node: Node) -> list[Lane]:
        return [Lane({0: axis}, [axis]) for axis in range(node.inputs[0].rank - 2)]

    def stackable(self, node: Node) -> Sequence[int]:
        return (0,)


@batches("SplitToSequence", "ConcatFromSequence")
class ToAndFromSequence(Rule):
    mixes = "splits or concatenates"

    def lanes(self, node: Node) -> list[Lane]:
        ranks = len(shape_of(node.inputs[0])), len(shape_of(node.output))
        along = axis_of(node.attrs.get("axis", 0), max(ranks))
        sources, results = ([axis for axis in range(rank) if axis != along or rank < max(ranks)] for rank in ranks)
        return [Lane({0: source}, [result]) for source, result in zip(sources, results, strict=True)]

    def stackable(self, node: Node) -> Sequence[int]:
        return (0,)

    def rewrite(self, node: Node, way: Way, edit: Editor) -> None:
        if is_stacked(way):
            rank = max(len(shape_of(node.inputs[0])), len(shape_of(node.output)))
            node.set_attribute("axis", axis_of(node.attrs.get("axis", 0), rank) + 1)


class SequenceAccess(Rule):
    """All the tensors in a sequence have one layout."""

    def __init__(self, *operands: int) -> None:
        self.operands = operands

    def lanes(self, node: Node) -> list[Lane]:
        axes = range(len(shape_of(node.output)))
        return [Lane(dict.fromkeys(self.stackable(node), axis), [axis]) for axis in axes]

    def stackable(self, node: Node) -> Sequence[int]:
        return self.operands or range(len(node.inputs))


register(SequenceAccess(), "SequenceConstruct", "Identity")
register(SequenceAccess(0), "SequenceAt", "SequenceErase")
register(SequenceAccess(0, 1), "SequenceInsert")
