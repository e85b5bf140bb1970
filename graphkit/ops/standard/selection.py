"""Operators that pick elements by their values. How many they pick is a symbol with bounds."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from graphkit.errors import ShapeError, Unknown
from graphkit.ir import Array, Node, Shape, Value, dtypes
from graphkit.ops import Cost, Free, Operator, array, axis_of, check_rank, data_size, op, replaced, scalar
from graphkit.ops.shapes import is_from_data
from graphkit.ops.standard.creation import ConstantOfShape
from graphkit.ops.standard.reduction import PerInputElement
from graphkit.ops.values import MAX_CARRIED, compute
from graphkit.symbolic import Dim, at_most, maximum, minimum


def _numbers(value: Value) -> Array | None:
    try:
        data = array(value)
    except Unknown:
        return None
    return None if data.dtype == object and value.dtype != dtypes.STRING else data


def computed_size(node: Node, axis: int, otherwise: Dim) -> Dim:
    """Compute a data-dependent size of the first output if the inputs are small constants, else give `otherwise`."""
    if not all(value.is_fixed and value.is_static and value.size <= MAX_CARRIED for value in node.inputs if value):
        return otherwise
    try:
        result = compute(node, [array(value) if value else None for value in node.inputs])[0]
    except Unknown:
        return otherwise
    return otherwise if result is None else result.shape[axis]


@op("NonZero")
class NonZero(PerInputElement):
    reads_neighbours = True

    def dtype(self, node: Node) -> int:
        return dtypes.INT64

    def shape(self, node: Node) -> Shape:
        return max(node.inputs[0].rank, 1), self.count(node.inputs[0])

    def unproved_axes(self, node: Node) -> list[int]:
        """For a scalar, the standard gives no rows and ONNX Runtime one."""
        return [] if node.inputs[0].rank else [0]

    def count(self, x: Value) -> Dim:
        source = x.producer
        if source is not None and source.op == "ConstantOfShape":  # exporters write a Range this way at opset 9
            return x.size if ConstantOfShape().filling(source) else 0
        data = _numbers(x)
        return data_size("nonzero", x.size) if data is None else int(np.count_nonzero(data))

    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        return np.array(np.nonzero(np.atleast_1d(inputs[0])))


@op("Compress")
class Compress(Free):
    moves = (0,)

    def shape(self, node: Node) -> Shape:
        x, condition = node.inputs
        shape = x.shape if "axis" in node.attrs else (x.size,)
        axis = axis_of(node.attrs.get("axis", 0), len(shape))
        chosen, length = _numbers(condition), shape[axis]
        if chosen is None:
            return replaced(shape, axis, data_size("kept", minimum(length, condition.size)))
        return replaced(shape, axis, int(np.count_nonzero(chosen[:length] if isinstance(length, int) else chosen)))


@op("Unique")
class Unique(PerInputElement):
    def dtype(self, node: Node) -> list[int]:
        return [node.inputs[0].dtype, *[dtypes.INT64] * 3]

    def shape(self, node: Node) -> list[Shape]:
        x, axis = node.inputs[0], node.attrs.get("axis")
        shape = (x.size,) if axis is None else x.shape
        length, data = shape[axis_of(axis or 0, len(shape))], _numbers(x)
        count = data_size("unique", length) if data is None else np.unique(data, axis=axis).shape[axis or 0]
        return [replaced(shape, axis or 0, count), (count,), (length,), (count,)]


@op("TopK")
class TopK(PerInputElement):
    def dtype(self, node: Node) -> list[int]:
        return [node.inputs[0].dtype, dtypes.INT64]

    def shape(self, node: Node) -> list[Shape]:
        shape = node.inputs[0].shape
        axis = axis_of(node.attrs.get("axis", -1), len(shape))
        count = scalar(node.inputs[1]) if node.input(1) else node.attrs["k"]
        if at_most(shape[axis] + 1, count):
            raise ShapeError(f"it cannot take the top {count} of {shape[axis]}")
        return [replaced(shape, axis, data_size("top", shape[axis]) if is_from_data(count) else count)] * 2


@op("NonMaxSuppression")
class NonMaxSuppression(Operator):
    has_macs = False
    settings = (2, 3, 4)

    def dtype(self, node: Node) -> int:
        return dtypes.INT64

    def shape(self, node: Node) -> Shape:
        batch, classes, boxes = check_rank(node.inputs[1], 3)
        limit = scalar(node.inputs[2]) if node.input(2) else 0
        is_limited = isinstance(limit, int) and limit < 2**31 - 1
        most = prod((batch, classes, minimum(boxes, maximum(limit, 0)) if is_limited else boxes))
        return computed_size(node, 0, data_size("nms", most)), 3

    def cost(self, node: Node) -> Cost:
        """One comparison per score. The overlap tests depend on the boxes, and are left out."""
        return Cost(other={"|scores|": node.inputs[1].size})
