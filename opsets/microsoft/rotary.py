"""Rotary position embeddings. They become the standard's operator, whose tables are not counted as parameters."""

from math import prod

from onnx import FunctionProto

from graphkit.errors import Unsupported
from graphkit.ir import Node, Shape
from graphkit.ops import Cost, Operator
from graphkit.ops.builder import Builder, Traced, count_to, decomposed, number, size_of
from graphkit.ops.standard.attention import Heads, rotary_flops, split_heads
from graphkit.symbolic import Dim

from . import microsoft

ROTARY_OPSET = 23


@microsoft("MRotaryEmbedding")  # with three positions for each token
class Rotation(Operator):
    settings = (1, 2, 3)

    def rotated(self, node: Node) -> Dim:
        """How many elements of each head are rotated."""
        return node.attrs.get("rotary_embedding_dim") or 2 * node.inputs[2].shape[-1]

    def heads(self, node: Node) -> Heads:
        x = node.inputs[0]
        return split_heads(x, node.attrs.get("num_heads") or number(x.shape[-1] // self.rotated(node), "the heads"))

    def shape(self, node: Node) -> Shape:
        return node.inputs[0].shape

    def cost(self, node: Node) -> Cost:
        """Two products and a sum for each element that is rotated."""
        if not node.attrs.get("rotary_embedding_dim"):
            return Cost(other=rotary_flops(node.output.size))
        return Cost(other=rotary_flops(prod(self.heads(node)[:3]) * self.rotated(node)))


@microsoft("RotaryEmbedding")
class RotaryEmbedding(Rotation):
    def decompose(self, node: Node) -> FunctionProto:
        attrs, is_split = node.attrs, node.inputs[0].rank == 4
        table_width = node.inputs[2].shape[-1]
        if isinstance(table_width, int) and 2 * table_width != self.rotated(node):
            raise Unsupported("its tables are not half as wide as rotary_embedding_dim")

        def body(op: Builder, x: Traced, positions: Traced, cos: Traced, sin: Traced) -> Traced:
            if node.inputs[1].rank < 2:  # the position of the first token
                positions = op.Add(positions, count_to(op, size_of(op, x, 2 if is_split else 1)))
                positions = op.Expand(positions, op.Concat(op.Shape(x, end=1), [1], axis=0))
            return op.RotaryEmbedding(
                *(x, cos, sin, positions),
                interleaved=attrs.get("interleaved", 0),
                num_heads=0 if is_split else self.heads(node).heads,
                rotary_embedding_dim=attrs.get("rotary_embedding_dim", 0),
            )

        return decomposed(node, body, opset=ROTARY_OPSET)
