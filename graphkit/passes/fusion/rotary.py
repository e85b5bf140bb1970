"""Rotary embeddings: pairs of lanes that are turned by an angle, as halves or interleaved, wholly or in part.

before: x * cos + Concat(-x[4:], x[:4]) * sin, or Concat(x1 * c - x2 * s, x2 * c + x1 * s)
after:  RotaryEmbedding(x, cos[:4], sin[:4])
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from math import prod
from typing import NamedTuple

from graphkit.errors import Unknown
from graphkit.ir import Node, Shape, Value
from graphkit.passes.fusion.draft import Draft, Lookalike, Shared
from graphkit.passes.fusion.facts import check_type, is_idle, is_reshape, maker, origin, sole_reader
from graphkit.passes.fusion.lanes import Lane, Sums, Term, labels, lane_shape
from graphkit.passes.fusion.sizes import expanded, reshaped

_MAX_JOINS = 6  # This many nodes may join the turned lanes to each other and to the rest.

Terms = tuple[Term, ...]


class _Pair(NamedTuple):
    """Two lanes of the result: `x1 * cos[0] - x2 * sin[0]` and `x2 * cos[1] + x1 * sin[1]`."""

    x1: Lane
    x2: Lane
    cos: tuple[Lane, Lane]
    sin: tuple[Lane, Lane]
    signs: tuple[int, int, int, int]  # These are of the four products, beyond the formula's own.


def match_rotary(total: Node, shared: Shared) -> Draft | None:
    """`total` adds or subtracts two products."""
    if not all(_is_product(each) for each in total.inputs):
        return None
    results = [total.output]
    while len(results) <= _MAX_JOINS and (reader := sole_reader(results[-1])):
        if not (reader.op == "Concat" or is_idle(reader) or is_reshape(reader)):
            break
        results.append(reader.output)
    sums, refusal = Sums(), None
    for result in reversed(results):
        if result is not total.output and origin(result) is not result:
            continue
        try:
            if draft := _match(result, sums, total, shared):
                return draft
        except Lookalike as reason:
            refusal = reason
        except Unknown:
            continue
    if refusal:
        raise refusal
    return None


def _is_product(value: Value) -> bool:
    negation = maker(origin(value), "Neg")
    product = maker(origin(negation.inputs[0] if negation else value), "Mul")
    if product is None or not product.output.dims:
        return False
    return all(each.dims and each.dims[-1] == product.output.dims[-1] for each in product.inputs)


def _match(result: Value, sums: Sums, total: Node, shared: Shared) -> Draft | None:
    lanes: list[Terms] = list(sums.of(result, result.rank - 1).flat)
    turned = [at for at, terms in enumerate(lanes) if [len(term.factors) for term in terms] == [2, 2]]
    if not turned or len(turned) % 2 or turned[-1] - turned[0] != len(turned) - 1:
        return None
    front, back = ([*filter(None, map(_plain, part))] for part in (lanes[: turned[0]], lanes[turned[-1] + 1 :]))
    if len(front) + len(turned) + len(back) != len(lanes):
        return None
    assert result.producer is not None
    refusal = None
    for pairs, order, interleaved in _pairings([lanes[at] for at in turned]):
        draft = Draft(total, result.producer, shared)
        # The operator can carry along the lanes that follow the turned ones, if they come from the same tensor.
        carries = all(lane.value is order[0].value for lane in back) and len(back) % 2 == 0
        try:
            rotated = _rotated(draft, _gathered(draft, order + back if carries else order, sums), pairs, interleaved)
            before, behind = ([_gathered(draft, x, sums)] if x else [] for x in (front, [] if carries else back))
        except Lookalike as reason:
            refusal = refusal or reason
            continue
        if before or behind:
            rotated = draft.add("Concat", [*before, rotated, *behind], result.dims, axis=-1)
        draft.replace(result, rotated)
        return draft
    if refusal:
        raise refusal
    return None


def _pairings(lanes: list[Terms]) -> Iterator[tuple[list[_Pair], list[Lane], bool]]:
    """The ways to read the lanes as pairs, each with the lanes of x in order, and whether the pairs are interleaved."""
    half = len(lanes) // 2
    for interleaved in (False, True):
        places = [(2 * at, 2 * at + 1) if interleaved else (at, at + half) for at in range(half)]
        for anchor in lanes[0][0].factors:  # Either factor of the first product may be x.
            pairs = [pair for a, b in places if (pair := _pair(lanes[a], lanes[b], anchor))]
            if len(pairs) == half:
                woven = [lane for pair in pairs for lane in (pair.x1, pair.x2)]
                yield pairs, woven if interleaved else woven[::2] + woven[1::2], interleaved


def _plain(terms: Terms) -> Lane | None:
    return terms[0].factors[0] if len(terms) == 1 and terms[0].sign == 1 and len(terms[0].factors) == 1 else None


def _pair(first: Terms, second: Terms, anchor: Lane) -> _Pair | None:
    """Both sums must multiply the same two lanes of the tensor that `anchor` is in. The lower lane is x1."""

    def by_x(terms: Terms) -> dict[Lane, tuple[Lane, int]]:
        orders = ((x, table, term.sign) for term in terms for x, table in (term.factors, term.factors[::-1]))
        return {x: (table, sign) for x, table, sign in orders if x.value is anchor.value is not table.value}

    a, b = by_x(first), by_x(second)
    if len(a) != 2 or a.keys() != b.keys():
        return None
    x1, x2 = sorted(a, key=lambda lane: lane.position)
    return _Pair(x1, x2, (a[x1][0], b[x2][0]), (a[x2][0], b[x1][0]), (a[x1][1], b[x2][1], -a[x2][1], b[x1][1]))


def _gathered(draft: Draft, lanes: Sequence[Lane], sums: Sums | None = None) -> Value:
    """A tensor with these lanes on its last axis: one that the graph has, or else one cut from their source."""
    wanted = [(Term(1, (lane,)),) for lane in lanes]
    for (value, lead, _), held in sums.seen.items() if sums else ():
        if value.rank == lead + 1 and held.size == len(wanted) and list(held) == wanted:
            return value
    source, lead, start = lanes[0]
    if any(lane[:2] != (source, lead) for lane in lanes):
        raise Lookalike("its lanes come from several tensors")
    count, positions = prod(lane_shape(source, lead)), [lane.position for lane in lanes]
    shape = (*source.shape[:lead], len(lanes))
    draft.witnesses.append(source)
    flat = reshaped(draft, source, (*shape[:-1], count))
    step = positions[1] - start if len(lanes) > 1 else 1
    if positions == list(range(count)):
        return flat
    if step > 0 and positions == list(range(start, positions[-1] + 1, step)):
        return draft.add("Slice", [flat, *(draft.constant([n]) for n in (start, positions[-1] + 1, -1, step))], shape)
    return draft.add("Gather", [flat, draft.constant(positions)], shape, axis=-1)


def _rotated(draft: Draft, x: Value, pairs: list[_Pair], interleaved: bool) -> Value:
    check_type(x.dtype)
    cos_sign, _, sin_sign, _ = pairs[0].signs
    if any(pair.signs != (cos_sign, cos_sign, sin_sign, sin_sign) for pair in pairs):
        raise Lookalike("its signs are not those of a rotation")
    tables = [pair.cos for pair in pairs], [pair.sin for pair in pairs]
    lead, size = x.shape[:-1], int(x.shape[-1])
    spans = [_span(table[0][0], lead) for table in tables]
    _check_shared_angles([both for table in tables for both in table])
    draft.witnesses.insert(0, x)
    # The tables may vary along the batch and the sequence, but not along the heads.
    heads = [axis for axis in (1, 2) if len(lead) == 3 and all(span[axis] == 1 for span in spans)]
    heads = [axis for axis in heads if axis == 1 or isinstance(lead[2], int)][:1]
    kept = tuple(size for axis, size in enumerate(lead) if axis not in heads)
    grid = kept if len(kept) == 2 else (1, prod(kept))
    caches = []
    for table, span, sign in zip(tables, spans, (cos_sign, sin_sign), strict=True):
        own = tuple(size for axis, size in enumerate(span) if axis not in heads)
        values = draft.scaled(_gathered(draft, _earliest([first for first, _ in table])), sign)
        values = expanded(draft, reshaped(draft, values, (*own, len(pairs))), (*kept, len(pairs)))
        caches.append(reshaped(draft, values, (*grid, len(pairs))))
    count = None if heads == [1] else int(lead[2]) if heads else 1
    operand = x if count is None else reshaped(draft, x, (*grid, count * size))
    partial = 2 * len(pairs) if 2 * len(pairs) < size else None
    attrs = {"interleaved": int(interleaved) or None, "num_heads": count, "rotary_embedding_dim": partial}
    turned = draft.add("RotaryEmbedding", [operand, *caches], operand.shape, **attrs)
    return reshaped(draft, turned, x.shape)


def _span(table: Lane, lead: Shape) -> Shape:
    """The table's first axes, lined up with those of x."""
    span = (1,) * (len(lead) - table.lead) + table.value.shape[: table.lead]
    if len(span) > len(lead) or any(own == 1 and size != 1 for own, size in zip(lead, span, strict=True)):
        raise Lookalike("its tables are larger than the tensor that they turn")
    return span


def _check_shared_angles(pairs: list[tuple[Lane, Lane]]) -> None:
    """The operator has one cosine and one sine for both lanes of a pair."""
    flat_labels = cache(lambda value, lead: labels(value, lead).ravel())
    for a, b in pairs:
        if a != b and (a[:2] != b[:2] or flat_labels(*a[:2])[a.position] != flat_labels(*b[:2])[b.position]):
            raise Lookalike("nothing shows that its tables hold the same angle for both lanes of a pair")


def _earliest(lanes: list[Lane]) -> list[Lane]:
    """The same lanes before axes of size 1 were added, where all layers share the table."""
    value, lead, _ = lanes[0]
    if value.rank != lead + 1 or any(lane.value is not value for lane in lanes):
        return lanes
    with suppress(Unknown):
        while (node := maker(value)) and (is_idle(node) or is_reshape(node)):
            if node.inputs[0].rank < 3 or node.inputs[0].shape[-1] != value.shape[-1]:
                break
            value = node.inputs[0]
    return [Lane(value, value.rank - 1, lane.position) for lane in lanes]
