"""The longest prompt and the largest batch that fit into the devices' memory."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from graphkit.analysis.cost.capacity import largest_that_fits
from graphkit.errors import ModelError
from graphkit.serving.passes import Pass, Passes

_LARGEST = 2**40


class Largest(NamedTuple):
    size: int | None  # None if memory never runs out
    limited_by: str = "memory"  # or "model", if the model cannot run at the next size
    is_extrapolated: bool = False


def fullest_passes(passes: Passes, prompt: int, batch: int, generate: int) -> list[Pass]:
    """Memory peaks in the prefill, in a step that repeats it, or in the last step, which has the most cache."""
    restarts = [min(max(number, 0), generate - 1) for number in passes.restarts(prompt)]
    return [Pass(prompt, batch, number) for number in (0, *restarts, generate - 1)]


def longest_prompt(passes: Passes, room: int, prompt: int, batch: int, generate: int) -> Largest:
    """`room` is the memory that the weights leave."""
    positions = passes.decoder.position_limit
    suspect = positions and positions - (0 if passes.decoder.has_source else generate - 1)
    return _Search(passes, room, lambda size: fullest_passes(passes, size, batch, generate), suspect).largest(prompt)


def largest_batch(passes: Passes, room: int, prompt: int, batch: int, generate: int) -> Largest:
    if passes.decoder.fixed_batch:
        fits = all(passes.memory(each).peak_bytes <= room for each in fullest_passes(passes, prompt, batch, generate))
        return Largest(batch, "model") if fits else Largest(0)
    return _Search(passes, room, lambda size: fullest_passes(passes, prompt, size, generate)).largest(batch)


class _Search:
    """`suspect` is the size at which the model's positions end. Some models run past it, and others fail."""

    def __init__(self, passes: Passes, room: int, at: Callable[[int], list[Pass]], suspect: int | None = None) -> None:
        self.passes, self.room, self.at, self.suspect = passes, room, at, suspect
        self.failing = _LARGEST + 1  # the least size at which the model is known not to run

    def largest(self, start: int) -> Largest:
        """The passes are searched in turn, the fuller first, since the size that it allows mostly suits the other."""
        if self.room < 0:
            return Largest(0)
        size, own = _LARGEST, self.at(start)
        for index in sorted(range(len(own)), key=lambda each: -self.passes.memory(own[each]).peak_bytes):
            if size == _LARGEST or (size and self._need(index, size) > self.room):
                size = largest_that_fits(partial(self._need, index), self.room, start=start, limit=size)
        is_extrapolated = not self.passes.extrapolated.isdisjoint([*self.at(size), *self.at(size + 1)])
        if size == _LARGEST:
            return Largest(None)
        return Largest(size, "model" if size + 1 == self.failing else "memory", is_extrapolated)

    def _need(self, index: int, size: int) -> int:
        if size >= self.failing:
            return self.room + 1
        try:
            return self.passes.memory(self.at(size)[index]).peak_bytes
        except ModelError:
            self.failing = size
        if self.suspect and 0 < self.suspect < size - 1:  # If that is the end, the search need not close in on it.
            self._need(-1, self.suspect + 1)
        return self.room + 1
