"""Weights of a few bits each, with a scale for every block: the matrices and embeddings of int4 LLMs."""

from graphkit.ir import Node, Shape, Value, dtypes
from graphkit.ops import Cost, Operator, equate, replaced
from graphkit.symbolic import Dim, total

from . import microsoft


@microsoft("MatMulNBits")
class MatMulNBits(Operator):
    settings = (2, 3, 4)

    def shape(self, node: Node) -> Shape:
        a = node.inputs[0].shape
        equate(a[-1], node.attrs["K"], "the inner sizes")
        return replaced(a, -1, node.attrs["N"])

    def cost(self, node: Node) -> Cost:
        """Every output element is a dot product of length K, plus its bias."""
        outputs = node.output.size
        return Cost({"|Y|": outputs, "K": node.attrs["K"]}, {"|Y|": outputs} if node.input(5) else 0)

    def parameters(self, node: Node, index: int, stored: Value) -> Dim:
        return node.attrs["K"] * node.attrs["N"] if index == 1 else super().parameters(node, index, stored)


@microsoft("GatherBlockQuantized")
class GatherBlockQuantized(Operator):
    settings = (1, 2, 3)

    def dtype(self, node: Node) -> int:
        return node.inputs[2].dtype

    def per_element(self, node: Node) -> int:
        return 8 // node.attrs.get("bits", 4) if node.inputs[0].dtype == dtypes.UINT8 else 1

    def shape(self, node: Node) -> Shape:
        table = node.inputs[0].shape
        table = replaced(table, -1, table[-1] * self.per_element(node))
        return replaced(table, node.attrs.get("gather_axis", 0), *node.inputs[1].shape)

    def cost(self, node: Node) -> Cost:
        """A scale and a shift per element that it takes."""
        return Cost(other={"|Y|": node.output.size, "FLOPs per element": 2})

    def parameters(self, node: Node, index: int, stored: Value) -> Dim:
        return stored.size * self.per_element(node)
