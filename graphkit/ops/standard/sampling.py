"""Interpolation. A sample over k axes costs 0 FLOPs if nearest, 2 * 2**k if linear and 2 * 4**k if cubic."""

from collections.abc import Sequence
from math import floor, inf, prod
from typing import Any

import numpy as np

from graphkit.errors import ShapeError, Unknown
from graphkit.ir import Array, Node, Shape, Value
from graphkit.ops import Cost, Operator, array, axis_of, check_rank, data_size, elements, equate, op
from graphkit.ops.float_scaling import scaled, scales_exactly
from graphkit.ops.standard.nearest import resize_nearest
from graphkit.symbolic import Dim, Expr, Ratio, maximum, minimum


def flops_per_sample(mode: str, axes: int) -> int:
    if "nearest" in mode or not axes:
        return 0
    return 2 * (4 if "cubic" in mode else 2) ** axes


def _resized(size: Dim, scale: float | Ratio) -> Dim:
    if isinstance(scale, Ratio):
        return (Ratio(size) * scale).floor()
    if not 0 < scale < inf:
        raise ShapeError(f"a scale must be positive and finite, not {scale}")
    return scaled(size, scale)


def _is_scaled_alike(size: Dim, scale: float | Ratio) -> bool:
    """Whether runtimes, which multiply in float32, and ONNX's own inference, which does not, find the same size."""
    if isinstance(size, Expr) or isinstance(scale, Ratio):
        return scales_exactly(scale)
    return scaled(size, scale) == floor(size * scale)


def _is_given(value: Value) -> bool:
    return bool(value) and value.dims != (0,)


@op("Resize", "Upsample")
class Resize(Operator):
    has_macs = False
    settings = (1, 2, 3)

    def scales(self, node: Node) -> list[Any] | None:
        """The scale of every axis, or None if the node gives sizes. Raises Unknown if they depend on data."""
        if _is_given(node.input(3)):
            return None
        rank = node.inputs[0].rank
        given = node.attrs.get("scales") or array(node.input(1 if len(node.inputs) < 3 else 2)).ravel().tolist()
        axes = (axis_of(axis, rank) for axis in node.attrs.get("axes") or range(rank))
        by_axis = dict(zip(axes, given, strict=True))
        return [by_axis.get(axis, 1) for axis in range(rank)]

    def unproved_axes(self, node: Node) -> list[int]:
        """A product with a scale may be rounded, and the standard counts a crop that runtimes ignore."""
        old, new = node.inputs[0].shape, node.output.shape
        try:
            scales = self.scales(node)
        except Unknown:
            return []  # The sizes are symbols already.
        if scales is None:
            keeps_ratio = node.attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch"
            return [axis for axis, size in enumerate(new) if keeps_ratio and not isinstance(size, int)]
        if node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize":
            return list(range(len(new)))
        return [axis for axis, scale in enumerate(scales) if not _is_scaled_alike(old[axis], scale)]

    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        if node.attrs.get("mode", "nearest") != "nearest":
            raise Unknown("only a nearest Resize has a value rule")
        return resize_nearest(node, inputs[0], self.scales(node))

    def shape(self, node: Node) -> Shape:
        shape = list(node.inputs[0].shape)
        axes = [axis_of(axis, len(shape)) for axis in node.attrs.get("axes") or range(len(shape))]
        old = [shape[axis] for axis in axes]
        new = self.by_sizes(node, old) if _is_given(node.input(3)) else self.by_scales(node, old)
        for axis, size in zip(axes, new, strict=True):
            shape[axis] = size
        return tuple(shape)

    def by_scales(self, node: Node, old: list[Dim]) -> list[Dim]:
        given = node.input(1 if len(node.inputs) < 3 else 2)
        if not _is_given(given) and "scales" not in node.attrs:
            raise ShapeError("it has neither scales nor sizes")
        try:
            scales: list[Any] = node.attrs.get("scales") or array(given).ravel().tolist()
        except Unknown:
            if given.is_fixed or given.why_unknown:
                raise
            return [data_size("resized") for _ in old]
        equate(len(scales), len(old), "the numbers of scales and of axes")
        return list(map(_resized, old, scales))

    def by_sizes(self, node: Node, old: list[Dim]) -> list[Dim]:
        sizes, policy = elements(node.inputs[3]), node.attrs.get("keep_aspect_ratio_policy", "stretch")
        equate(len(sizes), len(old), "the numbers of sizes and of axes")
        if policy == "stretch":
            return sizes
        pairs = list(zip(sizes, old, strict=True))
        pick = minimum if policy == "not_larger" else maximum
        return [pick(*(_rounded(size, new, was) for new, was in pairs)) for size in old]

    def cost(self, node: Node) -> Cost:
        """Each output is one sample, interpolated over the axes whose size changes."""
        axes = sum(old != new for old, new in zip(node.inputs[0].shape, node.output.shape, strict=True))
        per_sample = flops_per_sample(node.attrs.get("mode", "nearest"), axes)
        return Cost(other={"|Y|": node.output.size, "FLOPs per sample": per_sample})


