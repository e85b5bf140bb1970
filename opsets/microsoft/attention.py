"""Attention with and without its projection. Neither is the standard's operator of that name."""

from collections.abc import Sequence

from onnx import FunctionProto

from graphkit.errors import Unsupported
from graphkit.ir import Node, Shape, Value, dtypes
from graphkit.ops import Cost, Factors, Operator, check_rank, equate, scalar
from graphkit.ops.standard.attention import Heads, attention_macs, rotary_flops, score_flops, split_heads
from graphkit.symbolic import Dim

from . import microsoft
from .heads import from_heads, lowest, padding_mask, scores_of, spans_mask, swapped, to_heads
from .tracing import Builder, Traced, constant, count_to, decomposed, number, padded, plus, refuse, size_of, type_of


class Attending(Operator):
    """What the two share. The numbers are the positions of inputs."""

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
        scores = plus(op, scores_of(op, node, q, seen[0], self.operands(node)[0].size), inputs[self.score_bias])
        scores = self.masked(op, node, scores, inputs[self.mask], start)
        return from_heads(op, op.MatMul(op.Softmax(scores, axis=-1), seen[1])), kept[0], kept[1], scores

    def masked(self, op: Builder, node: Node, scores: Traced, mask: Traced, start: Traced) -> Traced:
        """Padding only adds a penalty, so a row that is masked throughout still has a result."""
        dtype, is_causal = type_of(node.output), node.attrs.get("unidirectional")
        if mask is None and not is_causal:
            return scores
        columns = count_to(op, size_of(op, scores, 3))
        rows = op.Add(count_to(op, size_of(op, scores, 2)), start)
        penalty = constant(op, max(node.attrs.get("mask_filter_value", -10000.0), lowest(dtype)), dtype)
        offsets = constant(op, 0, dtype)
        if mask is not None:
            given: Value = node.inputs[self.mask]
            if given.rank == 1 and given.size != self.operands(node)[0].batch:
                is_key = spans_mask(op, mask, size_of(op, scores, 0), columns)
            else:
                is_key = padding_mask(op, node, self.mask, mask, rows, columns)
            offsets = op.Where(is_key, offsets, penalty)
        if is_causal:
            is_earlier = op.LessOrEqual(columns, op.Unsqueeze(rows, [1]))
            offsets = op.Where(is_earlier, offsets, constant(op, lowest(dtype), dtype))
        return op.Add(scores, offsets)


@microsoft("Attention")
class Attention(Attending):
    observes: Sequence[int] = (6,)
    past_input = 4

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
        """The projection to queries, keys and values; then each query meets every key, past included."""
        (macs, other), q = self.counts(node), self.operands(node)[0]
        rows, (inner, columns) = q.batch * q.length, node.inputs[1].shape
        if node.input(self.bias):
            other.append({"rows": rows, "|bias|": columns})
        if node.attrs.get("do_rotary"):
            other.append(rotary_flops(2 * rows * q.heads * (node.attrs.get("rotary_embedding_dim") or q.size)))
        return Cost([{"rows": rows, "K": inner, "N": columns}, *macs], other)

    def decompose(self, node: Node) -> FunctionProto:
        refuse(node, attributes={"do_rotary": "a rotary embedding without tables"})
        operands, heads = self.operands(node), node.attrs["num_heads"]

        def body(op: Builder, *inputs: Traced) -> Traced:
            x, weight, bias, _, past, *_ = inputs = padded(inputs, 7)
            widths = [heads * number(each.size, "the head size") for each in operands]
            parts = op.Split(plus(op, op.MatMul(x, weight), bias), widths, axis=-1, _outputs=3)
            new = [to_heads(op, part, heads, each.size) for part, each in zip(parts, operands, strict=True)]
            pasts = [] if past is None else [op.Gather(past, constant(op, index)) for index in (0, 1)]
            y, k, v, _ = self.attend(op, node, inputs, new, pasts)
            return y, op.Concat(op.Unsqueeze(k, [0]), op.Unsqueeze(v, [0]), axis=0) if any(node.outputs[1:]) else None

        return decomposed(node, body)


