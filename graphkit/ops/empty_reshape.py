"""A 0 in a Reshape's target stands for the input's size on that axis, and so does a computed size that comes out as 0.

The formulas for the output take no account of that. This finds the values of the symbols at which they are wrong.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from math import prod

from graphkit.ir import Shape
from graphkit.symbolic import Dim, Expr, Symbol, bounds, substituter, symbols_of

Point = dict[Symbol, int]


class WrongAt(dict[int, list[Point]]):
    """For each unproved axis, the points at which it is wrong. It is proved if the model cannot run at any of them."""


@lru_cache(maxsize=256)
def misread_axes(source: Shape | None, wanted: Shape, inferred: Shape) -> WrongAt:
    """The axes on which a Reshape of `source` to `wanted` may run, and give another size than `inferred`."""
    doubtful = [axis for axis, size in enumerate(wanted) if isinstance(size, Expr) and bounds(size)[0] < 1]
    if source is None:
        return WrongAt({axis: [{}] for axis in doubtful})
    sizes = [wanted[axis] for axis in doubtful if axis < len(source) and wanted[axis] != source[axis]]
    misread = WrongAt()
    for point in _small_points(sizes, source):
        with suppress(ZeroDivisionError):
            at = substituter(point)
            real = _reshaped(tuple(map(at, source)), list(map(at, wanted))) if 0 in map(at, sizes) else []
            for axis, size in enumerate(real):
                if size != at(inferred[axis]):
                    misread.setdefault(axis, []).append(point)
    return misread


def _small_points(sizes: list[Dim], source: Shape) -> Iterator[Point]:
    """Values for one symbol that may make a size 0, alone and while another symbol empties the input."""
    emptying = [symbol for symbol in symbols_of(source) if symbol.low <= 0]
    for symbol in symbols_of(sizes):
        for number in (number for number in (0, 1, 2) if symbol.low <= number <= symbol.high):
            yield {symbol: number}
            yield from ({other: 0, symbol: number} for other in emptying if other is not symbol)


def _reshaped(source: Shape, wanted: list[Dim]) -> list[Dim]:
    """The shape that a Reshape gives, or nothing if it cannot run."""
    if 0 in wanted[len(source) :]:
        return []
    sizes = [source[axis] if size == 0 else size for axis, size in enumerate(wanted)]
    if -1 not in sizes:
        return sizes if (prod(sizes) == 0) == (prod(source) == 0) else []
    rest = -prod(sizes)
    return [prod(source) // rest if size == -1 else size for size in sizes] if rest != 0 else []
