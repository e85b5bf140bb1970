"""What a detector's head needs for TensorRT: its grid of anchors, and picking the best of its predictions."""

from math import prod
from typing import ClassVar

from onnx import FunctionProto

from graphkit.errors import ShapeError
from graphkit.ir import Node, Shape, dtypes
from graphkit.ops import Cost, check_rank, equate, op
from graphkit.ops.builder import Builder, Traced, converted, count_to, decomposed, size_of, type_of
from graphkit.ops.standard.indexing import Selection
from graphkit.symbolic import Dim

from ..common.plugin import Plugin, required
from . import DOMAINS


@op("GatherTopk", domain=DOMAINS)
class GatherTopk(Plugin, Selection):
    """For data [*batch, N, *rest] and indices [*batch, K], each sample's K rows."""

    arity = (2, 2)
    takes_formulas = False

    def shape(self, node: Node) -> Shape:
        data, indices = (value.shape for value in node.inputs)
        if not 0 < len(indices) <= len(data):
            raise ShapeError(f"its indices must have a rank from 1 to the data's, {len(data)}")
        batch = (equate(a, b, "the batch sizes") for a, b in zip(data, indices[:-1], strict=False))
        return (*batch, indices[-1], *data[len(indices) :])

    def decompose(self, node: Node) -> FunctionProto:
        def body(op: Builder, data: Traced, indices: Traced) -> Traced:
            indices = op.Unsqueeze(converted(op, indices, type_of(node.inputs[1]), dtypes.INT64), [-1])
            return op.GatherND(data, indices, batch_dims=node.inputs[1].rank - 1)

        return decomposed(node, body)


@op("GridPriorsTRT", domain=DOMAINS)
class GridPriors(Plugin):
    """The anchors [A, 4], shifted to each cell of a map. The lengths of inputs 1 and 2 are its height and width."""

    arity = (3, 3)
    attributes: ClassVar = {"stride_h": int, "stride_w": int}
    settings = (1, 2)

    def shape(self, node: Node) -> Shape:
        anchors, corners = check_rank(node.inputs[0], 2)
        equate(corners, 4, "an anchor has four coordinates, but")
        return prod(check_rank(value, 1)[0] for value in node.inputs[1:]) * anchors, 4

    def cost(self, node: Node) -> Cost:
        """One addition per output element."""
        return Cost(other={"|Y|": node.output.size})

    def traffic(self, node: Node) -> Dim:
        return node.inputs[0].nbytes + node.output.nbytes

    def decompose(self, node: Node) -> FunctionProto:
        down, across = required(node, "stride_h"), required(node, "stride_w")

        def body(op: Builder, anchors: Traced, rows: Traced, columns: Traced) -> Traced:
            y = op.Mul(op.Reshape(count_to(op, size_of(op, rows, 0)), [-1, 1, 1, 1]), [0, down, 0, down])
            x = op.Mul(op.Reshape(count_to(op, size_of(op, columns, 0)), [-1, 1, 1]), [across, 0, across, 0])
            return op.Reshape(op.Add(op.Cast(op.Add(y, x), to=type_of(node.output)), anchors), [-1, 4])

        return decomposed(node, body)
