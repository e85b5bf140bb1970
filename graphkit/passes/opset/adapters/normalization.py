"""Adapters for Softmax, the normalizations and Dropout."""

import numpy as np

from graphkit.errors import Unsupported
from graphkit.ir import dtypes
from graphkit.passes.opset.adapters.layout import may_be_zero, zero_marker
from graphkit.passes.opset.draft import Draft, adapter, move_attribute


@adapter(13, "Softmax LogSoftmax Hardmax")
def _softmax_axis(draft: Draft, up: bool) -> None:
    """Before 13 it ran over all axes from `axis` on. Since then it runs over that one."""
    axis, dims = draft.get("axis", 1 if up else -1), draft.node.input(0).dims
    source = draft.input(0)
    if axis == -1 or (dims is not None and all(size == 1 for size in dims[draft.axis(axis) + 1 :])):
        draft.set("axis", axis)
    elif up:
        draft.set_input(0, draft.prepend("Flatten", source, axis=axis))
        draft.set("axis", 1)
        shape = draft.prepend("Shape", source)
        # A 0 in first place is safe: it copies the number of rows, which is then 0 as well, unless there is one row.
        if draft.target < 14 and (dims is None or any(map(may_be_zero, dims[min(draft.axis(axis), 1) :]))):
            draft.append("Expand", zero_marker(draft, shape, 2))
        draft.append("Reshape", shape, allowzero=1 if draft.target >= 14 else None)
    else:
        swap = list(range(draft.node.input(0).rank))
        swap[axis], swap[-1] = swap[-1], swap[axis]
        draft.set_input(0, draft.prepend("Transpose", source, perm=swap))
        draft.set("axis", len(swap) - 1)
        draft.append("Transpose", perm=swap)


@adapter(21, "GroupNormalization")
def _group_scales(draft: Draft, up: bool) -> None:
    """Scale and bias had an element for each group. Since 21 they have one for each channel."""
    if not up:
        raise Unsupported("the older operator has no scale for each channel")
    channels = draft.node.input(0).shape[1]
    if not isinstance(channels, int):
        raise Unsupported("its number of channels is not fixed")
    groups = draft.constant(np.arange(channels) // (channels // draft.get("num_groups")))
    for index in (1, 2):
        if draft.node.input(index).dims != (channels,):  # Some exporters have always written one for each channel.
            draft.set_input(index, draft.prepend("Gather", draft.input(index), groups))


@adapter(29, "MeanVarianceNormalization")
@adapter(13, "MeanVarianceNormalization")
def _default_axes(draft: Draft, up: bool) -> None:
    """From 13 to 28, onnx's shape inference fails unless the axes are spelled out."""
    draft.set("axes", draft.get("axes", [0, 2, 3]))


@adapter(14, "BatchNormalization")
def _batch_training_mode(draft: Draft, up: bool) -> None:
    if any(draft.proto.output[1:]) or draft.pop("training_mode"):
        raise Unsupported("it is in training mode")
    del draft.proto.output[1:]


@adapter(10, "Dropout")
def _dropout_mask(draft: Draft, up: bool) -> None:
    """The mask changed its type at 10, and at 12 the value that ONNX Runtime gives it."""
    if any(mask.is_used for mask in draft.node.outputs[1:]):
        raise Unsupported("its mask is used, and has another type or value in that opset")
    del draft.proto.output[1:]


@adapter(12, "Dropout")
def _dropout_inputs(draft: Draft, up: bool) -> None:
    _dropout_mask(draft, up)
    if not up:
        if draft.pop_input(2, "training_mode"):
            raise Unsupported("it is in training mode")
        draft.set("seed", None)
        if draft.elements(1) is None:  # Outside training the ratio has no effect.
            draft.set_input(1, "")
    move_attribute(draft, up, "ratio", 1, dtypes.FLOAT, is_list=False)
