"""Takes one node across one change of its operator, up or down.

Most changes only add types, attributes or inputs, which the schemas show. Those that change a meaning
are spelled out here: onnx.version_converter has few ways down, and gets some wrong in silence (Softmax
down from 13, GroupNormalization, float16 Clip and Pad).
"""

from collections.abc import Callable

import numpy as np
from onnx import AttributeProto, numpy_helper

from graphkit.errors import Unsupported
from graphkit.formats.onnx.opset_draft import Draft
from graphkit.ir import dtypes
from graphkit.ops.values import array

Step = Callable[[Draft, bool], None]  # the flag: whether the way is up
STEPS: dict[tuple[str, int], Step] = {}  # by operator, and the opset that changed it


def _step(version: int, ops: str) -> Callable[[Step], Step]:
    def register(step: Step) -> Step:
        STEPS.update({(op, version): step for op in ops.split()})
        return step

    return register


def _move(draft: Draft, up: bool, name: str, index: int, dtype: int = dtypes.INT64, *, is_list: bool = True) -> None:
    """The attribute `name` became an input."""
    if up:
        if (value := draft.pop(name)) is not None:
            draft.set_input(index, draft.constant(value, dtype))
    elif (data := draft.pop_input(index, name)) is not None:
        numbers = data.astype(np.int64 if dtype == dtypes.INT64 else np.float64).ravel().tolist()
        draft.set(name, (numbers if is_list else numbers[0]) if numbers else None)


@_step(7, "Add And Div Equal Greater Less Mul Or Pow PRelu Sub Xor")
def _broadcast(draft: Draft, up: bool) -> None:
    """The second input was aligned at `axis`, and a slope at the channels; since then, at the end."""
    left, right = draft.node.inputs
    axis = 1 if draft.node.op == "PRelu" and right.rank == 1 else draft.pop("axis")
    draft.set("broadcast", None)
    draft.set("consumed_inputs", None)
    if axis is not None and (axes := list(range(right.rank, left.rank - draft.axis(axis)))):
        if draft.target >= 13:
            draft.set_input(1, draft.prepend("Unsqueeze", right.name, draft.constant(axes)))
        else:
            draft.set_input(1, draft.prepend("Unsqueeze", right.name, axes=axes))


@_step(13, "Squeeze Unsqueeze")
def _axes(draft: Draft, up: bool) -> None:
    _move(draft, up, "axes", 1)


@_step(13, "ReduceSum")
@_step(18, "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare")
def _reduction(draft: Draft, up: bool) -> None:
    _move(draft, up, "axes", 1)
    if not up and draft.pop("noop_with_empty_axes") and not draft.get("axes"):
        raise Unsupported("it reduces no axis, which the older operator cannot say")


@_step(13, "Split")
def _split_sizes(draft: Draft, up: bool) -> None:
    _move(draft, up, "split", 1)


