"""Runs the model as read and as rewritten, and names the first pass that changed a result."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from graphkit.analysis.inputs.spec import spec_of
from graphkit.errors import GraphkitError, GraphkitWarning, counted
from graphkit.ir import Graph
from graphkit.passes import options
from graphkit.passes.base import Outcome, Pass, Run, Snapshot, option
from graphkit.runtime.session import CannotRun, require_runtime
from graphkit.runtime.verify.difference import Difference
from graphkit.runtime.verify.opened import OpenedModel
from graphkit.runtime.verify.plugins import around_plugins, plugin_nodes
from graphkit.runtime.verify.samples import Feeds, first_guess, valid_samples
from graphkit.runtime.verify.trial import Trial, Verdict

_NO_KERNEL = re.compile("NOT_IMPLEMENTED|under development")  # a gap in the runtime, not in the model


class Mismatch(GraphkitError):
    """A pass has changed what the model computes."""


@dataclass
class Verify(Pass):
    """Check in ONNX Runtime that the passes before it have kept the model's results."""

    needs_history: ClassVar[bool] = True

    rtol: float | None = option(None, options.number, "relative tolerance; by default 1e-4, in a float16 model 1e-2")
    atol: float | None = option(None, options.number, "absolute tolerance; by default rtol times a typical element")

    def run(self, graph: Graph, run: Run) -> Outcome:
        require_runtime("verify")
        if len(run.history) < 2:
            return Outcome("nothing to compare: no pass before it has changed the model")
        check = _Check(self, graph, run.history)
        cuts = [index for index, each in enumerate(check.versions) if each.is_cut]
        for start, stop in zip([0, *(cut - 1 for cut in cuts)], [*cuts, len(run.history)], strict=True):
            if stop - start > 1:
                check.stretch(check.versions[start:stop])
        return check.outcome()


class _Version(NamedTuple):
    title: str  # of the pass that made it
    maker: str  # that pass's name
    opened: OpenedModel

    @property
    def is_cut(self) -> bool:
        """Whether its inputs and outputs are others on purpose."""
        return self.maker == "extract"


