"""Interpolation. A sample over k axes costs 0 FLOPs if nearest, 2 * 2**k if linear and 2 * 4**k if cubic."""

import numpy as np

from graphkit.ir import Node, Value
from graphkit.ops import Cost, data_size
from graphkit.ops.aten import Aten, tensor
from graphkit.ops.standard.sampling import flops_per_sample, roi_samples

from . import aten

_GRID_MODES = ("linear", "nearest", "cubic")
_UPSAMPLING = (
    *(f"{kind}{n}d" for kind in ("upsample_nearest", "_upsample_nearest_exact") for n in (1, 2, 3)),
    "upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d",
    "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa", "_upsample_lanczos2d_aa",
)  # fmt: skip


def _flops_per_output(node: Node) -> int:
    axes = sum(old != new for old, new in zip(node.inputs[0].shape, node.output.shape, strict=True))
    return 2 * 6**axes if "lanczos" in node.op and axes else flops_per_sample(node.op, axes)


@aten(*_UPSAMPLING)
class Upsample(Aten):
    def cost(self, node: Node) -> Cost:
        """Each output is one sample, interpolated over the axes whose size changes."""
        return Cost(other={"|Y|": node.output.size, "FLOPs per sample": _flops_per_output(node)})


@aten(*(f"{name}_backward" for name in _UPSAMPLING))
class UpsampleGradient(Aten):
    def cost(self, node: Node) -> Cost:
        """Each output's gradient is added to those of the elements that it was interpolated from."""
        return Cost(other={"|dY|": node.inputs[0].size, "FLOPs per sample": max(1, _flops_per_output(node))})


@aten("grid_sampler grid_sampler_2d grid_sampler_3d cudnn_grid_sampler")
class GridSample(Aten):
    def cost(self, node: Node) -> Cost:
        """Each output is one sample, interpolated over all spatial axes."""
        per_sample = flops_per_sample(_GRID_MODES[node.attrs.get("interpolation_mode", 0)], node.output.rank - 2)
        return Cost(other={"|Y|": node.output.size, "FLOPs per sample": per_sample})


@aten("grid_sampler_2d_backward grid_sampler_3d_backward cudnn_grid_sampler_backward")
class GridSampleGradient(Aten):
    def cost(self, node: Node) -> Cost:
        """One interpolation for the input's gradient, and one for that of each of the grid's coordinates."""
        gradient, (of_input, of_grid) = tensor(node, "grad_output"), node.attrs.get("output_mask", (1, 1))
        axes = gradient.rank - 2
        per_sample = flops_per_sample(_GRID_MODES[node.attrs.get("interpolation_mode", 0)], axes)
        passes = of_input + of_grid * axes
        return Cost(other={"|dY|": gradient.size, "FLOPs per sample": max(1, per_sample), "passes": passes})


def _corners(node: Node) -> Value:
    """The boxes, with their elements if the recording kept them."""
    boxes = Value("rois")
    if "rois_elements" in node.attrs:
        boxes.data = np.array(node.attrs["rois_elements"], np.float32).reshape(-1, 5)
    return boxes


@aten("roi_align ps_roi_align _roi_align_backward _ps_roi_align_backward")
class RoiAlign(Aten):
    observes = (1,)

    def cost(self, node: Node) -> Cost:
        """Each bin takes `sampling_ratio` squared bilinear samples; with no ratio, its box's size decides."""
        attrs, shape = node.attrs, (tensor(node, "grad") or node.output).shape
        least_side = 0 if attrs.get("aligned", True) else 1
        ratio, scale = attrs["sampling_ratio"], attrs["spatial_scale"]
        samples = roi_samples(shape, _corners(node), ratio=ratio, scale=scale, least_side=least_side)
        return Cost(other={"channels": shape[1], "samples": samples, "FLOPs per sample": 8})


@aten("roi_pool ps_roi_pool")
class RoiPool(Aten):
    observes = (1,)

    def cost(self, node: Node) -> Cost:
        """One FLOP for each element of each channel that a box covers."""
        boxes, (height, width) = _corners(node).data, tensor(node, "input").shape[2:]
        if boxes is None or not isinstance(height, int) or not isinstance(width, int):
            covered = data_size("covered", node.output.shape[0] * height * width)
        else:
            corners = np.floor(boxes[:, 1:] * node.attrs["spatial_scale"] + 0.5).astype(int)
            first, after = np.clip([corners[:, :2], np.maximum(corners[:, 2:], corners[:, :2]) + 1], 0, [width, height])
            covered = int((after - first).prod(1).sum())
        return Cost(other={"channels": node.output.shape[1], "covered": covered})
