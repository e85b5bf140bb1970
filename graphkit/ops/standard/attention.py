"""Attention: two matrix products around a softmax. Masks, windows and padding do not reduce a count."""

from math import prod
from typing import NamedTuple

from graphkit.errors import ShapeError
from graphkit.ir import Node, Shape, Value, dtypes
from graphkit.ops import Context, Cost, Factors, Operator, broadcast, check_rank, equate, op
from graphkit.ops.shapes import check_multiple, check_shape
from graphkit.symbolic import Dim


def attention_macs(batch: Dim, heads: Dim, q_len: Dim, kv_len: Dim, qk_size: Dim, v_size: Dim) -> Factors:
    """The MACs of both products. `heads` counts the query heads, and `kv_len` includes the cached tokens."""
    return {"batch": batch, "q_heads": heads, "q_len": q_len, "kv_len": kv_len, "qk_size + v_size": qk_size + v_size}


def score_flops(scores: Dim, *, has_mask: bool = False, has_softcap: bool = False) -> Factors:
    """Each score is scaled (1), capped (3), masked (1) and goes through the softmax (5)."""
    return {"scores": scores, "FLOPs per score": 6 + has_mask + 3 * has_softcap}


def attention_cost(
    batch: Dim,
    heads: Dim,
    q_len: Dim,
    kv_len: Dim,
    qk_size: Dim,
    v_size: Dim,
    *,
    has_mask: bool = False,
    has_softcap: bool = False,
) -> Cost:
    """The cost of attention in any spelling. Causality and a bias count as a mask."""
    other = score_flops(batch * heads * q_len * kv_len, has_mask=has_mask, has_softcap=has_softcap)
    return Cost(attention_macs(batch, heads, q_len, kv_len, qk_size, v_size), other)


def rotary_flops(rotated: Dim) -> Factors:
    """Each rotated element takes two products and a sum."""
    return {"rotated elements": rotated, "FLOPs per element": 3}


class Heads(NamedTuple):
    batch: Dim
    heads: Dim
    length: Dim
    size: Dim


def split_heads(value: Value, heads: int | None) -> Heads:
    """A tensor of shape [batch, heads, length, size] or [batch, length, heads * size]."""
    shape = check_rank(value, 3, 4)
    if len(shape) == 4:
        return Heads(*shape)
    if not heads:
        raise ShapeError(f"{value.name!r} has rank 3, so the number of heads must be given")
    check_multiple(shape[2], heads, f"the width of {value.name!r}")
    return Heads(shape[0], heads, shape[1], shape[2] // heads)


@op("Attention")
class Attention(Operator):
    def operands(self, node: Node) -> tuple[Heads, Heads, Heads]:
        """The queries, and the keys and values with their past."""
        q = split_heads(node.inputs[0], node.attrs.get("q_num_heads"))
        k, v = (split_heads(value, node.attrs.get("kv_num_heads")) for value in node.inputs[1:3])
        (batch,) = broadcast((q.batch,), (k.batch,), (v.batch,))
        size = equate(q.size, k.size, "the head sizes of queries and keys")
        length = equate(k.length, v.length, "the lengths of keys and values")
        equate(k.heads, v.heads, "the heads of keys and values")
        check_multiple(q.heads, k.heads, "the number of query heads")
        if node.input(4) and node.input(5):
            past_key, past_value = (Heads(*check_rank(value, 4)) for value in node.inputs[4:6])
            equate(past_key.size, size, "the head sizes of past and new keys")
            equate(past_value.size, v.size, "the head sizes of past and new values")
            equate(past_key.heads, k.heads, "the heads of past and new keys")
            length += equate(past_key.length, past_value.length, "the lengths of past keys and values")
        return q._replace(batch=batch, size=size), k._replace(length=length), v._replace(length=length)

    def dtype(self, node: Node) -> list[int]:
        q, k, v = (value.dtype for value in node.inputs[:3])
        return [q, k, v, q]

    def shape(self, node: Node) -> list[Shape]:
        q, k, v = self.operands(node)
        if (mask := node.input(3)).dims:  # its last axis may be short, and is then padded
            check_shape(mask, (*q[:3], mask.dims[-1]), may_stretch=True)
        y = (*q[:3], v.size) if node.inputs[0].rank == 4 else (q.batch, q.length, q.heads * v.size)
        return [y, k, v, (*q[:3], k.length)]

    def cost(self, node: Node) -> Cost:
        """Each query is multiplied by every key, cached ones included, and each score by one value."""
        q, k, v = self.operands(node)
        attrs = node.attrs
        has_window = max(attrs.get("left_window_size", -1), attrs.get("right_window_size", -1)) >= 0
        has_mask = bool(node.input(3) or node.input(6) or attrs.get("is_causal") or has_window)
        return attention_cost(
            *q[:3], k.length, q.size, v.size, has_mask=has_mask, has_softcap=bool(attrs.get("softcap"))
        )


@op("RotaryEmbedding")
class RotaryEmbedding(Operator):
    has_macs = False
    settings = (1, 2, 3)

    def shape(self, node: Node) -> Shape:
        return node.inputs[0].shape

    def cost(self, node: Node) -> Cost:
        """Two products and a sum for each element that is rotated."""
        x = split_heads(node.inputs[0], node.attrs.get("num_heads"))
        return Cost(other=rotary_flops(prod(x[:3]) * (node.attrs.get("rotary_embedding_dim") or x.size)))


@op("FlexAttention", domain="ai.onnx.preview")
class FlexAttention(Attention):
    def infer(self, node: Node, context: Context) -> None:
        """Each body that modifies the scores runs once, on all of them."""
        super().infer(node, context)
        for body in node.bodies.values():
            (scores,) = body.inputs
            scores.forget()
            scores.dtype, scores.dims = node.attrs.get("softmax_precision") or dtypes.FLOAT, self.shape(node)[3]
            context.set_runs(body, 1)
            context.infer_body(body, is_certain=True)
