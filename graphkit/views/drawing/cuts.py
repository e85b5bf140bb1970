"""Cutting a sequence into similar pieces, at the places that the fewest links cross."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import accumulate


def crossings(length: int, links: Iterable[tuple[int, int]]) -> list[int]:
    """For the gap before each item, how many items have a link that crosses it."""
    spans: dict[int, tuple[int, int]] = {}
    for source, target in links:
        low, high = spans.get(source, (source, source))
        spans[source] = (min(low, target), max(high, target))
    changes = [0] * (length + 1)
    for low, high in spans.values():
        changes[low + 1] += 1
        changes[high + 1] -= 1
    return list(accumulate(changes))[:length]


def narrow_cuts(offsets: Sequence[int], widths: Sequence[int], pieces: int, slack: float) -> list[int]:
    """Where each piece starts. `offsets` rise with the items; a cut may move by `slack` of a piece's length."""
    starts = [0]
    for left in range(pieces, 1, -1):
        start = starts[-1]
        length = (offsets[-1] + 1 - offsets[start]) / left
        ideal = offsets[start] + length
        low, high = (bisect_left(offsets, ideal + side * slack * length, start + 1) for side in (-1, 1))
        gaps = range(low, min(high + 1, len(offsets)))
        if gaps:
            starts.append(min((widths[gap], abs(offsets[gap] - ideal), gap) for gap in gaps)[2])
    return starts
