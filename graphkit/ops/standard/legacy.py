"""Experimental operators that ONNX dropped at opset 10. Old models hold them, and ONNX Runtime runs them."""

from graphkit.ir import Node, Shape
from graphkit.ops import Cost, Free, Operator, check_rank, op
from graphkit.ops.standard.indexing import Slice

_FLOPS_PER_ELEMENT = {"Affine": 2, "ImageScaler": 2, "Scale": 1, "ScaledTanh": 3, "ParametricSoftplus": 3}


@op("Affine", "Scale", "ScaledTanh", "ParametricSoftplus")
class ScaleAndShift(Operator):
    has_macs = False
    is_elementwise = may_overwrite_input = True

    def shape(self, node: Node) -> Shape:
        return node.inputs[0].shape

    def cost(self, node: Node) -> Cost:
        """One FLOP per element for each scale, shift and function."""
        return Cost(other={"|X|": node.inputs[0].size, "FLOPs per element": _FLOPS_PER_ELEMENT[node.op]})


@op("ImageScaler")
class ImageScaler(ScaleAndShift):
    is_elementwise = False  # each channel has a bias of its own


@op("Crop")
class Crop(Free):
    moves = (0,)

    def shape(self, node: Node) -> Shape:
        batch, channels, height, width = check_rank(node.inputs[0], 4)
        left, top, right, bottom = node.attrs["border"]
        return (batch, channels, *(node.attrs.get("scale") or (height - top - bottom, width - left - right)))


@op("DynamicSlice")
class DynamicSlice(Slice):
    pass
