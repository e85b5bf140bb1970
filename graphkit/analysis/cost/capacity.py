"""Finds the largest size at which something fits into a device's memory."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Sequence
from fractions import Fraction
from math import ceil, prod

_LARGEST_STEP = 4096  # as a factor, while no size is known that is too large


def largest_that_fits(bytes_at: Callable[[int], int], capacity: int, *, start: int = 1, limit: int = 2**40) -> int:
    """An n with `bytes_at(n) <= capacity < bytes_at(n + 1)`, 0 if not even 1 fits, or `limit` if that fits.

    `bytes_at` may be slow, so each guess follows the parabola through the last three results, beginning at `start`.
    A linear or quadratic need takes about five calls. Where guesses do not close in, the search bisects.
    """
    fitting, too_large = 0, limit + 1
    size, widths = min(max(start, 1), limit), [too_large] * 4
    results: list[tuple[int, int]] = []
    while too_large - fitting > 1:
        results.append((size, need := bytes_at(size)))
        fitting, too_large = (size, too_large) if need <= capacity else (fitting, size)
        widths.append(too_large - fitting)
        if len(results) == 1:
            guess = 2 * size if need <= capacity else size // 2
        elif too_large > limit:
            sizes = range(2 * size if len(results) > 7 else size, min(_LARGEST_STEP * size, too_large))
            guess = _last_below(results[-3:], sizes, capacity)
        elif 2 * widths[-1] > widths[-5]:
            guess = (fitting + too_large) // 2
        else:
            guess = _last_below(results[-3:], range(fitting, too_large), capacity)
        size = min(max(guess, fitting + 1), too_large - 1)
    return fitting


def _last_below(points: Sequence[tuple[int, int]], sizes: range, capacity: int) -> int:
    """The last of `sizes` at which the polynomial through `points` is within the capacity."""

    def predicted(size: int) -> int:
        terms = (y * prod(Fraction(size - other, x - other) for other, _ in points if other != x) for x, y in points)
        return ceil(sum(terms))

    return sizes.start + bisect_right(sizes, capacity, key=predicted) - 1