@_step(18, "Split")
def _split_count(draft: Draft, up: bool) -> None:
    if up:
        draft.set("num_outputs", None if draft.input(1) else len(draft.proto.output))
    elif count := draft.pop("num_outputs"):  # the last part may be shorter, which took a list of sizes
        size = draft.node.input(0).shape[draft.get("axis", 0)]
        if not isinstance(size, int):
            if size % count != 0:
                raise Unsupported("it may split unevenly; fix the input shapes with --shape")
        elif size % count:
            part = -(-size // count)
            draft.set("split", [part] * (count - 1) + [size - part * (count - 1)])
            if draft.target >= 13:
                _move(draft, True, "split", 1)


@_step(10, "Slice")
def _slice(draft: Draft, up: bool) -> None:
    if not up and (steps := draft.pop_input(4, "steps")) is not None and (steps != 1).any():
        raise Unsupported("its steps are not 1")
    for index, name in enumerate(("starts", "ends", "axes"), 1):
        _move(draft, up, name, index)


@_step(10, "TopK")
def _top_k(draft: Draft, up: bool) -> None:
    if up:
        draft.set("k", [draft.get("k")])
    _move(draft, up, "k", 1, is_list=False)


@_step(11, "Clip")
def _clip(draft: Draft, up: bool) -> None:
    for index, name in enumerate(("min", "max"), 1):
        _move(draft, up, name, index, draft.node.input(0).dtype, is_list=False)


@_step(11, "Pad")
def _pad(draft: Draft, up: bool) -> None:
    _move(draft, up, "pads", 1)
    draft.set("value", draft.get("value") or None)
    _move(draft, up, "value", 2, draft.node.input(0).dtype, is_list=False)


@_step(18, "Pad")
def _pad_axes(draft: Draft, up: bool) -> None:
    if not up and (axes := draft.pop_input(3, "axes")) is not None:
        pads = np.zeros((2, draft.node.input(0).rank), np.int64)
        pads[:, axes] = np.asarray(draft.pop_input(1, "pads")).reshape(2, -1)
        if draft.target >= 11:
            draft.set_input(1, draft.constant(pads.ravel()))
        else:
            draft.set("pads", pads.ravel().tolist())


@_step(12, "Dropout")
def _dropout(draft: Draft, up: bool) -> None:
    if not up:
        if draft.pop_input(2, "training_mode"):
            raise Unsupported("it is in training mode")
        draft.set("seed", None)
    _move(draft, up, "ratio", 1, dtypes.FLOAT, is_list=False)


@_step(12, "Constant")
def _constant(draft: Draft, up: bool) -> None:
    if not up and draft.proto.attribute[0].type not in (AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR):
        del draft.proto.attribute[:]
        draft.set("value", numpy_helper.from_array(array(draft.node.output)))


@_step(13, "Softmax LogSoftmax Hardmax")
def _softmax(draft: Draft, up: bool) -> None:
    """Before 13 it ran over all axes from `axis` on; since then, over that one."""
    axis, dims = draft.get("axis", 1 if up else -1), draft.node.input(0).dims
    source = draft.input(0)
    if axis == -1 or (dims is not None and all(size == 1 for size in dims[draft.axis(axis) + 1 :])):
        draft.set("axis", axis)
    elif up:
        draft.set_input(0, draft.prepend("Flatten", source, axis=axis))
        draft.set("axis", 1)
        draft.append("Reshape", draft.prepend("Shape", source), allowzero=1 if draft.target >= 14 else None)
    else:
        swap = list(range(draft.node.input(0).rank))
        swap[axis], swap[-1] = swap[-1], swap[axis]
        draft.set_input(0, draft.prepend("Transpose", source, perm=swap))
        draft.set("axis", len(swap) - 1)
        draft.append("Transpose", perm=swap)


@_step(14, "Reshape")
def _reshape(draft: Draft, up: bool) -> None:
    """PyTorch's exporter sets allowzero throughout. It matters only if a size is zero."""
    if not up and draft.pop("allowzero"):
        source, result = draft.node.input(0).dims, draft.node.output.dims
        if result is None or 0 in (*(source or ()), *result):
            raise Unsupported("it sets allowzero, and a size may be zero")


@_step(15, "Shape")
def _shape(draft: Draft, up: bool) -> None:
    start, end = draft.pop("start", 0), draft.pop("end", 2**63 - 1)
    if (start, end) != (0, 2**63 - 1):
        if draft.target >= 10:
            draft.append("Slice", draft.constant([start]), draft.constant([end]))
        else:
            draft.append("Slice", starts=[start], ends=[end])


@_step(11, "Resize")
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
    scales = draft.node.input(index)
    if scales.is_fixed:
        factors = array(scales)
        if (factors >= 1).all() or (factors <= 1).all():
            return "floor" if (factors >= 1).all() else "ceil"
    elif scales.dims is not None:  # computed from a wanted size; exporters do so to enlarge
        return "floor"
    raise Unsupported("it enlarges one axis and shrinks another, which round differently")


@_step(13, "Resize")
def _resize_inputs(draft: Draft, up: bool) -> None:
    if up and draft.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        if draft.get("mode", "nearest") != "nearest" or draft.get("nearest_mode") != "floor":
            raise Unsupported("tf_half_pixel_for_nn is gone")
        draft.set("coordinate_transformation_mode", "half_pixel")  # half less, so floor becomes rounding
        draft.set("nearest_mode", "round_prefer_ceil")
    for index in (1, 2):
        if not up and not draft.input(index) and draft.target >= 11:
            draft.set_input(index, draft.constant([], dtypes.FLOAT))


@_step(18, "Resize")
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


@_step(11, "Gemm")
def _gemm_bias(draft: Draft, up: bool) -> None:
    if not up and not draft.input(2):
        draft.set_input(2, draft.constant([0], draft.node.input(0).dtype))


@_step(29, "Gemm")
def _gemm_rank(draft: Draft, up: bool) -> None:
    if not up and draft.node.input(0).rank != 2:
        raise Unsupported("the older operator takes only matrices")


@_step(28, "Mod")
def _mod(draft: Draft, up: bool) -> None:
    if not up and not draft.get("fmod") and draft.node.input(0).dtype in dtypes.FLOATS:
        raise Unsupported("the older operator takes floats only with fmod")


@_step(9, "Upsample")
def _upsample_scales(draft: Draft, up: bool) -> None:
    _move(draft, up, "scales", 1, dtypes.FLOAT)


@_step(10, "Upsample")
@_step(11, "Scatter")
def _renamed(draft: Draft, up: bool) -> None:
    if up:
        draft.proto.op_type = {"Upsample": "Resize", "Scatter": "ScatterElements"}[draft.proto.op_type]


@_step(16, "RoiAlign")
def _roi_align(draft: Draft, up: bool) -> None:
    if up:
        draft.set("coordinate_transformation_mode", draft.get("coordinate_transformation_mode", "output_half_pixel"))
    elif draft.pop("coordinate_transformation_mode") != "output_half_pixel":
        raise Unsupported("the older operator has only output_half_pixel coordinates")


@_step(20, "GridSample")
def _grid_sample(draft: Draft, up: bool) -> None:
    if not up and draft.node.input(0).rank != 4:
        raise Unsupported("the older operator samples only images")
    if mode := draft.get("mode"):
        draft.set("mode", mode.removeprefix("bi") if up else {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode))


@_step(20, "DFT")
def _dft(draft: Draft, up: bool) -> None:
    draft.set("axis", draft.get("axis", 1) if up else -2)
    _move(draft, up, "axis", 2, is_list=False)


@_step(21, "GroupNormalization")
def _group_normalization(draft: Draft, up: bool) -> None:
    """Scale and bias were by group, and are by channel since."""
    if not up:
        raise Unsupported("the older operator has no scale for each channel")
    channels = draft.node.input(0).shape[1]
    if not isinstance(channels, int):
        raise Unsupported("its number of channels is not fixed")
    groups = draft.constant(np.arange(channels) // (channels // draft.get("num_groups")))
    for index in (1, 2):
        draft.set_input(index, draft.prepend("Gather", draft.input(index), groups))


@_step(14, "BatchNormalization")
def _batch_normalization(draft: Draft, up: bool) -> None:
    if any(draft.proto.output[1:]) or draft.pop("training_mode"):
        raise Unsupported("it is in training mode")
    del draft.proto.output[1:]


@_step(29, "HammingWindow")
def _hamming_window(draft: Draft, up: bool) -> None:
    for name, old, new in (("alpha", 25 / 46, 0.54), ("beta", 21 / 46, 0.46)):
        if up:
            draft.set(name, old)
        elif abs(draft.pop(name, new) - old) > 1e-6:
            raise Unsupported("the older operator has other coefficients")
