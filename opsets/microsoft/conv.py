"""Convolutions with a fused activation, or with their channels last."""

from math import prod

from onnx import FunctionProto

from graphkit.ir import Node, Shape
from graphkit.ops import Cost, Operator, equate
from graphkit.ops.builder import Builder, Traced, decomposed, plus
from graphkit.ops.standard.conv import conv_macs
from graphkit.ops.standard.windows import positions

from . import microsoft
from .activation import FUSED_OPSET, activated, fused_activation

_GEOMETRY = ("auto_pad", "dilations", "group", "kernel_shape", "pads", "strides")


def has_channels_last(node: Node) -> bool:
    return node.op.startswith("Nhwc") or bool(node.attrs.get("channels_last"))


def channels_first(shape: Shape, is_last: bool = True) -> Shape:
    return (shape[0], shape[-1], *shape[1:-1]) if is_last else shape


def channels_last(shape: Shape, is_last: bool = True) -> Shape:
    return (shape[0], *shape[2:], shape[1]) if is_last else shape


class Convolution(Operator):
    weight, addends = 1, slice(2, 4)  # the bias, and a residual

    def filters(self, node: Node) -> Shape:
        """The weight's shape in Conv's order. Only NhwcConv stores it otherwise."""
        return channels_first(node.inputs[self.weight].shape, node.op == "NhwcConv")

    def shape(self, node: Node) -> Shape:
        x, weight = channels_first(node.inputs[0].shape, has_channels_last(node)), self.filters(node)
        equate(x[1], weight[1] * node.attrs.get("group", 1), "the input's and the weight's channels")
        return channels_last((x[0], weight[0], *positions(node.attrs, x[2:], weight[2:])), has_channels_last(node))

    def cost(self, node: Node) -> Cost:
        """A Conv, then its bias, residual and activation."""
        additions = [{"|Y|": node.output.size} for value in node.inputs[self.addends] if value]
        return Cost(conv_macs(node.output.shape, self.filters(node)), additions, fused_activation(node))


@microsoft("FusedConv", "NhwcConv", "NhwcFusedConv")
class FusedConv(Convolution):
    def decompose(self, node: Node) -> FunctionProto:
        axes, is_last = tuple(range(node.inputs[1].rank)), has_channels_last(node)

        def body(op: Builder, x: Traced, weight: Traced, bias: Traced = None, residual: Traced = None) -> Traced:
            x = op.Transpose(x, perm=list(channels_first(axes))) if is_last else x
            weight = op.Transpose(weight, perm=list(channels_first(axes))) if node.op == "NhwcConv" else weight
            y = op.Conv(x, weight, bias, **{name: node.attrs[name] for name in _GEOMETRY if node.attrs.get(name)})
            y = op.Transpose(y, perm=list(channels_last(axes))) if is_last else y
            return activated(op, node, plus(op, y, residual))

        return decomposed(node, body, opset=FUSED_OPSET)


@microsoft("QLinearConv")
class QLinearConv(Convolution):
    weight, addends = 3, slice(8, 9)
    quantized = (3, 8)
    settings = (1, 2, 4, 5, 6, 7)

    def dtype(self, node: Node) -> int:
        return node.inputs[7].dtype


@microsoft("QLinearAveragePool", "QLinearGlobalAveragePool", "NhwcMaxPool")
class Pool(Operator):
    settings = (1, 2, 3, 4)

    def kernel(self, node: Node) -> Shape:
        image = channels_first(node.inputs[0].shape, has_channels_last(node))[2:]
        return image if "Global" in node.op else tuple(node.attrs["kernel_shape"])

    def shape(self, node: Node) -> Shape:
        x = channels_first(node.inputs[0].shape, has_channels_last(node))
        return channels_last(x[:2] + positions(node.attrs, x[2:], self.kernel(node)), has_channels_last(node))

    def cost(self, node: Node) -> Cost:
        """One FLOP per window element of each output."""
        return Cost(other={"|Y|": node.output.size, "window": prod(self.kernel(node))})
