"""The attention of LLMs, which keeps its own KV cache."""

from onnx import FunctionProto

from graphkit.errors import Unsupported
from graphkit.ir import Node, Shape, dtypes
from graphkit.ops import Cost, Factors, Operator, check_rank, equate, scalar
from graphkit.ops.builder import (
    Builder,
    Traced,
    constant,
    converted,
    count_to,
    decomposed,
    narrowed,
    number,
    padded,
    refuse,
    scaled,
    size_of,
    type_of,
    wide_type,
    widened,
)
from graphkit.ops.standard.attention import Heads, attention_macs, rotary_flops, score_flops, split_heads
from graphkit.symbolic import Dim, maximum

from . import microsoft
from .heads import from_heads, lowest, scores_of, to_heads
from .normalization import RMS_NORM_FLOPS, rms_normalized
from .rotary import ROTARY_OPSET

_PAST_KEY, _PAST_VALUE, _LAST_POSITIONS, _TOTAL, _COS, _SIN, _POSITIONS, _BIAS, _SINK = range(3, 12)
_Q_NORM, _K_NORM, _QUERY_LENGTHS = range(14, 17)


@microsoft("GroupQueryAttention")
class GroupQueryAttention(Operator):
    settings = (_LAST_POSITIONS, _TOTAL, _COS, _SIN, _POSITIONS, 12, 13, _QUERY_LENGTHS)
    observes = (_TOTAL,)

    def dtype(self, node: Node) -> list[int]:
        dtype = node.inputs[0].dtype
        return [dtype, node.input(_PAST_KEY).dtype or dtype, node.input(_PAST_VALUE).dtype or dtype, dtype]

    def shape(self, node: Node) -> list[Shape]:
        q, total = grouped_queries(node), scalar(node.inputs[_TOTAL])
        caches = [self.present(node, index, q, total) for index in (_PAST_KEY, _PAST_VALUE)]
        return [(q.batch, q.length, q.heads * q.size), *caches, (*q[:3], total)]

    def present(self, node: Node, index: int, q: Heads, total: Dim) -> Shape:
        """The shape of a cache output. The cache input holds either the tokens so far or a larger buffer."""
        heads = node.attrs["kv_num_heads"]
        if not node.input(index):
            return q.batch, heads, total, q.size
        past = Heads(*check_rank(node.inputs[index], 4))
        size = (q.size + 1) // 2 if node.attrs.get("kv_cache_bit_width") == 4 else q.size
        return (
            equate(q.batch, past.batch, "the batch sizes of the queries and of the cache"),
            equate(heads, past.heads, "the heads of the keys and of the cache"),
            past.length if node.attrs.get("sliding_window_cache") else maximum(past.length, total),
            equate(size, past.size, "the head sizes of the queries and of the cache"),
        )

    def cost(self, node: Node) -> Cost:
        """Each query is multiplied by total_sequence_length keys and values, whatever the buffer or window size."""
        q, total, attrs = grouped_queries(node), scalar(node.inputs[_TOTAL]), node.attrs
        scores = q.batch * q.heads * q.length * total
        other: list[Factors] = [score_flops(scores, has_mask=True, has_softcap=bool(attrs.get("softcap")))]
        vectors = q.batch * q.length * (q.heads + attrs["kv_num_heads"])
        if attrs.get("do_rotary"):
            other.append(rotary_flops(vectors * 2 * node.inputs[_COS].shape[-1]))
        if node.input(_Q_NORM):
            other.append({"|Q| + |K|": vectors * q.size, "FLOPs per element": RMS_NORM_FLOPS})
        return Cost(attention_macs(*q[:3], total, q.size, q.size), other)

    def decompose(self, node: Node) -> FunctionProto:
        refuse(
            node,
            inputs={12: "a quantized cache", 13: "a quantized cache", _QUERY_LENGTHS: "padded chunks of queries"},
            attributes={"sliding_window_cache": "a cache that evicts tokens"},
        )
        if node.input(1) and node.inputs[1].shape[1] == 0:
            raise Unsupported("there is no exact decomposition for a layer that borrows the cache of another")
        opset = ROTARY_OPSET if node.attrs.get("do_rotary") else 13
        return decomposed(node, lambda op, *inputs: _Body(op, node, padded(inputs, 16)).outputs(), opset=opset)


