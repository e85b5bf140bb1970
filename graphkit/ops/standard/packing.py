"""Operators that pack narrow codes into bytes, or read them back. A packed weight counts at its logical size."""

from graphkit.ir import Node, Shape, Value, dtypes
from graphkit.ops import Cost, Free, Operator, axis_of, op, replaced, scalar
from graphkit.symbolic import Dim, ceil_div


@op("BitCast")
class BitCast(Free):
    is_view = may_be_identity = True
    forwards_weight = True

    def dtype(self, node: Node) -> int:
        return node.attrs["to"]

    def shape(self, node: Node) -> Shape:
        return node.inputs[0].shape

    def traffic(self, node: Node) -> Dim:
        return 0


@op("Pack")
class Pack(Free):
    def dtype(self, node: Node) -> int:
        return node.attrs.get("output_type", dtypes.UINT8)

    def shape(self, node: Node) -> Shape:
        shape, attrs = node.inputs[0].shape, node.attrs
        axis, group = axis_of(attrs.get("axis", -1), len(shape)), attrs.get("group_size", 1)
        width = attrs["bits"] if "bits" in attrs else (attrs["radix"] ** min(group, 63) - 1).bit_length()
        return replaced(shape, axis, ceil_div(ceil_div(shape[axis], group) * width, dtypes.BITS[self.dtype(node)]))


@op("Unpack")
class Unpack(Free):
    settings = (1,)

    def dtype(self, node: Node) -> int:
        return dtypes.UINT8

    def shape(self, node: Node) -> Shape:
        return replaced(node.inputs[0].shape, node.attrs.get("axis", -1), scalar(node.inputs[1]))

    def parameters(self, node: Node, index: int, stored: Value) -> Dim:
        return node.output.size


@op("DequantizePacked")
class DequantizePacked(Operator):
    dequantizes = True

    def dtype(self, node: Node) -> int:
        return node.attrs.get("output_dtype", dtypes.FLOAT)

    def shape(self, node: Node) -> Shape:
        return tuple(node.attrs["shape"])

    def cost(self, node: Node) -> Cost:
        """A scale and a shift per element."""
        return Cost(other={"|Y|": node.output.size, "FLOPs per element": 2})

    def parameters(self, node: Node, index: int, stored: Value) -> Dim:
        return node.output.size
