"""Sums a piecewise polynomial from a few of its values, each of which is slow to get.

A piece's polynomial is fixed by its first values, and checked at the next and at its last. Where that fails, a
search finds the end of the piece, beginning where its line meets the line through the last two values.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from itertools import pairwise
from math import floor
from typing import NamedTuple

Vector = Sequence[int | Fraction]


class Piece(NamedTuple):
    points: range
    differences: list[Vector]  # Newton's forward differences at the first point
    is_checked: bool = True

    @staticmethod
    def through(points: range, values: Sequence[Vector]) -> Piece:
        """The polynomial through the values at the first points."""
        differences = []
        while values:
            differences.append(values[0])
            values = [[b - a for a, b in zip(*pair, strict=True)] for pair in pairwise(values)]
        return Piece(points, differences)

    def at(self, point: int) -> Vector:
        return self._combined(Fraction(point - self.points.start, self.points.step), 0)

    def total(self) -> Vector:
        return self._combined(Fraction(len(self.points)), 1)

    def _combined(self, count: Fraction, shift: int) -> Vector:
        weights = [_binomial(count, order + shift) for order in range(len(self.differences))]
        columns = zip(*self.differences, strict=True)
        return [sum(weight * each for weight, each in zip(weights, column, strict=True)) for column in columns]


def _binomial(count: Fraction, chosen: int) -> Fraction:
    return _binomial(count, chosen - 1) * (count - chosen + 1) / chosen if chosen else Fraction(1)


def pieces(
    value_at: Callable[[int], Vector], points: range, degree: int, may_go_on: Callable[[], bool]
) -> Iterator[Piece]:
    """Cut `points` into polynomials of this degree. `value_at` must remember its results.

    Once `may_go_on` is false, the remaining points become one unchecked line between their ends.
    """
    start, last, was_short = points.start, points.stop - 1, False
    while start <= last:
        if not may_go_on() and last - start > degree:
            slope = [Fraction(b - a, last - start) for a, b in zip(value_at(start), value_at(last), strict=True)]
            yield Piece(range(start, last + 1), [value_at(start), slope], is_checked=False)
            return
        rest = range(start, last + 1)
        piece = Piece.through(rest, [value_at(point) for point in rest[: degree + 1]])
        end = _end_of(piece, value_at, was_short) if len(rest) > degree + 1 else last
        yield piece._replace(points=range(start, end + 1))
        start, was_short = end + 1, end - start <= degree + 2


def _end_of(piece: Piece, value_at: Callable[[int], Vector], expects_short: bool) -> int:
    def holds(point: int) -> bool:
        return list(value_at(point)) == piece.at(point)

    known, broken = piece.points[len(piece.differences)], piece.points[-1]
    if not holds(known):
        return known - 1
    # A cost that repeats, as that of a compressed cache does, may meet the line again by chance.
    checks = (broken, broken - 1, (known + broken) // 2) if expects_short else (broken,)
    if all(map(holds, checks)):
        return broken
    crossing = None if expects_short else _crossing(piece, value_at)
    point, stride = known + 1 if crossing is None else crossing - 1, 1
    for attempt in range(len(piece.points)):
        if broken - known <= 1:
            break
        point = min(max(point, known + 1), broken - 1) if attempt < 6 else (known + broken) // 2
        stride *= 2 if attempt > 2 else 1  # The next point is the cheapest to get, so the first strides are 1.
        if holds(point):
            known, point = point, point + stride
        else:
            broken, point = point, point - stride
    return known


def _crossing(piece: Piece, value_at: Callable[[int], Vector]) -> int | None:
    """Where the piece's MACs meet the line through the last two points."""
    last = piece.points[-1]
    gap, gap_before = (piece.at(point)[0] - value_at(point)[0] for point in (last, last - 1))
    return last - floor(Fraction(gap) / (gap - gap_before)) if gap != gap_before else None