def grouped_queries(node: Node) -> Heads:
    """The queries' sizes. Without a key input, input 0 also holds the keys and values."""
    heads, kv_heads = node.attrs["num_heads"], node.attrs["kv_num_heads"]
    equate(heads % kv_heads, 0, "the query heads are not a multiple of the key heads:")
    check_rank(node.inputs[0], 3)
    return split_heads(node.inputs[0], heads if node.input(1) else heads + 2 * kv_heads)._replace(heads=heads)


class _Body:
    """One node's decomposition. Each sample of a padded batch has a past of its own length."""

    def __init__(self, op: Builder, node: Node, inputs: tuple[Traced, ...]) -> None:
        self.op, self.node, self.attrs, self.inputs = op, node, node.attrs, inputs
        self.dtype, self.size = type_of(node.output), grouped_queries(node).size
        self.score_type = wide_type(self.dtype)
        self.heads, self.kv_heads = self.attrs["num_heads"], self.attrs["kv_num_heads"]
        self.window = self.attrs.get("local_window_size", -1)
        total = op.Cast(inputs[_TOTAL], to=dtypes.INT64)
        self.total = op.Squeeze(total) if node.inputs[_TOTAL].rank else total
        self.columns = count_to(op, self.total)
        length = size_of(op, inputs[0], 1)
        self.steps, self.is_prompt = count_to(op, length), op.Equal(length, self.total)
        self.last = op.Reshape(op.Cast(inputs[_LAST_POSITIONS], to=dtypes.INT64), [-1, 1, 1, 1])
        self.starts = op.Where(self.is_prompt, constant(op, 0), op.Sub(op.Add(self.last, constant(op, 1)), length))
        self.rows = op.Add(self.starts, op.Unsqueeze(self.steps, [1]))  # [batch, 1, length, 1]

    def outputs(self) -> tuple[Traced, ...]:
        op = self.op
        q, k, v = self.operands()
        keys, values = self.caches(k, v)
        # The queries of one group go in one matrix, so that its keys and values need not be repeated.
        scores = scores_of(op, self.node, self.regrouped(q), op.Gather(keys, self.columns, axis=2), self.size)
        scores = self.adjusted(op.Reshape(scores, [0, self.heads, -1, 0]))
        is_visible, zero = self.is_visible(), constant(op, 0, self.score_type)
        weights = self.softmax(op.Where(is_visible, scores, constant(op, lowest(self.score_type), self.score_type)))
        if self.window >= 0:  # the window of a padding token may lie past the sample's end, and hold nothing
            weights = op.Where(is_visible, weights, zero)
        weights = narrowed(op, weights, self.dtype)
        y = op.MatMul(self.regrouped(weights), op.Gather(values, self.columns, axis=2))
        y = from_heads(op, op.Reshape(y, [0, self.heads, -1, 0]))
        scores = narrowed(op, op.Where(is_visible, scores, zero), self.dtype)
        return y, keys, values, scores if self.attrs.get("qk_output") == 1 else weights

    def regrouped(self, x: Traced) -> Traced:
        return self.op.Reshape(x, [0, self.kv_heads, -1, 0])

    def operands(self) -> list[Traced]:
        op, inputs, counts = self.op, self.inputs, [self.heads, self.kv_heads, self.kv_heads]
        if inputs[1] is None:
            parts = list(op.Split(to_heads(op, inputs[0], sum(counts), self.size), counts, axis=1, _outputs=3))
        else:
            parts = [to_heads(op, x, count, self.size) for x, count in zip(inputs, counts, strict=False)]
        if inputs[_Q_NORM] is not None:
            parts[:2] = self.normalized(parts[0], "q", _Q_NORM), self.normalized(parts[1], "k", _K_NORM)
        if self.attrs.get("do_rotary"):
            tables = inputs[_COS], inputs[_SIN], self.positions()
            width = 2 * number(self.node.inputs[_COS].shape[-1], "the width of the rotary tables")
            options = {"interleaved": self.attrs.get("rotary_interleaved", 0), "rotary_embedding_dim": width}
            parts[:2] = (op.RotaryEmbedding(part, *tables, **options) for part in parts[:2])
        return parts

    def normalized(self, x: Traced, name: str, scale: int) -> Traced:
        epsilon = self.attrs.get(f"{name}_norm_epsilon", self.attrs.get("qk_norm_epsilon", 1e-6))
        y = rms_normalized(self.op, x, self.dtype, epsilon, [-1])[0]
        return self.op.Mul(converted(self.op, y, dtypes.FLOAT, self.dtype), self.inputs[scale])

    def positions(self) -> Traced:
        op, given = self.op, self.inputs[_POSITIONS]
        if given is None:
            return op.Squeeze(self.rows, [1, 3])
        first = op.Gather(op.Reshape(given, [-1]), [0])
        return op.Where(self.is_prompt, op.Add(op.Squeeze(self.rows, [1, 3]), first), given)

    def caches(self, k: Traced, v: Traced) -> list[Traced]:
        """Build the new caches: each sample's cached tokens, then its new tokens, then zeros."""
        op, pasts = self.op, self.inputs[_PAST_KEY : _PAST_VALUE + 1]
        if pasts[0] is None:
            pasts = (op.Slice(k, [0], [0], [2]),) * 2
        before = size_of(op, pasts[0], 2)
        after = op.Max(before, self.total)
        pads = op.Mul(op.Sub(after, before), [0, 0, 0, 0, 0, 0, 1, 0])
        is_past = op.Less(op.Unsqueeze(count_to(op, after), [1]), self.starts)
        places, zero = op.Expand(self.rows, op.Shape(k)), constant(op, 0, self.dtype)
        return [
            op.ScatterElements(op.Where(is_past, op.Pad(past, pads), zero), places, new, axis=2)
            for past, new in zip(pasts, (k, v), strict=True)
        ]

    def adjusted(self, scores: Traced) -> Traced:
        op, cap, bias = self.op, self.attrs.get("softcap"), self.inputs[_BIAS]
        if cap:
            scores = scaled(op, op.Tanh(scaled(op, scores, 1 / cap, self.score_type)), cap, self.score_type)
        return (
            scores if bias is None else op.Add(scores, widened(op, op.Gather(bias, self.columns, axis=3), self.dtype))
        )

    def is_visible(self) -> Traced:
        op = self.op
        last = op.Min(self.rows, self.last) if self.attrs.get("causal", 1) else self.last
        is_visible = op.LessOrEqual(self.columns, last)
        if self.window < 0:
            return is_visible
        return op.And(is_visible, op.Greater(self.columns, op.Sub(self.rows, constant(op, self.window))))

    def softmax(self, scores: Traced) -> Traced:
        """An attention sink is an extra score that takes part in the softmax but has no value."""
        op, sink = self.op, self.inputs[_SINK]
        if sink is None and self.attrs.get("smooth_softmax") != 1:
            return op.Softmax(scores, axis=-1)
        sink = constant(op, 0, self.score_type) if sink is None else op.Unsqueeze(widened(op, sink, self.dtype), [1, 2])
        column = op.Expand(sink, op.Shape(op.Slice(scores, [0], [1], [3])))
        return op.Gather(op.Softmax(op.Concat(scores, column, axis=3), axis=-1), self.columns, axis=3)
