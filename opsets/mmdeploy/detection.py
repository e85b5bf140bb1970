"""RoiAlign, on one feature map or several, and non-maximum suppression. A box is (image, x1, y1, x2, y2)."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import ClassVar

from onnx import FunctionProto

from graphkit.errors import Unknown, Unsupported
from graphkit.ir import Node, Shape, Value, dtypes
from graphkit.ops import Cost, check_rank, data_size, equate, op
from graphkit.ops.builder import Builder, Traced, constant, converted, decomposed, sliced, type_of, vector
from graphkit.ops.standard.sampling import flops_per_sample, roi_samples
from graphkit.symbolic import Dim

from ..common.plugin import Plugin, required
from ..common.suppression import Suppression
from . import DOMAINS


@op("MMCVRoiAlign", domain=DOMAINS)
class RoiAlign(Plugin):
    arity: ClassVar = (2, 2)
    attributes: ClassVar = {
        **dict.fromkeys(("output_height", "output_width", "sampling_ratio", "aligned"), int),
        **dict.fromkeys(("spatial_scale", "finest_scale", "roi_scale_factor"), int | float),
        "featmap_strides": list,
    }
    observes: Sequence[int] = (1,)
    boxes = 1  # their position among the inputs; the others are feature maps
    mode: tuple[str, object] = "mode", "avg"  # the attribute, and its value for the mean

    def shape(self, node: Node) -> Shape:
        count, numbers = check_rank(node.inputs[self.boxes], 2)
        equate(numbers, 5, "a box is an image's index and four coordinates, but")
        maps = [value for index, value in enumerate(node.inputs) if index != self.boxes]
        channels = reduce(equate, (check_rank(value, 4)[1] for value in maps))
        return count, channels, required(node, "output_height"), required(node, "output_width")

    def cost(self, node: Node) -> Cost:
        """Each bin takes `sampling_ratio` squared bilinear samples. Without a ratio, the box's size sets the number."""
        factors = {"channels": node.output.shape[1], "samples": self.samples(node, node.inputs[self.boxes])}
        return Cost(other=factors | {"FLOPs per sample": flops_per_sample("linear", 2)})

    def samples(self, node: Node, boxes: Value) -> Dim:
        scale, least_side = node.attrs.get("spatial_scale", 1.0), 0 if _is_aligned(node) else 1
        return roi_samples(node.output.shape, boxes, ratio=_ratio(node), scale=scale, least_side=least_side)

    def decompose(self, node: Node) -> FunctionProto:
        attribute, mean = self.mode
        if node.attrs.get(attribute, mean) != mean:
            raise Unsupported("in max mode, ONNX's RoiAlign takes the maximum of other numbers than this operator does")
        return decomposed(node, partial(self.body, node), opset=16, is_pinned=True)

    def body(self, node: Node, op: Builder, *inputs: Traced) -> Traced:
        x, boxes = inputs
        corners = converted(op, sliced(op, boxes, 1, 1, 5), type_of(node.inputs[1]), type_of(node.inputs[0]))
        return _mean_of_bins(op, node, x, corners, _images(op, boxes), node.attrs.get("spatial_scale", 1.0))


@op("MMCVMultiLevelRoiAlign", domain=DOMAINS)
class MultiLevelRoiAlign(RoiAlign):
    """Each box is pooled from the map that suits its size."""

    arity: ClassVar = (2, 64)
    observes = ()
    boxes = 0
    mode = "pool_mode", 1

    def dtype(self, node: Node) -> int:
        return node.inputs[1].dtype

    def samples(self, node: Node, boxes: Value) -> Dim:
        if _ratio(node):
            return super().samples(node, boxes)
        return node.output.shape[2] * node.output.shape[3] * data_size("samples")

    def body(self, node: Node, op: Builder, *inputs: Traced) -> Traced:
        """Every box is pooled from every map, and the right one is kept, so that no size depends on the boxes."""
        boxes, *maps = inputs
        strides = required(node, "featmap_strides")
        if len(strides) != len(maps) or None in maps or min(strides) <= 0:
            raise Unknown(f"the strides {strides} do not suit its {len(maps)} feature maps")
        number = partial(constant, op, dtype=dtypes.FLOAT)
        wide = converted(op, boxes, type_of(node.inputs[0]), dtypes.FLOAT)  # areas overflow float16
        low, high = sliced(op, wide, 1, 1, 3), sliced(op, wide, 1, 3, 5)
        sides = op.Sub(high, low)
        area = op.Unsqueeze(op.Mul(sliced(op, sides, 1, 0, 1), sliced(op, sides, 1, 1, 2)), vector(op, 2, 3))
        scale = op.Add(op.Div(op.Sqrt(area), number(required(node, "finest_scale"))), number(1e-6))
        if (factor := node.attrs.get("roi_scale_factor", -1)) > 0:
            growth = op.Mul(op.Add(sides, number(1)), number((factor - 1) / 2))
            low, high = op.Sub(low, growth), op.Add(high, growth)
        corners = converted(op, op.Concat(low, op.Max(low, high), axis=1), dtypes.FLOAT, self.dtype(node))
        images = _images(op, boxes)
        result = None
        for level, (x, stride) in enumerate(zip(maps, strides, strict=True)):
            pooled = _mean_of_bins(op, node, x, corners, images, 1 / stride)
            result = op.Where(op.GreaterOrEqual(scale, number(2**level)), pooled, result) if level else pooled
        return result


def _ratio(node: Node) -> int:
    return max(node.attrs.get("sampling_ratio", 0), 0)


def _is_aligned(node: Node) -> bool:
    return bool(node.attrs.get("aligned", 1))


def _images(op: Builder, boxes: Traced) -> Traced:
    return op.Cast(op.Gather(boxes, constant(op, 0), axis=1), to=dtypes.INT64)


def _mean_of_bins(op: Builder, node: Node, x: Traced, corners: Traced, images: Traced, scale: float) -> Traced:
    return op.RoiAlign(
        x,
        corners,
        images,
        coordinate_transformation_mode="half_pixel" if _is_aligned(node) else "output_half_pixel",
        output_height=required(node, "output_height"),
        output_width=required(node, "output_width"),
        sampling_ratio=_ratio(node),
        spatial_scale=float(scale),
    )


@op("TRTBatchedNMS", domain=DOMAINS)
class BatchedNMS(Suppression):
    """Outputs: boxes with their scores, labels and, if asked for, indices."""

    def dtype(self, node: Node) -> list[int]:
        return [node.inputs[0].dtype, dtypes.INT32, dtypes.INT32]

    def shape(self, node: Node) -> list[Shape]:
        kept = node.inputs[0].shape[0], required(node, "keep_topk")
        return [(*kept, 5), kept, kept]
