"""Follows a tensor's elements through Reshape, Transpose, Expand and Tile, as strides that may be formulas.

Any chain of those nodes comes to one Layout, and any Layout can be built again in a few nodes.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from math import prod
from typing import NamedTuple

from graphkit.errors import Unknown
from graphkit.ir import Node, Shape, Value
from graphkit.ops.values import integers
from graphkit.passes.fusion.draft import Draft
from graphkit.passes.fusion.facts import is_idle, is_reshape, maker, scaling, sole_reader
from graphkit.passes.fusion.sizes import exact_quotient, expanded, reshaped
from graphkit.passes.rules.facts import axis_attribute, is_proven
from graphkit.passes.rules.transposes import order_of
from graphkit.symbolic import Dim

_MAX_CHAIN = 16


class Run(NamedTuple):
    """A part of an axis: `size` elements that lie `stride` apart in the source. A stride of 0 repeats one."""

    size: Dim
    stride: Dim


Axis = tuple[Run, ...]  # The outermost run comes first, and an axis of size 1 has none.
Layout = tuple[Axis, ...]
Plan = list[tuple[str, Shape]]  # Each operator has its target shape or, for Transpose, its order of axes.


class Source(NamedTuple):
    """A tensor that another is made of, with that one's layout in it."""

    value: Value
    layout: Layout
    scale: float = 1.0
    saved: int = 0  # This many nodes can go if the source is read directly.


def contiguous(shape: Shape) -> Layout:
    return tuple(merged([Run(size, prod(shape[axis + 1 :]))]) for axis, size in enumerate(shape))


def shape_of(layout: Layout) -> Shape:
    return tuple(prod(run.size for run in axis) for axis in layout)


def merged(*axes: Iterable[Run]) -> Axis:
    """These axes as one, in as few runs as can be."""
    runs: list[Run] = []
    for run in (run for axis in axes for run in axis if run.size != 1):
        if runs and runs[-1].stride == run.size * run.stride:
            runs[-1] = Run(runs[-1].size * run.size, run.stride)
        else:
            runs.append(run)
    return tuple(runs)


def regrouped(layout: Layout, shape: Shape) -> Layout:
    """The layout after a Reshape. Raises Unknown if no strides describe that."""
    if shape_of(layout) == shape:
        return layout
    if layout and shape and shape_of(layout)[-1] == shape[-1]:
        return regrouped(layout[:-1], shape[:-1]) + layout[-1:]
    runs, axes = list(merged(*layout)), []
    if not is_proven([*shape, *shape_of(layout)]):
        raise Unknown("the sizes around a Reshape are unknown")
    for size in shape:
        axis = []
        while size != 1 and runs:
            if (rest := exact_quotient(size, runs[0].size)) is not None:
                axis.append(runs.pop(0))
                size = rest
            elif (rest := exact_quotient(runs[0].size, size)) is not None:
                axis.append(Run(size, runs[0].stride * rest))
                runs[0], size = Run(rest, runs[0].stride), 1
            else:
                break
        axes.append(tuple(axis))
    if runs or shape_of(tuple(axes)) != shape:
        raise Unknown("a Reshape mixes its axes")
    return tuple(axes)


def permuted(layout: Layout, order: Sequence[int]) -> Layout:
    return tuple(layout[axis] for axis in order)


def stretched(layout: Layout, shape: Shape) -> Layout:
    """The layout after broadcasting."""
    padded = ((),) * (len(shape) - len(layout)) + layout
    result = tuple(axis or merged([Run(size, 0)]) for axis, size in zip(padded, shape, strict=False))
    if len(padded) != len(shape) or shape_of(result) != shape:
        raise Unknown("it is not certain which of its axes broadcast")
    return result


