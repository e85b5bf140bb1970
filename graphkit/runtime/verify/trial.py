"""Whether a rewritten model computes what the original does, on one set of inputs.

Outputs that are within the tolerance settle it. Some models, though, turn a change in the last bit into
another result: a vocoder's phase drifts, a detector reorders near-ties, a quantizer rounds the other way.
If the original moves as much by itself, its outputs prove nothing, and the two are compared piece by
piece: every inner tensor that both have is fed from the original, so that no error can build up.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from typing import Any

from graphkit.ir import Graph, Value, dtypes
from graphkit.runtime.session import CannotRun
from graphkit.runtime.verify.difference import Difference, Tolerance, default_rtol, is_informative, shows_anything
from graphkit.runtime.verify.opened import OpenedModel

_JITTERS = (1, 3, 8)  # units in the last place; a fused node rounds several times
_LEEWAY = 10  # over the original's own movement, which is one draw of a wide distribution


@dataclass
class Verdict:
    fault: Difference | None = None
    compared: list[Difference] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    sensitivity: str = ""  # a note whose figures differ from trial to trial


class _Baseline:
    """The original's results on some inputs, and how far a last-bit change moves them."""

    def __init__(self, opened: OpenedModel, feeds: Mapping[str, Any], results: dict[str, Any]) -> None:
        self.opened, self.feeds, self.results = opened, feeds, results
        self.movement: dict[str, Difference] = {}
        self._measured: dict[str, int] = {}  # how many of the jitters

    def unexplained(self, differences: list[Difference], tolerance: Tolerance) -> list[Difference]:
        for count, units in enumerate(_JITTERS, 1):
            differences = [each for each in differences if not self._explains(each)]
            names = [each.tensor for each in differences if self._measured.get(each.tensor, 0) < count]
            self._measured |= dict.fromkeys(names, count)
            with suppress(CannotRun):
                for name, moved in (self.opened.run(self.feeds, names, jitter=units) if names else {}).items():
                    new = tolerance.compare(name, self.results[name], moved)
                    old = self.movement.get(name, new)
                    self.movement[name] = Difference(name, max(old.largest, new.largest), max(old.excess, new.excess))
        return [each for each in differences if not self._explains(each)]

    def _explains(self, difference: Difference) -> bool:
        """By both measures, or the rounding of large elements would excuse a fault in small ones."""
        own = self.movement.get(difference.tensor, Difference(""))
        return difference.largest <= _LEEWAY * own.largest and difference.excess <= _LEEWAY * own.excess


class Trial:
    """Raises CannotRun if the original does not run."""

    def __init__(
        self,
        original: OpenedModel,
        feeds: Mapping[str, Any],
        names: Sequence[str],
        rtol: float | None,
        atol: float | None,
    ) -> None:
        self.original, self.feeds, self.rtol, self.atol = original, feeds, rtol, atol
        self.baseline = _Baseline(original, feeds, original.run(feeds, names))

    def judge(self, rewritten: OpenedModel) -> Verdict:
        """Raises CannotRun if `rewritten` does not run."""
        expected = self.baseline.results
        found = rewritten.run(self.feeds, list(expected))
        rtol = default_rtol(self.original.graph) if self.rtol is None else self.rtol
        tolerance = Tolerance(rtol, self.atol)
        differences = [tolerance.compare(name, expected[name], found[name]) for name in found]
        wrong = [each for each in differences if each.excess > 1]
        verdict = Verdict(compared=_agreeing(differences, expected))
        if dull := [name for name in found if not is_informative(expected[name])]:
            verdict.notes.append(
                f"{_some(dull)} came out empty or with NaNs, which shows little; give real inputs with --inputs"
            )
        if unexplained := self.baseline.unexplained(wrong, tolerance):
            verdict.fault = unexplained[0]
        elif wrong:
            self._judge_pieces(rewritten, tolerance, verdict)
            verdict.sensitivity = self._sensitivity(wrong, len(verdict.compared))
        elif found and not verdict.compared:  # as of a detector that finds nothing in noise
            self._judge_pieces(rewritten, tolerance, verdict)
            instead = ". Inner tensors were compared instead" * bool(verdict.compared)
            verdict.notes.append(f"not checked: {_some(list(found))}{instead}")
        return verdict

    def _judge_pieces(self, rewritten: OpenedModel, tolerance: Tolerance, verdict: Verdict) -> None:
        outputs = list(self.baseline.results)
        shared = [name for name in _shared_tensors(self.original.graph, rewritten.graph) if name not in self.feeds]
        expected = self.original.run(self.feeds, [*outputs, *shared])
        faults: list[Difference] = []
        # A rewrite may give a name to another tensor. So what differs is computed anew, for its readers to judge.
        for _ in range(2):
            feeds = {**self.feeds, **{name: expected[name] for name in shared}}
            found = rewritten.run(feeds, [*shared, *outputs])
            differences = [tolerance.compare(name, expected[name], found.pop(name)) for name in list(found)]
            wrong = [each for each in differences if each.excess > 1]
            if self.rtol is None and self.atol is None:
                wrong = _Baseline(self.original, feeds, expected).unexplained(wrong, tolerance)
            if not wrong:
                break
            faults += wrong
            names = {each.tensor for each in wrong}
            shared = [name for name in shared if name not in names]
        verdict.compared = _agreeing(differences, expected)
        judged = set() if wrong else _upstream(self.original.graph, {each.tensor for each in verdict.compared})
        verdict.fault = next((each for each in faults if each.tensor not in judged), None)
        if unsettled := [each.tensor for each in differences if each.excess > 1]:
            verdict.notes.append(f"not checked: {_some(unsettled)}, which even then is too sensitive")

    def _sensitivity(self, moved: list[Difference], pieces: int) -> str:
        worst = max(moved, key=lambda each: each.largest)
        own = self.baseline.movement[worst.tensor].largest
        amounts = f" ({own:.2g}, against {worst.largest:.2g} after the rewrites)" * (max(own, worst.largest) < inf)
        return (
            f"the model is sensitive to rounding: a last-bit change of its inputs and weights moves "
            f"{_some([each.tensor for each in moved])} about as much in the original{amounts}, so no pass is blamed. "
            f"Compared further upstream instead: {pieces:,} tensors, each computed from the original's"
        )


def _agreeing(differences: list[Difference], expected: Mapping[str, Any]) -> list[Difference]:
    return [each for each in differences if each.excess <= 1 and shows_anything(expected[each.tensor])]


def _upstream(graph: Graph, names: set[str]) -> set[str]:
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
        if value.dtype in dtypes.FLOATS and value.dtype in dtypes.PLAIN
    ]


def _some(names: Sequence[str]) -> str:
    return repr(names[0]) + f" and {len(names) - 1:,} more" * (len(names) > 1)
