"""Standard operators on channels-last images, as ONNX Runtime saves them for XNNPACK, WebGPU, CUDA and others.

Only the first input and the image outputs change their layout. Weights keep the standard's.
"""

from functools import partial
from typing import Any

from onnx import FunctionProto

from graphkit.errors import Unsupported
from graphkit.ir import Node
from graphkit.ops import Composite, op
from graphkit.ops.builder import Builder, Traced, decomposed, padded
from graphkit.ops.kernel import Kernel
from graphkit.ops.standard import sampling

from .activation import FUSED_OPSET, activated
from .backports import Backport
from .conv import NHWC, QLinearPool, to_channels_first, to_channels_last
from .rescaling import dequantized, quantized

nhwc = partial(op, domain=NHWC)
nhwc("QLinearAveragePool")(QLinearPool)


@nhwc("Conv", "ConvTranspose", "QLinearConv", "BatchNormalization", "InstanceNormalization", "LRN", "GridSample")
@nhwc("AveragePool", "LpPool", "MaxPool", "MaxUnpool", "GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool")
@nhwc("DepthToSpace", "SpaceToDepth")
class ChannelsLast(Composite):
    """The standard operator of the same name between two Transposes, then its fused activation."""

    def convolution(self, node: Node) -> Kernel | None:
        weight = 3 if node.op.startswith("QLinear") else 1
        return Kernel.of(node.inputs[weight].shape[2:], node.attrs) if "Conv" in node.op else None

    def decompose(self, node: Node) -> FunctionProto:
        rank = node.inputs[0].rank
        attrs = {name: value for name, value in node.attrs.items() if not name.startswith("activation") and value != []}
        attrs.pop("spatial", None)  # BatchNormalization lost it at opset 9

        def body(op: Builder, x: Traced, *others: Traced) -> Traced:
            if node.op == "MaxUnpool":
                others = (to_channels_first(op, others[0], rank), *others[1:])
            inputs = to_channels_first(op, x, rank), *others
            if node.op == "MaxPool" and any(node.outputs[1:]):
                y, indices = (to_channels_last(op, each, rank) for each in op.MaxPool(*inputs, _outputs=2, **attrs))
                return activated(op, node, y), indices
            return activated(op, node, to_channels_last(op, self.channels_first(op, node, inputs, attrs), rank))

        return decomposed(node, body, opset=16 if node.op == "GridSample" else FUSED_OPSET)

    def channels_first(self, op: Builder, node: Node, inputs: tuple[Traced, ...], attrs: dict[str, Any]) -> Traced:
        return getattr(op, node.op)(*inputs, **attrs)


@nhwc("QLinearConvTranspose")
class QLinearConvTranspose(ChannelsLast):
    """The standard has no quantized ConvTranspose, so the float one stands between the rescalings."""

    def channels_first(self, op: Builder, node: Node, inputs: tuple[Traced, ...], attrs: dict[str, Any]) -> Traced:
        inputs = padded(inputs, 9)
        if node.inputs[4].size != 1 and attrs.get("group", 1) != 1:
            raise Unsupported("there is no exact decomposition for per-channel scales with groups")
        weight = op.DequantizeLinear(*inputs[3:6], axis=1)
        bias = None if inputs[8] is None else op.DequantizeLinear(inputs[8], op.Mul(inputs[1], inputs[4]), axis=0)
        return quantized(op, node, inputs, 6, op.ConvTranspose(dequantized(op, node, inputs, 0), weight, bias, **attrs))


@nhwc("Resize")
class Resize(Backport, sampling.Resize):
    """Its scales and sizes were reordered along with the image, so it is the standard operator as it stands."""

    def since(self, node: Node) -> int:
        return 13
