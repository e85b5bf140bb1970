"""Checks each version of a model in a pipeline against those before it, and names the first pass at fault.

Passes that keep the inputs and outputs are checked together: the last version against the first. A pass that changes
them, or the precision, is checked by itself, through a Link.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from graphkit.errors import GraphkitError
from graphkit.ir import Graph
from graphkit.runtime.session import CannotRun
from graphkit.runtime.verify.coverage import watch_changed_limits
from graphkit.runtime.verify.draws import Feeds
from graphkit.runtime.verify.drift import first_drift
from graphkit.runtime.verify.intent import Intent
from graphkit.runtime.verify.interface import Mismatch, Transition, transition_between
from graphkit.runtime.verify.link import Link
from graphkit.runtime.verify.opened import OpenedModel
from graphkit.runtime.verify.pair import Evidence, Fault, Limits, Pair
from graphkit.runtime.verify.plugins import around_plugins, lacking_plugins, plugin_nodes
from graphkit.runtime.verify.precision import FLOAT32, precisions
from graphkit.runtime.verify.samples import Sample, Samples, Search, first_guess
from graphkit.symbolic import Symbol, symbols_of

_NO_KERNEL = re.compile("NOT_IMPLEMENTED|under development")  # a gap in the runtime, not in the model


class Version(NamedTuple):
    title: str  # of the pass that made it
    opened: OpenedModel
    intent: Callable[[Graph, Graph], Intent] | None = None  # None if that pass declares nothing


class HistoryCheck:
    """`run` raises Mismatch, or fills in `evidence` and `source`."""

    def __init__(self, versions: Sequence[Version], real: Feeds | None, limits: Limits) -> None:
        self.evidence = Evidence()
        self.source = ""  # the first sample that was used, in words
        self._versions, self._limits = versions, limits
        self._real = real or None  # for the version that is checked next

    def run(self) -> None:
        stretch = [self._versions[0]]
        for before, after in pairwise(self._versions):
            transition = transition_between(before.opened, after.opened, after.title, after.intent)
            if transition is None:
                stretch.append(after)
                continue
            self._check_stretch(stretch)
            self._check_transition(transition, after)
            stretch = [after]
        self._check_stretch(stretch)

    def _accept(self, pair: Pair) -> None:
        self.evidence.add(pair.evidence)
        self.source = self.source or pair.samples.title(pair.samples.all[0])

    # Passes that keep the interface

    def _check_stretch(self, versions: list[Version]) -> None:
        """Against the first version that runs."""
        refusal = ""
        for start, version in enumerate(versions[:-1]):
            first, last = version.opened, versions[-1].opened
            watch_changed_limits(first, last)
            try:
                samples = Search(first, [last.graph]).samples(self._real)
            except CannotRun as error:
                refusal = refusal or _reason(first, error)
                continue
            if refusal:
                self._check_around_plugins(versions[: start + 1], refusal)
            self._judge(versions[start:], samples, first.outputs)
            return
        if refusal:
            self._check_around_plugins(versions, refusal)

    def _judge(self, versions: list[Version], samples: Samples, names: Sequence[str]) -> None:
        plugins, last = _plugins(versions[0].opened), len(versions) - 1
        while last and (added := _plugins(versions[last].opened) - plugins):
            reason, last = f"ONNX Runtime cannot run the {', '.join(sorted(added))} that it brings in", last - 1
        if last < len(versions) - 1:
            self.evidence.gaps.append(f"{_titles(versions[last + 1 :])}, since {reason}")
        if not last:
            return

        def pair_with(version: Version, samples: Samples) -> Pair:
            return Pair(Link(versions[0].opened, version.opened), Intent(), samples, names, self._limits)

        pair, culprit = pair_with(versions[last], samples), last
        fault = pair.judge()
        if fault is None:
            self._accept(pair)
            return
        # The plainest sample stays, since an extreme one is judged beside it.
        telling = replace(samples, all=[samples.all[0], fault.sample])
        for index in range(1, last):
            # A version between two others may have plugin nodes that a later pass removes.
            if _plugins(versions[index].opened) <= plugins:
                earlier = pair_with(versions[index], telling)
                if found := earlier.judge():
                    pair, culprit, fault = earlier, index, found
                    break
        if _lacks_kernel(versions[culprit - 1].opened, versions[culprit].opened, fault):
            self.evidence.gaps.append(
                f"{_titles(versions[culprit : last + 1])}, since in that opset {fault.difference}"
            )
            self._judge(versions[:culprit], samples, names)
            return
        raise _mismatch(versions[culprit], pair, fault)

    def _check_around_plugins(self, versions: list[Version], refusal: str) -> None:
        """The first of `versions` does not run. What lies around its plugin nodes may."""
        first = versions[0].opened
        plugins = _plugin_outputs(first)
        kept = next((i for i, each in enumerate(versions) if _plugin_outputs(each.opened) != plugins), len(versions))
        checked = 1
        with suppress(CannotRun):
            around = around_plugins(first, self._real or first_guess(first.graph)) if plugins and kept > 1 else None
            if around and around[1]:
                self._judge(versions[:kept], Samples([Sample(around[0])], is_real=bool(self._real)), around[1])
                checked = kept
                self.evidence.gaps.append(
                    f"the plugin nodes ({', '.join(sorted(_plugins(first)))}), which ONNX Runtime cannot run. "
                    f"{_titles(versions[1:kept])} checked around them, with seeded stand-ins for their outputs"
                )
        if versions[checked:]:
            self.evidence.gaps.append(
                f"{_titles(versions[checked:])}, since the model before that does not run: {refusal}"
            )

    # A pass that changes the interface or the precision

    def _check_transition(self, transition: Transition, version: Version) -> None:
        link, intent = transition.link, transition.intent
        self.evidence.notes += transition.notes
        self.evidence.gaps += transition.gaps
        real, self._real = self._real, self._real_after(transition)
        if not transition.names:
            return
        if added := _plugins(link.new) - _plugins(link.old):
            reason = f"ONNX Runtime cannot run the {', '.join(sorted(added))} that it brings in"
            self.evidence.gaps.append(f"{version.title}, since {reason}")
            return
        if intent.is_cut or intent.tolerance is not None:  # A cut drops limits on purpose, and a precision adds some.
            link.old.watch([])
            link.new.watch([])
        else:
            watch_changed_limits(link.old, link.new)
        try:
            if intent.is_cut:
                samples = _samples_at_cut(link, real, self._real)
            else:
                sizes = _one_sample(link.old, intent) if intent.was_for_one_sample else None
                search = Search(link.old, extremes=intent.tolerance is None, sizes=sizes, frozen=transition.frozen)
                samples = search.samples(real)
            pair = Pair(link, intent, samples, transition.names, self._limits)
            fault = pair.judge()
        except CannotRun as error:
            subject = "the part" if intent.is_cut else "the model before that"
            self.evidence.gaps.append(f"{version.title}, since {subject} does not run: {_reason(link.old, error)}")
            return
        if fault is None:
            self._accept(pair)
        elif intent != Intent() and _NO_KERNEL.search(str(fault.difference)):
            self.evidence.gaps.append(f"{version.title}, since {fault.difference}")
        else:
            raise _mismatch(version, pair, fault, transition.notes)

    def _real_after(self, transition: Transition) -> Feeds | None:
        if self._real is None:
            return None
        needed = [value.name for value in transition.link.new.graph.required_inputs]
        feeds = transition.link.forward(self._real)
        if transition.intent.is_cut:
            with suppress(CannotRun):
                feeds = feeds | transition.link.old.run(feeds, [name for name in needed if name not in feeds])
        taken = {value.name for value in transition.link.new.graph.inputs}
        return {name: feeds[name] for name in feeds if name in taken} if feeds.keys() >= set(needed) else None


def _one_sample(model: OpenedModel, intent: Intent) -> dict[Symbol, int]:
    return dict.fromkeys(symbols_of([model.values[name].shape[axis] for name, axis in intent.batch_axes.items()]), 1)


def _samples_at_cut(link: Link, real: Feeds | None, real_at_cut: Feeds | None) -> Samples:
    """The whole is fed the part's inputs where it can be, so that what lies before the cut need not run.

    It cannot if it reads sizes from before the cut, or if no seeded input suits the part.
    """
    from graphkit.ir.topology import nodes_between

    whole, values = link.old.graph, link.old.values
    fed = {values[value.name] for value in link.new.graph.inputs if value.name in values}
    needed = nodes_between(whole, fed, [values[name] for name in link.new.outputs])
    if (set(whole.required_inputs) - fed).isdisjoint(value for node in needed for value in node.reads()):
        with suppress(CannotRun):
            return Search(link.new).samples(real_at_cut)
    samples = Search(link.old).samples(real)
    names = [value.name for value in link.new.graph.required_inputs]
    at_cut = [each._replace(feeds=link.old.run(each.feeds, names) | each.feeds) for each in samples.all]
    return replace(samples, all=at_cut)


def _mismatch(version: Version, pair: Pair, fault: Fault, changes: Sequence[str] = ()) -> Mismatch:
    problem = f"the pass {version.title} changed the results: {fault.difference}, on {pair.samples.title(fault.sample)}"
    if fault.difference.tensor and not fault.is_of_batch:
        precision = precisions(pair.link.old.graph).get(fault.difference.tensor, FLOAT32)
        with suppress(GraphkitError):
            drift, _ = first_drift(pair.link, fault.sample.feeds, pair.intent.tolerance or precision.tolerance)
            if drift and drift.tensor != fault.difference.tensor:
                problem += f". The first tensor to differ is {drift.tensor!r}, from {drift.op} node {drift.node!r}"
    if changes:
        return Mismatch(f"{problem}. Note that {changes[0]}", hint="If that is meant, verify before that pass")
    limit = "its tolerance" if pair.intent.tolerance else "rtol or atol"
    advice = f" or, if the difference is acceptable, raise {limit}" if fault.difference.is_numeric else ""
    return Mismatch(problem, hint=f"Leave that pass out{advice}")


def _lacks_kernel(old: OpenedModel, new: OpenedModel, fault: Fault) -> bool:
    return old.graph.opsets.get("") != new.graph.opsets.get("") and bool(_NO_KERNEL.search(str(fault.difference)))


def _plugins(opened: OpenedModel) -> set[str]:
    return {node.op for node in plugin_nodes(opened.graph)}


def _plugin_outputs(opened: OpenedModel) -> set[tuple[str, str]]:
    return {(node.op, node.output.name) for node in plugin_nodes(opened.graph)}


def _reason(opened: OpenedModel, error: CannotRun) -> str:
    return lacking_plugins(opened.graph) or str(error)


def _titles(versions: Sequence[Version]) -> str:
    return ", ".join(version.title for version in versions)
