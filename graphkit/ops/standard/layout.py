"""Operators that give the same elements another shape, order or type."""

from collections.abc import Collection, Sequence
from math import prod
from typing import Any

import numpy as np

from graphkit.errors import ModelError, ShapeError, Unknown, Unsupported
from graphkit.ir import Array, Node, Shape, dtypes, format_shape
from graphkit.ir.value import is_unknown
from graphkit.ops import Context, Free, axis_of, check_rank, data_size, elements, equate, op, setting, unknown_size
from graphkit.ops.empty_reshape import misread_axes
from graphkit.ops.foldable import fits_integer_type
from graphkit.ops.formula_arithmetic import cast_formulas, with_products_floored
from graphkit.ops.operator import OpenRank
from graphkit.ops.shapes import check_multiple, is_from_data
from graphkit.symbolic import Dim, Expr, at_most, bounds


class View(Free):
    """Gives the same bytes another shape, so it causes no memory traffic."""

    is_view = may_be_identity = True
    moves = (0,)
    settings = (1,)
    forwards_weight = True
    takes_formulas = True

    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        return inputs[0].reshape(node.output.shape)

    def traffic(self, node: Node) -> Dim:
        return 0


@op("Identity")
class Identity(View):
    def infer(self, node: Node, context: Context) -> None:
        node.output.take_facts(node.inputs[0])


@op("Reshape")
class Reshape(View):
    def shape(self, node: Node) -> Shape:
        data = node.inputs[0]
        wanted = setting(node, "shape", 1) or []
        if wanted.count(-1) > 1 or any(isinstance(size, int) and size < -1 for size in wanted):
            raise ShapeError(f"the target shape {wanted} may have one -1 and no other negative size")
        sizes = [self.kept(node, axis) if size == 0 else size for axis, size in enumerate(wanted)]
        if -1 not in sizes:  # an element that is computed from data may turn out to be -1
            doubtful = [axis for axis, size in enumerate(sizes) if is_from_data(size) or is_unknown(size)]
            for axis in doubtful:
                sizes[axis] = sizes[axis] if is_unknown(sizes[axis]) else data_size("size")
            if len(doubtful) == 1 and data.dims is not None and not is_unknown(data.size):
                sizes[doubtful[0]] = -1
        if data.dims is None:
            return tuple(unknown_size(data.why_unknown) if size == -1 else size for size in sizes)
        rest = prod(size for size in sizes if size != -1)
        if -1 in sizes:
            sizes[sizes.index(-1)] = data.size // rest if rest != 0 else 0
        try:
            equate(data.size, prod(sizes))
        except ShapeError:
            raise ShapeError(f"{format_shape(data.dims)} cannot become {format_shape(tuple(wanted))}") from None
        return tuple(sizes)

    def unproved_axes(self, node: Node) -> Collection[int]:
        """A computed size may turn out to be 0, and then stands for the input's size on that axis."""
        if node.attrs.get("allowzero") or node.input(1).is_fixed or not node.input(1):
            return ()
        wanted = tuple(elements(node.inputs[1]))
        return misread_axes(node.inputs[0].dims, wanted, node.output.shape) if Expr in map(type, wanted) else ()

    def kept(self, node: Node, axis: int) -> Dim:
        """The size that a 0 in the target shape stands for."""
        data = node.inputs[0]
        if node.attrs.get("allowzero"):
            return 0
        return unknown_size(data.why_unknown) if data.dims is None else data.dims[axis_of(axis, data.rank)]


@op("Flatten")
class Flatten(View):
    def shape(self, node: Node) -> Shape:
        shape, axis = node.inputs[0].shape, node.attrs.get("axis", 1)
        if abs(axis) > len(shape):
            raise ShapeError(f"axis {axis} is out of range for rank {len(shape)}")
        return prod(shape[:axis]), prod(shape[axis:])


@op("Squeeze")
class Squeeze(View):
    def shape(self, node: Node) -> Shape:
        shape, axes = node.inputs[0].shape, setting(node, "axes", 1)
        if not axes:
            kept = tuple(size for size in shape if size != 1)
            if unsure := [size for size in dict.fromkeys(kept) if _may_be_one(size)]:
                problem = f"it has no axes, so its rank depends on whether {unsure[0]} is 1"
                if any(map(is_unknown, unsure)):
                    raise Unknown(problem)
                raise OpenRank(problem, kept, "keeps its open axes, although it drops one whose size is 1")
            return kept
        dropped = {axis_of(int(axis), len(shape)) for axis in axes}
        for axis in dropped:
            equate(shape[axis], 1, f"axis {axis} cannot be squeezed:")
        return tuple(size for axis, size in enumerate(shape) if axis not in dropped)

    def unproved_axes(self, node: Node) -> Collection[int]:
        if node.input(1).dims == (0,) and node.output.dims != node.inputs[0].dims:
            raise Unknown("runtimes differ on whether an empty list of axes squeezes all or none")
        return ()


