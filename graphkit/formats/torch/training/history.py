"""A model may hold a tensor that autograd computed before the step. The step must not use up that tensor's graph."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

NO_NUMBER = 2**64 - 1  # the sequence number of the nodes that store a leaf's gradient


def harms_earlier_graph(loss: Any, first: int, guarded: Iterable[Any]) -> bool:
    """Whether backward would free what a node numbered below `first` has saved, or go through one to a foreign leaf.

    The gradients of the `guarded` leaves are put back afterwards, so an old view of a parameter does no harm.
    """
    own = set(map(id, guarded))
    pending = [loss.grad_fn] if loss.grad_fn else []
    seen: set[Any] = set()
    while pending:
        node = pending.pop()
        following = [each for each, _ in node.next_functions if each is not None]
        if node._sequence_nr() < first:
            leaves = {id(each.variable) for each in following if each._sequence_nr() == NO_NUMBER}
            if not leaves <= own or any(name.startswith("_raw_saved") for name in dir(node)):
                return True
        pending += set(following) - seen
        seen.update(following)
    return False
