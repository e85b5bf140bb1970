"""Asks a decoder for single passes, and remembers their figures."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import ceil
from typing import NamedTuple

from graphkit.analysis.cost.device import Device
from graphkit.serving.memory import peak_bytes
from graphkit.serving.series import Piece, Vector
from graphkit.serving.tally import Counts, Storage, Tally, tally
from graphkit.serving.trace import Decoder, TooLong, Trace


class Pass(NamedTuple):
    """The prefill is number 0, and the first step of decoding is number 1."""

    prompt: int
    batch: int
    number: int


class Memory(NamedTuple):
    peak_bytes: int  # without the weights
    state_bytes: int  # the part of the peak that the cache holds after the pass


class Passes:
    def __init__(self, decoder: Decoder, storage: Storage, device: Device | None) -> None:
        self.decoder, self.storage, self.device = decoder, storage, device
        self.tallies: dict[Pass, Tally] = {}
        self.extrapolated: set[Pass] = set()
        self.recorded_calls = 0
        self._memory: dict[Pass, Memory] = {}
        self._following: tuple[Pass, Iterator[Trace]] | None = None  # the pass that needs no new beginning

    def tally(self, which: Pass) -> Tally:
        if which not in self.tallies:
            try:
                self.tallies[which] = tally(self._trace(which), self.storage, self.device)
            except TooLong:
                *counts, seconds = self._extrapolate(which, lambda p: (*self.tally(p).counts, self.tally(p).seconds))
                like = self.tally(self._shortened(which, self.decoder.short_lengths()[-1]))
                self.tallies[which] = like._replace(counts=Counts(*counts), seconds=seconds)
        return self.tallies[which]

    def memory(self, which: Pass) -> Memory:
        if which not in self._memory:
            try:
                self._trace(which)
            except TooLong:
                self._memory[which] = Memory(*map(ceil, self._extrapolate(which, self.memory, never_slows=True)))
        return self._memory[which]

    def _trace(self, which: Pass) -> Trace:
        """A late step needs only the cache before it, which one pass over all earlier tokens gives."""
        following, self._following = self._following, None
        if following and following[0] == which:
            traces = following[1]
        else:
            traces = self.decoder.passes(which.prompt, max(which.number - 1, 0), which.batch)
            if which.number:
                next(traces)
        trace, bits = next(traces), self.storage.cache_bits
        self._following = which._replace(number=which.number + 1), traces
        self.recorded_calls += len(trace.calls)
        if self.device:
            state = sum(each.size(bits) for each in trace.present.values())
            self._memory[which] = Memory(peak_bytes(trace, bits), ceil(state))
        return trace

    def _extrapolate(self, which: Pass, figures: Callable[[Pass], Vector], *, never_slows: bool = False) -> Vector:
        lengths = self.decoder.short_lengths()
        if self._shortened(which, which.prompt) == which and which.prompt in lengths:
            raise TooLong(f"{self.decoder.name} makes too many calls to be recorded, even for a short prompt")
        self.extrapolated.add(which)
        piece = Piece.through(lengths, [figures(self._shortened(which, length)) for length in lengths])
        if never_slows:  # A peak that moves to another node bends the curve, and must not turn it downwards.
            piece.differences[2] = [max(each, 0) for each in piece.differences[2]]
        return piece.at(which.prompt + max(which.number - 1, 0))

    def _shortened(self, which: Pass, length: int) -> Pass:
        return Pass(length, which.batch, min(which.number, 1))
