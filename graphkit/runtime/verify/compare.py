"""Compares the results of any two models. The samples, the runs and the measures are those of `verify`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple

from graphkit.analysis.inputs.bind import bind
from graphkit.analysis.inputs.fix import specialized
from graphkit.analysis.inputs.spec import spec_of
from graphkit.errors import GraphkitError, UsageError
from graphkit.ir import Graph, dtypes
from graphkit.runtime.evaluate import Evaluation
from graphkit.runtime.session import CannotRun, require_runtime
from graphkit.runtime.verify.coverage import dull_outputs, unreached
from graphkit.runtime.verify.difference import Error, error_between
from graphkit.runtime.verify.drift import Drift, first_drift
from graphkit.runtime.verify.intent import Intent
from graphkit.runtime.verify.link import Link, declared_sizes, paired
from graphkit.runtime.verify.opened import OpenedModel
from graphkit.runtime.verify.pair import Limits, Pair
from graphkit.runtime.verify.precision import FLOAT32, Precision, precisions
from graphkit.runtime.verify.samples import Sample, Samples, Search
from graphkit.runtime.verify.trial import some
from graphkit.symbolic import Symbol, as_symbol


class OutputError(NamedTuple):
    """The errors of one output, on the inputs where its relative error was largest."""

    relative_error: float  # norm(b - a) / norm(a)
    max_error: float
    cosine: float
    tolerance: float
    name_in_b: str | None
    problem: str = ""  # why the errors are infinite

    @property
    def agrees(self) -> bool:
        return self.relative_error <= self.tolerance


@dataclass(frozen=True)
class Findings:
    a: str
    b: str
    outputs: dict[str, OutputError]  # by their names in A
    first_drift: Drift | None
    inputs: str  # those with the largest error, in words
    runs: int
    tensors_compared: int  # in search of the drift
    tolerance_from: str  # the type that the default tolerance follows; empty if one was given
    notes: tuple[str, ...]
    unchecked: tuple[str, ...]

    @property
    def agrees(self) -> bool:
        return all(each.agrees for each in self.outputs.values())


def compare_graphs(a: Graph, b: Graph, names: tuple[str, str], tolerance: float | None = None) -> Findings:
    """The sizes, values and real inputs are those that `a` was loaded with."""
    require_runtime("compare")
    spec, binding = spec_of(a), bind(a, None)
    values = {value.name: data for value, data in binding.values.items()}
    old = OpenedModel(specialized(a, replace(spec, values={})), a.model.operators)
    link = _link(old, OpenedModel(b, b.model.operators, like=old), names)
    own, other = (precisions(each.graph, with_storage=True) for each in (link.old, link.new))
    types = {name: max(own[name], other[port.name]) for name, port in link.outputs.items()}
    is_same_precision = all(own[name] == other[port.name] for name, port in link.outputs.items())
    limits = {name: each.tolerance if tolerance is None else tolerance for name, each in types.items()}

    seeks_extremes = is_same_precision and tolerance is None and binding.feeds is None
    search = Search(old, [link.new.graph], extremes=seeks_extremes, sizes=_sizes_fixed_in_new(link), values=values)
    try:
        samples = search.samples(None if binding.feeds is None else {**binding.feeds, **values})
    except CannotRun as error:
        raise CannotRun(f"{names[0]} does not run: {error}") from None
    # Real inputs are the ones that the user asks about, so their variants do not count.
    ordinary = samples.all[:1] if samples.is_real else [each for each in samples.all if not each.is_extreme]
    runs = _run_both(link, ordinary, samples, names[1])
    if seeks_extremes and all(run.excess(limits) <= 1 for run in runs):
        runs += _run_both(link, _telling_extreme(link, samples), samples, names[1])

    worst = max(runs, key=lambda run: run.excess(limits))
    notes, unchecked = _interface_notes(link), _unchecked(link, runs, samples)
    drift, count = None, 0
    try:
        drift, count = first_drift(link, worst.sample.feeds, max(limits.values(), default=FLOAT32.tolerance))
    except GraphkitError as error:
        unchecked.append(f"the inner tensors ({error})")
    if old.random_nodes:
        notes.append("The models are random. Both drew the same seeded numbers, as far as their random nodes pair up.")
    coarsest = max(types.values(), default=Precision(0.0, ""))
    return Findings(
        *names,
        outputs={name: _output_error(link, name, runs, limits.get(name, tolerance or 0.0)) for name in old.outputs},
        first_drift=drift,
        inputs=samples.title(worst.sample),
        runs=len(runs),
        tensors_compared=count,
        tolerance_from=coarsest.name if tolerance is None else "",
        notes=tuple(notes),
        unchecked=tuple(unchecked),
    )


class _Run(NamedTuple):
    sample: Sample
    errors: dict[str, Error]
    old: Evaluation
    new: Evaluation | None  # None if that model refused the sample

    def excess(self, limits: Mapping[str, float]) -> float:
        ratios = (each.relative_error / max(limits[name], 1e-300) for name, each in self.errors.items())
        return max(ratios, default=0.0)


def _link(old: OpenedModel, new: OpenedModel, names: tuple[str, str]) -> Link:
    inputs = paired(old.graph.required_inputs, new.graph.required_inputs)
    fed = {port.name for port in inputs.values()}
    if unfed := [value.name for value in new.graph.required_inputs if value.name not in fed]:
        raise UsageError(
            f"{names[1]} has the input {some(unfed)}, which nothing in {names[0]} matches by name or by position",
            hint="Put the model with more inputs first",
        )
    return Link(old, new, inputs, paired(old.graph.outputs, new.graph.outputs))


def _sizes_fixed_in_new(link: Link) -> dict[Symbol, int]:
    """A model with open sizes can be compared with a static export of it."""
    sizes = {}
    for name, port in link.inputs.items():
        for own, other in zip(
            link.old.values[name].dims or (), declared_sizes(link.new.values[port.name]), strict=False
        ):
            if other is not None and (symbol := as_symbol(own)) is not None:
                sizes[symbol] = other
    return sizes


def _run_both(link: Link, chosen: Sequence[Sample], samples: Samples, name: str) -> list[_Run]:
    old, names = link.old, list(link.outputs)
    if not samples.is_real:  # A seeded float must not lose its fraction in only one of the models.
        chosen = [each._replace(feeds=link.representable(each.feeds)) for each in chosen]
    olds = {}
    for index, sample in enumerate(chosen):
        with suppress(CannotRun):
            olds[index] = old.observe(sample.feeds, old.outputs)
    old.close()
    runs, refusals = [], []
    for index, expected in olds.items():
        try:
            new = link.new.observe(link.forward(chosen[index].feeds), link.new_names(names))
        except CannotRun as error:
            refusals.append(error)
            errors = dict.fromkeys(names, Error(inf, inf, 0.0, f"is missing, since B does not run ({error})"))
            runs.append(_Run(chosen[index], errors, expected, None))
            continue
        found = link.back(new.tensors, names)
        runs.append(
            _Run(chosen[index], {n: error_between(expected.tensors[n], found[n]) for n in names}, expected, new)
        )
    link.new.close()
    if chosen and not chosen[0].is_extreme and len(refusals) == len(runs):
        reason = refusals[0] if refusals else "their inputs have no values in common"
        raise CannotRun(f"{name} does not run on {samples.title(chosen[0])}: {reason}")
    return runs


def _telling_extreme(link: Link, samples: Samples) -> list[Sample]:
    """At extreme magnitudes rounding alone can part two models. `verify` can tell that from a real difference."""
    extremes = [each for each in samples.all if each.is_extreme]
    taken = {value.name for value in (*link.new.graph.inputs, *link.old.graph.required_inputs)}
    extremes = [each for each in extremes if taken.issuperset(each.feeds)]  # B may have frozen its initializers.
    if not extremes:
        return []
    names = [name for name in link.outputs if link.old.values[name].dtype != dtypes.UNDEFINED]
    fault = Pair(link, Intent(), replace(samples, all=[samples.all[0], *extremes]), names, Limits()).judge_samples()
    return [fault.sample] if fault and fault.sample.is_extreme else []


def _output_error(link: Link, name: str, runs: Sequence[_Run], tolerance: float) -> OutputError:
    if name not in link.outputs:
        return OutputError(inf, inf, 0.0, tolerance, None, "has no partner in B")
    relative, largest, cosine, problem = max((run.errors[name] for run in runs), key=lambda each: each.relative_error)
    return OutputError(relative, largest, cosine, tolerance, link.outputs[name].name, problem)


def _interface_notes(link: Link) -> list[str]:
    notes = []
    for kind, ports in (("Inputs", link.inputs), ("Outputs", link.outputs)):
        if renamed := [f"{name!r} with {port.name!r}" for name, port in ports.items() if port.name != name]:
            more = f" and {len(renamed) - 3:,} more" if len(renamed) > 3 else ""
            notes.append(f"{kind} matched by position: {', '.join(renamed[:3])}{more}.")
    if fixed := _sizes_fixed_in_new(link):
        notes.append(f"B takes only {', '.join(f'{symbol.name}={size}' for symbol, size in fixed.items())}.")
    if unused := [value.name for value in link.old.graph.required_inputs if value.name not in link.inputs]:
        notes.append(f"Only A has the input {some(unused)}.")
    return notes


def _unchecked(link: Link, runs: Sequence[_Run], samples: Samples) -> list[str]:
    olds, news = [run.old for run in runs], [run.new for run in runs if run.new is not None]
    gaps = unreached(link.old, olds) or unreached(link.new, news)
    dull = dull_outputs(link.old, olds, has_new_draws=len(runs) > 1)
    for state in dict.fromkeys(dull.values()):
        gaps.append(f"{some([name for name in dull if dull[name] == state])}, which in A came out {state}")
    if extra := [name for name in link.new.outputs if name not in link.new_names(list(link.outputs))]:
        gaps.append(f"the output {some(extra)}, which only B has")
    return gaps + samples.unvaried
