"""Normalizations, at a fixed number of FLOPs per element."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from onnx import FunctionProto

from graphkit.errors import Unknown, Unsupported
from graphkit.ir import Array, Node, Shape, dtypes
from graphkit.ops import Cost, Operator, Shapes, axis_of, broadcast, equate, op
from graphkit.ops.shapes import check_multiple, check_size
from graphkit.ops.standard.reduction import as_rows
from graphkit.ops.standard.stable import stable_decomposition

_FLOPS_PER_ELEMENT = {
    "Softmax": 5, "LogSoftmax": 5,
    "LayerNormalization": 7, "GroupNormalization": 7, "InstanceNormalization": 7,
    "RMSNormalization": 4, "MeanVarianceNormalization": 5, "LpNormalization": 3,
}  # fmt: skip


def _check_scales(node: Node) -> None:
    """ONNX Runtime takes a scale or bias that broadcasts, or has one element for each that is normalized."""
    shape = node.inputs[0].shape
    normalized = prod(shape[axis_of(node.attrs.get("axis", -1), len(shape)) :])
    for value in node.inputs[1:]:
        if value.dims is not None and value.size != normalized:
            broadcast(shape, value.dims)


@op("LpNormalization", "MeanVarianceNormalization")
class Normalization(Operator):
    has_macs = False
    may_overwrite_input = True

    def shape(self, node: Node) -> Shapes:
        shape = node.inputs[0].shape
        if "axis" in node.attrs:
            axis_of(node.attrs["axis"], len(shape))
        return shape

    def cost(self, node: Node) -> Cost:
        """A fixed number of FLOPs per element."""
        return Cost(other={"|X|": node.inputs[0].size, "FLOPs per element": _FLOPS_PER_ELEMENT[node.op]})

    def decompose(self, node: Node) -> FunctionProto:
        return stable_decomposition(node)


@op("GroupNormalization", "InstanceNormalization")
class ChannelNormalization(Normalization):
    def shape(self, node: Node) -> Shape:
        shape = node.inputs[0].shape
        channels = shape[axis_of(1, len(shape))]
        groups = node.attrs.get("num_groups")
        if groups:
            check_multiple(channels, groups, "the number of channels")
        if not groups or node.opset >= 21:  # before, exporters disagreed on whether a group shares its scale
            for value in node.inputs[1:]:
                check_size(value, channels, "channels")
        return shape


@op("Softmax", "LogSoftmax")
class Softmax(Normalization):
    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        rows, axis = as_rows(node, inputs[0].astype(np.float64))
        shifted = rows - rows.max(axis, keepdims=True)
        if np.isnan(shifted).any():
            raise Unsupported("runtimes differ on a row that has no finite maximum")
        logs = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
        return (logs if node.op == "LogSoftmax" else np.exp(logs)).reshape(inputs[0].shape)


@op("RMSNormalization")
class RMSNormalization(Normalization):
    def dtype(self, node: Node) -> int:
        return node.inputs[1].dtype

    def shape(self, node: Node) -> Shapes:
        _check_scales(node)
        return super().shape(node)


@op("LayerNormalization")
class LayerNormalization(Normalization):
    def dtype(self, node: Node) -> list[int]:
        statistics = node.attrs.get("stash_type", dtypes.FLOAT)
        return [node.inputs[0].dtype, statistics, statistics]

    def shape(self, node: Node) -> list[Shape]:
        shape = node.inputs[0].shape
        axis = axis_of(node.attrs.get("axis", -1), len(shape))
        _check_scales(node)
        statistics = shape[:axis] + (1,) * (len(shape) - axis)
        return [shape, statistics, statistics]


@op("BatchNormalization")
class BatchNormalization(Operator):
    has_macs = False
    may_overwrite_input = True

    def dtype(self, node: Node) -> list[int]:
        return [node.inputs[0].dtype, *[node.inputs[3].dtype] * 4]

    def shape(self, node: Node) -> list[Shape | None]:
        x, scale = node.inputs[:2]
        if x.rank > 1 and scale.dims:
            equate(x.shape[1], scale.dims[0], "channels")
            for value in node.inputs[2:]:
                check_size(value, scale.size, "channels")
        return [x.shape, *[scale.dims] * 4]

    def is_training(self, node: Node) -> bool:
        return bool(node.attrs.get("training_mode") or any(node.outputs[1:]))

    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        if self.is_training(node):
            raise Unknown("BatchNormalization in training mode has no value rule")
        x = inputs[0].astype(np.float64)
        scale, bias, mean, variance = (
            data.astype(np.float64).reshape(data.shape + (1,) * (x.ndim - 1 - data.ndim)) for data in inputs[1:]
        )
        return (x - mean) / np.sqrt(variance + node.attrs.get("epsilon", 1e-5)) * scale + bias

    def cost(self, node: Node) -> Cost:
        """A scale and a shift per element; in training it also takes the statistics, like a layer norm."""
        return Cost(other={"|X|": node.inputs[0].size, "FLOPs per element": 7 if self.is_training(node) else 2})


@op("LRN")
class LRN(Normalization):
    has_macs = False
    may_overwrite_input = False  # it reads neighboring channels that would be overwritten already

    def cost(self, node: Node) -> Cost:
        """A sum over the window of channels, and a square, scale, shift, power and division."""
        return Cost(other={"|X|": node.inputs[0].size, "size + 5": node.attrs["size"] + 5})
