"""Judges a rewritten model against its original on a set of samples, and says what that has left unshown."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from graphkit.ir import dtypes
from graphkit.runtime.evaluate import Evaluation
from graphkit.runtime.session import CannotRun
from graphkit.runtime.verify.coverage import dull_outputs, unreached
from graphkit.runtime.verify.difference import Difference, RelativeTolerance, Tolerance, is_float, plain
from graphkit.runtime.verify.draws import Drawer, Feeds, Guess
from graphkit.runtime.verify.intent import Intent
from graphkit.runtime.verify.link import BATCH, Link, shares_of, stacked
from graphkit.runtime.verify.precision import FLOAT32, Precision, coarsest, precisions
from graphkit.runtime.verify.samples import Sample, Samples
from graphkit.runtime.verify.trial import Trial, Verdict, some

_EXTREME_SLACK = 10  # Far from its usual inputs a model cancels more digits, and a fault there is a gross one.
_FEW_ELEMENTS = 64  # The norm of so few may come out near zero by chance.


class Limits(NamedTuple):
    """What the user has set."""

    rtol: float | None = None
    atol: float | None = None


class Fault(NamedTuple):
    difference: Difference
    sample: Sample
    is_of_batch: bool = False  # The sample then suits only the new model.


@dataclass
class Evidence:
    """What one or more comparisons have shown."""

    compared: list[Difference] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # what was not checked, and why
    notes: list[str] = field(default_factory=list)
    runs: int = 0

    def add(self, other: "Evidence") -> None:
        self.compared += other.compared
        self.gaps += other.gaps
        self.notes += other.notes
        self.runs += other.runs


class Pair:
    """Compares the tensors `names` of the two models of `link`."""

    def __init__(self, link: Link, intent: Intent, samples: Samples, names: Sequence[str], limits: Limits) -> None:
        self.link, self.intent, self.samples, self.names, self.limits = link, intent, samples, names, limits
        self.evidence = Evidence()
        self._old_runs: list[Evaluation] = []
        self._new_runs: list[Evaluation] = []
        self._judged: list[int] = []  # positions in those lists
        self._piecewise = 0
        self._is_sensitive = False

    def judge(self) -> Fault | None:
        """The first fault, if there is one. Raises CannotRun if the original does not run on the first sample."""
        with closing(self.link.old), closing(self.link.new):
            return self.judge_samples() or self._judge_gaps(*self._trials[0]) or self._judge_batch(self._trials[0][1])

    def judge_samples(self) -> Fault | None:
        """Like `judge`, without a look at what the samples leave out."""
        with closing(self.link.old):  # One model at a time is in memory.
            trials = self._trials
        with closing(self.link.new):
            results = [self._run_new(self.link.forward(trial.feeds), trial) for _, trial in trials]
        with closing(self.link.old):
            for index, found in enumerate(results):
                if difference := self._judge_sample(index, found):
                    return Fault(difference, trials[index][0])
        self.evidence.runs = len(self._judged)
        return None

    @cached_property
    def _trials(self) -> list[tuple[Sample, Trial]]:
        is_lossy = self.intent.tolerance is not None or self._retyped
        observed = []
        for index, sample in enumerate(self.samples.all):
            if index and sample.is_extreme and is_lossy:
                continue
            feeds = self.link.representable(sample.feeds)
            try:
                self._old_runs.append(self.link.old.observe(feeds, self.names))
                observed.append(sample._replace(feeds=feeds))
            except CannotRun:
                if not index:
                    raise
        return [(each, self._trial(each, run)) for each, run in zip(observed, self._old_runs, strict=True)]

    def _trial(self, sample: Sample, run: Evaluation) -> Trial:
        return Trial(self.link.old, sample.feeds, run.tensors, lambda name: self._tolerance(name, sample.is_extreme))

    def _run_new(self, feeds: Feeds, trial: Trial) -> dict[str, Any] | Difference:
        try:
            self._new_runs.append(self.link.new.observe(feeds, self.link.new_names(self.names)))
        except CannotRun as error:
            return Difference("", problem=f"the model no longer runs ({error})")
        found = self.link.back(self._new_runs[-1].tensors, self.names)
        return found | {name: _in_old_type(found[name], trial.expected[name]) for name in self._retyped & found.keys()}

    def _judge_sample(self, index: int, found: dict[str, Any] | Difference) -> Difference | None:
        """A sample that rounding or overflow makes inconclusive is no fault, and does not count as judged."""
        sample, trial = self._trials[index]
        if isinstance(found, Difference):
            return found
        if self.intent.tolerance is not None:
            found = self._without_flipped_choices(trial, found)
        if self.intent.may_replace_nan:
            found = {name: _with_old_nans(data, trial.expected[name]) for name, data in found.items()}
        is_spent = self._piecewise >= (4 if self.samples.is_small else 2)
        is_futile = self._is_sensitive and sample.is_extreme and not self.samples.is_small
        if is_futile and any(each.excess > 1 for each in trial.differences(found)):
            return None
        verdict = trial.judge(found)
        if verdict.fault:
            is_void = sample.is_extreme and trial.overflows_before(verdict.fault.tensor, self.samples.all[0].feeds)
            return None if is_void else verdict.fault
        if verdict.moved and (sample.is_extreme or is_spent):
            return None
        self._judged.append(index)
        if not verdict.moved:
            # A difference grows with the inputs, so only those on ordinary inputs are worth quoting.
            self.evidence.compared += (e._replace(largest=0.0) if sample.is_extreme else e for e in verdict.compared)
            return None
        pieces = self._judge_pieces(trial)
        if not pieces.fault and not self._is_sensitive:
            self.evidence.notes.append(trial.sensitivity(verdict.moved, len(pieces.compared)))
        self._is_sensitive = True
        return pieces.fault

    def _judge_pieces(self, trial: Trial) -> Verdict:
        self._piecewise += 1
        try:
            verdict = trial.judge_pieces(self.link, is_strict=self.limits != Limits())
        except CannotRun as error:
            return Verdict(Difference("", problem=f"the model no longer runs ({error})"))
        self.evidence.compared += verdict.compared
        if verdict.unsettled:
            self.evidence.gaps.append(f"{some(verdict.unsettled)}, which even piece by piece is too sensitive")
        return verdict

    def _without_flipped_choices(self, trial: Trial, found: dict[str, Any]) -> dict[str, Any]:
        """In another precision a near tie may go the other way, so a label or an index has no error to bound."""
        discrete = {name: data for name, data in found.items() if self.link.old.values[name].dtype not in dtypes.FLOATS}
        flipped = [each.tensor for each in trial.differences(discrete) if each.excess > 1]
        if flipped:
            self.evidence.gaps.append(f"{some(flipped)}, whose integers differ in the new precision")
        return {name: data for name, data in found.items() if name not in flipped}

    def _judge_gaps(self, sample: Sample, trial: Trial) -> Fault | None:
        old, new, gaps = self.link.old, self.link.new, self.evidence.gaps
        if old.random_nodes:
            more = f" and {len(old.random_nodes) - 1:,} more" if len(old.random_nodes) > 1 else ""
            self.evidence.notes.append(
                f"the model is random ({old.random_nodes[0]}{more}): both versions drew the same seeded numbers for "
                "this check. Other draws were not compared"
            )
        olds, news = ([runs[index] for index in self._judged] for runs in (self._old_runs, self._new_runs))
        gaps += unreached(old, olds) or unreached(new, news)
        gaps += self.samples.unvaried
        dull = dull_outputs(old, olds, has_new_draws=not self.samples.is_real and len(olds) > 1)
        if not dull:
            return None
        before = len(self.evidence.compared)
        may_differ = self.intent.tolerance is not None or self.intent.may_replace_nan
        fault = None if self._piecewise or may_differ else self._judge_pieces(trial).fault
        has_inner = self._is_sensitive or any(each.tensor not in dull for each in self.evidence.compared[before:])
        for state in dict.fromkeys(dull.values()):
            names = [name for name in dull if dull[name] == state]
            instead = ". Inner tensors were compared instead" if has_inner else ""
            advice = "" if self.samples.is_real else ". Real inputs (--inputs) may show more"
            gaps.append(f"{some(names)}, which came out {state} on every input{instead}{advice}")
        return Fault(fault, sample) if fault else None

    def _judge_batch(self, first: Trial) -> Fault | None:
        """The new model at batch 3 against three runs of the old one."""
        if not self.intent.batch_axes:
            return None
        singles = [first.feeds, *self._companions(first.feeds)]
        if self.link.old.random_nodes or len(singles) < BATCH:
            reason = "the model is random" if self.link.old.random_nodes else "no two further samples suit the model"
            self.evidence.gaps.append(f"a batch of {BATCH}, since {reason}")
            return None
        trials = [self._trial(Sample(feeds), self.link.old.observe(feeds, self.names)) for feeds in singles]
        self.link.old.close()
        batch = Sample(stacked(singles, self.intent.batch_axes), f"stacked to a batch of {BATCH}")
        found = self._run_new(self.link.forward(batch.feeds), first)
        self.link.new.close()
        if isinstance(found, Difference):
            return Fault(found, batch, is_of_batch=True)
        axes = self.intent.batch_axes
        baked = max((np.shape(data)[axes[name]] for name, data in first.feeds.items() if name in axes), default=1)
        shares = {name: shares_of(found[name], [each.expected[name] for each in trials], baked) for name in found}
        for index, trial in enumerate(trials):
            verdict = trial.judge({name: parts[index] for name, parts in shares.items()})
            if verdict.fault:
                return Fault(verdict.fault, batch, is_of_batch=True)
            self.evidence.compared += verdict.compared
            if verdict.moved:
                names = some([each.tensor for each in verdict.moved])
                self.evidence.gaps.append(f"{names} in a batch of {BATCH}, since rounding alone moves it as much")
        self.evidence.runs += 1
        self.evidence.notes.append(f"a batch of {BATCH} was compared with {BATCH} separate runs of the original")
        return None

    def _companions(self, feeds: Feeds) -> list[Feeds]:
        """Other samples of the same shapes. Those that the model refuses are replaced by shifted copies."""
        drawer, axes = Drawer(self.link.old.graph), self.intent.batch_axes
        found = []
        for seed in range(1, BATCH):
            shifted = {name: np.roll(feeds[name], seed) for name in axes if name in feeds}
            choices = [shifted]
            with suppress(CannotRun, KeyError, ValueError):
                shapes = {value: np.shape(feeds[value.name]) for value in drawer.inputs}
                drawn = drawer.feeds(shapes, Guess(), 1000 + seed)
                choices.insert(0, {name: _unlike_the_first(name, drawn[name], seed) for name in shifted})
            for choice in choices:
                with suppress(CannotRun):
                    self.link.old.observe(other := self.link.representable(feeds | choice), self.names)
                    found.append(other)
                    break
        return found

    # Tolerances

    @cached_property
    def _retyped(self) -> set[str]:
        return {name for name, port in self.link.outputs.items() if self.link.is_retyped(name, port)}

    @cached_property
    def _precisions(self) -> dict[str, Precision]:
        return precisions(self.link.old.graph)

    def _tolerance(self, name: str, is_extreme: bool) -> Tolerance | RelativeTolerance:
        rtol, atol = self.limits
        if self.intent.tolerance is not None:
            return RelativeTolerance(max(self.intent.tolerance, rtol or 0.0), self._usual_rms(name))
        precision = self._precisions.get(name, FLOAT32)
        if name in self._retyped:
            dtype = self.link.new.values[self.link.outputs[name].name].dtype
            precision = max(precision, coarsest([dtype]))
            if dtype not in dtypes.FLOATS and self.link.old.values[name].dtype in dtypes.FLOATS:
                atol = max(atol or 0.0, 1.0)  # The cast drops the fraction.
        if is_extreme:
            slack = _EXTREME_SLACK if precision <= FLOAT32 else 2
            return Tolerance(max(rtol or 0.0, slack * precision.tolerance), atol, adds_typical=True)
        return Tolerance(precision.tolerance if rtol is None else rtol, atol)

    def _usual_rms(self, name: str) -> float:
        results = [run.tensors[name] for run in self._old_runs]
        if not all(is_float(data) and data.size < _FEW_ELEMENTS for data in results):
            return 0.0
        numbers = np.concatenate([plain(data).astype(np.float64).ravel() for data in results])
        numbers = numbers[np.isfinite(numbers)]
        return float(np.sqrt(np.mean(numbers**2))) if numbers.size else 0.0


def _unlike_the_first(name: str, data: Any, seed: int) -> Any:
    """Masks are drawn alike whatever the seed, and one sample's mask could then stand in for another's."""
    if "mask" in name.lower() and data.ndim and data.shape[-1] > seed + 1:
        data[..., -seed - 1 :] = 0
    return data


def _with_old_nans(new: Any, old: Any) -> Any:
    if not (is_float(new) and is_float(old) and new.shape == old.shape):
        return new
    return np.where(np.isnan(plain(old)), old, new)


def _in_old_type(found: Any, expected: Any) -> Any:
    if not isinstance(found, np.ndarray) or not isinstance(expected, np.ndarray):
        return found
    with np.errstate(all="ignore"):
        if found.dtype == bool and found.shape == expected.shape:  # All that it can say is whether it is zero.
            return np.where(found == (expected != 0), expected, found).astype(expected.dtype)
        return plain(found).astype(expected.dtype)
