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
    may_overwrite_input = True

    def cost(self, node: Node) -> Cost:
        """One FLOP per element, or the activation's weight."""
        return Cost(activations={_ONNX_NAMES[family(node)]: node.output.size})


_GRADIENTS = {
    f"{name}_backward": _ONNX_NAMES[name]
    for name in (
        "elu", "gelu", "hardshrink", "hardsigmoid", "hardswish", "leaky_relu", "log_sigmoid", "mish", "_prelu_kernel",
        "rrelu_with_noise", "sigmoid", "silu", "softplus", "softshrink", "tanh", "threshold",
    )
}  # fmt: skip


@aten(*_GRADIENTS)
class ActivationGradient(Aten):
    def cost(self, node: Node) -> Cost:
        """One FLOP per element, or the activation's weight."""
        name = _GRADIENTS[node.op]
        if node.op == "threshold_backward" and not node.attrs.get("threshold"):
            name = "Relu"
        elif node.op == "elu_backward" and node.attrs.get("scale", 1) != 1:
            name = "Selu"
        elif node.op == "elu_backward" and node.attrs.get("input_scale", 1) != 1:
            name = "Celu"
        return Cost(activations={name: node.outputs[0].size})


@aten("hardtanh hardtanh_backward clamp clamp_max clamp_min clip")
class Clip(Aten):
    may_overwrite_input = True

    def cost(self, node: Node) -> Cost:
        """One FLOP per element. Clipping to 0..6 is the activation Relu6."""
        limits = [node.attrs.get(name, node.attrs.get(f"{name}_val")) for name in ("min", "max")]
        return Cost(activations={"Relu6" if limits == [0, 6] else "Clip": node.output.size})


@aten("glu")
class Glu(Aten):
    def cost(self, node: Node) -> Cost:
        """The gate's activation, and one product per element."""
        return Cost(other={"|Y|": node.output.size}, activations={"Glu": node.output.size})


@aten("glu_backward")
class GluGradient(Aten):
    def cost(self, node: Node) -> Cost:
        """The gradient of the gate's activation, and one product for each half."""
        return Cost(other={"|dX|": node.output.size}, activations={"Glu": node.inputs[0].size})
