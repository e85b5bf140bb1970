"""Reductions and running totals: one FLOP per input element."""

from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import Any

import numpy as np
from onnx import FunctionProto

from graphkit.errors import Unknown, Unsupported
from graphkit.ir import Array, Node, Shape, dtypes
from graphkit.ops import Cost, Operator, axis_of, op, replaced, setting
from graphkit.ops.foldable import refuse_nan
from graphkit.ops.formula_arithmetic import combined
from graphkit.ops.standard.stable import stable_decomposition
from graphkit.symbolic import Expr

_COMBINE: dict[str, tuple[np.ufunc, str]] = {
    "ReduceSum": (np.add, "Add"),
    "ReduceProd": (np.multiply, "Mul"),
    "ReduceMax": (np.maximum, "Max"),
    "ReduceMin": (np.minimum, "Min"),
}


class PerInputElement(Operator):
    has_macs = False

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

    def decompose(self, node: Node) -> FunctionProto:
        return stable_decomposition(node)


@op(*_COMBINE)
class SizeReduction(Reduction):
    takes_formulas = True

    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        data, (on_numbers, step) = inputs[0], _COMBINE[node.op]
        if not data.size and (step in ("Max", "Min") or data.dtype == object):
            raise Unsupported("runtimes differ on the extreme of no elements")
        if data.dtype != object:
            return np.reshape(self.on_numbers(node, on_numbers, data), node.output.shape)
        axes, is_float = self.axes(node), node.output.dtype in dtypes.FLOATS
        rows = np.moveaxis(data, axes, range(len(axes))).reshape(-1, int(node.output.size))
        return reduce(lambda *pair: combined(step, pair, is_float=is_float), rows).reshape(node.output.shape)

    def on_numbers(self, node: Node, function: np.ufunc, data: Array) -> Any:
        """Floats accumulate in float64. Integers must not overflow, since some runtimes saturate and some wrap."""
        refuse_nan(node, data)
        wide = function.reduce(data.astype(np.float64), self.axes(node))
        if node.output.dtype in dtypes.FLOATS:
            return wide
        exact = function.reduce(data, self.axes(node), data.dtype)
        if function in (np.add, np.multiply) and ((exact != wide) | (np.abs(wide) > 2**53)).any():
            raise Unsupported("runtimes differ on an integer reduction that overflows")
        return exact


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
        refuse_nan(node, inputs[0])
        rows, axis = as_rows(node, inputs[0])
        result = np.zeros_like(rows)
        np.put_along_axis(result, rows.argmax(axis, keepdims=True), 1, axis)
        return result.reshape(inputs[0].shape)
