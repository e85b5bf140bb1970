"""Whether a rewritten model computes what the original does, on one set of inputs.

Outputs that are within the tolerance settle it. Some models, though, turn a change in the last bit into
another result: a vocoder's phase drifts, a detector reorders near-ties, a quantizer rounds the other way.
If the original moves as much by itself, its outputs prove nothing, and the two are compared piece by
piece: every inner tensor that both have is fed from the original, so that no error can build up.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from typing import Any

from graphkit.ir import Graph, Value, dtypes
from graphkit.runtime.evaluate import Evaluator
from graphkit.runtime.rounding import HALF_TYPES
from graphkit.runtime.session import CannotRun
from graphkit.runtime.verify.difference import Difference, RelativeTolerance, Tolerance, shows_anything
from graphkit.runtime.verify.draws import Feeds
from graphkit.runtime.verify.link import Link
from graphkit.runtime.verify.opened import OpenedModel

Tolerances = Callable[[str], Tolerance | RelativeTolerance]  # by a tensor's name in the original

_JITTERS = (1, 3, 8)  # Units in the last place. A fused node rounds several times.
_LEEWAY = 10  # The original's own movement is one draw of a wide distribution, so this much more is allowed.


@dataclass
class Verdict:
    fault: Difference | None = None
    compared: list[Difference] = field(default_factory=list)
    moved: list[Difference] = field(default_factory=list)  # past the tolerance, but no more than rounding explains
    unsettled: list[str] = field(default_factory=list)  # tensors that are too sensitive even piece by piece


class Trial:
    """The original's results on some inputs, and how far a last-bit change moves them."""

    def __init__(self, original: OpenedModel, feeds: Feeds, expected: dict[str, Any], tolerances: Tolerances) -> None:
        self.original, self.feeds, self.expected, self.tolerances = original, feeds, expected, tolerances
        self._movement: dict[str, Difference] = {}
        self._measured: dict[str, int] = {}  # how many of the jitters

    def differences(self, found: Mapping[str, Any]) -> list[Difference]:
        return [self.tolerances(name).compare(name, self.expected[name], data) for name, data in found.items()]

    def judge(self, found: Mapping[str, Any]) -> Verdict:
        differences = self.differences(found)
        wrong = [each for each in differences if each.excess > 1]
        fault = next(iter(self._unexplained(wrong)), None)
        return Verdict(fault, _agreeing(differences, self.expected), wrong)

    def judge_pieces(self, link: Link, *, is_strict: bool) -> Verdict:
        """With `is_strict`, rounding excuses nothing. Raises CannotRun if the new model does not run."""
        outputs = [name for name in self.expected if name not in link.outputs]
        shared = _shared_tensors(self.original.graph, link.new.graph)
        shared = [name for name in shared if name not in self.feeds and name not in link.outputs]
        expected = self.original.run(self.feeds, [*outputs, *shared])
        faults: list[Difference] = []
        # A rewrite may give a name to another tensor. So what differs is computed anew, for its readers to judge.
        for _ in range(2):
            inner = {name: expected[name] for name in shared}
            piecewise = Trial(self.original, self.feeds | inner, expected, self.tolerances)
            differences = piecewise.differences(link.new.run(link.forward(self.feeds) | inner, [*shared, *outputs]))
            wrong = [each for each in differences if each.excess > 1]
            wrong = wrong if is_strict else piecewise._unexplained(wrong)
            if not wrong:
                break
            faults += wrong
            names = {each.tensor for each in wrong}
            shared = [name for name in shared if name not in names]
        compared = _agreeing(differences, expected)
        judged = set() if wrong else _upstream(self.original.graph, {each.tensor for each in compared})
        fault = next((each for each in faults if each.tensor not in judged), None)
        return Verdict(fault, compared, unsettled=[each.tensor for each in differences if each.excess > 1])

    def overflows_before(self, name: str, ordinary: Feeds) -> bool:
        """Whether the original has an inf or NaN on the way to a tensor that it does not have on `ordinary` inputs."""
        graph = self.original.graph
        names = _upstream(graph, {name})
        names |= {v.name for node in graph.walk() if node.graph is not graph for v in node.outputs}
        self.original.close()
        with suppress(CannotRun), Evaluator(self.original.runnable(), statistics=names) as evaluator:
            now, usual = (evaluator.run(feeds).statistics for feeds in (self.feeds, ordinary))
            return any(not each.is_finite and usual.get(key, (0, True))[1] for key, each in now.items())
        return False

    def sensitivity(self, moved: list[Difference], pieces: int) -> str:
        worst = max(moved, key=lambda each: each.largest)
        own = self._movement[worst.tensor].largest
        amounts = f" ({own:.2g}, against {worst.largest:.2g} after the rewrites)" if own + worst.largest < inf else ""
        return (
            f"the model is sensitive to rounding: a last-bit change of its inputs and weights moves "
            f"{some([each.tensor for each in moved])} about as much in the original{amounts}, so no pass is blamed. "
            f"Compared further upstream instead: {pieces:,} tensors, each computed from the original's"
        )

    def _unexplained(self, differences: list[Difference]) -> list[Difference]:
        for count, units in enumerate(_JITTERS, 1):
            differences = [each for each in differences if not self._explains(each)]
            names = [each.tensor for each in differences if self._measured.get(each.tensor, 0) < count]
            names = [name for name in names if isinstance(self.tolerances(name), Tolerance)]
            self._measured |= dict.fromkeys(names, count)
            with suppress(CannotRun):
                for new in self.differences(self.original.run(self.feeds, names, jitter=units)):
                    old = self._movement.get(new.tensor, new)
                    largest, excess = max(old.largest, new.largest), max(old.excess, new.excess)
                    self._movement[new.tensor] = Difference(new.tensor, largest, excess)
        return [each for each in differences if not self._explains(each)]

    def _explains(self, difference: Difference) -> bool:
        """By both measures, or the rounding of large elements would excuse a fault in small ones."""
        own = self._movement.get(difference.tensor, Difference(""))
        return difference.largest <= _LEEWAY * own.largest and difference.excess <= _LEEWAY * own.excess


def _agreeing(differences: list[Difference], expected: Mapping[str, Any]) -> list[Difference]:
    return [each for each in differences if each.excess <= 1 and shows_anything(expected[each.tensor])]


def _upstream(graph: Graph, names: Collection[str]) -> set[str]:
    """These tensors, and all that they are computed from."""
    found = set(names)
    for node in reversed(graph.nodes):
        if any(value.name in found for value in node.outputs):
            found.update(value.name for value in node.reads())
    return found


def _shared_tensors(original: Graph, rewritten: Graph) -> list[str]:
    """The computed floats that have the same name and, as far as is known, the same shape in both."""

    def outline(value: Value) -> object:
        return value.dtype, value.dims and [size if isinstance(size, int) else None for size in value.dims]

    theirs = {value.name: outline(value) for node in rewritten for value in node.outputs}
    return [
        value.name
        for node in original
        for value in node.outputs
        if value.name and value.items is None and not value.from_weights and theirs.get(value.name) == outline(value)
        if value.dtype in dtypes.FLOATS and (value.dtype in dtypes.PLAIN or value.dtype in HALF_TYPES)
    ]


def some(names: Sequence[str]) -> str:
    return f"{names[0]!r} and {len(names) - 1:,} more" if len(names) > 1 else repr(names[0])
