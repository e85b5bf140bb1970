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
from graphkit.runtime.difference import Difference, Tolerance, default_rtol, is_informative
from graphkit.runtime.opened import OpenedModel
from graphkit.runtime.session import CannotRun

_JITTERS = (1, 3, 8)  # units in the last place; a fused node rounds several times
_LEEWAY = 10  # over the original's own movement, which is one draw of a wide distribution


@dataclass
class Verdict:
    fault: Difference | None = None
    compared: list[Difference] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class _Baseline:
    """The original's results on some inputs, and how far a last-bit change moves them."""

    def __init__(self, opened: OpenedModel, feeds: Mapping[str, Any], results: dict[str, Any]) -> None:
        self.opened, self.feeds, self.results = opened, feeds, results
        self.movement: dict[str, float] = {}
        self._measured: dict[str, int] = {}  # how many of the jitters

    def unexplained(self, differences: list[Difference], tolerance: Tolerance) -> list[Difference]:
        for count, units in enumerate(_JITTERS, 1):
            differences = [each for each in differences if not self._explains(each)]
            names = [each.tensor for each in differences if self._measured.get(each.tensor, 0) < count]
            self._measured |= dict.fromkeys(names, count)
            with suppress(CannotRun):
                for name, moved in (self.opened.run(self.feeds, names, jitter=units) if names else {}).items():
                    largest = tolerance.compare(name, self.results[name], moved).largest
                    self.movement[name] = max(largest, self.movement.get(name, 0))
        return [each for each in differences if not self._explains(each)]

    def _explains(self, difference: Difference) -> bool:
        return difference.largest <= _LEEWAY * self.movement.get(difference.tensor, 0)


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
        verdict = Verdict(compared=[each for each in differences if each.excess <= 1])
        if dull := [name for name in found if not is_informative(expected[name])]:
            verdict.notes.append(
                f"{_some(dull)} came out empty or with NaNs, which shows little; give real inputs with --inputs"
            )
        if unexplained := self.baseline.unexplained(wrong, tolerance):
            verdict.fault = unexplained[0]
        elif wrong:
            self._judge_pieces(rewritten, tolerance, wrong, verdict)
        return verdict

    def _judge_pieces(
        self, rewritten: OpenedModel, tolerance: Tolerance, moved: list[Difference], verdict: Verdict
    ) -> None:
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
            faults.append(wrong[0])
            names = {each.tensor for each in wrong}
            shared = [name for name in shared if name not in names]
        verdict.fault = faults[0] if wrong else None
        verdict.compared = [each for each in differences if each.excess <= 1]
        worst = max(moved, key=lambda each: each.largest)
        own = self.baseline.movement[worst.tensor]
        amounts = (
            f" ({own:.2g}, against {worst.largest:.2g} after the rewrites)" if max(own, worst.largest) < inf else ""
        )
        verdict.notes.append(
            f"the model is sensitive to rounding: a last-bit change of its inputs and weights moves "
            f"{_some([each.tensor for each in moved])} about as much in the original{amounts}, so no pass is blamed. "
            f"Compared further upstream instead: {len(verdict.compared):,} tensors, each computed from the original's"
        )
        if unsettled := [each.tensor for each in differences if each.excess > 1]:
            verdict.notes.append(f"not checked: {_some(unsettled)}, which even then is too sensitive")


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
