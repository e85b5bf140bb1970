"""What Attention and MultiHeadAttention share: a past, masks of many forms, and the two products."""

from graphkit.ir import Node, dtypes
from graphkit.ops import Factors, Operator, equate, scalar
from graphkit.ops.builder import (
    Builder,
    Traced,
    constant,
    count_to,
    narrowed,
    plus,
    size_of,
    type_of,
    wide_type,
    widened,
)
from graphkit.ops.standard.attention import Heads, attention_macs, score_flops
from graphkit.symbolic import Dim

from .heads import from_heads, lowest, padding_mask, scores_of, spans_mask


class AttentionBase(Operator):
    """Subclasses set the attributes below to the positions of those inputs."""

    bias, mask, score_bias, past_length = 2, 3, 5, 6

    def operands(self, node: Node) -> tuple[Heads, Heads, Heads]:
        """The queries, and the new keys and values."""
        raise NotImplementedError

    def past(self, node: Node) -> Heads | None:
        """The past keys, or the buffer that holds them."""
        raise NotImplementedError

    def is_buffered(self, node: Node) -> bool:
        return bool(node.input(self.past_length)) and self.past(node) is not None

    def lengths(self, node: Node, k: Heads) -> tuple[Dim, Dim]:
        """The tokens that are attended to, and the length of the cache that is given back."""
        past = self.past(node)
        if past is None:
            return k.length, k.length
        equate(past.heads, k.heads, "the heads of past and new keys")
        equate(past.size, k.size, "the head sizes of past and new keys")
        if self.is_buffered(node):
            return scalar(node.inputs[self.past_length]) + k.length, past.length
        return past.length + k.length, past.length + k.length

    def counts(self, node: Node) -> tuple[list[Factors], list[Factors]]:
        """The MACs and the other FLOPs of attention itself."""
        q, k, v = self.operands(node)
        length = self.lengths(node, k)[0]
        has_mask = bool(node.input(self.mask) or node.input(self.score_bias) or node.attrs.get("unidirectional"))
        other = score_flops(q.batch * q.heads * q.length * length, has_mask=has_mask)
        return [attention_macs(*q[:3], length, q.size, v.size)], [other]

    def attend(
        self, op: Builder, node: Node, inputs: tuple[Traced, ...], new: list[Traced], pasts: list[Traced]
    ) -> tuple[Traced, Traced, Traced, Traced]:
        """From the `new` queries, keys and values: the output, the keys and values to keep, and the scores."""
        q, *fresh = new
        seen = kept = fresh
        start = constant(op, 0)
        if pasts and self.is_buffered(node):
            start = op.Cast(op.Squeeze(inputs[self.past_length]), to=dtypes.INT64)
            used = count_to(op, start)
            seen = [op.Concat(op.Gather(a, used, axis=2), b, axis=2) for a, b in zip(pasts, fresh, strict=True)]
            places = op.Unsqueeze(op.Add(count_to(op, size_of(op, fresh[0], 2)), start), [1])
            kept = [
                op.ScatterElements(a, op.Expand(places, op.Shape(b)), b, axis=2)
                for a, b in zip(pasts, fresh, strict=True)
            ]
        elif pasts:
            start = size_of(op, pasts[0], 2)
            seen = kept = [op.Concat(a, b, axis=2) for a, b in zip(pasts, fresh, strict=True)]
        dtype, scores = type_of(node.output), scores_of(op, node, q, seen[0], self.operands(node)[0].size)
        scores = plus(op, scores, widened(op, inputs[self.score_bias], dtype))
        scores = self.masked(op, node, scores, inputs[self.mask], start)
        weights = narrowed(op, op.Softmax(scores, axis=-1), dtype)
        return from_heads(op, op.MatMul(weights, seen[1])), kept[0], kept[1], narrowed(op, scores, dtype)

    def masked(self, op: Builder, node: Node, scores: Traced, mask: Traced, start: Traced) -> Traced:
        """Apply the padding and causal masks. Padding adds a finite penalty, so a fully masked row gives no NaN."""
        dtype, is_causal = wide_type(type_of(node.output)), node.attrs.get("unidirectional")
        if mask is None and not is_causal:
            return scores
        q, k, _ = self.operands(node)
        columns = count_to(op, size_of(op, scores, 3))
        rows = op.Add(count_to(op, size_of(op, scores, 2)), start)
        penalty = constant(op, max(node.attrs.get("mask_filter_value", -10000.0), lowest(dtype)), dtype)
        offsets = constant(op, 0, dtype)
        if mask is not None:
            given = node.inputs[self.mask]
            if given.rank == 1 and given.size != q.batch:
                is_key = spans_mask(op, mask, size_of(op, scores, 0), columns)
            else:
                is_key = padding_mask(op, node, self.mask, mask, rows, columns)
            offsets = op.Where(is_key, offsets, penalty)
        if is_causal:
            is_earlier = op.LessOrEqual(columns, op.Unsqueeze(rows, [1]))
            if q.length != k.length:  # the last query sees every key, however many there are
                is_earlier = op.Or(is_earlier, op.Unsqueeze(op.Equal(rows, op.Gather(rows, [-1])), [1]))
            offsets = op.Where(is_earlier, offsets, constant(op, lowest(dtype), dtype))
        return op.Add(scores, offsets)
