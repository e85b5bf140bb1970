"""Quantizing and dequantizing: a scale and a shift per element."""

from graphkit.ir import Node, Shape, dtypes
from graphkit.ops import Cost, Operator, Shapes, axis_of, op
from graphkit.ops.shapes import check_size
from graphkit.ops.zeros import Reader, count_zeros


class Rescaling(Operator):
    has_macs = False
    may_overwrite_input = True
    settings = (1, 2)

    def shape(self, node: Node) -> Shapes:
        shape, scale = node.inputs[0].shape, node.input(1)
        is_per_axis = scale.is_static and scale.rank == 1 and scale.size != 1 and not node.attrs.get("block_size")
        if is_per_axis and len(shape) > 1:
            check_size(scale, shape[axis_of(node.attrs.get("axis", 1), len(shape))], "positions along its axis")
        return shape

    def cost(self, node: Node) -> Cost:
        """A scale and a shift per element."""
        return Cost(other={"|X|": node.inputs[0].size, "FLOPs per element": 2})


@op("QuantizeLinear")
class QuantizeLinear(Rescaling):
    def dtype(self, node: Node) -> int:
        return node.input(2).dtype or node.attrs.get("output_dtype") or dtypes.UINT8


@op("DequantizeLinear")
class DequantizeLinear(Rescaling):
    dequantizes = True
    quantized = (0,)

    def zero_weights(self, node: Node, index: int, read: Reader) -> int:
        zero_points, attrs = read(node.input(2)) if node.input(2) else None, node.attrs
        return count_zeros(read(node.inputs[0]), zero_points, attrs.get("axis", 1), attrs.get("block_size", 0))

    def dtype(self, node: Node) -> int:
        return node.attrs.get("output_dtype") or node.inputs[1].dtype


@op("DynamicQuantizeLinear")
class DynamicQuantizeLinear(Operator):
    has_macs = False

    def dtype(self, node: Node) -> list[int]:
        return [dtypes.UINT8, dtypes.FLOAT, dtypes.UINT8]

    def shape(self, node: Node) -> list[Shape]:
        return [node.inputs[0].shape, (), ()]

    def cost(self, node: Node) -> Cost:
        """A minimum, a maximum, a scale and a shift per element."""
        return Cost(other={"|X|": node.inputs[0].size, "FLOPs per element": 4})
