"""Look-ups in learned tables, such as BERT's fused embedding layer."""

from onnx import FunctionProto

from graphkit.ir import Node, Shape, dtypes
from graphkit.ops import Cost, Free, Operator, check_rank, equate, scalar
from graphkit.ops.builder import Builder, Traced, constant, count_to, decomposed, padded, size_of
from graphkit.symbolic import Dim, total

from . import microsoft
from .normalization import LAYER_NORM_FLOPS, layer_normalized, norm_cost

_TABLES = (2, 3, 4)  # of words, positions and segments


@microsoft("EmbedLayerNormalization")
class EmbedLayerNormalization(Operator):
    def dtype(self, node: Node) -> list[int]:
        return [node.inputs[2].dtype, dtypes.INT32, node.inputs[2].dtype]

    def shape(self, node: Node) -> list[Shape]:
        batch, length = check_rank(node.inputs[0], 2)
        width = equate(node.inputs[2].shape[-1], node.inputs[3].shape[-1], "the widths of the tables")
        return [(batch, length, width), (batch,), (batch, length, width)]

    def cost(self, node: Node) -> Cost:
        """The sum of the embeddings, then a layer normalization."""
        return norm_cost(node.output.size, LAYER_NORM_FLOPS, 1 + bool(node.input(4)))

    def traffic(self, node: Node) -> Dim:
        """It reads only the rows that it selects."""
        read = (
            dtypes.byte_size(value.dtype, node.output.size) if index in _TABLES else value.nbytes
            for index, value in enumerate(node.inputs)
            if value
        )
        return total(read) + total(value.nbytes for value in node.outputs if value)

    def decompose(self, node: Node) -> FunctionProto:
        def body(op: Builder, *inputs: Traced) -> Traced:
            ids, segment_ids, words, positions, segments, scale, shift, mask, position_ids = padded(inputs, 9)
            if position_ids is None:
                position_ids = count_to(op, size_of(op, ids, 1))
            segment = None if segment_ids is None else op.Gather(segments, segment_ids)
            terms = op.Gather(words, ids), op.Gather(positions, position_ids), segment
            y, _, _, summed = layer_normalized(op, node, terms, scale, shift)
            if mask is None:
                return y, op.Expand(constant(op, 0, dtypes.INT32), op.Shape(ids, end=1)), summed
            is_word = op.Cast(op.Equal(mask, constant(op, 1, dtypes.INT32)), to=dtypes.INT32)
            return y, op.ReduceSum(is_word, [1], keepdims=0), summed

        return decomposed(node, body, opset=17)


@microsoft("QEmbedLayerNormalization")
class QEmbedLayerNormalization(EmbedLayerNormalization):
    lacks = ("decompose",)
    quantized = range(2, 7)
    settings = range(8, 18)

    def dtype(self, node: Node) -> list[int]:
        return [dtypes.FLOAT, dtypes.INT32]

    def decompose(self, node: Node) -> FunctionProto:
        return Operator.decompose(self, node)


@microsoft("RelativePositionBias")
class RelativePositionBias(Free):
    """T5's bias: a look-up by the distance between a query and a key."""

    observes = (1, 2)

    def shape(self, node: Node) -> Shape:
        table, queries, keys = node.inputs
        return 1, check_rank(table, 2)[1], scalar(queries), scalar(keys)
