"""Pooling: one FLOP per window element of each output."""

from math import prod

from graphkit.ir import Node, Shape, dtypes
from graphkit.ops import Cost, Operator, op
from graphkit.ops.standard.reduction import PerInputElement
from graphkit.ops.standard.windows import positions


@op("AveragePool", "LpPool", "MaxPool")
class Pool(Operator):
    def dtype(self, node: Node) -> list[int]:
        return [node.inputs[0].dtype, dtypes.INT64]

    def shape(self, node: Node) -> list[Shape]:
        x = node.inputs[0].shape
        return [x[:2] + positions(node.attrs, x[2:], node.attrs["kernel_shape"])] * 2

    def cost(self, node: Node) -> Cost:
        """One FLOP per window element of each output."""
        return Cost(other={"|Y|": node.output.size, "window": prod(node.attrs["kernel_shape"])})


@op("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool")
class GlobalPool(PerInputElement):
    def shape(self, node: Node) -> Shape:
        x = node.inputs[0].shape
        return x[:2] + (1,) * (len(x) - 2)
