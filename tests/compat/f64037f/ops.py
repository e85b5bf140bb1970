"""A user's operators: an onnxscript function, and classes that use each documented method."""

from onnxscript import opset18 as op
from onnxscript import script

import graphkit


@graphkit.decomposition("GatedMix", domain="acme")
@script()
def gated_mix(x, w, slope: float = 0.1):
    return op.LeakyRelu(op.MatMul(x, w), alpha=slope)


@script()
def doubled(x):
    return op.Add(x, x)


@graphkit.op("Twice", domain="acme")
class Twice(graphkit.Operator):
    def shape(self, node):
        return node.inputs[0].shape

    def dtype(self, node):
        return node.inputs[0].dtype

    def value(self, node, inputs):
        return 2 * inputs[0]

    def cost(self, node):
        return graphkit.Cost(other=node.output.size)

    def decompose(self, node):
        return doubled


@graphkit.op("Gram", domain="acme")
class Gram(graphkit.Operator):
    def shape(self, node):
        rows, _ = node.inputs[0].shape
        return rows, rows

    def cost(self, node):
        """Each output is a dot product of two rows, with a bias and a Relu."""
        size = node.output.size
        return graphkit.Cost(macs={"|Y|": size, "K": node.inputs[0].shape[1]}, other=size, activations={"Relu": size})

    def decompose(self, node):
        raise graphkit.Unsupported("it has no standard form")


@graphkit.op("Unsure", domain="acme")
class Unsure(graphkit.Operator):
    def shape(self, node):
        return node.inputs[0].shape

    def cost(self, node):
        raise graphkit.Unknown("its cost is a secret")