class _Check:
    def __init__(self, limits: Verify, graph: Graph, history: Sequence[Snapshot]) -> None:
        inputs = {info.name for info in history[0].proto.graph.input}
        self.limits = limits
        self.real: Feeds = {name: data for name, data in (spec_of(graph).feeds or {}).items() if name in inputs}
        self.compared: list[Difference] = []
        self.notes: list[str] = []
        self.sensitivity = ""
        self.sources: list[str] = []
        self.samples: list[Feeds] = [self.real] if self.real else []
        self.versions: list[_Version] = []
        names = Counter(each.name for each, *_ in history if each)
        seen: Counter[str] = Counter()
        for each, proto, _ in history:
            title = each.name if each else ""
            seen[title] += 1
            if reference := getattr(each, "function", None) or getattr(each, "rules", None):
                title = f"{title} ({reference})"
            elif names[title] > 1:
                title = f"{title} (number {seen[title]} of {names[title]} that changed the model)"
            like = self.versions[-1].opened if self.versions else None
            self.versions.append(
                _Version(title, each.name if each else "", OpenedModel(proto, graph.model.operators, like))
            )

    def stretch(self, versions: list[_Version]) -> None:
        """Check versions that have the same outputs, against the first that runs."""
        interface = versions[1] if versions[1].is_cut else versions[0]
        for version in versions[1:]:
            _check_outputs(interface.opened.outputs, version)
        if interface is not versions[0]:
            self.samples = self._samples_at_cut(versions[0].opened, interface.opened)
        refusal = None
        for start, version in enumerate(versions[:-1]):
            try:
                samples = self.samples or valid_samples((version if start else interface).opened.graph)
                trials = [self._trial(version.opened, feeds, interface.opened.outputs) for feeds in samples]
            except CannotRun as error:
                refusal = refusal or _reason(version.opened, error)
                continue
            self.samples = samples
            if refusal:
                self._skip(versions[: start + 1], f"the model before that does not run: {refusal}")
            self._judge(trials, versions[start:])
            return
        self._skip(versions, f"the model before that does not run: {refusal}")

    def _trial(self, opened: OpenedModel, feeds: Feeds, names: Sequence[str]) -> Trial:
        return Trial(opened, feeds, names, self.limits.rtol, self.limits.atol)

    def _samples_at_cut(self, whole: OpenedModel, part: OpenedModel) -> list[Feeds]:
        """What the whole model passes to the part, or nothing if it does not run that far."""
        names = [value.name for value in part.graph.required_inputs]
        try:
            return [feeds | whole.run(feeds, names) for feeds in self.samples or valid_samples(whole.graph)]
        except CannotRun:
            self.real = {}
            return []

    def _judge(self, trials: list[Trial], versions: list[_Version]) -> None:
        plugins = {node.op for node in plugin_nodes(versions[0].opened.graph)}
        last = len(versions) - 1
        while last and (added := {node.op for node in plugin_nodes(versions[last].opened.graph)} - plugins):
            reason, last = f"ONNX Runtime cannot run the {', '.join(sorted(added))} that it brings in", last - 1
        if last < len(versions) - 1:
            self.notes.append(f"not checked: {_titles(versions[last + 1 :])}, since {reason}")
        if not last:
            return
        for trial in trials:
            verdict = _verdict(trial, versions[last])
            if verdict.fault:
                earlier = ((version, _verdict(trial, version, may_skip=True).fault) for version in versions[1:last])
                culprit, fault = next((pair for pair in earlier if pair[1]), (versions[last], verdict.fault))
                if culprit.maker == "convert_opset" and _NO_KERNEL.search(str(fault)):
                    valid = versions[: versions.index(culprit)]
                    self.notes.append(f"not checked: {_titles(versions[len(valid) :])}, since in that opset {fault}")
                    self._judge(trials, valid)
                    return
                raise Mismatch(
                    f"the pass {culprit.title} changed the results: {fault}, on {self._source(trial.feeds)}",
                    hint="Leave that pass out or, if the difference is acceptable, raise rtol or atol",
                )
            self.compared += verdict.compared
            self.notes += verdict.notes
            self.sensitivity = self.sensitivity or verdict.sensitivity
        self.sources.append(self._source(trials[0].feeds))
        if random := versions[0].opened.random_nodes:
            more = f" and {len(random) - 1:,} more" * (len(random) > 1)
            self.notes.append(
                f"the model is random ({random[0]}{more}): both versions drew the same seeded numbers for this "
                "check. Other draws were not checked"
            )

    def _skip(self, versions: list[_Version], reason: str) -> None:
        """The first of `versions` does not run. What lies around its plugin nodes may."""
        first = versions[0].opened
        plugins = {(node.op, node.output.name) for node in plugin_nodes(first.graph)}
        kept = 1
        for version in versions[1:]:
            if version.is_cut or {(n.op, n.output.name) for n in plugin_nodes(version.opened.graph)} != plugins:
                break
            kept += 1
        trial = None
        if plugins and kept > 1:
            with suppress(CannotRun):
                around = around_plugins(first, self.real or first_guess(first.graph))
                trial = self._trial(first, *around) if around and around[1] else None
        if trial is None:
            kept = 1
        else:
            self._judge([trial], versions[:kept])
            self.notes.append(
                f"not checked: the plugin nodes ({', '.join(sorted({op for op, _ in plugins}))}), which ONNX Runtime "
                f"cannot run. {_titles(versions[1:kept])} checked around them, with seeded stand-ins for their outputs"
            )
        if versions[kept:]:
            self.notes.append(f"not checked: {_titles(versions[kept:])}, since {reason}")

    def _source(self, feeds: Any) -> str:
        if self.real:
            return "the given inputs"
        shapes = [f"{name} {list(np.shape(data))}" for name, data in feeds.items()]
        return f"seeded inputs ({', '.join(shapes[:2])}{', ...' * (len(shapes) > 2)})" if shapes else "no inputs"

    def outcome(self) -> Outcome:
        notes = tuple(dict.fromkeys(filter(None, [self.sensitivity, *self.notes])))
        if not self.compared:
            warnings.warn(f"verify could compare nothing; {'; '.join(notes)}", GraphkitWarning, stacklevel=2)
            return Outcome("NOT verified", notes)
        worst = max(self.compared, key=lambda each: each.largest)
        tensors = counted(len({each.tensor for each in self.compared}), "tensor")
        where = f" in {worst.tensor!r}" * bool(worst.largest)
        partly = "partly verified: " * any(note.startswith("not checked") for note in notes)
        return Outcome(f"{partly}largest difference {worst.largest:.2g}{where}; {tensors} on {self.sources[0]}", notes)


def _check_outputs(expected: list[str], version: _Version) -> None:
    found = version.opened.outputs
    if lost := [name for name in expected if name not in found]:
        raise Mismatch(
            f"the pass {version.title} removed or renamed the output {lost[0]!r}", hint="Verify before that pass"
        )
    if list(dict.fromkeys(name for name in found if name in expected)) != list(dict.fromkeys(expected)):
        raise Mismatch(f"the pass {version.title} changed the order of the outputs", hint="Verify before that pass")


def _verdict(trial: Trial, version: _Version, *, may_skip: bool = False) -> Verdict:
    """`may_skip` lets off a version between two others whose plugin nodes a later pass removes."""
    try:
        return trial.judge(version.opened)
    except CannotRun as error:
        if may_skip and plugin_nodes(version.opened.graph):
            return Verdict()
        return Verdict(Difference("", problem=f"the model no longer runs ({error})"))


def _reason(opened: OpenedModel, error: CannotRun) -> str:
    plugins = sorted({node.op for node in plugin_nodes(opened.graph)})
    return f"ONNX Runtime lacks {', '.join(plugins)}" if plugins else str(error)


def _titles(versions: Sequence[_Version]) -> str:
    return ", ".join(version.title for version in versions)
