"""Activations: one FLOP per element and no MACs, unless the user weights them."""

from graphkit.ir import Node
from graphkit.ops import Cost
from graphkit.ops.aten import Aten

from . import aten, family

_ONNX_NAMES = {
    "celu": "Celu", "elu": "Elu", "gelu": "Gelu", "hardshrink": "Shrink", "hardsigmoid": "HardSigmoid",
    "hardswish": "HardSwish", "leaky_relu": "LeakyRelu", "log_sigmoid": "LogSigmoid",
    "log_sigmoid_forward": "LogSigmoid", "mish": "Mish", "prelu": "PRelu", "_prelu_kernel": "PRelu", "relu": "Relu",
    "relu6": "Relu6", "rrelu": "RRelu", "rrelu_with_noise": "RRelu", "selu": "Selu", "sigmoid": "Sigmoid",
    "special_expit": "Sigmoid", "silu": "Swish", "softplus": "Softplus", "softshrink": "Shrink", "tanh": "Tanh",
    "threshold": "ThresholdedRelu", "softsign": "Softsign", "tanhshrink": "Tanhshrink",
}  # fmt: skip


@aten(*_ONNX_NAMES)
class Activation(Aten):
    def cost(self, node: Node) -> Cost:
        """One FLOP per element, or the activation's weight."""
        return Cost(activations={_ONNX_NAMES[family(node)]: node.output.size})


@aten("hardtanh clamp clamp_max clamp_min clip")
class Clip(Aten):
    def cost(self, node: Node) -> Cost:
        """One FLOP per element. Clipping to 0..6 is the activation Relu6."""
        limits = [node.attrs.get(name, node.attrs.get(f"{name}_val")) for name in ("min", "max")]
        return Cost(activations={"Relu6" if limits == [0, 6] else "Clip": node.output.size})


@aten("glu")
class Glu(Aten):
    def cost(self, node: Node) -> Cost:
        """The gate's activation, and one product per element."""
        return Cost(other={"|Y|": node.output.size}, activations={"Glu": node.output.size})