def _rounded(size: Dim, new: Dim, old: Dim) -> Dim:
    if isinstance(size, int) and isinstance(new, int) and isinstance(old, int):
        return floor(np.float32(new) / np.float32(old) * np.float32(size) + 0.5)
    return (2 * size * new + old) // (2 * old)


@op("GridSample")
class GridSample(Operator):
    has_macs = False

    def shape(self, node: Node) -> Shape:
        x = node.inputs[0].shape
        grid = check_rank(node.inputs[1], len(x))
        equate(grid[-1], len(x) - 2, "the grid's coordinates and the spatial axes")
        return (equate(x[0], grid[0], "the batch sizes"), x[1], *grid[1:-1])

    def cost(self, node: Node) -> Cost:
        """Each output is one sample, interpolated over all spatial axes."""
        per_sample = flops_per_sample(node.attrs.get("mode", "linear"), node.output.rank - 2)
        return Cost(other={"|Y|": node.output.size, "FLOPs per sample": per_sample})


def roi_samples(output: Shape, boxes: Value, *, ratio: int, scale: float, least_side: float) -> Dim:
    """The samples that a RoiAlign takes for one channel. A box's last four numbers are x1, y1, x2, y2."""
    count, _, height, width = output
    if ratio > 0:
        return count * height * width * ratio**2
    try:
        corners = array(boxes).astype(np.float32)[:, -4:] * np.float32(scale)
    except (Unknown, TypeError):
        return height * width * data_size("samples")
    sides = np.maximum(corners[:, 2:] - corners[:, :2], np.float32(least_side))
    return height * width * int(np.ceil(sides / np.array([width, height], np.float32)).astype(int).prod(1).sum())


@op("RoiAlign")
class RoiAlign(Operator):
    has_macs = False
    observes = (1,)

    def shape(self, node: Node) -> Shape:
        x, boxes = check_rank(node.inputs[0], 4), check_rank(node.inputs[1], 2)
        return boxes[0], x[1], node.attrs.get("output_height", 1), node.attrs.get("output_width", 1)

    def cost(self, node: Node) -> Cost:
        """Each bin takes `sampling_ratio` squared bilinear samples. Without a ratio, the box's size sets the number."""
        attrs = node.attrs
        is_aligned = node.opset >= 16 and attrs.get("coordinate_transformation_mode", "half_pixel") == "half_pixel"
        samples = roi_samples(
            node.output.shape,
            node.inputs[1],
            ratio=attrs.get("sampling_ratio", 0),
            scale=attrs.get("spatial_scale", 1.0),
            least_side=0 if is_aligned else 1,
        )
        return Cost(other={"channels": node.output.shape[1], "samples": samples, "FLOPs per sample": 8})


@op("AffineGrid")
class AffineGrid(Operator):
    settings = (1,)

    def shape(self, node: Node) -> Shape:
        batch, _, *image = elements(node.inputs[1])
        theta = check_rank(node.inputs[0], 3)
        equate(theta[1], len(image), "the matrix's rows and the spatial axes")
        return (equate(theta[0], batch, "the batch sizes"), *image, len(image))

    def cost(self, node: Node) -> Cost:
        """Every point is multiplied by a 3x4 matrix, as in ONNX's definition, which treats a plane as a volume."""
        return Cost(macs={"points": prod(node.output.shape[:-1]), "3 * 4": 12})
