"""Activations: one FLOP per element and no MACs, unless the user weights them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import FunctionProto

from graphkit.errors import Unknown, Unsupported
from graphkit.ir import Array, Node, Shape, dtypes
from graphkit.ops import Cost, Operator, array, broadcast, op
from graphkit.ops.foldable import refuse_nan
from graphkit.ops.formula_arithmetic import combined
from graphkit.ops.standard.stable import stable_decomposition


def _limited(node: Node, pick: str, data: Array, limit: Any) -> Array:
    """Clamp `data` to a scalar limit. `pick` is "Min" for an upper limit and "Max" for a lower one."""
    limit = np.asarray(limit).reshape(())
    if object in (data.dtype, limit.dtype):
        return combined(pick, [data, limit], is_float=node.output.dtype in dtypes.FLOATS)
    refuse_nan(node, data, limit)
    return np.maximum(data, limit) if pick == "Max" else np.minimum(data, limit)


@op("Celu", "Elu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "Selu")
@op("Shrink", "Sigmoid", "Softplus", "Softsign", "Swish", "Tanh", "ThresholdedRelu")
class Activation(Operator):
    has_macs = False
    is_elementwise = may_overwrite_input = True

    def shape(self, node: Node) -> Shape:
        return node.inputs[0].shape

    def cost(self, node: Node) -> Cost:
        """One FLOP per element, or the activation's weight."""
        return Cost(activations={node.op: node.output.size})

    def decompose(self, node: Node) -> FunctionProto:
        return stable_decomposition(node)


@op("Relu")
class Relu(Activation):
    is_clamp = True
    takes_formulas = True

    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        return _limited(node, "Max", inputs[0], 0)


@op("PRelu")
class PRelu(Activation):
    def shape(self, node: Node) -> Shape:
        x, slope = node.inputs
        if node.opset >= 7:  # before, a slope of rank 1 lay along the channels
            broadcast(x.shape, slope.dims or ())
        return x.shape


@op("Clip")
class Clip(Activation):
    is_clamp = True
    has_macs = False
    settings = (1, 2)
    takes_formulas = True

    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        data, (low, high) = inputs[0], (*inputs[1:], None, None)[:2]
        if node.inputs[0].dtype in dtypes.FLOATS and data.dtype != object and np.isinf(data).any():
            raise Unsupported("runtimes differ on whether Clip limits an infinity to the largest number")
        for pick, limit in (("Max", node.attrs.get("min", low)), ("Min", node.attrs.get("max", high))):
            data = data if limit is None else _limited(node, pick, data, limit)
        return data

    def cost(self, node: Node) -> Cost:
        """One FLOP per element. Clipping to 0..6 is the activation Relu6."""
        return Cost(activations={"Relu6" if self.limits(node) == [0, 6] else "Clip": node.output.size})

    def limits(self, node: Node) -> list[object]:
        try:
            given = [array(value).item() if value else None for value in node.inputs[1:]]
        except Unknown:
            return []
        return given or [node.attrs.get("min"), node.attrs.get("max")]


@op("SwiGLU", "GeGLU")
class GatedActivation(Operator):
    has_macs = False
    is_elementwise = may_overwrite_input = True

    def shape(self, node: Node) -> Shape:
        return broadcast(*(value.shape for value in node.inputs))

    def cost(self, node: Node) -> Cost:
        """The gate's activation, and one product per element."""
        gate = "Swish" if node.op == "SwiGLU" else "Gelu"
        return Cost(other={"|Y|": node.output.size}, activations={gate: node.inputs[0].size})
