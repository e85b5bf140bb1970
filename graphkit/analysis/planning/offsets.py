"""Places buffers in one arena so that no two that are alive together overlap.

The smallest arena is NP-hard to find, but a greedy placement in a good order usually reaches the lower bound.
Several orders are tried, and the buffers that ended too high are then placed earlier.
"""

import heapq
import random
from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from itertools import accumulate

from graphkit.analysis.planning.buffers import Buffer

_CLOSE, _ACCEPTABLE = 1.01, 1.04  # times the lower bound
_SEARCH_WORK = 1_500_000  # pairs of buffers that the search may look at once the arena is acceptable
_LEAST_ATTEMPTS = 45  # while it is not
_MOST_NEIGHBOURS = 200  # on average; a wider graph is placed in one sweep, which needs no list of pairs


def alive_by_node(buffers: Sequence[Buffer], sizes: Sequence[int]) -> list[int]:
    """For each node's index, the sum of the sizes of the buffers that are alive."""
    changes = [0] * (max((buffer.last for buffer in buffers), default=0) + 2)
    for buffer, size in zip(buffers, sizes, strict=True):
        changes[buffer.first] += size
        changes[buffer.last + 1] -= size
    return list(accumulate(changes[:-1]))


def assign_offsets(buffers: Sequence[Buffer], alignment: int) -> int:
    """Give each buffer an aligned offset, and return the arena's size. They come in the order of first use."""
    buffers = [buffer for buffer in buffers if buffer.bytes]
    if not buffers:
        return 0
    sizes = [-(-buffer.bytes // alignment) * alignment for buffer in buffers]
    bound = max(alive_by_node(buffers, sizes))
    best, offsets = None, [0] * len(buffers)
    pairs = _pairs(buffers)
    affordable = min(1200, _SEARCH_WORK // (2 * pairs + 8 * len(buffers)))
    for attempt, found in enumerate(_placements(buffers, sizes, bound, pairs)):
        top = max(offset + buffer.bytes for offset, buffer in zip(found, buffers, strict=True))
        if best is None or top < best:
            best, offsets = top, found
        if best > bound * _ACCEPTABLE:
            attempts = max(3 * affordable, _LEAST_ATTEMPTS)
        else:
            attempts = affordable if best > bound * _CLOSE else affordable // 8
        if best <= bound or attempt >= attempts:
            break
    for buffer, offset in zip(buffers, offsets, strict=True):
        buffer.offset = offset
    return best or 0


def _placements(buffers: Sequence[Buffer], sizes: list[int], bound: int, pairs: int) -> Iterator[list[int]]:
    """Ever more costly attempts, for as long as the caller wants a better one."""
    yield _swept(buffers, sizes, bound)
    count = len(buffers)
    if pairs > max(_MOST_NEIGHBOURS * count, _SEARCH_WORK):
        return
    neighbours, spans = _neighbours(buffers), [buffer.last - buffer.first + 1 for buffer in buffers]
    starts: list[list[float]] = [
        [size * (1 + span / (1 << 30)) for size, span in zip(sizes, spans, strict=True)],
        [size * span for size, span in zip(sizes, spans, strict=True)],
        [span + size / bound for size, span in zip(sizes, spans, strict=True)],
    ]
    draw = random.Random(0).random
    while True:
        for priorities in starts:
            offsets = _first_fit(sorted(range(count), key=priorities.__getitem__, reverse=True), sizes, neighbours)
            yield offsets
            for index, offset in enumerate(offsets):
                if offset + sizes[index] > bound * (1 + 0.03 * draw() ** 4):
                    priorities[index] *= 1.2 + draw()


def _pairs(buffers: Sequence[Buffer]) -> int:
    alive = alive_by_node(buffers, [1] * len(buffers))
    return sum(alive[buffer.first] for buffer in buffers)


def _neighbours(buffers: Sequence[Buffer]) -> list[list[int]]:
    """For each buffer, those whose lifetimes overlap its own."""
    neighbours: list[list[int]] = []
    alive: list[int] = []
    for index, buffer in enumerate(buffers):
        alive = [other for other in alive if buffers[other].last >= buffer.first]
        for other in alive:
            neighbours[other].append(index)
        neighbours.append(alive.copy())
        alive.append(index)
    return neighbours


def _first_fit(order: list[int], sizes: list[int], neighbours: list[list[int]]) -> list[int]:
    """Put each buffer in turn at the lowest offset that its placed neighbours leave free."""
    offsets = [-1] * len(sizes)
    for index in order:
        offset, size = 0, sizes[index]
        for other in sorted(neighbours[index], key=offsets.__getitem__):
            start = offsets[other]
            if start >= offset + size:
                break
            if start >= 0:
                offset = max(offset, start + sizes[other])
        offsets[index] = offset
    return offsets


def _swept(buffers: Sequence[Buffer], sizes: list[int], bound: int) -> list[int]:
    """Allocate in running order from an arena as large as the bound, which is all that a chain ever needs.

    A buffer takes the smallest gap that fits, at the end whose neighbour lives longer, so that gaps merge later.
    """
    forever = max(buffer.last for buffer in buffers) + 1
    gaps = _Gaps(bound)
    lives_until = {0: forever, -bound: forever}  # by a buffer's end, and by the negative of its start
    offsets: list[int] = []
    deaths: list[tuple[int, int, int]] = []
    for buffer, size in zip(buffers, sizes, strict=True):
        while deaths and deaths[0][0] < buffer.first:
            gaps.add(*heapq.heappop(deaths)[1:])
        start, end = gaps.take(size)
        is_high = lives_until.get(-end, forever) > lives_until.get(start, forever)
        offset = end - size if is_high else start
        gaps.add(*((start, offset) if is_high else (offset + size, end)))
        lives_until[offset + size] = buffer.last
        if offset:
            lives_until[-offset] = buffer.last
        offsets.append(offset)
        heapq.heappush(deaths, (buffer.last, offset, offset + size))
    return offsets


class _Gaps:
    """The free stretches of an arena that grows when none is large enough."""

    def __init__(self, top: int) -> None:
        self.top = top
        self.by_size: list[tuple[int, int]] = []
        self.ends: dict[int, int] = {}  # by start
        self.starts: dict[int, int] = {}  # by end
        self.add(0, top)

    def add(self, start: int, end: int) -> None:
        if start == end:
            return
        if start in self.starts:
            start = self._remove(self.starts[start])[0]
        if end in self.ends:
            end = self._remove(end)[1]
        self.ends[start], self.starts[end] = end, start
        insort(self.by_size, (end - start, start))

    def take(self, size: int) -> tuple[int, int]:
        position = bisect_left(self.by_size, (size, 0))
        if position < len(self.by_size):
            return self._remove(self.by_size[position][1])
        start = self._remove(self.starts[self.top])[0] if self.top in self.starts else self.top
        self.top = start + size
        return start, self.top

    def _remove(self, start: int) -> tuple[int, int]:
        end = self.ends.pop(start)
        del self.starts[end], self.by_size[bisect_left(self.by_size, (end - start, start))]
        return start, end
