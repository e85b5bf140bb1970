"""Follows each position on a tensor's last axes, its lanes, through slices, concatenations and arithmetic.

A tensor's first `lead` axes may have any size. The others are fixed, so an array can say what each lane holds.
"""

from collections.abc import Callable, Hashable
from math import prod
from typing import Any, NamedTuple

import numpy as np

from graphkit.errors import Unknown
from graphkit.ir import Array, Node, Shape, Value
from graphkit.ops import array, axis_of, traits
from graphkit.ops.values import has_formulas, integers, object_array, setting
from graphkit.passes.fusion.facts import is_idle, is_reshape, maker
from graphkit.passes.rules.facts import axis_attribute, is_stored, same_size
from graphkit.passes.rules.transposes import order_of

_MAX_LANES, _MAX_DEPTH = 1 << 14, 24


class Lane(NamedTuple):
    """One position on the last axes of a tensor, which are counted as if they were flat."""

    value: Value
    lead: int
    position: int


class Term(NamedTuple):
    sign: int
    factors: tuple[Lane, ...]


def lane_shape(value: Value, lead: int) -> tuple[int, ...]:
    sizes = value.shape[max(lead, 0) :]
    if lead < 0 or not all(isinstance(size, int) for size in sizes) or not 0 < prod(sizes) <= _MAX_LANES:
        raise Unknown(f"the last axes of {value.name!r} have no fixed size")
    return tuple(map(int, sizes))


