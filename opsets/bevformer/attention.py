"""Deformable and ordinary attention. A name that ends in 2 selects another kernel for the same arithmetic."""

from typing import ClassVar

from onnx import FunctionProto

from graphkit.errors import Unsupported
from graphkit.ir import Node, Shape, dtypes
from graphkit.ops import Cost, check_rank, equate, equate_shapes, op
from graphkit.ops.builder import Builder, Traced, as_scalar, constant, converted, decomposed, sizes_of, type_of
from graphkit.ops.standard.attention import attention_cost

from ..common.deformable_attention import WITH_REFERENCES, DeformableAttention, Layout
from ..common.plugin import Plugin


@op("MultiScaleDeformableAttnTRT", "MultiScaleDeformableAttnTRT2")
class MultiScaleDeformableAttn(DeformableAttention):
    layouts: ClassVar = {
        **WITH_REFERENCES,  # from 2023-02-16; the softmax moved inside on 2023-11-11
        (4, 4): Layout("-1..1"),  # from 2023-02-10
        (6, 5): Layout("0..1", merges_heads=True),  # from 2022-12-06
    }


@op("QKVTRT", "QKVTRT2")
class QKV(Plugin):
    """softmax(q k^T / sqrt(E)) v, for q [B,Lq,E] and k and v [B,Lk,E], with the heads in B."""

    arity = (3, 3)

    def shape(self, node: Node) -> Shape:
        q, k, v = (check_rank(value, 3) for value in node.inputs)
        if not _has_transposed_keys(node):
            equate_shapes(k, (q[0], v[1], q[2]))
        return equate(q[0], v[0], "the batch sizes"), q[1], v[2]

    def cost(self, node: Node) -> Cost:
        """Two matrix products, around a scale and a softmax."""
        (batch, q_len, size), (_, kv_len, v_size) = node.inputs[0].shape, node.inputs[2].shape
        return attention_cost(batch, 1, q_len, kv_len, size, v_size)

    def decompose(self, node: Node) -> FunctionProto:
        if _has_transposed_keys(node):
            raise Unsupported("its keys are [B,E,Lk], but the plugin reads them as [B,Lk,E]; export them that way")
        dtype, size = type_of(node.inputs[0]), node.inputs[0].shape[2]

        def body(op: Builder, q: Traced, k: Traced, v: Traced) -> Traced:
            if isinstance(size, int):
                root = constant(op, size**0.5, dtype)
            else:
                width = as_scalar(op, sizes_of(op, q, node.inputs[0])[2], dtypes.FLOAT)
                root = converted(op, op.Sqrt(width), dtypes.FLOAT, dtype)
            scores = op.MatMul(op.Div(q, root), op.Transpose(k, perm=[0, 2, 1]))  # scaled first: float16 overflows
            return op.MatMul(op.Softmax(scores, axis=-1), v)

        return decomposed(node, body, opset=13 if isinstance(size, int) else 15, is_pinned=True)


def _has_transposed_keys(node: Node) -> bool:
    """Whether the keys are [B,E,Lk], as BEVFormer's exporter passes them."""
    q, k, v = (value.shape for value in node.inputs)
    return k[1:] == (q[2], v[1]) and k[1] != k[2]
