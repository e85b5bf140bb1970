"""Convolutions. Padding does not reduce a count."""

from collections.abc import Sequence
from math import prod
from types import MappingProxyType

from graphkit.errors import ShapeError
from graphkit.ir import Node, Shape, dtypes
from graphkit.ops import Context, Cost, Factors, Operator, equate, op
from graphkit.ops.kernel import Kernel
from graphkit.ops.shapes import check_multiple, check_size
from graphkit.ops.standard.windows import keeps_size, positions, windows
from graphkit.symbolic import Dim, assume_at_least, minimum


def conv_macs(outputs: Shape, weight: Shape) -> Factors:
    return {"|Y|": prod(outputs), "Cin/group": weight[1], "kernel": prod(weight[2:])}


def _check_weight(node: Node, x: Shape, weight: Shape) -> None:
    if len(x) != len(weight) or len(x) < 3:
        raise ShapeError("the input and the weight must have the same rank, of at least 3")
    check_multiple(weight[0], node.attrs.get("group", 1), "the weight's first size")
    for stated, size in zip(node.attrs.get("kernel_shape", ()), weight[2:], strict=False):
        equate(stated, size, "kernel_shape's and the weight's sizes")


@op("Conv")
class Conv(Operator):
    weight = 1
    bias: int | None = 2

    @property
    def multiplies(self) -> Sequence[int]:
        return (self.weight,)

    def convolution(self, node: Node) -> Kernel | None:
        return Kernel.of(node.inputs[self.weight].shape[2:], node.attrs)

    def infer(self, node: Node, context: Context) -> None:
        """The model cannot run unless the kernel fits. Knowing that keeps later formulas short."""
        super().infer(node, context)
        for size in node.output.shape[2:] if context.is_certain else ():
            assume_at_least(size, 1)

    def shape(self, node: Node) -> Shape:
        x, weight = node.inputs[0].shape, node.inputs[self.weight].shape
        _check_weight(node, x, weight)
        if self.bias is not None:
            check_size(node.input(self.bias), weight[0], "channels")
        equate(x[1], weight[1] * node.attrs.get("group", 1), "the input's and the weight's channels")
        sizes = positions(node.attrs, x[2:], weight[2:])
        if any(isinstance(size, int) and size < 1 for size in sizes):
            raise ShapeError("the input is smaller than the kernel")
        return (x[0], weight[0], *sizes)

    def cost(self, node: Node) -> Cost:
        """Every output element is a dot product over the kernel and the input channels of its group."""
        has_bias = self.bias is not None and node.input(self.bias)
        macs = conv_macs(node.output.shape, node.inputs[self.weight].shape)
        return Cost(macs, {"|Y|": node.output.size} if has_bias else 0)


@op("ConvInteger")
class ConvInteger(Conv):
    zero_points = MappingProxyType({1: (3, 0)})
    bias = None
    quantized = (1,)
    settings = (2, 3)

    def dtype(self, node: Node) -> int:
        return dtypes.INT32


@op("QLinearConv")
class QLinearConv(Conv):
    zero_points = MappingProxyType({3: (5, 0)})
    weight, bias = 3, 8
    quantized = (3, 8)
    settings = (1, 2, 4, 5, 6, 7)

    def dtype(self, node: Node) -> int:
        return node.inputs[7].dtype


def deform_conv_cost(outputs: Shape, channels: Dim, weight: Shape, *, has_mask: bool, has_bias: bool) -> Cost:
    samples = prod((outputs[0], channels, *outputs[2:], *weight[2:]))
    per_sample = 2 * 2 ** (len(weight) - 2) + has_mask
    other: list[Factors] = [{"samples": samples, "FLOPs per sample": per_sample}]
    return Cost(conv_macs(outputs, weight), [*other, {"|Y|": prod(outputs)}] if has_bias else other)


@op("DeformConv")
class DeformConv(Conv):
    bias = 3

    def cost(self, node: Node) -> Cost:
        """It has the MACs of a Conv. Each input that the kernel reads is also interpolated, and masked."""
        x, weight, _, bias, mask = node.inputs_padded(5)
        return deform_conv_cost(node.output.shape, x.shape[1], weight.shape, has_mask=bool(mask), has_bias=bool(bias))


@op("ConvTranspose")
class ConvTranspose(Operator):
    @property
    def multiplies(self) -> Sequence[int]:
        return (1,)

    def convolution(self, node: Node) -> Kernel | None:
        return Kernel.of(node.inputs[1].shape[2:], node.attrs)

    def unproved_axes(self, node: Node) -> list[int]:
        """With SAME padding the standard gives `size * stride`, where ONNX Runtime may give less."""
        x, y = node.inputs[0].shape, node.output.shape
        strides = enumerate(node.attrs.get("strides") or [1] * (len(x) - 2), 2)
        is_same = keeps_size(node.attrs) and not node.attrs.get("output_shape")
        return [axis for axis, stride in strides if is_same and y[axis] != x[axis] * stride]

    def shape(self, node: Node) -> Shape:
        x, weight, attrs = node.inputs[0].shape, node.inputs[1].shape, node.attrs
        _check_weight(node, x, weight)
        equate(x[1], weight[0], "the input's and the weight's channels")
        leading = (x[0], weight[1] * attrs.get("group", 1))
        check_size(node.input(2), leading[1], "channels")
        if attrs.get("output_shape"):
            return (*leading, *attrs["output_shape"][2 - len(x) :])
        extras = attrs.get("output_padding") or [0] * (len(x) - 2)
        sizes = []
        for size, extra, path in zip(x[2:], extras, windows(attrs, weight[2:]), strict=True):
            full = path.covered(size) + extra
            sizes.append(minimum(full, size * path.stride) if keeps_size(attrs) else full)  # SAME only ever crops
        return (*leading, *sizes)

    def cost(self, node: Node) -> Cost:
        """Every input element is multiplied by one kernel for each output channel of its group."""
        x, weight, bias = node.inputs_padded(3)
        macs = {"|X|": x.size, "Cout/group": weight.shape[1], "kernel": prod(weight.shape[2:])}
        return Cost(macs, {"|Y|": node.output.size} if bias else 0)
