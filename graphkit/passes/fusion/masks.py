"""Joins all that is added to attention's scores, or put in their place, into the one mask of the operator.

The two differ where a whole row is masked. A softmax spreads a row of the lowest float evenly, and ONNX Runtime's
Attention gives it zeros. So the mask gets the next float up in the place of the lowest, which both spread evenly.
"""

from collections.abc import Callable
from functools import cache
from math import inf
from typing import NamedTuple

import numpy as np

from graphkit.errors import Unknown
from graphkit.ir import Node, Shape, Value, dtypes
from graphkit.ops import array, traits
from graphkit.passes.fusion.draft import Draft, Lookalike
from graphkit.passes.fusion.facts import filling, is_reshape, maker, number, origin
from graphkit.passes.fusion.scores import Bias, Fill, Operand, Scores
from graphkit.passes.fusion.sizes import expanded
from graphkit.passes.rules.facts import is_stored

# These are each type's lowest number, and the next one up.
_LOWEST = {
    dtypes.FLOAT: (-(2 - 2.0**-23) * 2.0**127, -(2 - 2.0**-22) * 2.0**127),
    dtypes.BFLOAT16: (-(2 - 2.0**-7) * 2.0**127, -(2 - 2.0**-6) * 2.0**127),
    dtypes.FLOAT16: (-65504.0, -65472.0),
}
_MASKING = -9984.0  # A score of -10,000, even rounded to bfloat16, gets no weight beside an ordinary one.
_COARSE = -1e9  # Floats this large lie 64 or more apart.
_ABSORBING = -1e30  # Adding a score to this changes nothing.
_MAX_SCANNED, _MAX_DEPTH = 1 << 24, 48
NAN_CAVEAT = "where -inf masks a whole row, Attention gives zeros and the softmax gave NaN"


class Range(NamedTuple):
    """Bounds on a tensor's finite elements, and whether it may have others."""

    low: float
    high: float
    may_be_infinite: bool = False


_ANY = Range(-inf, inf, True)


def mask_of(draft: Draft, scores: Scores, aligned: Callable[[Operand], Value], dtype: int, matrix: Shape) -> Value:
    """`aligned` gives an operand the operator's axes, and `matrix` has the numbers of queries and keys."""
    lowest, raised = _LOWEST[dtype]
    ranges = _Ranges()
    mask, span = draft.constant(0, dtype), Range(0, 0)
    for index, step in enumerate(scores.masks):
        if isinstance(step, Bias):
            bias = draft.scaled(draft.cast(aligned(step.operand), dtype), step.amount)
            mask = draft.add("Add", [mask, bias], _broadcast(mask, bias)) if index else bias
            span = _sum(span, _product(ranges.of(step.operand.value), Range(step.amount, step.amount)))
        elif isinstance(step, Fill):
            amount = _absorbing(draft, scores, index, span, dtype)
            if amount == lowest and step is scores.masks[-1]:
                amount = raised
            condition, fill = aligned(step.operand), draft.constant(amount, dtype)
            branches = (fill, mask) if step.when else (mask, fill)
            mask = draft.add("Where", [condition, *branches], _broadcast(condition, mask), dtype)
            span = _union(span, _exactly(amount))
        elif step.amount > max(_ABSORBING, lowest):
            raise Lookalike(f"its scores are clipped at {step.amount:g}")
        else:
            mask = draft.add("Max", [mask, draft.constant(step.amount, dtype)], mask.dims)
            span = Range(step.amount, span.high)
    if not scores.is_guarded and (span.may_be_infinite or span.low < lowest):
        draft.caveats.append(NAN_CAVEAT)
    if condition_of := _as_boolean(mask):
        mask = condition_of
    elif dtype == dtypes.FLOAT16 and span.low <= _MASKING and all(isinstance(step, Bias) for step in scores.masks):
        mask = _levelled(draft, mask)
    elif span.low <= lowest:
        mask = _raised(draft, mask)
    # ONNX Runtime broadcasts a mask over the batch and the heads, but not over the queries or the keys.
    return expanded(draft, mask, matrix)


def silenced(draft: Draft, queries: Value, mask: Value) -> Value:
    """Zeros for the queries whose row is wholly masked, so that it stays even in a kernel that sums in float32."""
    dims, dtype = (*mask.shape[:-1], 1), mask.dtype
    peak = draft.add("ReduceMax", [mask, draft.constant([-1])], dims)
    is_masked = draft.add("LessOrEqual", [peak, draft.constant(_LOWEST[dtype][1], dtype)], dims, dtypes.BOOL)
    return draft.add("Where", [is_masked, draft.constant(0, dtype), queries], queries.dims, dtype)


