"""Operators that join, split, repeat or pad tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkit.errors import ShapeError, Unknown
from graphkit.ir import Array, Node, Shape, dtypes
from graphkit.ops import (
    Free,
    axis_of,
    broadcast,
    data_size,
    elements,
    equate,
    equate_shapes,
    integers,
    op,
    replaced,
    setting,
)
from graphkit.ops.operator import EVERY_INPUT
from graphkit.ops.shapes import is_from_data
from graphkit.symbolic import Dim, ceil_div, maximum, total


@op("Concat")
class Concat(Free):
    moves = EVERY_INPUT
    takes_formulas = True

    def shape(self, node: Node) -> Shape:
        shapes = [value.shape for value in node.inputs]
        shapes = [shape for shape in shapes if 0 not in shape] or shapes  # runtimes skip empty inputs
        axis = axis_of(node.attrs.get("axis", 1), len(shapes[0]))
        rest = replaced(shapes[0], axis, 1)
        for shape in shapes[1:]:
            equate(len(rest), len(shape), "the ranks")
            rest = equate_shapes(rest, replaced(shape, axis, 1))
        return replaced(rest, axis, total(shape[axis] for shape in shapes))

    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        return np.concatenate([data for data in inputs if data.size] or inputs, node.attrs.get("axis", 1))


@op("Split")
class Split(Free):
    moves = (0,)
    settings = (1,)
    takes_formulas = True

    def shape(self, node: Node) -> list[Shape]:
        shape, axis = node.inputs[0].shape, node.attrs.get("axis", 0)
        length, parts = shape[axis_of(axis, len(shape))], len(node.outputs)
        sizes = setting(node, "split", 1)
        if not sizes:
            each = ceil_div(length, parts) if "num_outputs" in node.attrs else length // parts
            sizes = [each] * (parts - 1) + [length - each * (parts - 1) if "num_outputs" in node.attrs else each]
        if len(sizes) != parts:
            raise ShapeError(f"{len(sizes)} sizes are given for {parts} outputs")
        equate(length, total(sizes), "the length and the sum of the parts")
        return [replaced(shape, axis, size) for size in sizes]

    def value(self, node: Node, inputs: Sequence[Any]) -> list[Array]:
        axis = node.attrs.get("axis", 0)
        return np.split(inputs[0], np.cumsum([int(v.shape[axis]) for v in node.outputs[:-1]], dtype=int), axis)


@op("Expand")
class Expand(Free):
    moves = (0,)
    may_be_identity = True
    takes_formulas = True

    def shape(self, node: Node) -> Shape:
        sizes = [maximum(size, 0) if is_from_data(size) else size for size in elements(node.inputs[1])]
        return broadcast(node.inputs[0].shape, sizes)

    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        return np.broadcast_to(inputs[0], [int(size) for size in node.output.shape])


@op("Tile")
class Tile(Free):
    moves = (0,)
    may_be_identity = True
    takes_formulas = True

    def shape(self, node: Node) -> Shape:
        shape = node.inputs[0].shape
        if not node.inputs[1].is_static:
            return tuple(data_size("size") for _ in shape)
        repeats = elements(node.inputs[1])
        equate(len(repeats), len(shape), "the number of repeats and the rank")
        return tuple(size * times for size, times in zip(shape, repeats, strict=True))

    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        return np.tile(inputs[0], [int(times) for times in inputs[1]])


@op("Pad")
class Pad(Free):
    moves = (0,)
    settings = (1, 2, 3)
    takes_formulas = True

    def widths(self, node: Node) -> list[tuple[Dim, Dim]]:
        """What is added before and after each axis."""
        rank = node.inputs[0].rank
        pads = setting(node, "pads", 1) or node.attrs.get("paddings", [])
        axes = integers(node.inputs[3]) if node.input(3) else range(rank)
        equate(len(pads), 2 * len(axes), "the number of pads and twice that of axes")
        given = {axis_of(axis, rank): (pads[i], pads[i + len(axes)]) for i, axis in enumerate(axes)}
        return [given.get(axis, (0, 0)) for axis in range(rank)]

    def shape(self, node: Node) -> Shape:
        pairs = zip(node.inputs[0].shape, map(sum, self.widths(node)), strict=True)
        # Padding to an even size is common, and this spelling keeps later formulas short.
        return tuple(2 * ceil_div(size, 2) if added == size % 2 else size + added for size, added in pairs)

    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        widths = [(int(before), int(after)) for before, after in self.widths(node)]
        if node.attrs.get("mode", "constant") != "constant" or not widths:
            raise Unknown("only constant padding has a value rule")
        if node.output.dtype == dtypes.STRING and not node.input(2):
            raise Unknown("padding text with its default has no value rule")
        has_filling = node.input(2) and inputs[2].size
        filling = inputs[2].reshape(()) if has_filling else node.attrs.get("value", 0)
        padded = np.pad(inputs[0], np.maximum(widths, 0), constant_values=filling)
        return padded[tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in widths)]
