"""Operators that take or replace some of a tensor's elements."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from graphkit.errors import ShapeError, Unknown, Unsupported
from graphkit.ir import Array, Node, Shape, Value, dtypes
from graphkit.ops import Cost, Free, Operator, axis_of, check_rank, data_size, op, replaced, scalar, setting
from graphkit.ops.shapes import check_shape, is_from_data
from graphkit.symbolic import Dim, Expr, at_most, ceil_div, maximum, minimum, total

_ENDLESS = 10**9  # exporters write "to the end" as this or any larger number
_LARGEST = (2**31 - 1, 2**63 - 1)


def _numbers(indices: Array) -> Array:
    if indices.dtype == object:
        raise Unknown("the indices are formulas")
    return indices


def _addresses(indices: Array) -> tuple[Array, ...]:
    """NumPy's index for a tensor whose last axis holds coordinates."""
    return tuple(np.moveaxis(_numbers(indices), -1, 0))


def _along_axis(node: Node, indices: Array) -> tuple[Array, ...]:
    """NumPy's index for a tensor that holds one coordinate of each element, whose place gives the others."""
    where: list[Array] = list(np.indices(indices.shape, sparse=True))
    where[node.attrs.get("axis", 0)] = _numbers(indices)
    return tuple(where)


class Selection(Free):
    moves = (0,)
    takes_formulas = True

    def traffic(self, node: Node) -> Dim:
        """It reads only the elements that it selects."""
        return 2 * node.output.nbytes + total(value.nbytes for value in node.inputs[1:] if value)


@op("Gather")
class Gather(Selection):
    is_lookup = True

    def shape(self, node: Node) -> Shape:
        data, indices = node.inputs
        return replaced(data.shape, node.attrs.get("axis", 0), *indices.shape)

    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        return np.take(inputs[0], _numbers(inputs[1]), node.attrs.get("axis", 0))

    def parameters(self, node: Node, index: int, stored: Value) -> Dim:
        """A table of narrow integers is a quantized embedding."""
        if index == 0 and stored.dtype in dtypes.NARROW_INTEGERS and stored.rank > 1:
            return stored.size
        return super().parameters(node, index, stored)


@op("GatherElements")
class GatherElements(Selection):
    is_lookup = True

    def shape(self, node: Node) -> Shape:
        data, indices = node.inputs
        return indices.shape if data.dims is None else check_rank(indices, data.rank)

    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        return inputs[0][_along_axis(node, inputs[1])]


@op("GatherND")
class GatherND(Selection):
    def shape(self, node: Node) -> Shape:
        data, indices = node.inputs
        used = node.attrs.get("batch_dims", 0) + int(indices.shape[-1])
        if used > data.rank:
            raise ShapeError(f"the indices address {used} axes")
        return indices.shape[:-1] + data.shape[used:]

    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        if node.attrs.get("batch_dims") or not inputs[1].size:
            raise Unknown("a GatherND with batch_dims or without indices has no value rule")
        return inputs[0][_addresses(inputs[1])]


@op("Slice")
class Slice(Selection):
    settings = (1, 2, 3, 4)

    def ranges(self, node: Node) -> dict[int, tuple[Dim, Dim, Dim]]:
        """Start, end and step by axis."""
        starts, ends = setting(node, "starts", 1) or [], setting(node, "ends", 2) or []
        axes = setting(node, "axes", 3) or range(len(starts))
        steps = setting(node, "steps", 4) or [1] * len(starts)
        if not len(starts) == len(ends) == len(axes) == len(steps) or 0 in steps:
            raise ShapeError("its starts, ends, axes and steps do not match")
        rank = node.inputs[0].rank
        return {axis_of(int(axis), rank): (starts[i], ends[i], steps[i]) for i, axis in enumerate(axes)}

    def shape(self, node: Node) -> Shape:
        shape = list(node.inputs[0].shape)
        if any(value.data is None and not value.is_fixed for value in node.inputs[3:4] if value):
            return tuple(data_size("slice", size) for size in shape)
        for axis, (start, end, step) in self.ranges(node).items():
            shape[axis] = slice_length(shape[axis], start, end, step)
        return tuple(shape)

    def unproved_axes(self, node: Node) -> list[int]:
        """Going backwards, the standard clamps the largest integer to the last element, where runtimes go on."""
        if not node.input(4) or not all(value.is_fixed for value in node.inputs[3:] if value):
            return []
        return [axis for axis, (_, end, step) in self.ranges(node).items() if end in _LARGEST and step < 0]

    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        index = [slice(None)] * inputs[0].ndim
        for axis, (start, end, step) in self.ranges(node).items():
            first, last = _limits(inputs[0].shape[axis], int(start), int(end), int(step))
            index[axis] = slice(first, None if last == -1 else last, step)
        return inputs[0][tuple(index)]


