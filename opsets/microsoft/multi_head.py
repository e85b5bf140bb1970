"""Self and cross attention on queries, keys and values that are already projected."""

from onnx import FunctionProto

from graphkit.errors import Unsupported
from graphkit.ir import Node, Shape, Value
from graphkit.ops import Cost, check_rank, equate
from graphkit.ops.builder import Builder, Traced, constant, decomposed, number, padded, refuse
from graphkit.ops.standard.attention import Heads, split_heads

from . import microsoft
from .attending import AttentionBase
from .heads import swapped, to_heads


@microsoft("MultiHeadAttention")
class MultiHeadAttention(AttentionBase):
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
        """Each query is multiplied by every key, cached ones included, and each score by one value."""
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

    lacks = ("decompose",)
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
    """Like `split_heads`, but it also accepts the packed layout [batch, length, heads, parts, size]."""
    if value.rank != 5:
        return split_heads(value, heads)
    batch, length, found_heads, found_parts, size = value.shape
    equate(found_parts, parts, f"the parts that are packed in {value.name!r}:")
    return Heads(batch, equate(found_heads, heads, "the heads"), length, size)


def _is_projected_already(node: Node) -> bool:
    """Keys and values that arrive split into heads come from a cache, so their bias was added already."""
    return bool(node.input(1)) and node.inputs[1].rank == 4
