"""Sequences of tensors. Only their lengths and shapes are followed, never their elements."""

from collections.abc import Sequence
from math import prod
from typing import Any

from graphkit.errors import ShapeError, Unknown
from graphkit.ir import Array, Items, Node, Shape, Value, dtypes
from graphkit.ir.value import is_unknown
from graphkit.ops import Context, Free, axis_of, data_size, elements, equate, op, replaced, scalar, unknown_size
from graphkit.ops.standard.creation import Inspection
from graphkit.ops.values import object_array
from graphkit.symbolic import Dim, at_most, ceil_div, minimum, total

MAX_LISTED = 4096  # tensors of differing shapes that a sequence lists one by one
_DIFFER = "the tensors in a sequence differ in size"


def items_of(value: Value) -> Items:
    if value.items is None:
        if value.dims is not None:
            raise ShapeError(f"{value.name!r} is not a sequence")
        raise Unknown(value.why_unknown or f"nothing is known of the sequence {value.name!r}")
    return value.items


def shared(*shapes: Shape | None) -> Shape | None:
    """A shape with the sizes that all of `shapes` agree on, and unknown sizes elsewhere."""
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes) or len(set(map(len, known))) != 1:
        return None
    return tuple(sizes[0] if len(set(sizes)) == 1 else unknown_size(_DIFFER) for sizes in zip(*known, strict=True))


def listed(shapes: Sequence[Shape | None]) -> Items:
    common = shared(*shapes)
    return Items(len(shapes), common, None if is_known(common) else tuple(shapes))


def each_of(items: Items) -> list[Shape | None] | None:
    """Every tensor's shape, if they can be listed."""
    if items.each is not None:
        return list(items.each)
    is_short = isinstance(items.length, int) and items.length <= MAX_LISTED
    return [items.common] * int(items.length) if is_short and (is_known(items.common) or not items.length) else None


def is_known(shape: Shape | None) -> bool:
    return shape is not None and not any(map(is_unknown, shape))


def set_items(node: Node, output: Value, dtype: int, items: Items) -> None:
    """Describe a sequence output. If its size is unknown, record why, since the memory totals will lack it."""
    output.dtype, output.items = dtype, items
    if items.elements is None and not all(map(is_known, (items.common,) if items.each is None else items.each)):
        output.why_unknown = next((value.why_unknown for value in node.inputs if value.why_unknown), _DIFFER)


def _position(value: Value, length: Dim, *, may_be_last: bool = False) -> Dim | None:
    """A position in a sequence as a non-negative index, or None if it depends on data."""
    position = scalar(value) if value.is_static else None
    if not isinstance(position, int):
        return None
    if isinstance(length, int) and not -length <= position < length + may_be_last:
        raise ShapeError(f"there is no position {position} in a sequence of {length}")
    return position if position >= 0 else length + position


@op("SequenceEmpty", "SequenceConstruct")
class SequenceConstruct(Free):
    def infer(self, node: Node, context: Context) -> None:
        dtype = node.input(0).dtype if node.inputs else node.attrs.get("dtype", dtypes.FLOAT)
        set_items(node, node.output, dtype, listed([value.dims for value in node.inputs]))


@op("SequenceInsert")
class SequenceInsert(Free):
    def infer(self, node: Node, context: Context) -> None:
        sequence, tensor, where = node.inputs_padded(3)
        items = items_of(sequence)
        position = _position(where, items.length, may_be_last=True) if where else items.length
        if items.each is None and items.common == tensor.dims:
            items = Items(items.length + 1, items.common)
        elif (each := each_of(items)) is not None and (isinstance(position, int) or not each):
            each.insert(int(position or 0), tensor.dims)
            items = listed(each)
        else:
            is_sized = not sequence.why_unknown and is_known(tensor.dims)
            size = sequence.size + tensor.size if is_sized else None
            items = Items(items.length + 1, shared(items.common, tensor.dims), elements=size)
        set_items(node, node.output, tensor.dtype or sequence.dtype, items)

    def traffic(self, node: Node) -> Dim:
        return 2 * node.inputs[1].nbytes