@microsoft("QAttention")
class QAttention(Attention):
    quantized = (1,)
    settings = (3, 4, 6, 7)
    observes = ()
    mask, past_input = 5, 8
    score_bias = past_length = 9  # it has neither

    def dtype(self, node: Node) -> int:
        return node.inputs[2].dtype

    def decompose(self, node: Node) -> FunctionProto:
        return Operator.decompose(self, node)


@microsoft("MultiHeadAttention")
class MultiHeadAttention(Attending):
    observes = (8,)
    bias, mask, score_bias, past_length = 3, 4, 5, 8
    past_key = 6

    def operands(self, node: Node) -> tuple[Heads, Heads, Heads]:
        query, key, value = node.inputs_padded(3)
        heads = node.attrs["num_heads"]
        q = _unpacked(query, heads, 3)
        k = _unpacked(key, heads, 2) if key else q
        v = split_heads(value, heads) if value else k
        size = equate(q.size, k.size, "the head sizes of queries and keys")
        length = equate(k.length, v.length, "the lengths of keys and values")
        return q._replace(size=size), k._replace(length=length, size=size), v._replace(length=length)

    def past(self, node: Node) -> Heads | None:
        past = node.input(self.past_key)
        return Heads(*check_rank(past, 4)) if past else None

    def shape(self, node: Node) -> list[Shape]:
        q, k, v = self.operands(node)
        attended, kept = self.lengths(node, k)
        y = (q.batch, q.length, v.heads * v.size)
        return [y, k._replace(length=kept), v._replace(length=kept), (*q[:3], attended)]

    def cost(self, node: Node) -> Cost:
        """Each query meets every key, past included, and each score then weighs one value."""
        macs, other = self.counts(node)
        if node.input(self.bias):
            biased = self.operands(node)[: 1 if _is_projected_already(node) else 3]
            other += [each._asdict() for each in biased]
        return Cost(macs, other)

    def decompose(self, node: Node) -> FunctionProto:
        refuse(node, inputs={9: "the cache indirection of a beam search"})
        operands, heads = self.operands(node), node.attrs["num_heads"]

        def body(op: Builder, *inputs: Traced) -> Traced:
            *new, bias, _, _, past_key, past_value, _ = inputs = padded(inputs, 9)
            if bias is not None:
                widths = [heads * number(each.size, "the head size") for each in operands]
                biases = op.Split(bias, widths, _outputs=3)
            for index, each in enumerate(operands):
                source = max(at for at in range(index + 1) if inputs[at] is not None)
                rank = node.inputs[source].rank
                if rank == 5:
                    new[index] = swapped(op, op.Gather(inputs[source], constant(op, index - source), axis=3))
                elif rank == 3:
                    new[index] = to_heads(op, inputs[source], heads, each.size)
                if bias is not None and rank != 4:
                    new[index] = op.Add(new[index], op.Reshape(biases[index], [heads, 1, -1]))
            return self.attend(op, node, inputs, new, [] if past_key is None else [past_key, past_value])

        return decomposed(node, body)


@microsoft("DecoderMaskedMultiHeadAttention")
class DecoderMaskedMultiHeadAttention(MultiHeadAttention):
    """One step of a beam search, with MultiHeadAttention's inputs in another order."""

    observes = (7,)
    mask, score_bias, past_key, past_length, bias = 3, 4, 5, 7, 10

    def operands(self, node: Node) -> tuple[Heads, Heads, Heads]:
        if node.input(1):
            return super().operands(node)
        q = split_heads(node.inputs[0], 3 * node.attrs["num_heads"])._replace(heads=node.attrs["num_heads"])
        return q, q, q

    def past(self, node: Node) -> Heads | None:
        return None if _is_projected_already(node) else super().past(node)

    def decompose(self, node: Node) -> FunctionProto:
        raise Unsupported("the layout of its cache depends on the device")


def _unpacked(value: Value, heads: int, parts: int) -> Heads:
    """Also for [batch, length, heads, parts, size]."""
    if value.rank != 5:
        return split_heads(value, heads)
    batch, length, found_heads, found_parts, size = value.shape
    equate(found_parts, parts, f"the parts that are packed in {value.name!r}:")
    return Heads(batch, equate(found_heads, heads, "the heads"), length, size)


def _is_projected_already(node: Node) -> bool:
    """Keys and values that come split into heads are a cache, which has its bias."""
    return bool(node.input(1)) and node.inputs[1].rank == 4