def _moved(node: Node, value: Value, lead: int, lanes_of: Callable[[Value], Array]) -> Array | None:
    """The lanes of `value`, if the node leaves the first axes alone and only picks or repeats lanes."""
    source, shape = node.input(0), lane_shape(value, lead)
    if is_idle(node):
        return lanes_of(source)
    if source.dims is None or source.rank < lead:
        return None
    keeps_lead = all(map(same_size, source.shape[:lead], value.shape[:lead]))
    if node.op in ("Concat", "Split", "Gather"):
        axis = axis_attribute(node) - lead
        if axis < 0:
            return None
        if node.op == "Concat":
            return np.concatenate([lanes_of(each) for each in node.inputs], axis)
        if node.op == "Gather":
            picks = np.reshape(integers(node.inputs[1]), lane_shape(node.inputs[1], 0))
            return np.asarray(np.take(lanes_of(source), picks.ravel(), axis)).reshape(shape)
        start = sum(int(each.shape[axis + lead]) for each in node.outputs[: node.outputs.index(value)])
        return np.take(lanes_of(source), range(start, start + shape[axis]), axis)
    if node.op == "Slice":
        cuts = _cuts(node)
        if min(cuts) < lead or not all(isinstance(end, int) for cut in cuts.values() for end in (cut.start, cut.stop)):
            return None
        return lanes_of(source)[tuple(cuts.get(axis, slice(None)) for axis in range(lead, source.rank))]
    if node.op == "Transpose" and list(order_of(node)[:lead]) == list(range(lead)):
        return lanes_of(source).transpose([axis - lead for axis in order_of(node)[lead:]])
    if keeps_lead and is_reshape(node):
        return lanes_of(source).reshape(shape)
    if keeps_lead and node.op in ("Tile", "Expand") and source.rank == value.rank:
        own = lanes_of(source)
        return np.tile(own, [new // old for new, old in zip(shape, own.shape, strict=True)])
    return None


def _cuts(node: Node) -> dict[int, slice]:
    starts, ends = setting(node, "starts", 1) or [], setting(node, "ends", 2) or []
    axes, steps = setting(node, "axes", 3) or range(len(starts)), setting(node, "steps", 4) or [1] * len(starts)
    cuts = zip(axes, starts, ends, map(int, steps), strict=True)
    return {axis_of(int(axis), node.inputs[0].rank): slice(*cut) for axis, *cut in cuts}


def _each(function: Callable[..., Any], *arrays: Array) -> Array:
    arrays = tuple(np.broadcast_arrays(*arrays))
    return object_array(
        [function(*items) for items in zip(*(each.flat for each in arrays), strict=True)], arrays[0].shape
    )


def _negated(terms: tuple[Term, ...]) -> tuple[Term, ...]:
    return tuple(Term(-sign, factors) for sign, factors in terms)


class Sums:
    """Writes each lane of a tensor as a sum of signed lanes, or products of two lanes, of earlier tensors."""

    def __init__(self) -> None:
        self.seen: dict[tuple[Value, int, int], Array] = {}

    def of(self, value: Value, lead: int, level: int = 2, depth: int = _MAX_DEPTH) -> Array:
        """Level 2 looks into sums, level 1 into products, and level 0 only follows the lanes."""
        if (value, lead, level) not in self.seen:
            shape, node = lane_shape(value, lead), maker(value)
            try:
                found = self._computed(node, value, lead, level, depth - 1) if node and depth else None
            except Unknown:
                found = None
            if found is None or found.shape != shape:
                found = object_array([(Term(1, (Lane(value, lead, at),)),) for at in range(prod(shape))], shape)
            self.seen[value, lead, level] = found
        return self.seen[value, lead, level]

    def _computed(self, node: Node, value: Value, lead: int, level: int, depth: int) -> Array | None:
        def operands(level: int) -> list[Array]:
            return [self.of(each, lead - value.rank + each.rank, level, depth) for each in node.inputs]

        if node.op == "Neg":
            return _each(_negated, *operands(level))
        if node.op in ("Add", "Sub") and level == 2:
            return _each(lambda a, b: a + (b if node.op == "Add" else _negated(b)), *operands(1))
        if node.op == "Mul" and level == 1:
            return _each(lambda a, b: (Term(a[0].sign * b[0].sign, a[0].factors + b[0].factors),), *operands(0))
        return _moved(node, value, lead, lambda source: self.of(source, lead, level, depth))


def labels(value: Value, lead: int, depth: int = _MAX_DEPTH) -> Array:
    """A label for each lane. Two lanes with equal labels hold equal numbers, whatever the inputs."""
    shape, node = lane_shape(value, lead), maker(value)
    found = None
    try:
        if is_stored(value) or (value.is_fixed and value.data is not None):
            found = _columns(value, shape)
        elif node and node.inputs and depth:
            found = _labels_after(node, value, lead, depth - 1)
    except Unknown:
        pass
    is_found = found is not None and found.shape == shape
    return found if is_found and found is not None else object_array([(value, at) for at in range(prod(shape))], shape)


def _columns(value: Value, shape: tuple[int, ...]) -> Array | None:
    if has_formulas(data := array(value)):
        return None
    firsts: dict[bytes, int] = {}
    columns = enumerate(data.reshape(-1, prod(shape)).T)
    return object_array([(value, firsts.setdefault(column.tobytes(), at)) for at, column in columns], shape)


def _labels_after(node: Node, value: Value, lead: int, depth: int) -> Array | None:
    shape, source = lane_shape(value, lead), node.inputs[0]

    def aligned(each: Value) -> Array:
        return labels(each, max(each.rank - len(shape), 0), depth)

    def tagged(*parts: Hashable) -> Hashable:
        return node, *parts

    if (found := _moved(node, value, lead, lambda each: labels(each, lead, depth))) is not None:
        return found
    if is_reshape(node):
        return _each(tagged, labels(source, _lead_for(source.shape, prod(shape)), depth).reshape(shape))
    if traits(node).is_elementwise and not traits(node).takes_seed:
        operands = node.inputs[:1] if node.op == "CastLike" else filter(None, node.inputs)
        return np.broadcast_to(_each(tagged, *map(aligned, operands)), shape)
    if node.op == "Expand":
        return np.broadcast_to(_each(tagged, aligned(source)), shape)
    if node.op == "Concat":
        return _each(tagged, *map(aligned, node.inputs))
    return _each(tagged, aligned(source)) if _picks_rows(node, source.rank - len(shape)) else None


def _lead_for(shape: Shape, lanes: int) -> int:
    for lead in reversed(range(len(shape) + 1)):
        if prod(shape[lead:]) == lanes:
            return lead
    raise Unknown("a Reshape mixes the lanes with other axes")


def _picks_rows(node: Node, lead: int) -> bool:
    """Whether it acts only on the first `lead` axes of its input, and so on every lane alike."""
    if node.op in ("Gather", "Split"):
        return axis_attribute(node) < lead
    if node.op == "GatherND":
        return node.attrs.get("batch_dims", 0) + int(node.inputs[1].shape[-1]) <= lead
    if node.op == "Transpose":
        return list(order_of(node)[lead:]) == list(range(lead, node.inputs[0].rank))
    return node.op == "Tile" or (node.op == "Slice" and max(_cuts(node)) < lead)
