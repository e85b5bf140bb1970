"""Adds up the calls of one pass."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from graphkit.analysis.cost.device import Device
from graphkit.serving.attention import attention_in
from graphkit.serving.trace import Trace, Work
from graphkit.serving.windows import Window

Number = int | Fraction


class Storage(NamedTuple):
    """The what-ifs: the bits of a stored element, or None for the model's own."""

    weight_bits: int | None = None
    cache_bits: int | None = None


class Counts(NamedTuple):
    """The figures of a pass that are piecewise polynomials in its context length. MACs come first."""

    macs: Number = 0
    flops: Number = 0
    traffic_bytes: Number = 0
    state_bytes: Number = 0
    attention_macs: Number = 0
    masked_macs: Number = 0  # without the layers in Tally.chunked
    stored_traffic_bytes: Number = 0  # the weights and the cache that it reads, and the cache that it adds
    compute_seconds: Number = 0
    product_seconds: Number = 0  # for the MACs alone, without those that masks hide


class Tally(NamedTuple):
    counts: Counts
    seconds: Number  # the roofline: each call takes the longer of its arithmetic and its traffic
    chunked: Mapping[Window, int]  # The MACs for each visible pair. A chunk's pairs are a sawtooth, no polynomial.
    tokens: int  # that it computes for each sequence
    compute_types: frozenset[str]
    uncounted: tuple[str, ...]


def tally(trace: Trace, storage: Storage, device: Device | None) -> Tally:
    works = trace.works()
    scales = {
        buffer: Fraction(held.size(bits), held.nbytes)
        for tensors, bits in zip((trace.weights, trace.past | trace.present), storage, strict=True)
        for buffer, held in tensors.items()
        if bits and held.nbytes
    }
    kinds = Counter(
        (call.work, tuple(scales.get(each, 1) for each in (*call.inputs, *call.outputs)) if scales else ())
        for call in trace.calls
    )
    sums: defaultdict[str, Number] = defaultdict(int)

    def seconds(flops: int, compute_type: str) -> Number:
        return Fraction(flops, device.rate(compute_type)) if device and flops else 0

    for (key, factors), count in kinds.items():
        work = works[key]
        traffic = work.traffic + sum((factor - 1) * size for factor, size in zip(factors, work.moved, strict=False))
        compute = seconds(work.flops, work.compute_type)
        sums["macs"] += count * work.macs
        sums["flops"] += count * work.flops
        sums["traffic_bytes"] += count * traffic
        sums["compute_seconds"] += count * compute
        sums["product_seconds"] += count * seconds(2 * work.macs, work.compute_type)
        sums["seconds"] += count * max(compute, Fraction(traffic, device.bandwidth)) if device else 0
    chunked: Counter[Window] = Counter()
    for attention, count in Counter(attention_in(trace, works)).items():
        masked = attention.masked_macs(trace)
        if attention.window and attention.window.is_chunked and len(trace.tokens) == 1:
            chunked[attention.window] += count * attention.macs_per_pair(trace)
            masked = 0
        sums["attention_macs"] += count * attention.macs
        sums["masked_macs"] += count * masked
        sums["product_seconds"] -= count * seconds(2 * (attention.macs - masked), attention.compute_type)
    before, after = (sum(h.size(storage.cache_bits) for h in each.values()) for each in (trace.past, trace.present))
    read = sum(size * scales.get(buffer, 1) for buffer, size in stored_reads(trace, works).items())
    roofline = sums.pop("seconds", 0)
    used = [works[key] for key, _ in kinds]
    return Tally(
        Counts(**sums, state_bytes=after, stored_traffic_bytes=read + max(after - before, 0)),
        roofline,
        chunked,
        len(trace.tokens),
        frozenset(work.compute_type for work in used if work.flops),
        tuple(dict.fromkeys(work.uncounted for work in used if work.uncounted)),
    )


def stored_reads(trace: Trace, works: Mapping[int, Work]) -> dict[int, int]:
    """The bytes that the pass reads of each weight and of each tensor of the cache, counting none twice."""
    stored, reads = trace.weights | trace.past, dict[int, int]()
    for call in trace.calls:
        for buffer, size in zip(call.inputs, works[call.work].moved, strict=False):
            if size and buffer in stored:
                reads[buffer] = min(reads.get(buffer, 0) + size, stored[buffer].nbytes)
    return reads
