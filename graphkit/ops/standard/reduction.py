"""Reductions and running totals: one FLOP per input element."""

from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from graphkit.errors import Unknown
from graphkit.ir import Array, Node, Shape, dtypes
from graphkit.ops import Cost, Operator, axis_of, op, replaced, setting
from graphkit.ops.formula_arithmetic import combined
from graphkit.symbolic import Expr

_COMBINE: dict[str, tuple[np.ufunc, str]] = {
    "ReduceSum": (np.add, "Add"),
    "ReduceProd": (np.multiply, "Mul"),
    "ReduceMax": (np.maximum, "Max"),
    "ReduceMin": (np.minimum, "Min"),
}


class PerInputElement(Operator):
    def cost(self, node: Node) -> Cost:
        """One FLOP per input element."""
        return Cost(other={"|X|": node.inputs[0].size})


@op("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMean", "ReduceSumSquare")
class Reduction(PerInputElement):
    def axes(self, node: Node) -> tuple[int, ...]:
        rank, given = node.inputs[0].rank, setting(node, "axes", 1)
        if not given:
            return () if node.attrs.get("noop_with_empty_axes") else tuple(range(rank))
        if Expr in map(type, given):
            raise Unknown("its axes are not known until the model runs")
        return tuple({axis_of(axis, rank): None for axis in given})

    def shape(self, node: Node) -> Shape:
        shape, axes = node.inputs[0].shape, self.axes(node)
        if node.attrs.get("keepdims", 1):
            return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
        return tuple(size for axis, size in enumerate(shape) if axis not in axes)


@op(*_COMBINE)
class SizeReduction(Reduction):
    takes_formulas = True

    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        data, (on_numbers, step) = inputs[0], _COMBINE[node.op]
        if not data.size or node.output.dtype not in dtypes.PLAIN:
            raise Unknown("a reduction of an empty tensor, or of a type that NumPy lacks, has no value rule")
        if data.dtype != object:
            return np.reshape(on_numbers.reduce(data, self.axes(node), data.dtype), node.output.shape)
        axes, is_float = self.axes(node), node.output.dtype in dtypes.FLOATS
        rows = np.moveaxis(data, axes, range(len(axes))).reshape(-1, int(node.output.size))
        return reduce(lambda *pair: combined(step, pair, is_float=is_float), rows).reshape(node.output.shape)


@op("ArgMax", "ArgMin")
class ArgExtreme(PerInputElement):
    def dtype(self, node: Node) -> int:
        return dtypes.INT64

    def shape(self, node: Node) -> Shape:
        kept = [1] if node.attrs.get("keepdims", 1) else []
        return replaced(node.inputs[0].shape, node.attrs.get("axis", 0), *kept)


@op("CumSum", "CumProd", "LogCumSumExp")
class AlongAxis(PerInputElement):
    def shape(self, node: Node) -> Shape:
        return node.inputs[0].shape


def as_rows(node: Node, data: Array) -> tuple[Array, int]:
    """The array and the axis that a Softmax or Hardmax works along. Before opset 13 it took all later axes too."""
    if node.opset >= 13:
        return data, node.attrs.get("axis", -1)
    axis = node.attrs.get("axis", 1)
    return data.reshape(prod(data.shape[:axis]), prod(data.shape[axis:])), 1


@op("Hardmax")
class Hardmax(AlongAxis):
    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        rows, axis = as_rows(node, inputs[0])
        result = np.zeros_like(rows)
        np.put_along_axis(result, rows.argmax(axis, keepdims=True), 1, axis)
        return result.reshape(inputs[0].shape)
