"""Deformable convolution as mmcv defines it, which is ONNX's DeformConv with its inputs in another order."""

from typing import Any, ClassVar, NamedTuple

from onnx import FunctionProto

from graphkit.errors import Unknown, Unsupported
from graphkit.ir import Node, Shape, Value
from graphkit.ops import Cost, check_rank, equate
from graphkit.ops.builder import Builder, Traced, decomposed
from graphkit.ops.kernel import Kernel
from graphkit.ops.standard.conv import deform_conv_cost
from graphkit.ops.standard.windows import positions

from .plugin import Plugin


class Operands(NamedTuple):
    """The inputs, in the order of ONNX's DeformConv."""

    x: Value
    weight: Value
    offset: Value
    bias: Value
    mask: Value


class ModulatedDeformConv(Plugin):
    arity = (4, 5)
    attributes: ClassVar = {"groups": int, "deform_groups": int}
    order = (0, 3, 1, 4, 2)  # where each of the Operands is among the inputs

    def operands(self, node: Node) -> Operands:
        return Operands(*map(node.input, self.order))

    def convolution(self, node: Node) -> Kernel | None:
        return Kernel.of(self.operands(node)[1].shape[2:], node.attrs)

    def shape(self, node: Node) -> Shape:
        """The plugins take the output's size from the offsets."""
        x, weight, offset = (check_rank(value, 4) for value in self.operands(node)[:3])
        if "deform_groups" in node.attrs:
            taps = node.attrs["deform_groups"] * weight[2] * weight[3]
            equate(offset[1], 2 * taps, "it needs two offsets for each tap and group, but")
        if "groups" in node.attrs:
            equate(x[1], weight[1] * node.attrs["groups"], "the input's and the weight's channels")
        return x[0], weight[0], *offset[2:]

    def cost(self, node: Node) -> Cost:
        """It has the MACs of a Conv. Each input that the kernel reads is also interpolated, and masked."""
        x, weight, _, bias, mask = self.operands(node)
        return deform_conv_cost(node.output.shape, x.shape[1], weight.shape, has_mask=bool(mask), has_bias=bool(bias))

    def decompose(self, node: Node) -> FunctionProto:
        x, weight, offset = (value.shape for value in self.operands(node)[:3])
        attrs: dict[str, Any] = {
            "strides": _pair(node, "stride", 1),
            "pads": _pair(node, "padding", 0) * 2,
            "dilations": _pair(node, "dilation", 1),
            "group": node.attrs.get("groups", x[1] // weight[1]),
            "offset_group": node.attrs.get("deform_groups", offset[1] // (2 * weight[2] * weight[3])),
        }
        if not isinstance(attrs["group"], int) or not isinstance(attrs["offset_group"], int):
            raise Unknown("it lacks the attribute 'groups' or 'deform_groups'")
        for fitting, given in zip(positions(attrs, x[2:], weight[2:]), offset[2:], strict=True):
            if isinstance(fitting, int) and isinstance(given, int) and fitting != given:
                raise Unsupported(f"its offsets have {given} positions on an axis where the kernel has {fitting}")

        def body(op: Builder, *inputs: Traced) -> Traced:
            operands = [inputs[index] if index < len(inputs) else None for index in self.order]
            return op.DeformConv(*operands, **attrs)

        return decomposed(node, body, opset=19, is_pinned=True)


def _pair(node: Node, name: str, default: int) -> list[int]:
    """(h, w), each at least the default. mmdeploy writes padding as (h, h, w, w), which is not ONNX's order."""
    match node.attrs.get(name, default):
        case int(both) | [int(both)] if both >= default:
            return [both, both]
        case [int(height), int(width)] if min(height, width) >= default:
            return [height, width]
        case [int(top), bottom, int(left), right] if (top, left) == (bottom, right):
            return [top, left]
    raise Unsupported(f"its {name} is {node.attrs[name]}, which is not one valid number for each axis")
