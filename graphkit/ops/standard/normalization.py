"""Normalizations, at a fixed number of FLOPs per element."""

from graphkit.ir import Node, Shape, dtypes
from graphkit.ops import Cost, Operator, Shapes, axis_of, broadcast, equate, op

_FLOPS_PER_ELEMENT = {
    "Softmax": 5, "LogSoftmax": 5,
    "LayerNormalization": 7, "GroupNormalization": 7, "InstanceNormalization": 7,
    "RMSNormalization": 4, "MeanVarianceNormalization": 5, "LpNormalization": 3,
}  # fmt: skip


@op("Softmax", "LogSoftmax", "GroupNormalization", "InstanceNormalization")
@op("MeanVarianceNormalization", "LpNormalization")
class Normalization(Operator):
    def shape(self, node: Node) -> Shapes:
        return node.inputs[0].shape

    def cost(self, node: Node) -> Cost:
        """A fixed number of FLOPs per element."""
        return Cost(other={"|X|": node.inputs[0].size, "FLOPs per element": _FLOPS_PER_ELEMENT[node.op]})


@op("RMSNormalization")
class RMSNormalization(Normalization):
    def dtype(self, node: Node) -> int:
        return node.inputs[1].dtype


@op("LayerNormalization")
class LayerNormalization(Normalization):
    def dtype(self, node: Node) -> list[int]:
        statistics = node.attrs.get("stash_type", dtypes.FLOAT)
        return [node.inputs[0].dtype, statistics, statistics]

    def shape(self, node: Node) -> list[Shape]:
        shape = node.inputs[0].shape
        axis = axis_of(node.attrs.get("axis", -1), len(shape))
        broadcast(shape, node.inputs[1].dims or ())
        statistics = shape[:axis] + (1,) * (len(shape) - axis)
        return [shape, statistics, statistics]


@op("BatchNormalization")
class BatchNormalization(Operator):
    def dtype(self, node: Node) -> list[int]:
        return [node.inputs[0].dtype, *[node.inputs[3].dtype] * 4]

    def shape(self, node: Node) -> list[Shape | None]:
        x, scale = node.inputs[:2]
        if x.rank > 1 and scale.dims:
            equate(x.shape[1], scale.dims[0], "channels")
        return [x.shape, *[scale.dims] * 4]

    def cost(self, node: Node) -> Cost:
        """A scale and a shift per element; in training it also takes the statistics, like a layer norm."""
        is_training = node.attrs.get("training_mode") or any(node.outputs[1:])
        return Cost(other={"|X|": node.inputs[0].size, "FLOPs per element": 7 if is_training else 2})


@op("LRN")
class LRN(Normalization):
    def cost(self, node: Node) -> Cost:
        """A sum over the window of channels, and a square, scale, shift, power and division."""
        return Cost(other={"|X|": node.inputs[0].size, "size + 5": node.attrs["size"] + 5})
