"""Finds the forward call that caused a piece of the backward pass.

Autograd numbers its nodes as it makes them, so each call owns the numbers that were given out while it ran.
A call that a checkpoint repeats belongs to the forward call that it repeats, and so do the nodes that it makes.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import groupby

_MOST_SKIPPED = 8  # forward calls in a row that a repetition may leave out, such as casts that were cached


@dataclass(slots=True, eq=False)
class Event:
    """A call of the model's own code, in the forward pass or in a repetition of a part of it."""

    key: Hashable  # the operator and its operands' shapes
    module: str | None  # None in a repetition that has not entered a module
    computes: bool
    is_in_function: bool  # within the `forward` of an autograd.Function, whose one node was made before it
    first: int  # the sequence number of the first node that it may have made
    after: int = 0  # and that after the last
    owner: int = 0  # the index of the forward call
    trigger: int | None = None  # for a repetition, the number of the node that asked for it

    def repeats(self, other: Event) -> bool:
        return self.key == other.key and self.module in (None, other.module)


class Causes:
    def __init__(self, events: list[Event]) -> None:
        """Gives each repeated event its owner."""
        self._events, self._ends = events, [event.after for event in events]
        self._forward = [event for event in events if event.trigger is None]
        self._positions = {event.owner: position for position, event in enumerate(self._forward)}
        for trigger, repeated in groupby(events, lambda event: event.trigger):
            if trigger is not None:
                self._match(list(repeated), self.owner_of(trigger))

    def owner_of(self, number: int) -> int:
        """The forward call behind autograd's node with this sequence number."""
        events = self._events
        start = min(bisect_right(self._ends, number), len(events) - 1)
        if events[start].first > number:  # A Function's node goes to the first of its calls that computes.
            for position in range(start, len(events)):
                event = events[position]
                if not event.is_in_function or event.first != events[start].first:
                    break
                if event.computes:
                    return event.owner
        return events[start].owner

    def _match(self, repeated: list[Event], trigger: int) -> None:
        """The part that is repeated holds the call whose node asked for it, so it starts there or before."""
        last = self._positions.get(trigger, len(self._forward) - 1)
        starts = range(last, max(last - 2 * len(repeated) - _MOST_SKIPPED, -1), -1)
        fewest, best = self._aligned(repeated, last)
        for start in starts:
            if fewest and repeated[0].repeats(self._forward[start]):
                faults, owners = self._aligned(repeated, start)
                if faults < fewest:
                    fewest, best = faults, owners
        for event, owner in zip(repeated, best, strict=True):
            event.owner = owner

    def _aligned(self, repeated: list[Event], position: int) -> tuple[int, list[int]]:
        """How many events are out of step if the repetition starts at `position`, and the owner of each."""
        faults, owners, owner = 0, [], self._forward[position].owner
        for event in repeated:
            ahead = self._forward[position : position + _MOST_SKIPPED]
            skipped = next((count for count, each in enumerate(ahead) if event.repeats(each)), None)
            faults += 2 if skipped is None else skipped > 0
            if skipped is not None:
                owner, position = ahead[skipped].owner, position + skipped + 1
            owners.append(owner)
        return faults, owners
