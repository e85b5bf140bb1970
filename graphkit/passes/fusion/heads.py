"""Finds the batch and the heads in attention's operands, and the form of the operator that needs the fewest nodes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import gcd, prod
from typing import NamedTuple

from graphkit.errors import Unknown
from graphkit.ir import Node, Shape, Value, dtypes
from graphkit.passes.fusion import layouts
from graphkit.passes.fusion.draft import Draft, Lookalike
from graphkit.passes.fusion.facts import maker, sole_reader
from graphkit.passes.fusion.layouts import Layout, Route, Run, Source, contiguous, merged, permuted, regrouped, shape_of
from graphkit.passes.fusion.products import product_of, swaps_matrix
from graphkit.passes.fusion.scores import Operand, Scores
from graphkit.passes.fusion.sizes import exact_quotient, expanded
from graphkit.passes.rules.facts import is_proven, same_size
from graphkit.symbolic import Dim


class Arrangement(NamedTuple):
    lead: Shape  # These are the batch and the query heads.
    routes: Sequence[Route]  # These give the queries, keys and values.
    attrs: dict[str, int]
    result_shape: Shape
    exit: Route  # Its source is the tensor that the result replaces.
    bypassed: dict[Value, Shape]  # These lie between the second product and the exit.


def _flipped(layout: Layout, is_flipped: bool = True) -> Layout:
    return (*layout[:-2], layout[-1], layout[-2]) if is_flipped else layout


class Block:
    """The operands of one attention block. Their layouts end in the sequence and the head's size."""

    def __init__(self, draft: Draft, scores: Scores, second: Node, carried: Value) -> None:
        self.draft, self.scores = draft, scores
        first, side = scores.first, second.inputs.index(carried)
        self.second = product_of(second, side)
        self.values, self._is_result_flipped = second.inputs[1 - side], side == 1
        self._last_group = self._checked_group(side, carried)
        # These are the axes before the matrices in each product.
        self._lead = first.node.output.shape[:-2]
        self._last_lead = (1,) * (self.values.rank - len(scores.frame)) + scores.frame[:-2]
        a, b, v = self._operands([*first.orders, self.second.orders[1 - side]])
        b = [each._replace(layout=_flipped(each.layout)) for each in b]
        v = [each._replace(layout=_flipped(each.layout, side == 1)) for each in v]
        if scores.group != 1:
            a, b, self._lead = _unstacked(a, scores.group), _repeated(b, scores.group), (*self._lead, scores.group)
        if self._last_group != 1:
            v = _repeated(v, self._last_group)
        self._sources = (b, a, v) if scores.keys_first else (a, b, v)
        self.matrix = tuple(shape_of(each[0].layout)[-2] for each in self._sources[:2])
        # The earlier tensors exist before the scores do, so they can tell the sizes of those.
        self.earlier = [*first.node.inputs, *(each.value for each in a + b if each.value.graph is not None)]
        self.witnesses = [each.value for options in self._sources for each in options]

    def _checked_group(self, side: int, carried: Value) -> Dim:
        """How many heads the second product stacks in its rows. It must sum over the axis of the softmax."""
        scores, is_swapped = self.scores, swaps_matrix(self.second.orders[side])
        may_stack = side == 0 and not is_swapped
        group = (exact_quotient(scores.frame[-2], scores.matrix[0]) if may_stack else None) or 1
        if group == 1:
            scores.check_matrix()
        keys_are_last = (scores.is_flipped == scores.keys_first) != is_swapped
        if keys_are_last != (side == 0) or self.values is carried:
            raise Lookalike("its softmax does not run over the keys")
        return group

    def _operands(self, orders: Sequence[Sequence[int]]) -> list[list[Source]]:
        """The sources of both factors of the first product and of the values, broadcast as the products do."""
        operands = [*self.scores.first.node.inputs, self.values]
        leads = [self._lead, self._lead, self._last_lead]
        shapes = [tuple(value.shape[axis] for axis in order) for value, order in zip(operands, orders, strict=True)]
        if any(own != 1 and size == 1 for own, size in zip(shapes[2][-3::-1], leads[2][::-1], strict=False)):
            raise Lookalike("its values have more heads or samples than its scores")
        if not all(map(_surely_broadcasts, shapes, leads)):
            operands, orders = self._broadcast(operands, orders), [range(len(lead) + 2) for lead in leads]
        found: list[list[Source]] = [[], [], []]
        for index, (value, order, lead) in enumerate(zip(operands, orders, leads, strict=True)):
            for source in layouts.sources(value, scales=index < 2):
                layout = permuted(source.layout, order)
                found[index].append(source._replace(layout=layouts.stretched(layout[:-2], lead) + layout[-2:]))
        return found

    def _broadcast(self, operands: list[Value], orders: Sequence[Sequence[int]]) -> list[Value]:
        """Two dynamic sizes may differ because one is 1. MatMul broadcasts that, and Attention does not."""
        draft = self.draft
        if self._lead != self._last_lead:
            raise Lookalike("it is not certain that its queries, keys and values have the same batch and heads")

        def like(value: Value, other: Value) -> Value:
            lead = draft.add("Shape", [other], (other.rank - 2,), dtypes.INT64, end=-2)
            target = draft.add("Concat", [lead, draft.constant([1, 1])], (other.rank,), axis=0)
            return draft.add("Expand", [value, target], (*self._lead, *value.shape[-2:]))

        a, b, v = (
            layouts.arranged(draft, value, [] if list(order) == sorted(order) else [("Transpose", tuple(order))])
            for value, order in zip(operands, orders, strict=True)
        )
        a = like(like(a, b), v)
        return [a, like(b, a), like(v, a)]

    def best_arrangement(self) -> Arrangement:
        options, refusal = [], None
        for lead in self._leads():
            for is_packed in (False, True) if self._may_pack(lead) else (False,):
                try:
                    options.append(self._arrangement(lead, is_packed))
                except Unknown as reason:
                    refusal = refusal or reason
        if not options:
            raise refusal or Lookalike("its heads cannot be told apart from its batch")
        return min(options, key=lambda each: sum(route.cost for route in (*each.routes, each.exit)))

    def _leads(self) -> list[Shape]:
        """The ways to split the first axes into the batch and the heads."""
        if len(self._lead) == 2 and self.scores.group == 1:
            return [self._lead]
        frames = [frame[:-2] for frame in self.scores.frames.values()]
        frames += [tuple(run.size for axis in each.layout[:-2] for run in axis) for each in self._sources[0]]
        frames += [each.value.shape[:-2] for each in self._sources[1] if each.value.rank == 4]
        total = prod(self._lead)
        counts = [prod(frame[start:]) for frame in frames for start in (1, 0, -1) if prod(frame) == total]
        return [(total // heads, heads) for heads in dict.fromkeys([*counts, 1]) if heads != 0] if total != 0 else []

    def _may_pack(self, lead: Shape) -> bool:
        """Whether the heads may lie side by side in the last axis. A cache keeps them apart."""
        sizes = [lead[1], *(shape_of(each[0].layout)[-1] for each in self._sources)]
        is_cached = any(maker(each.value, "Concat") and each.value.rank == 4 for each in self._sources[2])
        is_fixed = all(isinstance(size, int) for size in sizes)
        edits_queries = self.scores.factors or self.scores.has_shallow_fill
        return is_fixed and is_proven([*lead, *self.matrix]) and not is_cached and not edits_queries

    def _arrangement(self, lead: Shape, is_packed: bool) -> Arrangement:
        q, k, v = (list(_with_lead(options, lead)) for options in self._sources)
        group = gcd(*(max((_repeats(each.layout) for each in options), default=1) for options in (k, v)))
        k, v = ([_without_repeats(each, group) for each in x if _repeats(each.layout) % group == 0] for x in (k, v))
        (batch, heads), length, size = lead, self.matrix[0], shape_of(self._sources[2][0].layout)[-1]
        result_shape: Shape = (batch, heads, length, size)
        result, attrs = contiguous(result_shape), {}
        if is_packed:
            q, k, v = ([each._replace(layout=_packed(each.layout)) for each in options] for options in (q, k, v))
            result_shape = batch, length, heads * size
            result = permuted(contiguous((batch, length, heads, size)), (0, 2, 1, 3))
            attrs = {"q_num_heads": int(heads), "kv_num_heads": int(heads) // group}
        result = _flipped(
            regrouped(result[:3], (*self._last_lead, self._last_group * length)) + result[3:], self._is_result_flipped
        )
        exits = list(self._exits(permuted(result, self.second.result_order)))
        best = min((Route(each, layouts.plan(result_shape, each.layout)) for each in exits), key=lambda x: x.cost)
        bypassed = {each.value: shape_of(each.layout) for each in exits[: best.source.saved]}
        return Arrangement(lead, [layouts.cheapest(each) for each in (q, k, v)], attrs, result_shape, best, bypassed)

    def _exits(self, layout: Layout) -> Iterator[Source]:
        """The second product's output and each later layout of it, in terms of the operator's output."""
        value, saved = self.second.node.output, 0
        yield Source(value, layout)
        with suppress(Unknown):
            while (node := sole_reader(value)) and node.inputs[0] is value:
                value, layout, saved = node.output, layouts.after(node, layout), saved + 1
                yield Source(value, layout, saved=saved)

    def aligned(self, operand: Operand, arrangement: Arrangement) -> Value:
        """The operand, in a shape that broadcasts against the operator's scores as it did against the old ones."""
        value, frame, is_flipped = operand
        is_flipped = is_flipped != self.scores.keys_first
        is_alike = value.rank <= 4 and (frame[:-2] == arrangement.lead or all(n == 1 for n in value.shape[:-2]))
        if is_alike and not is_flipped:
            return value
        self.draft.witnesses.append(value)
        options = list(_broadcasts(value, frame, arrangement.lead, is_flipped))
        if not options:  # Only a run shows which of its axes broadcast.
            value = expanded(self.draft, value, frame[:-2] + (1, 1, *value.shape)[-2:])
            options = list(_broadcasts(value, frame, arrangement.lead, is_flipped))
        route = layouts.cheapest(options)
        self.draft.witnesses.append(route.source.value)
        return layouts.arranged(self.draft, route.source.value, route.steps)

    def restored(self, probabilities: Value) -> Value:
        """The operator's probabilities, in the layout that the softmax gave them."""
        assert self.scores.probabilities is not None
        _, frame, is_flipped = self.scores.probabilities
        layout = _flipped(contiguous(probabilities.shape), is_flipped != self.scores.keys_first)
        return layouts.arranged(self.draft, probabilities, layouts.plan(probabilities.shape, regrouped(layout, frame)))


def _surely_broadcasts(shape: Shape, lead: Shape) -> bool:
    """Whether each size before the matrix is known to be 1, or known to be that of `lead`."""
    return all(own == 1 or same_size(own, size) for own, size in zip(shape[-3::-1], lead[::-1], strict=False))


def _broadcasts(value: Value, frame: Shape, lead: Shape, is_flipped: bool) -> Iterator[Source]:
    """The sources of a tensor that is broadcast to `frame`, with size 1 on each axis of `lead` that only repeats it."""
    for source in layouts.sources(value):
        with suppress(Unknown):
            own = ((),) * (2 - value.rank) + source.layout
            axes = regrouped(layouts.stretched(own[:-2], frame[:-2]), lead)
            axes = tuple(axis if any(run.stride != 0 for run in axis) else () for axis in axes)
            yield source._replace(layout=_flipped(axes + own[-2:], is_flipped))


def _unstacked(options: list[Source], group: Dim) -> list[Source]:
    """The queries with an axis for the heads that are stacked in their rows."""
    found = []
    for source in options:
        *lead, rows, size = source.layout
        with suppress(Unknown):
            parts = regrouped((rows,), (group, shape_of((rows,))[0] // group))
            found.append(source._replace(layout=(*lead, *parts, size)))
    if not found:
        raise Lookalike("its heads cannot be told apart from its queries")
    return found


def _repeated(options: list[Source], group: Dim) -> list[Source]:
    return [each._replace(layout=(*each.layout[:-2], (Run(group, 0),), *each.layout[-2:])) for each in options]


def _with_lead(options: list[Source], lead: Shape) -> Iterator[Source]:
    for source in options:
        with suppress(Unknown):
            yield source._replace(layout=regrouped(source.layout[:-2], lead) + source.layout[-2:])


def _repeats(layout: Layout) -> int:
    """How many neighbouring heads are copies of one."""
    heads = layout[1]
    return heads[-1].size if heads and heads[-1].stride == 0 and isinstance(heads[-1].size, int) else 1


def _without_repeats(source: Source, group: int) -> Source:
    if group == 1:
        return source
    batch, (*outer, copies), *rest = source.layout
    return source._replace(layout=(batch, merged(outer, [Run(exact_quotient(copies.size, group) or 1, 0)]), *rest))


def _packed(layout: Layout) -> Layout:
    batch, heads, length, size = layout
    return batch, length, merged(heads, size)
