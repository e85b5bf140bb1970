"""The original's results, and how far those of a converted graph lie from them in true 16-bit arithmetic."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from math import inf
from typing import Any, NamedTuple

import numpy as np

from graphkit.ir import Graph, Value, dtypes
from graphkit.ops import traits
from graphkit.passes.convert_precision.overflow import Peaks
from graphkit.passes.convert_precision.samples import Inputs
from graphkit.runtime.evaluate import Evaluator
from graphkit.runtime.probes import fix_seeds
from graphkit.runtime.session import CannotRun
from graphkit.runtime.verify.difference import error_between, is_float, plain
from graphkit.runtime.verify.draws import Feeds

PURPOSE = "measuring a change of precision"
_FEW_ELEMENTS = 64  # The norm of so few may come out near zero by chance.
_SMALL_MODEL = 2_000_000  # elements of its weights and inputs
_CHEAP_RUN = 5e9  # weights times input elements, which is about the MACs of a language model
_UNSEEN_TOKENS = 4


class Sample(NamedTuple):
    feeds: Feeds
    expected: dict[str, Any]


class Error(NamedTuple):
    """The largest relative error of any output."""

    size: float = 0.0
    output: str = ""
    problem: str = ""  # why it is infinite

    def __str__(self) -> str:
        return f"{self.output!r} {self.problem or f'has a relative error of {self.size:.2g}'}"


class Reference:
    """Raises CannotRun. `peaks` come from the `tuning` samples alone."""

    def __init__(self, graph: Graph, gauged: Collection[str]) -> None:
        inputs = Inputs(graph)
        self.is_real = inputs.is_real
        self.doubt = _UNSEEN_TOKENS if inputs.guesses_text else 1  # Real inputs may exceed the peaks so many times.
        self.peaks: Peaks = {}
        self.tuning: list[Sample] = []
        self.held_out: list[Sample] = []
        self.runs = 0  # of converted graphs
        self._is_random = any(traits(node).is_random(node) for node in graph.walk())
        self._judged = _judged(graph)
        self._gauges: dict[str, Value] = {}  # the tensor that each measures
        weights = sum(value.tensor.size for each in graph.graphs() for value in each.values() if value.tensor)
        fed = sum(map(np.size, inputs.given[0].values()))
        self.is_small = weights + fed < _SMALL_MODEL
        # A few tokens may have several times the usual error, so a model that is cheap to run gets more samples.
        is_cheap = self.is_small or weights * fed < _CHEAP_RUN
        with self._evaluator(self._with_gauges(graph, set(gauged)), self._gauges) as evaluator:
            for feeds in inputs.given:
                self.tuning.append(self._sample(evaluator, feeds, gauges=True))
            with suppress(CannotRun):
                if resized := inputs.at_other_size():
                    self.tuning.append(self._sample(evaluator, resized, gauges=True))
            variants = inputs.variants([sample.feeds for sample in self.tuning])
            for feeds in islice(variants, max(6 - len(self.tuning), 0) if is_cheap else 0):
                with suppress(CannotRun):
                    self.tuning.append(self._sample(evaluator, feeds, gauges=True))
            for feeds in islice(variants, 6 if is_cheap else 2):
                with suppress(CannotRun):
                    self.held_out.append(self._sample(evaluator, feeds, gauges=False))
        self._least_rms = {name: self._usual_rms(name) for name in self._judged}

    def errors(self, graph: Graph, samples: Sequence[Sample], limits: Sequence[float] = ()) -> list[Error]:
        """For each sample, up to the first whose error is over its limit."""
        self.runs += 1
        found: list[Error] = []
        with self._evaluator(graph) as evaluator:
            for sample in samples:
                found.append(self._error(evaluator, sample))
                if limits and found[-1].size > limits[len(found) - 1]:
                    break
        return found

    def _with_gauges(self, graph: Graph, names: set[str]) -> Graph:
        """Two nodes for each tensor. Full statistics would take several times as long as the model itself."""
        graph = graph.copy()
        for each in list(graph.graphs()):
            first = next(iter(each.nodes), None)
            for value in [value for value in each.values() if value.name in names]:
                before = value.producer.next if value.producer else first
                sizes = each.add("Abs", [value], before=before).output
                self._gauges[each.add("ReduceMax", [sizes], {"keepdims": 0}, before=before).output.name] = value
        return graph

    def _evaluator(self, graph: Graph, gauges: Mapping[str, Value] | None = None) -> Evaluator:
        if self._is_random:
            fix_seeds(graph := graph.copy())
        outer = dict.fromkeys(name for name, value in (gauges or {}).items() if value.graph and not value.graph.parent)
        inner = [name for name in gauges or () if name not in outer]
        return Evaluator(graph, [*self._judged, *outer], inner, purpose=PURPOSE)

    def _sample(self, evaluator: Evaluator, feeds: Feeds, *, gauges: bool) -> Sample:
        if self._is_random:
            evaluator.restart()
        result = evaluator.run(feeds)
        readings = result.tensors | {name: each.peak for name, each in result.statistics.items()}
        for name, value in self._gauges.items() if gauges else ():
            if (peak := float(readings.get(name, 0))) < inf:  # An infinity is a mask's, and fits any type.
                self.peaks[value.name] = max(self.peaks.get(value.name, 0.0), peak)
        return Sample(feeds, {name: result.tensors[name] for name in self._judged})

    def _error(self, evaluator: Evaluator, sample: Sample) -> Error:
        if self._is_random:
            evaluator.restart()
        try:
            found = evaluator.run(sample.feeds).tensors
        except CannotRun as error:
            return Error(inf, self._judged[0], f"is no longer computed ({error})")
        errors = [Error()]
        for name, expected in sample.expected.items():
            each = error_between(expected, found[name], least_rms=self._least_rms[name])
            errors.append(Error(each.relative_error, name, each.problem))
        return max(errors)

    def _usual_rms(self, name: str) -> float:
        results = [sample.expected[name] for sample in self.tuning]
        if not all(is_float(data) and data.size < _FEW_ELEMENTS for data in results):
            return 0.0
        numbers = np.concatenate([plain(data).astype(np.float64).ravel() for data in results])
        numbers = numbers[np.isfinite(numbers)]
        return float(np.sqrt(np.mean(numbers**2))) if numbers.size else 0.0


def _judged(graph: Graph) -> list[str]:
    """The float outputs. A label has no relative error, so a model with labels alone is judged by their scores."""
    found: list[Value] = []
    pending, seen = list(graph.outputs), set(graph.outputs)
    while pending and not found:
        found = [value for value in pending if value.dtype in dtypes.FLOATS or not value.dtype]
        producers = [value.producer for value in pending if value.producer is not None]
        pending = [v for node in producers if traits(node).reads_elements for v in node.reads() if v not in seen]
        pending = [value for value in pending if not value.is_fixed]
        seen.update(pending)
    return list(dict.fromkeys(value.name for value in found or graph.outputs))