def _absorbing(draft: Draft, scores: Scores, index: int, earlier: Range, dtype: int) -> float:
    """What to add to a score, for the effect of replacing it."""
    amount, (lowest, _) = scores.masks[index].amount, _LOWEST[dtype]
    if not amount <= _MASKING:
        raise Lookalike(f"it fills scores with {amount:g}, which does not mask them")
    is_last = index == len(scores.masks) - 1
    if amount > max(_ABSORBING, lowest):
        others = scores.masks[:index] + scores.masks[index + 1 :]
        is_alone = all(isinstance(step, Fill) and step.amount == amount for step in others)
        if is_alone or (is_last and earlier.low > amount / 2):
            amount = max(_ABSORBING, lowest)
        elif amount <= _COARSE:  # It stays as it is, since it may compete with the other mask.
            draft.caveats.append(
                f"a row that is wholly filled with {amount:g} stays even while its scores lie between -32 and 32"
            )
        else:
            raise Lookalike(f"it fills scores with {amount:g} beside another mask, which no sum reproduces")
    return -inf if is_last and scores.is_zeroed else amount


def _as_boolean(mask: Value) -> Value | None:
    choice = maker(origin(mask), "Where")
    is_boolean = choice and (number(choice.inputs[1]), number(choice.inputs[2])) == (0, -inf)
    return choice.inputs[0] if choice and is_boolean else None


def _raised(draft: Draft, mask: Value) -> Value:
    mask, dtype = origin(mask), mask.dtype
    lowest, raised = _LOWEST[dtype]
    choice = maker(mask, "Where")
    if choice and None not in (amounts := [number(each) for each in choice.inputs[1:]]):
        branches = [draft.constant(raised if amount == lowest else amount, dtype) for amount in amounts]
        return draft.add("Where", [choice.inputs[0], *branches], choice.inputs[0].dims, dtype)
    is_lowest = draft.add("Equal", [mask, draft.constant(lowest, dtype)], mask.dims, dtypes.BOOL)
    return draft.add("Where", [is_lowest, draft.constant(raised, dtype), mask], mask.dims, dtype)


def _levelled(draft: Draft, mask: Value) -> Value:
    """The mask with the largest element of each row at 0, which leaves the softmax the same.

    In float16, a wholly masked row would otherwise keep as much of its scores as each kernel's rounding happens to.
    """
    if not mask.rank:
        return mask
    dims = (*mask.shape[:-1], 1)
    peak = draft.add("ReduceMax", [mask, draft.constant([-1])], dims)
    finite = draft.add("Max", [peak, draft.constant(_LOWEST[mask.dtype][0], mask.dtype)], dims)
    return draft.add("Sub", [mask, finite], mask.dims)


def _broadcast(a: Value, b: Value) -> Shape:
    rank = max(a.rank, b.rank)
    first, second = ((1,) * (rank - each.rank) + each.shape for each in (a, b))
    return tuple(y if x == 1 else x for x, y in zip(first, second, strict=True))


def _exactly(amount: float) -> Range:
    return Range(amount, amount) if abs(amount) < inf else Range(0, 0, True)


def _union(*parts: Range) -> Range:
    lows, highs, infinite = zip(*parts, strict=True)
    return Range(min(lows), max(highs), any(infinite))


def _sum(a: Range, b: Range) -> Range:
    return Range(a.low + b.low, a.high + b.high, a.may_be_infinite or b.may_be_infinite)


def _product(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0.0 for x in a[:2] for y in b[:2]]
    return Range(min(corners), max(corners), a.may_be_infinite or b.may_be_infinite)


class _Ranges:
    """Interval arithmetic over the nodes that masks are made of."""

    def __init__(self) -> None:
        self.of = cache(self._of)

    def _of(self, value: Value, depth: int = _MAX_DEPTH) -> Range:
        if value.dtype == dtypes.BOOL:
            return Range(0, 1)
        if value.dtype in dtypes.INTEGERS:
            return Range(-(2.0**64), 2.0**64)
        if (amount := filling(value)) is not None:
            return _exactly(amount)
        try:
            if is_stored(value) and 0 < value.size <= _MAX_SCANNED:
                data = array(value).astype(np.float32, copy=False)
                finite = np.isfinite(data)
                low, high = (float(bound(data, where=finite, initial=0)) for bound in (np.min, np.max))
                return Range(low, high, not finite.all())
            node = maker(value)
            return self._after(node, depth - 1) if node and node.inputs and depth else _ANY
        except Unknown:
            return _ANY

    def _after(self, node: Node, depth: int) -> Range:
        if node.op in ("Add", "Sub", "Mul"):
            a, b = (self.of(each, depth) for each in node.inputs)
            return (
                _product(a, b) if node.op == "Mul" else _sum(a, b if node.op == "Add" else _product(b, Range(-1, -1)))
            )
        if node.op in ("Sigmoid", "Tanh"):
            return Range(-1, 1)
        if node.op in ("Cast", "CastLike"):
            own = self.of(node.inputs[0], depth)
            return own if own.low > _LOWEST.get(node.output.dtype, (-inf,))[0] / 2 else _ANY
        if node.op == "Pad":  # It moves its input, but also brings a number of its own.
            return _ANY
        if node.op == "Where":
            carried = node.inputs[1:]
        elif node.op == "ScatterND":
            carried = node.inputs[::2]
        elif is_reshape(node) or node.op == "Trilu":
            carried = node.inputs[:1]
        else:
            carried = [each for index, each in enumerate(node.inputs) if each and index in traits(node).moves]
        if not carried or node.attrs.get("reduction", "none") != "none":
            return _ANY
        return _union(Range(0, 0), *(self.of(each, depth) for each in carried))
