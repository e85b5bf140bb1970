"""Multi-scale deformable attention, which three vendors spell in five ways.

Each of Q queries and M heads samples P points on each of L feature maps, and adds the samples up with weights.
"""

from collections.abc import Mapping
from functools import partial, reduce
from math import prod
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from onnx import FunctionProto

from graphkit.errors import ShapeError, Unknown, Unsupported
from graphkit.ir import Node, Shape, Value
from graphkit.ops import Cost, Factors, Operator, check_rank, equate
from graphkit.ops.builder import (
    Builder,
    Size,
    Traced,
    added,
    as_scalar,
    constant,
    converted,
    count_to,
    decomposed,
    elements_of,
    numbers,
    product,
    quotient,
    reshaped,
    sizes_of,
    sliced,
    type_of,
    vector,
)
from graphkit.ops.standard.sampling import flops_per_sample

from .softmax import applies_softmax


class Layout(NamedTuple):
    """Input 0 is the value [N,S,M,D], input 1 the maps' (H, W), and the last two are the points and their weights."""

    points: Literal["0..1", "-1..1", "offsets"]  # offsets are in pixels, from the reference points in input 2
    merges_heads: bool = False  # the output is [N,Q,M*D] rather than [N,Q,M,D]
    has_starts: bool = False  # input 2 says where each map starts along S


WITH_REFERENCES: Mapping[tuple[int, ...], Layout] = {(4, 4, 4): Layout("offsets")}


class DeformableAttention(Operator):
    settings = (1,)

    layouts: ClassVar[Mapping[tuple[int, ...], Layout]]
    """Keyed by the ranks of the inputs from 2 on, which is all that tells a plugin's revisions apart."""

    def layout(self, node: Node) -> Layout:
        for ranks, layout in self.layouts.items():
            given = node.inputs[2:]
            if len(given) == len(ranks) and all(
                value and (value.dims is None or value.rank == rank) for value, rank in zip(given, ranks, strict=True)
            ):
                return layout
        raise Unknown("its inputs are not those of any known revision; declare it with --ops FILE")

    def shape(self, node: Node) -> Shape:
        layout = self.layout(node)
        batch, _, heads, size = check_rank(node.inputs[0], 4)
        queries = node.inputs[-2].shape[1]
        if all(value.dims is not None for value in node.inputs):
            _check_sizes(node, layout)
        return (batch, queries, heads * size) if layout.merges_heads else (batch, queries, heads, size)

    def cost(self, node: Node) -> Cost:
        """Each sample is interpolated, then weighted, which is one MAC. The weights may need a softmax first."""
        has_softmax = self.layout(node).points == "offsets" and applies_softmax(node)
        samples = {"N*Q*M*L*P": node.inputs[-1].size, "D": node.inputs[0].shape[3]}
        other: list[Factors] = [samples | {"FLOPs per sample": flops_per_sample("linear", 2)}]
        softmax = {"N*Q*M*L*P": node.inputs[-1].size, "FLOPs per weight": 5}
        return Cost(samples, [*other, softmax] if has_softmax else other)

    def decompose(self, node: Node) -> FunctionProto:
        layout, levels = self.layout(node), node.inputs[1].shape[0]
        if not isinstance(levels, int) or not levels:
            raise Unsupported(f"it has {levels} feature maps, which is not a fixed number; give it with --shape")
        return decomposed(node, partial(_attend, node, layout, levels), opset=16, is_pinned=True)


def _check_sizes(node: Node, layout: Layout) -> None:
    value, maps, third, points, weights = (node.inputs[index] for index in (0, 1, 2, -2, -1))
    (batch, tokens, heads, _), (levels, pair) = value.shape, check_rank(maps, 2)
    for name, a, b in zip("NQM", (batch, points.shape[1], heads), weights.shape, strict=False):
        equate(a, b, f"the sizes {name} of its inputs,")
    equate(pair, 2, "each map needs a height and a width, but")
    if weights.rank == 5:
        equate(weights.shape[3], levels, "the numbers of maps")
    if layout.has_starts:
        equate(third.size, levels, "each map needs a start, but")
    if layout.points == "offsets":
        equate(third.shape[3] % 2, 0, "reference points are pairs, but the remainders")
    if points.is_static and weights.is_static:
        equate(points.size, 2 * weights.size, "it needs two coordinates for each weight, but")
        if isinstance(levels, int) and levels and (count := prod(weights.shape[3:])) % levels:
            raise ShapeError(f"{count} weights for each query do not divide among {levels} maps")
    if isinstance(tokens, int) and (known := numbers(maps)) is not None:
        needed = sum(height * width for height, width in known.tolist())
        if needed > tokens:
            raise ShapeError(f"the maps {known.tolist()} have {needed} positions, but the value has {tokens}")


