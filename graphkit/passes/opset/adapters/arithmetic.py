"""Adapters for elementwise operators, reductions, Gemm and signal processing."""

from functools import reduce

import numpy as np

from graphkit.errors import Unsupported
from graphkit.ir import dtypes
from graphkit.passes.opset.draft import Draft, adapter, move_attribute


@adapter(7, "Add And Div Equal Greater Less Mul Or Pow PRelu Sub Xor")
def _broadcast_axis(draft: Draft, up: bool) -> None:
    """The second input was aligned at `axis`, and a slope at the channels. Since 7 both are aligned at the end."""
    left, right = draft.node.inputs
    axis = 1 if draft.node.op == "PRelu" and right.rank == 1 else draft.pop("axis")
    draft.set("broadcast", None)
    draft.set("consumed_inputs", None)
    if axis is not None and (axes := list(range(right.rank, left.rank - draft.axis(axis)))):
        draft.set_input(1, draft.unsqueezed(right.name, axes))


@adapter(8, "Max Mean Min Sum")
def _variadic_broadcast(draft: Draft, up: bool) -> None:
    """Before 8 all inputs had to have one shape, though Add could broadcast."""
    inputs = draft.node.inputs
    if up or len(inputs) == 1 or all(value.dims is not None and value.dims == inputs[0].dims for value in inputs):
        return
    if draft.node.op in ("Max", "Min"):
        raise Unsupported("its inputs may differ in shape, and the older operator does not broadcast")
    *others, last = draft.proto.input
    draft.become("Add", reduce(lambda total, name: draft.prepend("Add", total, name), others), last)
    if draft.node.op == "Mean":
        draft.append("Div", draft.like_input(len(inputs)))


@adapter(12, "Max Min")
def _integer_extremum(draft: Draft, up: bool) -> None:
    """Before 12 they took only floats, but exports use them on sizes."""
    if up or draft.node.input(0).dtype not in dtypes.INTEGERS:
        return
    comparison = "Greater" if draft.node.op == "Max" else "Less"

    def choice(best: str, name: str) -> tuple[str, str, str]:
        return draft.prepend(comparison, best, name), best, name

    *others, last = draft.proto.input
    if not others:
        draft.become("Identity", last)
        return
    draft.become("Where", *choice(reduce(lambda best, name: draft.prepend("Where", *choice(best, name)), others), last))


@adapter(12, "Pow")
def _exponent_type(draft: Draft, up: bool) -> None:
    """Before 12 the exponent had the type of the base."""
    base, exponent = (value.dtype for value in draft.node.inputs)
    if up or base == exponent or base not in dtypes.FLOATS or (data := draft.elements(1)) is None:
        return
    if np.array_equal(data.astype(dtypes.to_numpy(base)).astype(np.float64), data.astype(np.float64)):
        draft.set_input(1, draft.like_input(data))


@adapter(11, "Clip")
def _clip(draft: Draft, up: bool) -> None:
    for index, name in enumerate(("min", "max"), 1):
        move_attribute(draft, up, name, index, draft.node.input(0).dtype, is_list=False)
    if not up and draft.get("min", -np.inf) > draft.get("max", np.inf):
        draft.set("min", draft.get("max"))  # Crossed limits give `max`, but the older operator refuses them.


@adapter(28, "Mod")
def _mod(draft: Draft, up: bool) -> None:
    if not up and not draft.get("fmod") and draft.node.input(0).dtype in dtypes.FLOATS:
        raise Unsupported("the older operator takes floats only with fmod")


@adapter(13, "ReduceSum")
@adapter(18, "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare")
def _reduction_axes(draft: Draft, up: bool) -> None:
    move_attribute(draft, up, "axes", 1)
    if up or not draft.pop("noop_with_empty_axes") or draft.get("axes"):
        return
    if draft.node.op not in ("ReduceSum", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd"):
        raise Unsupported("it reduces no axis, which the older operator cannot express")
    draft.become("Identity", draft.input(0))


@adapter(10, "TopK")
def _top_k(draft: Draft, up: bool) -> None:
    if up:
        draft.set("k", [draft.get("k")])
    move_attribute(draft, up, "k", 1, is_list=False)


@adapter(11, "Gemm")
def _gemm_bias(draft: Draft, up: bool) -> None:
    if not up and not draft.input(2):
        draft.set_input(2, draft.like_input([0]))


@adapter(29, "Gemm")
def _gemm_rank(draft: Draft, up: bool) -> None:
    if not up and draft.node.input(0).rank != 2:
        raise Unsupported("the older operator takes only matrices")


@adapter(24, "Attention")
def _attention_mask(draft: Draft, up: bool) -> None:
    """Since 24 a mask that is shorter than the keys is padded. Before, a length of 1 was broadcast."""
    _, keys, _, mask, past = draft.node.inputs_padded(5)
    if not mask or not mask.dims:
        return
    shortfall = keys.shape[-2] + (past.shape[-2] if past else 0) - mask.dims[-1]
    if shortfall != 0 and (isinstance(shortfall, int) or mask.dims[-1] == 1):
        raise Unsupported("its mask is shorter than its keys, which means something else from opset 24 on")


@adapter(20, "DFT")
def _dft_axis(draft: Draft, up: bool) -> None:
    draft.set("axis", draft.get("axis", 1) if up else -2)
    move_attribute(draft, up, "axis", 2, is_list=False)


@adapter(29, "HammingWindow")
def _hamming_coefficients(draft: Draft, up: bool) -> None:
    for name, old, new in (("alpha", 25 / 46, 0.54), ("beta", 21 / 46, 0.46)):
        if up:
            draft.set(name, old)
        elif abs(draft.pop(name, new) - old) > 1e-6:
            raise Unsupported("the older operator has other coefficients")