def _may_be_one(size: Dim) -> bool:
    return isinstance(size, Expr) and not (at_most(2, size) or bounds(size)[1] < 1)


@op("Unsqueeze")
class Unsqueeze(View):
    def shape(self, node: Node) -> Shape:
        shape, axes = list(node.inputs[0].shape), setting(node, "axes", 1) or []
        rank = len(shape) + len(axes)
        added = {axis_of(int(axis), rank) for axis in axes}
        if len(added) < len(axes):
            raise ShapeError(f"the axes {axes} name one twice")
        for axis in sorted(added):
            shape.insert(axis, 1)
        return tuple(shape)


@op("Transpose")
class Transpose(Free):
    moves = (0,)
    forwards_weight = True
    takes_formulas = True

    def shape(self, node: Node) -> Shape:
        shape, order = node.inputs[0].shape, node.attrs.get("perm")
        if not order:
            return shape[::-1]
        if sorted(axis_of(axis, len(shape)) for axis in order) != list(range(len(shape))):
            raise ShapeError(f"perm {order} is not a permutation of {len(shape)} axes")
        return tuple(shape[axis] for axis in order)

    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        return np.transpose(inputs[0], node.attrs.get("perm") or None)


@op("Cast", "CastLike")
class Cast(Free):
    is_elementwise = may_overwrite_input = True
    may_be_identity = True
    settings = (1,)
    forwards_weight = True
    takes_formulas = True

    def dtype(self, node: Node) -> int:
        target = node.inputs[1].dtype if len(node.inputs) > 1 else node.attrs["to"]
        dtype = dtypes.BY_NAME.get(target.lower()) if isinstance(target, str) else target
        if len(node.inputs) == 1 and dtype not in dtypes.NAMES:
            raise ModelError(
                f"{node} casts to {target!r}, which is no ONNX element type", hint="Export the model again"
            )
        return dtype or dtypes.UNDEFINED

    def shape(self, node: Node) -> Shape:
        return node.inputs[0].shape

    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        data, target = inputs[0], node.output.dtype
        if dtypes.STRING in (target, node.inputs[0].dtype):
            raise Unsupported("runtimes differ in how they write and read numbers as text")
        if target not in dtypes.PLAIN or node.inputs[0].dtype not in dtypes.PLAIN:
            raise Unknown("NumPy lacks this type")
        if data.dtype.kind == "f" and target in dtypes.INTEGERS and not fits_integer_type(data, target):
            raise Unsupported("runtimes differ on a float that is out of an integer type's range")
        if data.dtype != object:
            return data.astype(dtypes.PLAIN[target])
        return cast_formulas(with_products_floored(node.inputs[0], data) if target in dtypes.INTEGERS else data, target)

    def traffic(self, node: Node) -> Dim:
        return node.inputs[0].nbytes + node.output.nbytes


@op("DepthToSpace")
class DepthToSpace(Free):
    moves = (0,)

    def shape(self, node: Node) -> Shape:
        (batch, channels, height, width), block = check_rank(node.inputs[0], 4), node.attrs["blocksize"]
        check_multiple(channels, block**2, "the number of channels")
        return batch, channels // block**2, height * block, width * block


@op("SpaceToDepth")
class SpaceToDepth(Free):
    moves = (0,)

    def shape(self, node: Node) -> Shape:
        (batch, channels, height, width), block = check_rank(node.inputs[0], 4), node.attrs["blocksize"]
        for side in (height, width):
            check_multiple(side, block, "the image's side")
        return batch, channels * block**2, height // block, width // block


@op("Trilu", "ReverseSequence")
class Rearrangement(Free):
    moves = (0,)

    def shape(self, node: Node) -> Shape:
        return node.inputs[0].shape


@op("CenterCropPad")
class CenterCropPad(Free):
    moves = (0,)

    def shape(self, node: Node) -> Shape:
        shape = list(node.inputs[0].shape)
        for axis, size in zip(node.attrs.get("axes", range(len(shape))), elements(node.inputs[1]), strict=True):
            shape[axis] = size
        return tuple(shape)
