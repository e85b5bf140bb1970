"""The most memory that a pass needs beside the weights. Each buffer counts once, from its first use to its last."""

from __future__ import annotations

from itertools import accumulate
from math import ceil

from graphkit.serving.trace import Trace


def peak_bytes(trace: Trace, cache_bits: int | None) -> int:
    """The cache is a part of this peak. What a step replaces of it is freed, and what it keeps stays."""
    first: dict[int, int] = {}
    last: dict[int, int] = {}
    for index, (_, inputs, outputs) in enumerate(trace.calls):
        for buffer in inputs:
            first.setdefault(buffer, 0)
            last[buffer] = index
        for buffer in outputs:
            first.setdefault(buffer, index)
            last[buffer] = index
    end = len(trace.calls)
    changes = [0] * (end + 2)
    for buffer in (first.keys() | trace.past.keys() | trace.present.keys()) - trace.weights.keys():
        size, kept = trace.sizes[buffer], 0
        if held := trace.present.get(buffer):  # A window's cache is a slice, and the rest of its buffer is freed.
            kept = ceil(held.size(cache_bits))
            size = max(size * kept // max(held.nbytes, 1), kept)
        if held := trace.past.get(buffer):
            size = max(ceil(held.size(cache_bits)), kept)
        changes[0 if buffer in trace.past else first.get(buffer, 0)] += size
        changes[(end if buffer in trace.results and not kept else last.get(buffer, -1)) + 1] -= size - kept
    return max(accumulate(changes))
