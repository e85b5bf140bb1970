"""Finds the largest size at which something fits into a device's memory."""

from __future__ import annotations

from collections.abc import Callable

_LARGEST_STEP = 4096  # as a factor, while no size is known that is too large


def largest_that_fits(bytes_at: Callable[[int], int], capacity: int, *, start: int = 1, limit: int = 2**40) -> int:
    """An n with `bytes_at(n) <= capacity < bytes_at(n + 1)`, 0 if not even 1 fits, or `limit` if that fits.

    `bytes_at` may be slow, so each guess follows the line through the last two results, beginning at `start`.
    A linear need takes four calls. Where guesses do not close in, the search bisects.
    """
    fitting, too_large = 0, limit + 1
    size, previous, widths = min(max(start, 1), limit), None, [too_large] * 3
    while too_large - fitting > 1:
        need = bytes_at(size)
        fitting, too_large = (size, too_large) if need <= capacity else (fitting, size)
        guess = 2 * size if need <= capacity else 1
        if previous is not None and (need - previous[1]) * (size - previous[0]) > 0:
            guess = size + (capacity - need) * (size - previous[0]) // (need - previous[1])
        elif previous is not None:
            guess = 16 * size if too_large > limit else (fitting + too_large) // 2
        widths.append(too_large - fitting)
        if too_large > limit:
            guess = min(max(guess, 2 * size if len(widths) > 10 else 0), _LARGEST_STEP * size)
        elif 2 * widths[-1] > widths[-4]:
            guess = (fitting + too_large) // 2
        previous, size = (size, need), min(max(guess, fitting + 1), too_large - 1)
    return fitting
