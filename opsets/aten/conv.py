"""Convolutions. Padding does not reduce a count."""

from math import prod

from graphkit.ir import Node
from graphkit.ops import Cost, Factors
from graphkit.ops.aten import Aten, needed, tensor
from graphkit.ops.kernel import Kernel
from graphkit.ops.operator import amount
from graphkit.ops.standard.conv import conv_macs, deform_conv_cost

from . import aten


def _macs(node: Node, outputs: str = "") -> Factors:
    """`outputs` names the argument that has the shape of the convolution's result, if the node's output has not."""
    x, weight = tensor(node, "input") or node.inputs[0], tensor(node, "weight").shape
    if node.attrs.get("transposed") or "transpose" in node.op:
        return {"|X|": x.size, "Cout/group": weight[1], "kernel": prod(weight[2:])}
    return conv_macs((tensor(node, outputs) if outputs else node.output).shape, weight)


@aten("conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution")
@aten("cudnn_convolution cudnn_convolution_transpose mkldnn_convolution miopen_convolution")
class Conv(Aten):
    def convolution(self, node: Node) -> Kernel | None:
        return Kernel.of(tensor(node, "weight").shape[2:], node.attrs)

    def cost(self, node: Node) -> Cost:
        """Every output element (if transposed: input element) meets one filter over the channels of its group."""
        return Cost(_macs(node), {"|Y|": node.output.size} if tensor(node, "bias") else 0)


@aten("convolution_backward")
class ConvGradient(Aten):
    def cost(self, node: Node) -> Cost:
        """The gradients of the input and of the weight each take the MACs of the convolution."""
        of_input, of_weight, of_bias = node.attrs["output_mask"]
        macs = {**_macs(node, "grad_output"), "gradients": of_input + of_weight}
        return Cost(macs, {"|dY|": node.inputs[0].size} if of_bias else 0)


@aten("conv_tbc")
class TimeFirstConv(Aten):
    def cost(self, node: Node) -> Cost:
        """Every output element meets one filter over the input channels, and its bias."""
        return Cost(conv_macs(node.output.shape, tensor(node, "weight").shape[::-1]), {"|Y|": node.output.size})


@aten("deform_conv2d")
class DeformConv(Aten):
    def cost(self, node: Node) -> Cost:
        """The MACs of a convolution. Each tap of each input channel is also interpolated, and masked."""
        x, weight, has_mask = node.inputs[0], tensor(node, "weight"), bool(node.attrs["use_mask"])
        source = tensor(node, "bias").producer
        has_bias = source is None or source.op != "zeros"  # which torchvision passes in the place of none
        return deform_conv_cost(node.output.shape, x.shape[1], weight.shape, has_mask=has_mask, has_bias=has_bias)


@aten("_deform_conv2d_backward")
class DeformConvGradient(Aten):
    needs_mask = True

    def cost(self, node: Node) -> Cost:
        """The gradients of the weight and of the sampled taps each take the MACs of the convolution."""
        gradient, x, weight = node.inputs[:3]
        of_input, of_weight, *of_places = needed(node, 4)
        forward = deform_conv_cost(
            gradient.shape, x.shape[1], weight.shape, has_mask=bool(node.attrs["use_mask"]), has_bias=False
        )
        macs = {**conv_macs(gradient.shape, weight.shape), "gradients": of_weight + max(of_input, *of_places)}
        return Cost(macs, {"forward FLOPs of sampling": amount(forward.other), "passes": of_input + sum(of_places)})
