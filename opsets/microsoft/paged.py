"""Attention for servers: over a paged cache that many requests share, or over a block-sparse pattern."""

from graphkit.errors import Unknown
from graphkit.ir import Node, Shape, Value, dtypes
from graphkit.ops import Cost, Factors, Operator, check_rank, data_size, elements, equate, scalar
from graphkit.ops.standard.attention import Heads, attention_macs, rotary_flops, score_flops
from graphkit.symbolic import Dim, minimum, total

from . import microsoft
from .group_query import grouped_queries
from .normalization import RMS_NORM_FLOPS

_KEY_CACHE, _VALUE_CACHE, _OFFSETS, _PAST_LENGTHS, _BLOCK_TABLE, _COS = range(3, 9)
_Q_NORM = 12


@microsoft("PagedAttention")
class PagedAttention(Operator):
    """The new tokens of all requests lie in one axis. Each request has its own numbers of new and cached tokens."""

    settings = (*range(_OFFSETS, 11), 14, 15, 16)
    observes = (_OFFSETS, _PAST_LENGTHS)

    def head_sizes(self, node: Node) -> tuple[Dim, Dim]:
        """The size of a query's head, and of a value's. Without a key input, input 0 also holds keys and values."""
        heads = node.attrs["num_heads"] + (0 if node.input(1) else 2 * node.attrs["kv_num_heads"])
        width = check_rank(node.inputs[0], 2)[1]
        equate(width % heads, 0, "the width is not a multiple of the heads: the remainders")
        return width // heads, node.attrs.get("v_head_size") or width // heads

    def dtype(self, node: Node) -> list[int]:
        return [node.input(index).dtype for index in (0, _KEY_CACHE, _VALUE_CACHE)]

    def shape(self, node: Node) -> list[Shape | None]:
        y = node.inputs[0].shape[0], node.attrs["num_heads"] * self.head_sizes(node)[1]
        return [y, node.input(_KEY_CACHE).dims, node.input(_VALUE_CACHE).dims]

    def requests(self, node: Node) -> list[tuple[Dim, Dim]] | None:
        """The new tokens of each request, and the tokens that it attends to. None if the batch size is open."""
        try:
            pasts = elements(node.inputs[_PAST_LENGTHS])
            tokens, between = node.inputs[0].shape[0], elements(node.inputs[_OFFSETS])[1:-1]
        except Unknown:
            return None
        offsets = [0, *(minimum(offset, tokens) for offset in between), tokens]
        return [
            (end - start, past + end - start) for start, end, past in zip(offsets, offsets[1:], pasts, strict=False)
        ]

    def longest_context(self, node: Node) -> Dim:
        return check_rank(node.inputs[_BLOCK_TABLE], 2)[1] * check_rank(node.inputs[_KEY_CACHE], 4)[1]

    def cost(self, node: Node) -> Cost:
        """Each query is multiplied by every key and value of its own request, cached ones included."""
        (qk_size, v_size), attrs, tokens = self.head_sizes(node), node.attrs, node.inputs[0].shape[0]
        if (requests := self.requests(node)) is None:
            pairs = data_size("query_key_pairs", tokens * self.longest_context(node))
        else:
            pairs = total(new * attended for new, attended in requests)
        heads = attrs["num_heads"]
        other: list[Factors] = [score_flops(heads * pairs, has_mask=True, has_softcap=bool(attrs.get("softcap")))]
        vectors = tokens * (heads + attrs["kv_num_heads"])
        if attrs.get("do_rotary"):
            other.append(rotary_flops(vectors * 2 * node.inputs[_COS].shape[-1]))
        if node.input(_Q_NORM):
            other.append({"|Q| + |K|": vectors * qk_size, "FLOPs per element": RMS_NORM_FLOPS})
        return Cost({"q_heads": heads, "query-key pairs": pairs, "qk_size + v_size": qk_size + v_size}, other)

    def traffic(self, node: Node) -> Dim:
        """Of the pool of pages, it reads the tokens that it attends to and writes the new ones."""
        caches = [value for value in node.inputs[_KEY_CACHE : _VALUE_CACHE + 1] if value]
        if (requests := self.requests(node)) is None:
            attended = data_size("attended", node.inputs[_PAST_LENGTHS].size * self.longest_context(node))
        else:
            attended = total(length for _, length in requests)
        others = total(value.nbytes for value in (*node.inputs, node.output) if value and value not in caches)
        return others + (attended + node.inputs[0].shape[0]) * total(map(_bytes_per_token, caches))


def _bytes_per_token(cache: Value) -> Dim:
    return dtypes.byte_size(cache.dtype, cache.shape[2] * cache.shape[3])


@microsoft("SparseAttention")
class SparseAttention(Operator):
    settings = range(5, 11)
    observes = (7,)

    def shape(self, node: Node) -> list[Shape]:
        q, cache = grouped_queries(node), Heads(*check_rank(node.inputs[3], 4))
        equate(q.size, cache.size, "the head sizes of the queries and of the cache")
        return [(q.batch, q.length, q.heads * q.size), cache, cache]

    def cost(self, node: Node) -> Cost:
        """Each query is multiplied by total_sequence_length keys and values. Like any mask, the pattern saves none."""
        q, length = grouped_queries(node), scalar(node.inputs[7])
        other: list[Factors] = [score_flops(q.batch * q.heads * q.length * length, has_mask=True)]
        if node.attrs.get("do_rotary"):
            vectors = q.batch * q.length * (q.heads + node.attrs["kv_num_heads"])
            other.append(rotary_flops(vectors * 2 * node.inputs[9].shape[-1]))
        return Cost(attention_macs(*q[:3], length, q.size, q.size), other)