def slice_length(size: Dim, start: Dim, end: Dim, step: Dim) -> Dim:
    if isinstance(step, Expr) or is_from_data(start) or is_from_data(end):
        return data_size("slice", size)
    if size == 0:
        return 0
    first, last = _limits(size, start, end, step)
    length = maximum(0, ceil_div(last - first, step))
    return length if step > 0 else minimum(length, size)


def _limits(size: Dim, start: Dim, end: Dim, step: int) -> tuple[Dim, Dim]:
    if step > 0:
        return _position(start, size, 0, size), _position(end, size, 0, size)
    if end in _LARGEST:  # ONNX Runtime takes these for "to the end" in either direction
        end = -(2**63)
    return _position(start, size, 0, size - 1), _position(end, size, -1, size - 1)


def _position(index: Dim, size: Dim, low: Dim, high: Dim) -> Dim:
    if isinstance(index, int) and isinstance(size, Expr) and abs(index) >= _ENDLESS:
        return high if index > 0 else low
    if at_most(0, index):
        return 0 if index == 0 and high == size else minimum(index, high)
    if at_most(index, -1):
        return maximum(index + size, low)
    return minimum(maximum(index + size * minimum(1, maximum(0, -index)), low), high)


@op("TensorScatter")
class Update(Operator):
    has_macs = False

    def shape(self, node: Node) -> Shape:
        return node.inputs[0].shape

    def cost(self, node: Node) -> Cost:
        """It is free, unless it has a reduction, which takes one FLOP per update."""
        reduces = node.attrs.get("reduction", "none") != "none"
        return Cost(other={"|updates|": node.inputs[2].size} if reduces else 0)


@op("Scatter", "ScatterElements")
class ScatterElements(Update):
    takes_formulas = True

    def shape(self, node: Node) -> Shape:
        data, indices, updates = node.inputs
        with suppress(Unknown):
            check_shape(updates, self.updates_shape(data, indices))
        return data.shape

    def updates_shape(self, data: Value, indices: Value) -> Shape:
        return check_rank(indices, data.rank)

    def places(self, node: Node, indices: Array) -> tuple[Array, ...]:
        return _along_axis(node, indices)

    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        (data, indices, updates), reduction = inputs, node.attrs.get("reduction", "none")
        if reduction == "mean":
            raise Unsupported("ONNX's reference and ONNX Runtime give different means")
        if reduction != "none":
            raise Unknown("a scatter with a reduction has no value rule")
        result = data.astype(object if updates.dtype == object else data.dtype)
        places, items = self.places(node, indices), updates if updates.ndim else updates.item()
        result[places] = items
        if result.dtype != object and np.asarray(result[places]).tobytes() != updates.tobytes():
            raise Unsupported("it writes different updates to one place, and runtimes differ on which of them stays")
        return result


@op("ScatterND")
class ScatterND(ScatterElements):
    def updates_shape(self, data: Value, indices: Value) -> Shape:
        return indices.shape[:-1] + data.shape[int(indices.shape[-1]) :]

    def places(self, node: Node, indices: Array) -> tuple[Array, ...]:
        return _addresses(indices)


@op("OneHot")
class OneHot(Free):
    settings = (1, 2)

    def dtype(self, node: Node) -> int:
        return node.inputs[2].dtype

    def shape(self, node: Node) -> Shape:
        shape = node.inputs[0].shape
        axis = axis_of(node.attrs.get("axis", -1), len(shape) + 1)
        return (*shape[:axis], scalar(node.inputs[1]), *shape[axis:])
