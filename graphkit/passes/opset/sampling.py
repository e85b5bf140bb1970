"""The steps between opsets for the operators that resample or pool images."""

import numpy as np

from graphkit.errors import Unsupported
from graphkit.ir import dtypes
from graphkit.ops.values import array
from graphkit.passes.opset.draft import Draft, move, step
from graphkit.symbolic import bounds


@step(11, "Resize")
def _resize_modes(draft: Draft, up: bool) -> None:
    if not up:
        rounds_alike = draft.get("mode", "nearest") == "linear" or draft.get("nearest_mode") == _old_rounding(draft, 2)
        is_asymmetric = draft.get("coordinate_transformation_mode") == "asymmetric"
        if draft.input(3) or draft.get("mode") == "cubic" or not (is_asymmetric and rounds_alike):
            raise Unsupported("the older operator has only scales and asymmetric coordinates")
        draft.proto.input[:] = [draft.input(0), draft.input(2)]
        for name in [each.name for each in draft.proto.attribute if each.name != "mode"]:
            draft.set(name, None)
        return
    if draft.get("mode", "nearest") == "nearest":
        draft.set("nearest_mode", "floor" if draft.node.op == "Upsample" else _old_rounding(draft, 1))
    draft.set("coordinate_transformation_mode", "asymmetric")
    roi = "" if draft.target >= 13 else draft.constant([], dtypes.FLOAT)
    draft.proto.input[:] = [draft.input(0), roi, draft.input(1)]


def _old_rounding(draft: Draft, index: int) -> str:
    """Resize 10, as ONNX Runtime runs it, rounds down where it enlarges and up where it shrinks."""
    node = draft.node
    if node.input(index).is_fixed:
        growth = [(factor - 1, factor - 1) for factor in array(node.input(index))]
    else:
        growth = [bounds(new - old) for old, new in zip(node.inputs[0].shape, node.output.shape, strict=True)]
    if all(low >= 0 for low, _ in growth):
        return "floor"
    if all(high <= 0 for _, high in growth):
        return "ceil"
    raise Unsupported("it may both enlarge and shrink, which round differently; fixed input shapes may settle it")


@step(13, "Resize")
def _resize_inputs(draft: Draft, up: bool) -> None:
    if up and draft.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        if draft.get("mode", "nearest") != "nearest" or draft.get("nearest_mode") != "floor":
            raise Unsupported("tf_half_pixel_for_nn is gone")
        draft.set("coordinate_transformation_mode", "half_pixel")  # half less, so floor becomes rounding
        draft.set("nearest_mode", "round_prefer_ceil")
    for index in (1, 2):
        if not up and not draft.input(index) and draft.target >= 11:
            draft.set_input(index, draft.constant([], dtypes.FLOAT))


@step(18, "Resize")
def _resize_axes(draft: Draft, up: bool) -> None:
    if up or (axes := draft.pop("axes")) is None:
        return
    shape = draft.node.input(0).shape
    if [draft.axis(axis) for axis in axes] == list(range(len(shape))):
        return
    if draft.get("coordinate_transformation_mode") == "tf_crop_and_resize" or draft.input(3) or draft.target < 11:
        raise Unsupported("the older operator wants sizes for all axes")
    scales = np.ones(len(shape))
    scales[axes] = draft.pop_input(2, "scales")
    draft.set_input(2, draft.constant(scales, dtypes.FLOAT))


@step(9, "Upsample")
def _upsample_scales(draft: Draft, up: bool) -> None:
    move(draft, up, "scales", 1, dtypes.FLOAT)


@step(16, "RoiAlign")
def _roi_align(draft: Draft, up: bool) -> None:
    if up:
        draft.set("coordinate_transformation_mode", draft.get("coordinate_transformation_mode", "output_half_pixel"))
    elif draft.pop("coordinate_transformation_mode") != "output_half_pixel":
        raise Unsupported("the older operator has only output_half_pixel coordinates")


@step(22, "AveragePool LpPool MaxPool")
def _last_window(draft: Draft, up: bool) -> None:
    """With ceil_mode, the older text counts a window that starts in the padding. Runtimes never did."""
    source, result = draft.node.input(0).dims, draft.node.output.dims
    if up or not draft.get("ceil_mode") or draft.get("auto_pad", "NOTSET") != "NOTSET" or not (source and result):
        return
    kernel = np.array(draft.get("kernel_shape"))
    if not all(isinstance(size, int) for size in (*source[2:], *result[2:])):
        return
    padded = np.array(source[2:]) + np.reshape(draft.get("pads", [0, 0]), (2, -1)).sum(0)
    steps = (padded - (kernel - 1) * draft.get("dilations", 1) - 1) / draft.get("strides", 1)
    if (np.ceil(steps) + 1 == result[2:]).all():
        return
    if (np.floor(steps) + 1 != result[2:]).any():
        raise Unsupported("with ceil_mode, the older operator has one more window")
    draft.set("ceil_mode", None)


@step(20, "GridSample")
def _grid_sample(draft: Draft, up: bool) -> None:
    if not up and draft.node.input(0).rank != 4:
        raise Unsupported("the older operator samples only images")
    if mode := draft.get("mode"):
        draft.set("mode", mode.removeprefix("bi") if up else {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode))