def _attend(node: Node, layout: Layout, levels: int, op: Builder, *inputs: Traced) -> Traced:
    """Each level is summed by itself, so the samples of all levels are never held at once."""
    value, weights, dtype = inputs[0], inputs[-1], type_of(node.inputs[0])
    batch, _, heads, size = sizes_of(op, value, node.inputs[0])
    _, queries, _, *per_query = sizes_of(op, weights, node.inputs[-1])
    count = per_query[1] if len(per_query) == 2 else quotient(op, per_query[0], levels)
    images = product(op, batch, heads)
    maps = elements_of(op, inputs[1], node.inputs[1])  # H, W, H, W, ...

    points = converted(op, inputs[-2], type_of(node.inputs[-2]), dtype)
    if node.inputs[-2].rank != 6:
        points = reshaped(op, points, batch, queries, heads, levels, count, 2)
    weights = converted(op, weights, type_of(node.inputs[-1]), dtype)
    if layout.points == "offsets":
        widths_and_heights = vector(op, *(maps[index ^ 1] for index in range(2 * levels)))
        pixels = op.Cast(reshaped(op, widths_and_heights, levels, 1, 2), to=dtype)  # as floats they would be parameters
        points = op.Add(_references(op, inputs[2], node.inputs[2], count, dtype), op.Div(points, pixels))
        weights = op.Softmax(weights, axis=-1) if applies_softmax(node) else weights
    if layout.points != "-1..1":
        points = op.Sub(op.Mul(points, constant(op, 2, dtype)), constant(op, 1, dtype))

    def by_level(x: Traced, last: int) -> list[Traced]:
        """[N,Q,M,L,P,last] as one [N*M,Q,P,last] for each level."""
        x = op.Transpose(x, perm=[0, 2, 1, 3, 4, 5])
        if levels == 1:
            return [reshaped(op, x, images, queries, count, last)]
        x = reshaped(op, x, images, queries, levels, count, last)
        return [op.Gather(x, constant(op, level), axis=2) for level in range(levels)]

    grids = by_level(points, 2)
    columns = by_level(reshaped(op, weights, batch, queries, heads, levels, count, 1), 1)
    planes = op.Transpose(value, perm=[0, 2, 3, 1])
    starts = elements_of(op, inputs[2], node.inputs[2]) if layout.has_starts else []
    sums, end = [], 0
    for level, (height, width) in enumerate(zip(maps[::2], maps[1::2], strict=True)):
        start = starts[level] if starts else end
        end = added(op, start, product(op, height, width))
        is_whole = isinstance(end, int) and (start, end) == (0, node.inputs[0].shape[1])
        image = reshaped(op, planes if is_whole else sliced(op, planes, 3, start, end), images, size, height, width)
        samples = op.GridSample(image, grids[level], mode="bilinear", padding_mode="zeros", align_corners=0)
        sums.append(op.MatMul(op.Transpose(samples, perm=[0, 2, 1, 3]), columns[level]))
    result = op.Transpose(reshaped(op, reduce(op.Add, sums), batch, heads, queries, size), perm=[0, 2, 1, 3])
    return reshaped(op, result, batch, queries, product(op, heads, size)) if layout.merges_heads else result


def _references(op: Builder, x: Traced, value: Value, count: Size, dtype: int) -> Traced:
    """[N,Q,1,2*G] as [N,Q,1,1,P,2]: point p starts from reference p mod G."""
    batch, queries, _, coordinates = sizes_of(op, x, value)
    groups = quotient(op, coordinates, 2)
    x = reshaped(op, converted(op, x, type_of(value), dtype), batch, queries, 1, 1, groups, 2)
    if isinstance(groups, int) and isinstance(count, int):
        return x if groups in (1, count) else op.Gather(x, constant(op, np.arange(count) % groups), axis=4)
    return op.Gather(x, op.Mod(count_to(op, as_scalar(op, count)), vector(op, groups)), axis=4)
