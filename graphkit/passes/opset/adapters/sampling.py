"""Adapters for the operators that resample or pool images."""

import numpy as np

from graphkit.errors import Unsupported
from graphkit.ir import Array, dtypes
from graphkit.passes.opset.draft import Draft, adapter, move_attribute
from graphkit.symbolic import bounds


@adapter(9, "Upsample")
def _upsample_scales(draft: Draft, up: bool) -> None:
    move_attribute(draft, up, "scales", 1, dtypes.FLOAT)


@adapter(10, "Upsample Resize")
def _upsample_as_resize(draft: Draft, up: bool) -> None:
    if not up and not _never_shrinks(draft, 1):
        raise Unsupported("it may shrink its input, but before opset 10 there is only Upsample")
    draft.proto.op_type = "Resize" if up else "Upsample"


@adapter(11, "Resize")
def _resize_modes(draft: Draft, up: bool) -> None:
    mode = draft.get("mode", "nearest")
    if up:
        if mode == "nearest":
            draft.set("nearest_mode", "floor" if draft.node.op == "Upsample" else _old_rounding(draft, 1))
        draft.set("coordinate_transformation_mode", "asymmetric")
        roi = "" if draft.target >= 13 else draft.constant([], dtypes.FLOAT)
        draft.proto.input[:] = [draft.input(0), roi, draft.input(1)]
        return
    if draft.input(3) or mode == "cubic" or draft.pop("coordinate_transformation_mode") != "asymmetric":
        raise Unsupported("the older operator has only scales, asymmetric coordinates and no cubic mode")
    if mode == "nearest" and draft.get("nearest_mode") != (rounding := _old_rounding(draft, 2)):
        raise Unsupported(f"the older operator has only nearest_mode={rounding} for such scales")
    draft.proto.input[:] = [draft.input(0), draft.input(2)]
    for without_effect in ("nearest_mode", "cubic_coeff_a", "extrapolation_value"):
        draft.set(without_effect, None)


def _growth(draft: Draft, index: int) -> list[tuple[float, float]]:
    """For each axis, the bounds of a number whose sign tells whether it grows. `index` is that of the scales."""
    if (scales := draft.elements(index)) is not None:
        return [(factor - 1, factor - 1) for factor in scales.tolist()]
    node = draft.node
    return [bounds(new - old) for old, new in zip(node.inputs[0].shape, node.output.shape, strict=True)]


def _never_shrinks(draft: Draft, index: int) -> bool:
    return all(low >= 0 for low, _ in _growth(draft, index))


def _old_rounding(draft: Draft, index: int) -> str:
    """Resize 10, as ONNX Runtime runs it, rounds down where it enlarges and up where it shrinks."""
    if _never_shrinks(draft, index):
        return "floor"
    if all(high <= 0 for _, high in _growth(draft, index)):
        return "ceil"
    raise Unsupported("it may both enlarge and shrink, which round differently; fixed input shapes may settle it")


@adapter(13, "Resize")
def _resize_optional_inputs(draft: Draft, up: bool) -> None:
    """Before 13 an unused input was an empty tensor. Since then it is omitted."""
    if not up:
        for index in (1, 2):
            if not draft.input(index):
                draft.set_input(index, draft.constant([], dtypes.FLOAT))
        return
    if draft.input(3) and draft.node.input(3).dims != (0,):
        draft.set_input(2, "")
    if draft.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        if draft.get("mode", "nearest") != "nearest" or draft.get("nearest_mode") != "floor":
            raise Unsupported("tf_half_pixel_for_nn was dropped at opset 13")
        draft.set("coordinate_transformation_mode", "half_pixel")  # This is half less, so floor becomes rounding.
        draft.set("nearest_mode", "round_prefer_ceil")


@adapter(18, "Resize")
def _resize_axes(draft: Draft, up: bool) -> None:
    if up:
        return
    if draft.get("mode", "nearest") == "nearest":
        draft.set("antialias", None)
    if not draft.input(3):
        draft.set("keep_aspect_ratio_policy", None)
    axes = [draft.axis(axis) for axis in draft.pop("axes", ())]
    if not axes or axes == list(range(rank := draft.node.input(0).rank)):
        return
    if draft.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise Unsupported("the older operator needs a region for all axes")
    if not draft.input(3) and (given := draft.elements(2)) is not None:
        scales = np.ones(rank)
        scales[axes] = given
        draft.set_input(2, draft.constant(scales, dtypes.FLOAT))
        return
    index = 3 if draft.input(3) else 2
    unchanged = draft.prepend("Shape", draft.input(0)) if index == 3 else draft.constant(np.ones(rank), dtypes.FLOAT)
    places = [rank + axes.index(axis) if axis in axes else axis for axis in range(rank)]
    both = draft.prepend("Concat", unchanged, draft.input(index), axis=0)
    draft.set_input(index, draft.prepend("Gather", both, draft.constant(places)))


@adapter(16, "RoiAlign")
def _roi_align(draft: Draft, up: bool) -> None:
    if up:
        draft.set("coordinate_transformation_mode", draft.get("coordinate_transformation_mode", "output_half_pixel"))
    elif draft.pop("coordinate_transformation_mode") != "output_half_pixel":
        raise Unsupported("the older operator has only output_half_pixel coordinates")


@adapter(20, "GridSample")
def _grid_sample(draft: Draft, up: bool) -> None:
    if not up and draft.node.input(0).rank != 4:
        raise Unsupported("the older operator samples only images")
    if mode := draft.get("mode"):
        draft.set("mode", mode.removeprefix("bi") if up else {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode))


@adapter(8, "MaxPool")
def _storage_order(draft: Draft, up: bool) -> None:
    if not any(indices.is_used for indices in draft.node.outputs[1:]):
        draft.set("storage_order", None)
        del draft.proto.output[1:]


@adapter(10, "AveragePool MaxPool")
@adapter(18, "LpPool")
@adapter(19, "AveragePool")
def _pooling_options(draft: Draft, up: bool) -> None:
    """`dilations` and `ceil_mode` came with these opsets. Exporters also write them where they have no effect."""
    if up:
        return
    if set(draft.get("dilations", ())) == {1}:
        draft.set("dilations", None)
    if (strides := _strides_taken(draft)) is not None and (np.floor(strides) + 1 == draft.node.output.shape[2:]).all():
        draft.set("ceil_mode", None)


@adapter(22, "AveragePool LpPool MaxPool")
def _last_window(draft: Draft, up: bool) -> None:
    """With `ceil_mode`, the older specification counts a window that starts in the padding. Runtimes never did."""
    if up or (strides := _strides_taken(draft)) is None:
        return
    result = draft.node.output.shape[2:]
    if (np.ceil(strides) + 1 == result).all():
        return
    if (np.floor(strides) + 1 != result).any():
        raise Unsupported("with ceil_mode, the older operator has one more window")
    draft.set("ceil_mode", None)


def _strides_taken(draft: Draft) -> Array | None:
    """By axis, how many strides fit the padded input, as a fraction. None without `ceil_mode` or fixed sizes."""
    source, result = draft.node.input(0).dims, draft.node.output.dims
    if not draft.get("ceil_mode") or draft.get("auto_pad", "NOTSET") != "NOTSET" or not (source and result):
        return None
    if not all(isinstance(size, int) for size in (*source[2:], *result[2:])):
        return None
    padded = np.array(source[2:]) + np.reshape(draft.get("pads", [0, 0]), (2, -1)).sum(0)
    reach = (np.array(draft.get("kernel_shape")) - 1) * draft.get("dilations", 1) + 1
    return np.asarray((padded - reach) / draft.get("strides", 1))
