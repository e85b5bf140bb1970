"""Operators that came from converters of TensorFlow, PyTorch and scikit-learn, where the standard had none."""

from onnx import FunctionProto

from graphkit.errors import Unknown
from graphkit.ir import Node, Shape, dtypes
from graphkit.ops import (
    Composite,
    Cost,
    Factors,
    Free,
    Operator,
    axis_of,
    check_rank,
    data_size,
    elements,
    equate,
    integers,
    replaced,
)
from graphkit.ops.builder import Builder, Traced, constant, decomposed, type_of
from graphkit.ops.standard.layout import View
from graphkit.ops.standard.reduction import PerInputElement
from graphkit.ops.standard.sampling import flops_per_sample

from ..common.inverse import Inverse
from . import microsoft


@microsoft("Inverse")
class MatrixInverse(Inverse):
    pass


@microsoft("ExpandDims")
class ExpandDims(View):
    def shape(self, node: Node) -> Shape:
        shape = node.inputs[0].shape
        axis = axis_of(integers(node.inputs[1])[0], len(shape) + 1)
        return (*shape[:axis], 1, *shape[axis:])

    def decompose(self, node: Node) -> FunctionProto:
        return decomposed(node, lambda op, x, axis: op.Unsqueeze(x, op.Reshape(op.Cast(axis, to=dtypes.INT64), [1])))


@microsoft("Range")
class Range(Composite):
    """Unlike the standard's, it takes vectors of one element, and its step is optional."""

    def decompose(self, node: Node) -> FunctionProto:
        def body(op: Builder, start: Traced, limit: Traced, delta: Traced = None) -> Traced:
            delta = constant(op, 1, type_of(node.inputs[0])) if delta is None else op.Squeeze(delta)
            return op.Range(op.Squeeze(start), op.Squeeze(limit), delta)

        return decomposed(node, body)


@microsoft("Unique")
class Unique(PerInputElement):
    """Outputs: the distinct values in order of appearance, each element's index among them, and their counts."""

    def dtype(self, node: Node) -> list[int]:
        return [node.inputs[0].dtype, dtypes.INT64, dtypes.INT64]

    def shape(self, node: Node) -> list[Shape]:
        (length,) = check_rank(node.inputs[0], 1)
        count = data_size("unique", length)
        return [(count,), (length,), (count,)]

    def decompose(self, node: Node) -> FunctionProto:
        def body(op: Builder, x: Traced) -> Traced:
            values, _, places, counts = op.Unique(x, sorted=0, _outputs=4)
            return values, places, counts

        return decomposed(node, body)


@microsoft("UnfoldTensor")
class UnfoldTensor(Free):
    moves = (0,)

    def shape(self, node: Node) -> Shape:
        shape, size = node.inputs[0].shape, node.attrs["size"]
        axis = axis_of(node.attrs.get("dim", -1), len(shape))
        return (*replaced(shape, axis, (shape[axis] - size) // node.attrs.get("step", 1) + 1), size)


@microsoft("CropAndResize")
class CropAndResize(Operator):
    settings = (2, 3)

    def shape(self, node: Node) -> Shape:
        height, width = elements(node.inputs[3])
        return check_rank(node.inputs[1], 2)[0], check_rank(node.inputs[0], 4)[1], height, width

    def cost(self, node: Node) -> Cost:
        """Each output is one sample, interpolated over both axes."""
        per_sample = flops_per_sample(node.attrs.get("mode", "bilinear"), 2)
        return Cost(other={"|Y|": node.output.size, "FLOPs per sample": per_sample})


@microsoft("CDist")
class CDist(Operator):
    def shape(self, node: Node) -> Shape:
        (rows, width), (columns, other_width) = (check_rank(value, 2) for value in node.inputs)
        equate(width, other_width, "the numbers of features")
        return rows, columns

    def cost(self, node: Node) -> Cost:
        """A Euclidean distance is computed as |a|^2 + |b|^2 - 2ab, whose last term is a matrix product."""
        metric, (a, b) = node.attrs.get("metric", "sqeuclidean"), node.inputs
        if metric not in ("euclidean", "sqeuclidean"):
            raise Unknown(f"ONNX Runtime has no kernel for the metric {metric!r}")
        other: list[Factors] = [
            {"|A| + |B|": a.size + b.size, "square and sum": 2},
            {"|Y|": node.output.size, "FLOPs per element": 4 if metric == "euclidean" else 3},
        ]
        return Cost({"|Y|": node.output.size, "K": a.shape[1]}, other)
