"""Adapters for the operators that reshape, split, pad and index."""

import numpy as np

from graphkit.errors import Unsupported
from graphkit.ir import Shape, dtypes
from graphkit.passes.opset.draft import TO_THE_END, Draft, adapter, move_attribute
from graphkit.symbolic import Dim, bounds


def may_be_zero(size: Dim) -> bool:
    low, high = bounds(size)
    return low <= 0 <= high


def zero_marker(draft: Draft, shape: str, rank: int) -> str:
    """A shape to Expand a tensor of this rank with, so that Reshape to `shape` needs no `allowzero`.

    Without `allowzero`, a 0 copies the input's size at that axis. The marker puts new axes in front, of size 0 where
    `shape` has a 0 and of size 1 elsewhere, so that what is copied is always 0.
    """
    if draft.target >= 12:
        zero_or_one = draft.prepend("Min", draft.prepend("Abs", shape), draft.constant([1]))
    else:
        zero_or_one = draft.prepend("Cast", draft.prepend("Cast", shape, to=dtypes.BOOL), to=dtypes.INT64)
    return draft.prepend("Concat", zero_or_one, draft.constant([1] * rank), axis=0)


@adapter(14, "Reshape")
def _allowzero(draft: Draft, up: bool) -> None:
    """PyTorch's exporter sets `allowzero` throughout, but it matters only where a wanted size can be 0."""
    if up or not draft.pop("allowzero"):
        return
    source, wanted = draft.node.inputs
    data = draft.elements(1) if wanted.data is None else wanted.data
    sizes = () if data is None else tuple(data.ravel().tolist())
    if data is not None and not _copies_wrong_size(source.dims or (), sizes):
        return
    with_one_open = [size if isinstance(size, int) and size > 0 else -1 for size in sizes]
    if with_one_open.count(-1) == 1:
        draft.set_input(1, draft.constant(with_one_open))
    else:
        flat = draft.prepend("Reshape", source.name, draft.constant([-1]))
        draft.set_input(0, draft.prepend("Expand", flat, zero_marker(draft, wanted.name, 1)))


def _copies_wrong_size(source: Shape, wanted: Shape) -> bool:
    """Whether a wanted size can be 0 while the input's size at that axis is not."""
    if -1 in wanted:  # With `allowzero`, ONNX forbids a 0 beside it.
        return False

    def is_zero_too(axis: int, size: Dim) -> bool:
        return axis < len(source) and (source[axis] in (0, size) or (size != 0 and source[axis] % size == 0))

    return any(may_be_zero(size) and not is_zero_too(axis, size) for axis, size in enumerate(wanted))


@adapter(13, "Squeeze Unsqueeze")
def _axes_input(draft: Draft, up: bool) -> None:
    move_attribute(draft, up, "axes", 1)


@adapter(11, "Squeeze Unsqueeze")
def _axes_order(draft: Draft, up: bool) -> None:
    """The older operators take their axes in rising order."""
    if not up and (axes := draft.get("axes")):
        added = len(axes) if draft.node.op == "Unsqueeze" else 0
        draft.set("axes", sorted(draft.axis(axis, added) for axis in axes))


@adapter(13, "Split")
def _split_input(draft: Draft, up: bool) -> None:
    move_attribute(draft, up, "split", 1)


