"""Activations: one FLOP per element and no MACs, unless the user weights them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkit.errors import Unknown
from graphkit.ir import Array, Node, Shape, dtypes
from graphkit.ops import Cost, Operator, array, broadcast, op
from graphkit.ops.values import object_array
from graphkit.symbolic import maximum, minimum


@op("Celu", "Elu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "PRelu", "Relu", "Selu")
@op("Shrink", "Sigmoid", "Softplus", "Softsign", "Swish", "Tanh", "ThresholdedRelu")
class Activation(Operator):
    def shape(self, node: Node) -> Shape:
        return node.inputs[0].shape

    def cost(self, node: Node) -> Cost:
        """One FLOP per element, or the activation's weight."""
        return Cost(activations={node.op: node.output.size})


@op("Clip")
class Clip(Activation):
    settings = (1, 2)
    takes_formulas = True

    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        data, (low, high) = inputs[0], (*inputs[1:], None, None)[:2]
        limits = [(node.attrs.get("min", low), np.maximum, maximum), (node.attrs.get("max", high), np.minimum, minimum)]
        for limit, on_numbers, on_formulas in limits:
            if limit is None:
                continue
            limit = np.asarray(limit).reshape(())
            if object not in (data.dtype, limit.dtype):
                data = on_numbers(data, limit)
            elif node.output.dtype in dtypes.INTEGERS:
                data = object_array([on_formulas(item, limit.item()) for item in data.ravel().tolist()], data.shape)
            else:
                raise Unknown("clipping a fraction gives no formula")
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
    def shape(self, node: Node) -> Shape:
        return broadcast(*(value.shape for value in node.inputs))

    def cost(self, node: Node) -> Cost:
        """The gate's activation, and one product per element."""
        gate = "Swish" if node.op == "SwiGLU" else "Gelu"
        return Cost(other={"|Y|": node.output.size}, activations={gate: node.inputs[0].size})