@op("SequenceErase")
class SequenceErase(Free):
    def infer(self, node: Node, context: Context) -> None:
        items = items_of(node.inputs[0])
        position = _position(node.inputs[1], items.length) if node.input(1) else items.length - 1
        if items.length == 0:
            raise ShapeError("the sequence is empty")
        if items.each is not None and isinstance(position, int):
            items = listed(items.each[:position] + items.each[position + 1 :])
        else:
            items = Items(items.length - 1, items.common)
        set_items(node, node.output, node.inputs[0].dtype, items)

    def traffic(self, node: Node) -> Dim:
        return 0


@op("SequenceAt")
class SequenceAt(Free):
    def shape(self, node: Node) -> Shape:
        sequence = node.inputs[0]
        items, source = items_of(sequence), sequence.producer
        position = _position(node.inputs[1], items.length)
        shape = items.each[position] if items.each and isinstance(position, int) else items.common
        if shape is None:
            raise Unknown(sequence.why_unknown or "the tensors in its sequence differ in rank")
        if position is not None and items.elements is not None and source and source.op == "SplitToSequence":
            return SplitToSequence().piece(source, position) or shape
        if sequence.why_unknown:
            return shape
        return tuple(data_size("size") if is_unknown(size) else size for size in shape)

    def traffic(self, node: Node) -> Dim:
        return 2 * node.output.nbytes


@op("SequenceLength")
class SequenceLength(Inspection):
    def shape(self, node: Node) -> Shape:
        return ()

    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        return object_array([items_of(node.inputs[0]).length], ())


@op("SplitToSequence")
class SplitToSequence(Free):
    settings = (1,)

    def piece(self, node: Node, position: Dim) -> Shape | None:
        """One tensor's shape, where the split is into pieces of a given size and a remainder."""
        (whole, split), axis = node.inputs, node.attrs.get("axis", 0)
        if split.rank:
            return None
        each = scalar(split)
        return replaced(whole.shape, axis, minimum(each, whole.shape[axis] - position * each))

    def infer(self, node: Node, context: Context) -> None:
        set_items(node, node.output, node.inputs[0].dtype, self.items(node))

    def unproved_axes(self, node: Node) -> list[int]:
        if node.input(1) and not node.attrs.get("keepdims", 1):
            raise Unknown("the standard ignores `keepdims` when there is a `split`, and ONNX Runtime does not")
        return []

    def items(self, node: Node) -> Items:
        whole, split = node.inputs_padded(2)
        shape, axis = whole.shape, axis_of(node.attrs.get("axis", 0), whole.rank)
        if not split:
            return Items(shape[axis], replaced(shape, axis, *[1] * node.attrs.get("keepdims", 1)))
        if split.rank and split.is_static:
            sizes = elements(split)
            equate(shape[axis], total(sizes), "the length and the sum of the parts")
            if all(at_most(0, size) for size in sizes):
                return listed([replaced(shape, axis, size) for size in sizes])
        if split.rank:
            count = split.size
        elif not at_most(1, each := scalar(split)):
            count = data_size("pieces", shape[axis])
        elif (count := ceil_div(shape[axis], each)) * each == shape[axis]:
            return Items(count, replaced(shape, axis, each))
        elif isinstance(count, int) and count <= MAX_LISTED:
            return listed([self.piece(node, position) for position in range(count)])
        return Items(count, replaced(shape, axis, unknown_size(_DIFFER)), elements=whole.size)


@op("ConcatFromSequence")
class ConcatFromSequence(Free):
    def shape(self, node: Node) -> Shape:
        sequence, stacks = node.inputs[0], node.attrs.get("new_axis", 0)
        items = items_of(sequence)
        if items.common is None:
            raise Unknown(sequence.why_unknown or "its sequence is empty, or holds tensors of different ranks")
        axis, shapes = axis_of(node.attrs["axis"], len(items.common) + stacks), items.each or (items.common,)
        sizes: list[Dim] = []
        for index, column in enumerate(zip(*filter(None, shapes), strict=True)):
            size = column[0]
            if stacks or index != axis:
                for other in column[1:]:
                    size = equate(size, other)
            else:
                size = total(column) if items.each else size * items.length
            sizes.append(size)
        if stacks:
            sizes.insert(axis, items.length)
        elif items.elements is not None and (rest := prod(replaced(tuple(sizes), axis))) != 0:
            sizes[axis] = sizes[axis] if is_unknown(rest) else items.elements // rest
        return tuple(data_size("size") if is_unknown(size) and not sequence.why_unknown else size for size in sizes)