@adapter(18, "Split")
def _split_count(draft: Draft, up: bool) -> None:
    """`num_outputs` lets the last part be shorter, but ONNX Runtime refuses it on an empty axis."""
    if draft.input(1):
        return
    draft.set("num_outputs", None)
    count, axis, dims = len(draft.proto.output), draft.get("axis", 0), draft.node.input(0).dims
    size = None if dims is None else dims[axis]
    if up and (size is None or not may_be_zero(size)):
        draft.set("num_outputs", count)
    elif not up and size is not None and size % count == 0:
        return
    elif isinstance(size, int):
        part = -(-size // count)
        draft.set_input(1, draft.constant([part] * (count - 1) + [size - part * (count - 1)]))
    elif draft.target < 13:
        raise Unsupported("it may split unevenly; fix the input shapes with --shape")
    else:
        whole, others = draft.size_of_input(axis, as_vector=True), draft.constant([count - 1])
        each = draft.prepend("Div", draft.prepend("Add", whole, others), draft.constant([count]))
        rest = draft.prepend("Sub", whole, draft.prepend("Mul", each, others))
        draft.set_input(1, draft.prepend("Concat", *[each] * (count - 1), rest, axis=0))


@adapter(10, "Slice")
def _slice_inputs(draft: Draft, up: bool) -> None:
    if not up and (steps := draft.pop_input(4, "steps")) is not None and (steps != 1).any():
        raise Unsupported("its steps are not 1")
    for index, name in enumerate(("starts", "ends", "axes"), 1):
        move_attribute(draft, up, name, index)


@adapter(11, "Slice")
def _slice_axes(draft: Draft, up: bool) -> None:
    if not up and (axes := draft.elements(3)) is not None and (axes < 0).any():
        from_front = [draft.axis(axis) for axis in axes.tolist()]
        draft.set_input(3, draft.constant(from_front, draft.node.input(3).dtype))


@adapter(11, "Pad")
def _pad_inputs(draft: Draft, up: bool) -> None:
    move_attribute(draft, up, "pads", 1)
    draft.set("value", draft.get("value") or None)
    move_attribute(draft, up, "value", 2, draft.node.input(0).dtype, is_list=False)


@adapter(18, "Pad")
def _pad_axes(draft: Draft, up: bool) -> None:
    if up or (axes := draft.pop_input(3, "axes")) is None:
        return
    places = np.full((2, draft.node.input(0).rank), 2 * axes.size)  # in the given pads, with a 0 added at their end
    places[:, axes.tolist()] = np.arange(2 * axes.size).reshape(2, -1)
    if (pads := draft.elements(1)) is not None:
        draft.set_input(1, draft.constant(np.append(pads, 0)[places.ravel()]))
    else:
        extended = draft.prepend("Concat", draft.input(1), draft.constant([0]), axis=0)
        draft.set_input(1, draft.prepend("Gather", extended, draft.constant(places.ravel())))


@adapter(15, "Shape")
def _shape_range(draft: Draft, up: bool) -> None:
    start, end = draft.pop("start", 0), draft.pop("end", TO_THE_END)
    if (start, end) != (0, TO_THE_END):
        if draft.target >= 10:
            draft.append("Slice", draft.constant([start]), draft.constant([end]))
        else:
            draft.append("Slice", starts=[start], ends=[end])


@adapter(11, "Scatter")
def _scatter(draft: Draft, up: bool) -> None:
    if up:
        draft.proto.op_type = "ScatterElements"


@adapter(11, "OneHot")
def _negative_indices(draft: Draft, up: bool) -> None:
    if not up and (indices := draft.elements(0)) is not None and (indices < 0).any():
        raise Unsupported("it has negative indices, which came with opset 11")


@adapter(29, "GatherND")
def _gather_indices(draft: Draft, up: bool) -> None:
    if not up and draft.node.input(1).dtype != dtypes.INT64:
        draft.set_input(1, draft.prepend("Cast", draft.input(1), to=dtypes.INT64))


@adapter(14, "Trilu")
def _trilu(draft: Draft, up: bool) -> None:
    """ONNX gives it no function body, yet every causal mask is made with it."""
    zero, one = draft.constant(0), draft.constant(1)
    rows, columns = (draft.prepend("Range", zero, draft.size_of_input(axis), one) for axis in (-2, -1))
    diagonal = draft.prepend("Sub", columns, draft.unsqueezed(rows, [1]))
    is_cleared = draft.prepend("Less" if draft.get("upper", 1) else "Greater", diagonal, draft.input(1) or zero)
    if draft.node.input(0).dtype == dtypes.BOOL:
        draft.become("And", draft.input(0), draft.prepend("Not", is_cleared))
    elif draft.node.input(0).dtype == dtypes.STRING:
        raise Unsupported("it came with opset 14")
    else:
        draft.become("Where", is_cleared, draft.like_input(0), draft.input(0))
