"""Attention that holds its projection to queries, keys and values, unlike the standard's of that name."""

from collections.abc import Sequence
from types import MappingProxyType

from onnx import FunctionProto

from graphkit.errors import Unsupported
from graphkit.ir import Node, Shape
from graphkit.ops import Cost, check_rank, equate
from graphkit.ops.builder import Builder, Traced, constant, decomposed, number, padded, plus, refuse
from graphkit.ops.standard.attention import Heads, rotary_flops
from graphkit.symbolic import Dim

from . import microsoft
from .attending import AttentionBase
from .heads import to_heads
from .matmul import integer_product


@microsoft("Attention")
class Attention(AttentionBase):
    observes: Sequence[int] = (6,)
    past_input, most_inputs = 4, 7

    @property
    def multiplies(self) -> Sequence[int]:
        return (1,)

    def weight_macs(self, node: Node) -> Dim:
        q = self.operands(node)[0]
        return q.batch * q.length * node.inputs[1].size

    def operands(self, node: Node) -> tuple[Heads, Heads, Heads]:
        (batch, length, width), (inner, columns) = check_rank(node.inputs[0], 3), check_rank(node.inputs[1], 2)
        equate(width, inner, "the inner sizes")
        heads, widths = node.attrs["num_heads"], node.attrs.get("qkv_hidden_sizes") or [columns // 3] * 3
        q, k, v = (Heads(batch, heads, length, each // heads) for each in widths)
        equate(heads * (2 * q.size + v.size), columns, "the widths of the heads and of the weight")
        return q, k, v

    def past(self, node: Node) -> Heads | None:
        past = node.input(self.past_input)
        return Heads(*check_rank(past, 5)[1:]) if past else None

    def is_buffered(self, node: Node) -> bool:
        return bool(node.attrs.get("past_present_share_buffer")) and super().is_buffered(node)

    def shape(self, node: Node) -> list[Shape]:
        q, k, v = self.operands(node)
        return [(q.batch, q.length, v.heads * v.size), (2, *k._replace(length=self.lengths(node, k)[1]))]

    def cost(self, node: Node) -> Cost:
        """The projection to queries, keys and values; then each query times every key, cached ones included."""
        (macs, other), q = self.counts(node), self.operands(node)[0]
        rows, (inner, columns) = q.batch * q.length, node.inputs[1].shape
        if node.input(self.bias):
            other.append({"rows": rows, "|bias|": columns})
        if node.attrs.get("do_rotary"):
            other.append(rotary_flops(2 * rows * q.heads * (node.attrs.get("rotary_embedding_dim") or q.size)))
        return Cost([{"rows": rows, "K": inner, "N": columns}, *macs], other)

    def projected(self, op: Builder, node: Node, inputs: tuple[Traced, ...]) -> Traced:
        return plus(op, op.MatMul(inputs[0], inputs[1]), inputs[2])

    def decompose(self, node: Node) -> FunctionProto:
        refuse(node, attributes={"do_rotary": "a rotary embedding without tables"})
        operands, heads = self.operands(node), node.attrs["num_heads"]

        def body(op: Builder, *inputs: Traced) -> Traced:
            inputs = (*padded(inputs, self.most_inputs), None)
            past = inputs[self.past_input]
            widths = [heads * number(each.size, "the head size") for each in operands]
            parts = op.Split(self.projected(op, node, inputs), widths, axis=-1, _outputs=3)
            new = [to_heads(op, part, heads, each.size) for part, each in zip(parts, operands, strict=True)]
            pasts = [] if past is None else [op.Gather(past, constant(op, index)) for index in (0, 1)]
            y, k, v, _ = self.attend(op, node, inputs, new, pasts)
            return y, op.Concat(op.Unsqueeze(k, [0]), op.Unsqueeze(v, [0]), axis=0) if any(node.outputs[1:]) else None

        return decomposed(node, body)


@microsoft("DecoderMaskedSelfAttention")
class DecoderMaskedSelfAttention(Attention):
    """One step of a beam search."""

    lacks = ("decompose",)

    def decompose(self, node: Node) -> FunctionProto:
        raise Unsupported("the layout of its cache depends on the device")


@microsoft("QAttention")
class QAttention(Attention):
    zero_points = MappingProxyType({1: (7, -1)})
    quantized = (1,)
    settings = (3, 4, 6, 7)
    observes = ()
    mask, past_input, most_inputs = 5, 8, 9
    score_bias = past_length = 9  # it has neither

    def dtype(self, node: Node) -> int:
        return node.inputs[2].dtype

    def projected(self, op: Builder, node: Node, inputs: tuple[Traced, ...]) -> Traced:
        operands = tuple(inputs[index] for index in (0, 1, 3, 4, 6, 7, 2))
        return integer_product(op, node, operands, node.inputs[3].shape, node.inputs[4].shape)