def after(node: Node, layout: Layout) -> Layout:
    """The layout of the node's output, from that of its input. Raises Unknown if it does more than move elements."""
    if is_idle(node):
        return layout
    if node.op == "Transpose":
        return permuted(layout, order_of(node))
    if (is_reshape(node) or node.op == "Expand") and is_proven(node.output.shape):
        return (stretched if node.op == "Expand" else regrouped)(layout, node.output.shape)
    if node.op == "Tile":
        repeats = integers(node.inputs[1])
    elif node.op == "Concat" and len(set(node.inputs)) == 1:
        repeats = [len(node.inputs) if axis == axis_attribute(node) else 1 for axis in range(len(layout))]
    else:
        raise Unknown(f"{node} is no change of layout")
    return tuple(merged([Run(count, 0)], axis) for count, axis in zip(repeats, layout, strict=True))


def sources(value: Value, *, scales: bool = False) -> Iterator[Source]:
    """`value` itself, and then each earlier tensor of which it is a layout and, with `scales`, a multiple."""
    yield Source(value, contiguous(value.shape))
    moves: list[Node] = []
    scale, saved, is_private = 1.0, 0, True
    with suppress(Unknown):
        for _ in range(_MAX_CHAIN):
            node = maker(value)
            if node is None or not node.inputs:
                return
            is_private = is_private and sole_reader(value) is not None
            if scales and (found := scaling(node)) and found[0].rank == value.rank:
                value, scale = found[0], scale * found[1]
            else:
                value, moves = node.inputs[0], [node, *moves]
            layout = contiguous(value.shape)
            for move in moves:
                layout = after(move, layout)
            saved += is_private
            yield Source(value, layout, scale, saved)


def plan(shape: Shape, layout: Layout) -> Plan:
    """The nodes that give a tensor of `shape` this layout."""
    runs, wanted = [run for axis in layout for run in axis], shape_of(layout)
    if any(run.stride == 0 for run in runs):
        steps = [*plan(shape, tuple((run,) if run.stride != 0 else () for run in runs))]
        steps.append(("Expand", shape := tuple(run.size for run in runs)))
    elif len(merged(runs)) > 1:
        steps = _transposing(shape, layout, runs)
        shape = tuple((steps[0][1] if len(steps) > 1 else shape)[int(axis)] for axis in steps[-1][1])
    else:
        steps = []
    return steps if shape == wanted else [*steps, ("Reshape", wanted)]


def _transposing(shape: Shape, layout: Layout, runs: list[Run]) -> Plan:
    """A Transpose that puts the runs in order, after a Reshape if they are not the axes of `shape`."""
    own = contiguous(shape)
    steps: Plan = []
    if not all((run,) in own for run in runs):
        ordered: list[Run] = []
        for _ in runs:
            stride = prod(run.size for run in ordered)
            ordered.insert(0, next(run for run in runs if run.stride == stride and run not in ordered))
        ones = layout.count(()) if all(len(axis) < 2 for axis in layout) else 0
        own = ((),) * ones + tuple((run,) for run in ordered)
        steps.append(("Reshape", shape_of(own)))
    spare = [index for index, axis in enumerate(own) if not axis]
    order: list[int] = []
    for axis in layout:
        order += [own.index((run,)) for run in axis] if axis or not spare else [spare.pop(0)]
    return [*steps, ("Transpose", (*spare, *order))]


def effort(steps: Plan) -> int:
    """An Expand counts for more than another node, since it makes a tensor larger."""
    return sum(3 if op == "Expand" else 1 for op, _ in steps)


def arranged(draft: Draft, value: Value, steps: Plan) -> Value:
    for op, target in steps:
        if op == "Transpose":
            order = [int(axis) for axis in target]
            value = draft.add(op, [value], tuple(value.shape[axis] for axis in order), perm=order)
        else:
            value = (expanded if op == "Expand" else reshaped)(draft, value, target)
    return value


class Route(NamedTuple):
    """A way to get a tensor in the layout that an operator wants."""

    source: Source
    steps: Plan

    @property
    def cost(self) -> int:
        return effort(self.steps) - self.source.saved


def cheapest(options: Iterable[Source]) -> Route:
    """Of equals, the nearest source wins, which leaves the most of the graph as it is."""
    routes = [Route(source, plan(source.value.shape, source.layout)) for source in options]
    if not routes:
        raise Unknown("its heads cannot be told apart from its batch")
    return min(routes, key=lambda route: route.cost)
