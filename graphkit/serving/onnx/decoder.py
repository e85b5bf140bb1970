"""Costs an ONNX decoder at the sizes that a runtime's generation loop would feed it."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from itertools import count

from graphkit.analysis.cost.parameters import stored_bytes
from graphkit.analysis.inputs.fix import specialized
from graphkit.errors import GraphkitError, ModelError, UsageError
from graphkit.ir import Graph
from graphkit.pause import collector_paused
from graphkit.serving.onnx.evidence import is_causal, position_limit, predicts_tokens
from graphkit.serving.onnx.inputs import DecoderInputs, Lengths, Shapes, no_language_model
from graphkit.serving.onnx.tracing import Tracer
from graphkit.serving.sources import SOURCES
from graphkit.serving.trace import Stored, Trace, Weights


class OnnxDecoder:
    restart: int | None = None

    def __init__(self, graph: Graph) -> None:
        name = graph.model.path.name if graph.model.path else graph.proto.name or "the model"
        if graph.model.modules is not None:
            raise UsageError(f"the graph of {name} is one recorded call of a PyTorch model", hint=SOURCES)
        self.name, self._graph = name, graph
        inputs = self._inputs = DecoderInputs(graph, name)
        self.has_source, self.fixed_batch = inputs.has_source, inputs.fixed_batch
        self.takes_one_token = inputs.is_one_step and not self.has_source  # A source's decoder begins with one anyway.
        if not inputs.caches and not is_causal(graph):
            raise no_language_model(name, "it has neither a cache nor a causal mask")
        if not inputs.caches and not predicts_tokens(graph, inputs.tokens.shape[1]):
            raise no_language_model(name, f"it has no cache, and its output {graph.outputs[0].name!r} holds no logits")
        self.position_limit = position_limit(graph)
        self.assumptions = ["The counts are those of the graph, with the logits that it computes and no padding."]
        if self.has_source and not inputs.runs_encoder:
            self.assumptions.append(
                "The prompt is the encoder's output. The encoder is another graph, and is left out."
            )
        if inputs.lacks_projections:
            self.assumptions.append(
                "The graph is given its cross-attention cache, so the work of filling that is left out."
            )
        if self.takes_one_token:
            self.assumptions.append("The graph takes one token at a time, so the prefill is a step for each token.")
        self.assumptions.append("A window is seen only if an attention operator has it as an attribute.")
        self._first: Tracer | None = None

    def passes(self, prompt: int, generated: int, batch: int) -> Iterator[Trace]:
        source, start = (prompt, 1 + generated) if self.has_source else (0, prompt + generated)
        cache: Shapes = {}
        for total in count(start):
            past = total - 1 if cache or self._inputs.is_one_step else 0
            tracer = self._traced(Lengths(batch, total - past, past, source), cache)
            tracer.trace.tokens, cache = range(past, total), tracer.cache_shapes
            yield tracer.trace

    def _traced(self, lengths: Lengths, cache: Shapes) -> Tracer:
        spec = self._inputs.spec(lengths, cache)
        try:
            with collector_paused(), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                tracer = Tracer(specialized(self._graph, spec))
        except GraphkitError as error:
            sizes = f"{lengths.new:,} new and {lengths.past:,} cached tokens at batch {lengths.batch:,}"
            raise ModelError(f"{self.name} cannot take {sizes}: {error.problem}") from error
        self._first = self._first or tracer
        return tracer

    def weights(self) -> Weights:
        assert self._first is not None
        parameters = [Stored(value.tensor.nbytes, n) for value, n in self._first.parameters.items() if value.tensor]
        others = Stored(stored_bytes(self._graph) - sum(each.nbytes for each in parameters), 0)
        return Weights(int(self._first.costs.totals["params"]), self._first.inactive_params, [*parameters, others])

    def short_lengths(self) -> range:
        return range(0)  # No pass of a graph is too long to cost.
