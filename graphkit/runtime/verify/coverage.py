"""What a set of runs has not shown: branches that never ran, limits never reached, and outputs that say nothing."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkit.analysis.inputs.steering import Limit
from graphkit.analysis.shapes.inference import infer
from graphkit.ir import Graph, Value
from graphkit.ops import traits
from graphkit.runtime.evaluate import Evaluation, body_title
from graphkit.runtime.verify.difference import arrays_in, is_informative, plain
from graphkit.runtime.verify.opened import OpenedModel, probe_name


def watch_changed_limits(old: OpenedModel, new: OpenedModel) -> None:
    """A deep network never reaches all of its limits. Only those that one version has more of need to be reached."""

    def kind(limit: Limit) -> object:
        return limit.node.op if limit.is_guard else (float(np.float32(limit.number)), limit.is_upper)

    def attentions(model: OpenedModel) -> int:
        return sum(node.op == "Attention" for node in model.graph.walk())

    for own, other in ((old, new), (new, old)):
        # A fused attention node has the guard against a wholly masked row built in.
        fused = ["IsNaN"] * (attentions(other) - attentions(own))
        surplus = Counter(map(kind, own.limits)) - Counter([*map(kind, other.limits), *fused])
        kept = {(each.node.output.name, kind(each)) for each in other.limits}
        changed = (each for each in own.limits if (each.node.output.name, kind(each)) not in kept)
        own.watch([each for each in changed if kind(each) in surplus])


def unreached(opened: OpenedModel, runs: Sequence[Evaluation]) -> list[str]:
    """The bodies and watched limits that none of the runs has reached, in words."""
    ran = {title for run in runs for title, has_run in run.bodies.items() if has_run}
    idle = {title for run in runs for title in run.bodies} - ran
    found = [f"{title}, which never ran" for title in _outermost(opened.graph, idle)] if idle else []
    for index, limit in enumerate(opened.watched_limits):
        peaks = [run.statistics[probe_name(index)].peak for run in runs if probe_name(index) in run.statistics]
        if peaks and not any(peaks):
            what = "the guard" if limit.is_guard else f"the limit {limit.number:g}"
            found.append(f"{what} of {limit.node}, which no input reached")
    return found


def _outermost(graph: Graph, idle: set[str]) -> list[str]:
    """Without the bodies that can never run, such as the other branch of a constant condition."""
    runs = infer(graph).findings.runs
    found = []
    for node in graph:
        for body in node.bodies.values():
            if runs.get(body) != 0:
                found += [body_title(body)] if body_title(body) in idle else _outermost(body, idle)
    return found


def dull_outputs(opened: OpenedModel, runs: Sequence[Evaluation], *, has_new_draws: bool) -> dict[str, str]:
    """The results that a wrong model might give just as well, each with what is wrong with it."""
    found = {}
    varying = _reading_inputs(opened.graph)
    for name in runs[0].tensors:
        results = [run.tensors[name] for run in runs]
        if not any(map(is_informative, results)):
            has_elements = any(data.size for result in results for data in arrays_in(result))
            found[name] = "not finite" if has_elements else "empty"
        elif opened.values[name] in varying and _is_constant(results, has_new_draws):
            found[name] = "constant"
    return found


def _is_constant(results: list[Any], has_new_draws: bool) -> bool:
    arrays = [plain(data) for result in results for data in arrays_in(result) if data.size]
    first = arrays[0].flat[0]
    if all((data == first).all() for data in arrays):
        return has_new_draws or arrays[0].size > 1 or not first  # One number from one input is all that there is.
    return has_new_draws and len(arrays) == len(results) and all(np.array_equal(arrays[0], data) for data in arrays)


def _reading_inputs(graph: Graph) -> set[Value]:
    """The tensors that depend on the elements of an input. The others are rightly constant."""
    found = set(graph.required_inputs)
    for node in graph:
        if traits(node).reads_elements and not found.isdisjoint(node.reads()):
            found.update(node.outputs)
    return found
