"""Asks a decoder for single passes, and remembers their figures."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import product
from math import ceil
from typing import NamedTuple

from graphkit.analysis.cost.device import Device
from graphkit.serving.memory import peak_bytes
from graphkit.serving.series import Piece, Vector
from graphkit.serving.tally import Counts, Storage, Tally, tally
from graphkit.serving.trace import Decoder, TooLong, Trace


class Pass(NamedTuple):
    """The prefill is number 0, and the first step of decoding is number 1.

    If the prompt goes through token by token, 0 is its last token, and the earlier ones have negative numbers.
    """

    prompt: int
    batch: int
    number: int

    @property
    def length(self) -> int:
        """The tokens of the prefill, or those before the step."""
        return self.prompt + max(self.number - 1, 0)


class Memory(NamedTuple):
    peak_bytes: int  # without the weights
    state_bytes: int  # the part of the peak that the cache holds after the pass


class Passes:
    def __init__(self, decoder: Decoder, storage: Storage, device: Device | None) -> None:
        self.decoder, self.storage, self.device = decoder, storage, device
        self.tallies: dict[Pass, Tally] = {}
        self.extrapolated: set[Pass] = set()
        self.is_estimated = False  # Some counts were extrapolated, and nothing confirms them.
        self.recorded_calls = 0
        self._memory: dict[Pass, Memory] = {}
        self._following: tuple[Pass, Iterator[Trace]] | None = None  # the pass that needs no new beginning

    def tally(self, which: Pass) -> Tally:
        if which not in self.tallies:
            try:
                self.tallies[which] = tally(self._trace(which), self.storage, self.device)
            except TooLong:
                self.tallies[which] = self._extrapolated_tally(which)
        return self.tallies[which]

    def memory(self, which: Pass) -> Memory:
        if which not in self._memory:
            try:
                self._trace(which)
            except TooLong:
                piece = self._parabola(which, self.decoder.short_lengths(), self.memory)
                # A peak that moves to another node bends the curve, and must not turn it downwards.
                piece.differences[2] = [max(each, 0) for each in piece.differences[2]]
                self._memory[which] = Memory(*map(ceil, piece.at(which.length)))
        return self._memory[which]

    def restarts(self, prompt: int) -> list[int]:
        """The number of the step that may compute the cache again. It is not positive if the prompt is past that."""
        return [self.decoder.restart + 1 - prompt] if self.decoder.restart else []

    def _trace(self, which: Pass) -> Trace:
        """A late step needs only the cache before it, which one pass over all earlier tokens gives."""
        following, self._following = self._following, None
        if following and following[0] == which:
            traces = following[1]
        else:
            prompt, batch, number = which
            if self.decoder.takes_one_token:
                prompt, number = 1, prompt - 1 + number
            traces = self.decoder.passes(prompt, max(number - 1, 0), batch)
            if number:
                next(traces)
        trace, bits = next(traces), self.storage.cache_bits
        self._following = which._replace(number=which.number + 1), traces
        self.recorded_calls += len(trace.calls)
        if self.device:
            state = sum(each.size(bits) for each in trace.present.values())
            self._memory[which] = Memory(peak_bytes(trace, bits), ceil(state))
        return trace

    def _extrapolated_tally(self, which: Pass) -> Tally:
        """The short passes end as far into a chunk of tokens as the prompt does, so they have the same padding."""
        usual = self.decoder.short_lengths()
        lengths = range(usual.start + which.prompt % usual.step, usual.stop, usual.step)
        piece = self._parabola(which, lengths, lambda each: (*self.tally(each).counts, self.tally(each).seconds))
        first, last = (self.tally(_shortened(which, length)) for length in (lengths[0], lengths[2]))
        # Attention may change its form at a length that no short pass reaches. Recurrent state has no such length.
        is_recurrent = not last.counts.attention_macs and first.counts.state_bytes == last.counts.state_bytes
        if not is_recurrent or list(self.tally(_shortened(which, lengths[3])).counts) != piece.at(lengths[3])[:-1]:
            self.is_estimated = True
        *counts, seconds = piece.at(which.length)
        return last._replace(counts=Counts(*counts), seconds=seconds)

    def _parabola(self, which: Pass, lengths: range, figures: Callable[[Pass], Vector]) -> Piece:
        """The figures of such a pass by its length, from the first three of `lengths`."""
        if which.length <= lengths[-1]:
            raise TooLong(f"{self.decoder.name} makes too many calls to be recorded, even for a short prompt")
        self.extrapolated.add(which)
        for length, number in product(lengths[:3], (0, 1)):  # A step is cheap to record right after its prefill.
            figures(Pass(length, which.batch, number))
        return Piece.through(lengths, [figures(_shortened(which, length)) for length in lengths[:3]])


def _shortened(which: Pass, length: int) -> Pass:
    return Pass(length, which.batch, min(which.number, 1))
