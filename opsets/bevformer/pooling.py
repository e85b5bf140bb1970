"""BEVDet's pooling: each interval of points adds its depth-weighted features up in one cell of the grid."""

from functools import partial
from itertools import pairwise
from typing import ClassVar

import numpy as np
from onnx import FunctionProto

from graphkit.errors import Unsupported
from graphkit.ir import Node, Shape, dtypes
from graphkit.ops import Cost, check_rank, equate, op
from graphkit.ops.builder import (
    Builder,
    Traced,
    added,
    constant,
    converted,
    decomposed,
    numbers,
    product,
    reshaped,
    sizes_of,
    sliced,
    type_of,
    vector,
)

from ..common.plugin import Plugin, required


@op("BEVPoolV2TRT", "BEVPoolV2TRT2")
class BEVPool(Plugin):
    """Inputs: depth, features, each point's index into those two and into the grid, interval starts and lengths."""

    arity = (7, 7)
    attributes: ClassVar = {"out_height": int, "out_width": int}
    settings = range(2, 7)

    def shape(self, node: Node) -> Shape:
        for group in (node.inputs[2:5], node.inputs[5:]):
            lengths = [check_rank(value, 1)[0] for value in group if value.dims is not None]
            for first, second in pairwise(lengths):
                equate(first, second, "the lengths of its indices,")
        return 1, required(node, "out_height"), required(node, "out_width"), node.inputs[1].shape[-1]

    def cost(self, node: Node) -> Cost:
        """A product and a sum for each point and channel. They do not count as MACs."""
        return Cost(other={"points": node.inputs[2].size, "channels": node.output.shape[3], "FLOPs each": 2})

    def decompose(self, node: Node) -> FunctionProto:
        cells, starts, lengths = map(numbers, node.inputs[4:])
        if starts is not None and lengths is not None:
            order = np.argsort(starts, kind="stable")
            if ((starts + lengths)[order][:-1] > starts[order][1:]).any():
                raise Unsupported("its intervals overlap, so a point would belong to several cells")
        if starts is not None and cells is not None and len(np.unique(cells.take(starts, mode="clip"))) < len(starts):
            raise Unsupported("several intervals write one cell, and the plugin keeps whichever comes last")
        return decomposed(node, partial(_pool, node), opset=16, is_pinned=True)


def _pool(node: Node, op: Builder, depth: Traced, features: Traced, *indices: Traced) -> Traced:
    """The sum is in float32, and by ScatterElements: ONNX Runtime's ScatterND may add from several threads at once."""
    at_depth, at_feature, cells, starts, lengths = (
        converted(op, each, type_of(value), dtypes.INT64) for each, value in zip(indices, node.inputs[2:], strict=True)
    )
    (points,) = sizes_of(op, indices[0], node.inputs[2])
    *pixels, channels = sizes_of(op, features, node.inputs[1])
    height, width = required(node, "out_height"), required(node, "out_width")
    zero, one, dtype = constant(op, 0), constant(op, 1), type_of(node.inputs[0])

    # A running sum of steps gives each point its interval's cell, counted from 1. Points in no interval get 0.
    step = op.Add(op.Gather(cells, starts), one)
    edges, steps = op.Concat(starts, op.Add(starts, lengths), axis=0), op.Concat(step, op.Neg(step), axis=0)
    steps = op.ScatterElements(op.Expand(zero, vector(op, added(op, points, 1))), edges, steps, reduction="add")
    targets = op.CumSum(sliced(op, steps, 0, 0, points), zero)
    is_used = op.Greater(targets, zero)

    weights = op.Gather(reshaped(op, depth, -1, 1), op.Where(is_used, at_depth, zero))
    rows = op.Gather(reshaped(op, features, product(op, *pixels), channels), op.Where(is_used, at_feature, zero))
    terms = converted(op, op.Mul(weights, rows), dtype, dtypes.FLOAT)
    grid = op.Expand(constant(op, 0, dtypes.FLOAT), vector(op, height * width + 1, channels))
    targets = op.Expand(op.Unsqueeze(targets, vector(op, 1)), vector(op, points, channels))
    grid = sliced(op, op.ScatterElements(grid, targets, terms, reduction="add"), 0, 1, height * width + 1)
    return reshaped(op, converted(op, grid, dtypes.FLOAT, dtype), 1, height, width, channels)
