"""Adapters for the operators with bodies. They may refuse a node, but not edit it."""

from graphkit.errors import Unsupported
from graphkit.ir import format_shape
from graphkit.passes.opset.draft import Draft, adapter


@adapter(11, "If")
def _branch_shapes(draft: Draft, up: bool) -> None:
    for one, other in () if up else zip(*(body.outputs for body in draft.node.bodies.values()), strict=True):
        if one.items is None and one.shape != other.shape:
            shapes = f"{format_shape(one.dims)} and {format_shape(other.dims)}"
            raise Unsupported(f"its branches give {shapes}, but the older operator needs one shape")


@adapter(9, "Scan")
def _scan_batch(draft: Draft, up: bool) -> None:
    raise Unsupported("Scan had a batch axis before opset 9")


@adapter(11, "Scan")
def _scan_axes(draft: Draft, up: bool) -> None:
    if not up and any(axis < 0 for name in ("scan_input_axes", "scan_output_axes") for axis in draft.get(name, ())):
        raise Unsupported("it has a negative axis, which came with opset 11")
