"""Pooling, at one FLOP per window element of each output, and the operators that undo a sliding window."""

from math import prod

import numpy as np

from graphkit.errors import Unknown
from graphkit.ir import Node, Shape, dtypes
from graphkit.ops import Cost, Free, Operator, array, check_rank, data_size, elements, equate, op
from graphkit.ops.standard.reduction import PerInputElement
from graphkit.ops.standard.windows import keeps_size, positions, windows
from graphkit.symbolic import at_most


@op("AveragePool", "LpPool", "MaxPool")
class Pool(Operator):
    has_macs = False

    def unproved_axes(self, node: Node) -> list[int]:
        """Runtimes and the standard part ways on a dilated SAME, and on a window that is larger than the input."""
        attrs, axes = node.attrs, []
        for axis, (span, stride, before, after) in enumerate(windows(attrs, attrs["kernel_shape"]), 2):
            if keeps_size(attrs):
                is_proved = span == attrs["kernel_shape"][axis - 2] and not attrs.get("ceil_mode")
            elif attrs.get("ceil_mode"):
                is_proved = attrs.get("auto_pad") != "VALID"
            else:
                is_proved = stride == 1 or at_most(span, node.inputs[0].shape[axis] + before + after)
            if not is_proved:
                axes.append(axis)
        return axes

    def dtype(self, node: Node) -> list[int]:
        return [node.inputs[0].dtype, dtypes.INT64]

    def shape(self, node: Node) -> list[Shape]:
        x = node.inputs[0].shape
        return [x[:2] + positions(node.attrs, x[2:], node.attrs["kernel_shape"], is_pooling=True)] * 2

    def cost(self, node: Node) -> Cost:
        """One FLOP per window element of each output."""
        return Cost(other={"|Y|": node.output.size, "window": prod(node.attrs["kernel_shape"])})


@op("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool")
class GlobalPool(PerInputElement):
    def shape(self, node: Node) -> Shape:
        x = node.inputs[0].shape
        return x[:2] + (1,) * (len(x) - 2)


@op("MaxUnpool")
class MaxUnpool(Free):
    settings = (2,)

    def shape(self, node: Node) -> Shape:
        if node.input(2):
            return tuple(elements(node.inputs[2]))
        x, paths = node.inputs[0].shape, windows(node.attrs, node.attrs["kernel_shape"])
        return x[:2] + tuple(path.covered(size) for size, path in zip(x[2:], paths, strict=True))


@op("Col2Im")
class Col2Im(PerInputElement):
    settings = (1, 2)

    def shape(self, node: Node) -> Shape:
        batch, rows, columns = check_rank(node.inputs[0], 3)
        image, block = (tuple(elements(value)) for value in node.inputs[1:])
        equate(columns, prod(positions(node.attrs, image, block)), "the numbers of columns and of blocks")
        return (batch, rows // prod(block), *image)


@op("MaxRoiPool")
class MaxRoiPool(Operator):
    has_macs = False
    observes = (1,)

    def shape(self, node: Node) -> Shape:
        x, boxes = check_rank(node.inputs[0], 4), check_rank(node.inputs[1], 2)
        return (boxes[0], x[1], *node.attrs["pooled_shape"])

    def cost(self, node: Node) -> Cost:
        """One FLOP per channel for each cell of the feature map that a box covers."""
        _, channels, height, width = node.inputs[0].shape
        try:
            corners = np.floor(array(node.inputs[1])[:, 1:].astype(float) * node.attrs.get("spatial_scale", 1) + 0.5)
            limits = [int(width), int(height)]
        except (Unknown, TypeError):
            return Cost(
                other={"channels": channels, "cells": data_size("cells", node.output.shape[0] * height * width)}
            )
        starts, ends = corners[:, :2], np.maximum(corners[:, 2:], corners[:, :2]) + 1
        sides = (np.clip(ends, 0, limits) - np.clip(starts, 0, limits)).astype(int)
        return Cost(other={"channels": channels, "cells": int(sides.prod(1).sum())})
