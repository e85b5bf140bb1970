"""Convolutions with a fused activation, or with their channels last."""

from collections.abc import Sequence
from math import prod
from types import MappingProxyType
from typing import Any

from onnx import FunctionProto

from graphkit.ir import Node, Shape
from graphkit.ops import Composite, Cost, Operator, equate, integers
from graphkit.ops.builder import Builder, Traced, decomposed, padded, plus
from graphkit.ops.kernel import Kernel
from graphkit.ops.standard.conv import conv_macs
from graphkit.ops.standard.windows import keeps_size, positions, windows

from . import microsoft
from .activation import FUSED_OPSET, activated, fused_activation
from .rescaling import dequantized, quantized

NHWC = "com.ms.internal.nhwc"

_GEOMETRY = (
    "auto_pad", "ceil_mode", "count_include_pad", "dilations", "group", "kernel_shape", "output_padding", "pads",
    "strides",
)  # fmt: skip


def has_channels_last(node: Node) -> bool:
    return node.op.startswith("Nhwc") or node.domain == NHWC or bool(node.attrs.get("channels_last"))


def channels_first(shape: Shape, is_last: bool = True) -> Shape:
    return (shape[0], shape[-1], *shape[1:-1]) if is_last else shape


def channels_last(shape: Shape, is_last: bool = True) -> Shape:
    return (shape[0], *shape[2:], shape[1]) if is_last else shape


def to_channels_first(op: Builder, x: Traced, rank: int, is_last: bool = True) -> Traced:
    return op.Transpose(x, perm=list(channels_first(tuple(range(rank))))) if is_last else x


def to_channels_last(op: Builder, x: Traced, rank: int, is_last: bool = True) -> Traced:
    return op.Transpose(x, perm=list(channels_last(tuple(range(rank))))) if is_last else x


def geometry(node: Node) -> dict[str, Any]:
    """The attributes that say how a kernel slides, as the standard's operators take them."""
    return {name: node.attrs[name] for name in _GEOMETRY if node.attrs.get(name)}


class Convolution(Operator):
    weight, addends = 1, slice(2, 4)  # the bias, and a residual

    @property
    def multiplies(self) -> Sequence[int]:
        return (self.weight,)

    def filters(self, node: Node) -> Shape:
        """The weight's shape in Conv's order. Only NhwcConv stores it otherwise."""
        return channels_first(node.inputs[self.weight].shape, node.op == "NhwcConv")

    def convolution(self, node: Node) -> Kernel | None:
        return Kernel.of(self.filters(node)[2:], node.attrs)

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
        rank, is_last = node.inputs[1].rank, has_channels_last(node)

        def body(op: Builder, x: Traced, weight: Traced, bias: Traced = None, residual: Traced = None) -> Traced:
            weight = to_channels_first(op, weight, rank, node.op == "NhwcConv")
            y = op.Conv(to_channels_first(op, x, rank, is_last), weight, bias, **geometry(node))
            y = to_channels_last(op, y, rank, is_last)
            return activated(op, node, plus(op, y, residual))

        return decomposed(node, body, opset=FUSED_OPSET)


@microsoft("QLinearConv")
class QLinearConv(Convolution):
    zero_points = MappingProxyType({3: (5, 0)})
    weight, addends = 3, slice(8, 9)
    quantized = (3, 8)
    settings = (1, 2, 4, 5, 6, 7)

    def dtype(self, node: Node) -> int:
        return node.inputs[7].dtype

    def decompose(self, node: Node) -> FunctionProto:
        rank, is_last = node.inputs[self.weight].rank, has_channels_last(node)

        def body(op: Builder, x: Traced, *others: Traced) -> Traced:
            y = op.QLinearConv(to_channels_first(op, x, rank, is_last), *padded(others, 8), **geometry(node))
            return to_channels_last(op, y, rank, is_last)

        return decomposed(node, body)


@microsoft("ConvTransposeWithDynamicPads")
class ConvTransposeWithDynamicPads(Composite):
    def convolution(self, node: Node) -> Kernel | None:
        return Kernel.of(node.inputs[1].shape[2:], node.attrs)

    def decompose(self, node: Node) -> FunctionProto:
        """The standard's operator takes its pads as an attribute, so they must be constant."""
        attrs = geometry(node) | ({"pads": integers(node.inputs[2])} if node.input(2) else {})
        return decomposed(node, lambda op, x, weight, _=None, bias=None: op.ConvTranspose(x, weight, bias, **attrs))


@microsoft("MaxpoolWithMask")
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


@microsoft("NhwcMaxPool")
class NhwcMaxPool(Pool):
    def decompose(self, node: Node) -> FunctionProto:
        rank = node.inputs[0].rank

        def body(op: Builder, x: Traced) -> Traced:
            return to_channels_last(op, op.MaxPool(to_channels_first(op, x, rank), **geometry(node)), rank)

        return decomposed(node, body)


@microsoft("QLinearAveragePool", "QLinearGlobalAveragePool")
class QLinearPool(Pool):
    def window(self, node: Node) -> dict[str, Any]:
        """Unlike AveragePool, it counts the overhang of `ceil_mode` as padding, so that padding is made explicit."""
        attrs = geometry(node)
        if not (attrs.get("ceil_mode") and attrs.get("count_include_pad")) or keeps_size(attrs):
            return attrs
        slides = windows(attrs, self.kernel(node))
        after = [min(each.after + each.stride - 1, int(each.span) - 1) for each in slides]
        return attrs | {"auto_pad": "NOTSET", "ceil_mode": 0, "pads": [each.before for each in slides] + after}

    def decompose(self, node: Node) -> FunctionProto:
        rank, is_last = node.inputs[0].rank, has_channels_last(node)

        def body(op: Builder, *inputs: Traced) -> Traced:
            inputs = padded(inputs, 5)
            x = to_channels_first(op, dequantized(op, node, inputs, 0), rank, is_last)
            y = getattr(op, node.op.removeprefix("QLinear"))(x, **self.window(node))
            return quantized(op, node, inputs, 3, to_channels_last(op, y, rank, is_last))

        return decomposed(node, body)
