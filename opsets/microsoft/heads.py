"""The steps of attention, on tensors of shape [batch, heads, length, size]. A 0 in a Reshape keeps that size."""

import numpy as np

from graphkit.ir import Node, dtypes
from graphkit.ops.builder import (
    Builder,
    Traced,
    constant,
    count_to,
    number,
    scaled,
    size_of,
    type_of,
    wide_type,
    widened,
)
from graphkit.symbolic import Dim


def to_heads(op: Builder, x: Traced, heads: int, size: Dim) -> Traced:
    """Reshape [batch, length, heads * size] to [batch, heads, length, size]."""
    return swapped(op, op.Reshape(x, [0, 0, heads, size if isinstance(size, int) else -1]))


def swapped(op: Builder, x: Traced) -> Traced:
    """Exchange the axes of the heads and of the length."""
    return op.Transpose(x, perm=[0, 2, 1, 3])


def from_heads(op: Builder, x: Traced) -> Traced:
    return op.Reshape(swapped(op, x), [0, 0, -1])


def scores_of(op: Builder, node: Node, q: Traced, k: Traced, size: Dim) -> Traced:
    """The scores are in at least float32, as in the kernels: in float16 they overflow for some trained models."""
    dtype, scale = type_of(node.output), node.attrs.get("scale") or number(size, "the head size") ** -0.5
    q, k = widened(op, q, dtype), widened(op, k, dtype)
    return op.MatMul(scaled(op, q, scale, wide_type(dtype)), op.Transpose(k, perm=[0, 1, 3, 2]))


def lowest(dtype: int) -> float:
    return float(np.finfo(dtypes.to_numpy(dtype)).min)


def padding_mask(op: Builder, node: Node, index: int, mask: Traced, rows: Traced, columns: Traced) -> Traced:
    """True where a key is not padding, for each of the forms that input `index` may take."""
    rank, zero = node.inputs[index].rank, constant(op, 0, type_of(node.inputs[index]))
    if rank == 4:  # one square for the longest sequence
        return op.Greater(op.Gather(op.Gather(mask, rows, axis=2), columns, axis=3), zero)
    if rank > 1:
        return op.Unsqueeze(op.Greater(mask, zero), [1, 2] if rank == 2 else [1])
    return op.Less(columns, op.Unsqueeze(op.Cast(mask, to=dtypes.INT64), [1, 2, 3]))


def spans_mask(op: Builder, mask: Traced, batch: Traced, columns: Traced) -> Traced:
    """The mask given by a vector of each sample's end position, optionally followed by their start positions."""
    samples, limits = count_to(op, batch), op.Unsqueeze(op.Cast(mask, to=dtypes.INT64), [1, 2, 3])
    has_starts = op.Cast(op.Equal(size_of(op, mask, 0), op.Add(batch, batch)), to=dtypes.INT64)
    starts = op.Mul(op.Gather(limits, op.Add(samples, op.Mul(batch, has_starts))), has_starts)
    return op.And(op.GreaterOrEqual(columns, starts), op.Less(columns, op.Gather(limits, samples)))
