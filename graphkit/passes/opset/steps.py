"""Takes one node across one change of its operator, up or down.

Most changes only add types, attributes or inputs, which the schemas show. Those that change a meaning
are spelled out here: onnx.version_converter has few ways down, and gets some steps wrong in silence (Softmax
down from 13, GroupNormalization, float16 Clip and Pad).
"""

import numpy as np
from onnx import AttributeProto, numpy_helper

from graphkit.errors import Unsupported
from graphkit.ir import dtypes
from graphkit.ops.values import array
from graphkit.passes.opset.draft import Draft, move, step


@step(7, "Add And Div Equal Greater Less Mul Or Pow PRelu Sub Xor")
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


@step(13, "Squeeze Unsqueeze")
def _axes(draft: Draft, up: bool) -> None:
    move(draft, up, "axes", 1)


@step(13, "ReduceSum")
@step(18, "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare")
def _reduction(draft: Draft, up: bool) -> None:
    move(draft, up, "axes", 1)
    if not up and draft.pop("noop_with_empty_axes") and not draft.get("axes"):
        raise Unsupported("it reduces no axis, which the older operator cannot say")


@step(13, "Split")
def _split_sizes(draft: Draft, up: bool) -> None:
    move(draft, up, "split", 1)


@step(18, "Split")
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
                move(draft, True, "split", 1)


@step(10, "Slice")
def _slice(draft: Draft, up: bool) -> None:
    if not up and (steps := draft.pop_input(4, "steps")) is not None and (steps != 1).any():
        raise Unsupported("its steps are not 1")
    for index, name in enumerate(("starts", "ends", "axes"), 1):
        move(draft, up, name, index)


@step(10, "TopK")
def _top_k(draft: Draft, up: bool) -> None:
    if up:
        draft.set("k", [draft.get("k")])
    move(draft, up, "k", 1, is_list=False)


@step(11, "Clip")
def _clip(draft: Draft, up: bool) -> None:
    for index, name in enumerate(("min", "max"), 1):
        move(draft, up, name, index, draft.node.input(0).dtype, is_list=False)
    if not up and draft.get("min", -np.inf) > draft.get("max", np.inf):  # gives max, but the older one is refused
        draft.set("min", draft.get("max"))


@step(11, "Pad")
def _pad(draft: Draft, up: bool) -> None:
    move(draft, up, "pads", 1)
    draft.set("value", draft.get("value") or None)
    move(draft, up, "value", 2, draft.node.input(0).dtype, is_list=False)


@step(18, "Pad")
def _pad_axes(draft: Draft, up: bool) -> None:
    if not up and (axes := draft.pop_input(3, "axes")) is not None:
        pads = np.zeros((2, draft.node.input(0).rank), np.int64)
        pads[:, axes] = np.asarray(draft.pop_input(1, "pads")).reshape(2, -1)
        if draft.target >= 11:
            draft.set_input(1, draft.constant(pads.ravel()))
        else:
            draft.set("pads", pads.ravel().tolist())


@step(12, "Dropout")
def _dropout(draft: Draft, up: bool) -> None:
    if any(mask.is_used for mask in draft.node.outputs[1:]):
        raise Unsupported("its mask is used, which ONNX Runtime fills otherwise before opset 12")
    if not up:
        if draft.pop_input(2, "training_mode"):
            raise Unsupported("it is in training mode")
        draft.set("seed", None)
    move(draft, up, "ratio", 1, dtypes.FLOAT, is_list=False)


@step(12, "Constant")
def _constant(draft: Draft, up: bool) -> None:
    if not up and draft.proto.attribute[0].type not in (AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR):
        del draft.proto.attribute[:]
        draft.set("value", numpy_helper.from_array(array(draft.node.output)))


@step(13, "Softmax LogSoftmax Hardmax")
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


@step(14, "Reshape")
def _reshape(draft: Draft, up: bool) -> None:
    """PyTorch's exporter sets allowzero throughout. It matters only if a size is zero."""
    if not up and draft.pop("allowzero"):
        source, result = draft.node.input(0).dims, draft.node.output.dims
        if result is None or 0 in (*(source or ()), *result):
            raise Unsupported("it sets allowzero, and a size may be zero")


@step(15, "CastLike")
def _cast_like(draft: Draft, up: bool) -> None:
    if not draft.node.output.dtype:
        raise Unsupported("the type that it casts to is unknown")
    draft.proto.op_type = "Cast"
    draft.set_input(1, "")
    draft.set("to", draft.node.output.dtype)


@step(15, "Shape")
def _shape(draft: Draft, up: bool) -> None:
    start, end = draft.pop("start", 0), draft.pop("end", 2**63 - 1)
    if (start, end) != (0, 2**63 - 1):
        if draft.target >= 10:
            draft.append("Slice", draft.constant([start]), draft.constant([end]))
        else:
            draft.append("Slice", starts=[start], ends=[end])


@step(11, "Gemm")
def _gemm_bias(draft: Draft, up: bool) -> None:
    if not up and not draft.input(2):
        draft.set_input(2, draft.constant([0], draft.node.input(0).dtype))


@step(29, "Gemm")
def _gemm_rank(draft: Draft, up: bool) -> None:
    if not up and draft.node.input(0).rank != 2:
        raise Unsupported("the older operator takes only matrices")


@step(28, "Mod")
def _mod(draft: Draft, up: bool) -> None:
    if not up and not draft.get("fmod") and draft.node.input(0).dtype in dtypes.FLOATS:
        raise Unsupported("the older operator takes floats only with fmod")


@step(10, "Upsample")
@step(11, "Scatter")
def _renamed(draft: Draft, up: bool) -> None:
    if up:
        draft.proto.op_type = {"Upsample": "Resize", "Scatter": "ScatterElements"}[draft.proto.op_type]


@step(20, "DFT")
def _dft(draft: Draft, up: bool) -> None:
    draft.set("axis", draft.get("axis", 1) if up else -2)
    move(draft, up, "axis", 2, is_list=False)


@step(21, "GroupNormalization")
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


@step(14, "BatchNormalization")
def _batch_normalization(draft: Draft, up: bool) -> None:
    if any(draft.proto.output[1:]) or draft.pop("training_mode"):
        raise Unsupported("it is in training mode")
    del draft.proto.output[1:]


@step(29, "HammingWindow")
def _hamming_window(draft: Draft, up: bool) -> None:
    for name, old, new in (("alpha", 25 / 46, 0.54), ("beta", 21 / 46, 0.46)):
        if up:
            draft.set(name, old)
        elif abs(draft.pop(name, new) - old) > 1e-6:
            raise Unsupported("the older operator has other coefficients")
