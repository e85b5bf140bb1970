"""The inverse of a matrix, which ONNX lacks."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import FunctionProto

from graphkit.errors import ShapeError, Unknown, Unsupported
from graphkit.ir import Array, Node, Shape
from graphkit.ops import Cost, equate
from graphkit.ops.builder import Builder, Traced, constant, decomposed, type_of, vector

from .plugin import Plugin

MAX_SIDE = 8  # the minors of a matrix hold about side**4 elements


class Inverse(Plugin):
    arity = (1, 1)

    def shape(self, node: Node) -> Shape:
        shape = node.inputs[0].shape
        if len(shape) < 2:
            raise ShapeError("it needs square matrices")
        return (*shape[:-2], *[equate(shape[-2], shape[-1], "a matrix's sides")] * 2)

    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        try:
            return np.linalg.inv(inputs[0].astype(np.float64))
        except np.linalg.LinAlgError:
            raise Unknown(f"the matrix of {node} is singular") from None

    def cost(self, node: Node) -> Cost:
        """Gaussian elimination takes 2 * n**3 FLOPs for each matrix, none of which count as MACs."""
        return Cost(other={"|X|": node.output.size, "2 * n": 2 * node.output.shape[-1]})

    def decompose(self, node: Node) -> FunctionProto:
        side = node.output.shape[-1]
        if not isinstance(side, int) or not 0 < side <= MAX_SIDE:
            raise Unsupported(f"ONNX has no inverse, and cofactors serve only fixed sides up to {MAX_SIDE}, not {side}")
        if side == 1:
            return decomposed(node, lambda op, x: op.Reciprocal(x), opset=13, is_pinned=True)
        return decomposed(
            node, partial(_by_cofactors, side, node.output.rank, type_of(node.inputs[0])), opset=13, is_pinned=True
        )


def _by_cofactors(side: int, rank: int, dtype: int, op: Builder, x: Traced) -> Traced:
    """The adjugate over the determinant, which needs no pivots. Rows are scaled so that neither overflows."""
    batch = list(range(rank - 2))
    scales = op.ReduceMax(op.Abs(x), axes=[-1])
    x = op.Div(x, scales)
    others = constant(op, [np.delete(np.arange(side), index) for index in range(side)])
    minors = op.Gather(op.Gather(x, others, axis=-1), others, axis=rank - 2)  # [..., row, n-1, column, n-1]
    minors = op.Transpose(minors, perm=[*batch, rank, rank - 2, rank - 1, rank + 1])
    signs = op.Cast(constant(op, (-1) ** np.indices((side, side)).sum(0)), to=dtype)
    inverse = op.Div(op.Mul(op.Det(minors), signs), op.Unsqueeze(op.Det(x), vector(op, -2, -1)))
    return op.Div(inverse, op.Transpose(scales, perm=[*batch, rank - 1, rank - 2]))
