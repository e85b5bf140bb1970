"""Mixtures of experts. All experts are parameters, but only the chosen ones run."""

from math import prod

from graphkit.ir import Node, Shape, Value, dtypes
from graphkit.ops import Cost, Factors, Operator, check_rank
from graphkit.symbolic import Dim, minimum, total

from . import microsoft

_ACTIVATIONS = {"relu": "Relu", "relu2": "Relu", "gelu": "Gelu", "geglu": "Gelu", "silu": "Swish", "swiglu": "Swish"}


@microsoft("MoE")
class MoE(Operator):
    matrices, biases = (2, 4, 6), (3, 5, 7)

    def shape(self, node: Node) -> Shape:
        return node.inputs[0].shape

    def per_expert(self, node: Node, index: int) -> Dim:
        """The elements of one expert's matrix or bias."""
        return prod(node.inputs[index].shape[1:]) if node.input(index) else 0

    def experts(self, node: Node) -> Dim:
        return node.inputs[self.matrices[0]].shape[0]

    def inactive_parameters(self, node: Node) -> Dim:
        """The matrices and biases of all but the k experts that a token is sent to."""
        unused = self.experts(node) - minimum(self.experts(node), node.attrs.get("k", 1))
        return unused * total(self.per_expert(node, index) for index in (*self.matrices, *self.biases))

    def traffic(self, node: Node) -> Dim:
        """It reads only the experts that can be chosen: k for each token, until all are in use."""
        experts = self.experts(node)
        used = minimum(experts, prod(node.inputs[0].shape[:-1]) * node.attrs.get("k", 1))
        by_expert = [value for index, value in enumerate(node.inputs) if value and self.is_by_expert(node, index)]
        return super().traffic(node) - (experts - used) * total(value.nbytes // experts for value in by_expert)

    def is_by_expert(self, node: Node, index: int) -> bool:
        """Whether this input holds one slice for each expert."""
        return index >= 2 and node.inputs[index].shape[:1] == (self.experts(node),)

    def cost(self, node: Node) -> Cost:
        """Each row goes through the matrices of k experts. The router's own MatMul is another node."""
        *leading, width = check_rank(node.inputs[0], 2, 3)
        rows, k = prod(leading), node.attrs.get("k", 1)
        sizes = [self.per_expert(node, index) for index in self.matrices]
        inner = sizes[1] // width
        is_gated = bool(node.input(self.matrices[2])) or sizes[0] != sizes[1]
        steps = total(self.per_expert(node, index) for index in self.biases) + inner * is_gated + 2 * width
        other: list[Factors] = [
            {"router's scores": node.inputs[1].size, "FLOPs per score": 5},
            {"rows": rows, "k": k, "biases, gate and weighted sum": steps},
        ]
        activation = _ACTIVATIONS.get(node.attrs.get("activation_type", "relu"))
        activations = {activation: rows * k * inner} if activation else None
        return Cost({"rows": rows, "k": k, "an expert's weights": total(sizes)}, other, activations)


@microsoft("QMoE")
class QMoE(MoE):
    matrices, biases = (2, 5, 8), (4, 7, 10)
    settings = (3, 6, 9, 11, 12, 13, *range(15, 21))

    def per_expert(self, node: Node, index: int) -> Dim:
        elements, attrs = super().per_expert(node, index), node.attrs
        if index not in self.matrices or node.input(index).dtype != dtypes.UINT8:
            return elements
        own = f"fc{self.matrices.index(index) + 1}_expert_weight_bits"
        return elements * 8 // attrs.get(own, attrs.get("expert_weight_bits", 4))

    def parameters(self, node: Node, index: int, stored: Value) -> Dim:
        if index in self.matrices:
            return node.inputs[index].shape[0] * self.per_expert(node, index)
        return super().parameters(node, index, stored)
