"""Lets a model that was exported for one batch size take any.

before: x [1, 3, 224, 224], with Reshape targets, class tokens, masks and initial states made for one sample
after:  x [batch, 3, 224, 224], and the results of `batch` separate runs

`layout` says what a batched tensor means, `rules/` how each operator keeps samples apart, `planning` which of an
operator's ways is cheapest, and `tracing` applies that to each node.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from graphkit.analysis.inputs.spec import spec_of, update_spec
from graphkit.analysis.shapes.inference import infer
from graphkit.analysis.shapes.value_info import declare_shapes
from graphkit.errors import GraphkitError, UsageError, counted
from graphkit.ir import Graph, Value, format_shape
from graphkit.passes import options
from graphkit.passes.base import Intent, Outcome, Pass, Run, option
from graphkit.passes.dynamic_batch.interface import (
    Axes,
    arrange_outputs,
    baked_batch,
    batch_axes,
    declare_batch,
    declare_size,
    name_open_batch,
    read_axes,
)
from graphkit.passes.dynamic_batch.layout import Batch
from graphkit.passes.dynamic_batch.mixing import Mixing
from graphkit.passes.dynamic_batch.preparation import decompose, freeze_sizes, prepare
from graphkit.passes.dynamic_batch.tracing import NoWay, Refusal, Tracer
from graphkit.symbolic import Symbol, identifier, symbols_of, variable


@dataclass
class DynamicBatch(Pass):
    """Let a model that was exported for a fixed batch take any batch."""

    name: str = option("batch", options.text, "what the inputs and outputs call the batch")
    axes: Axes = option(0, read_axes, "the batch axis, by input; `none` for an input that all samples share")

    @property
    def label(self) -> str:
        return "dynamic_batch"

    def run(self, graph: Graph, run: Run) -> Outcome:
        if identifier(self.name) != self.name:
            raise UsageError(f"{self.name!r} cannot name a size", hint="Use letters, digits and underscores")
        infer(graph)
        inputs = batch_axes(graph, self.axes)
        self._check_name(graph, inputs)
        baked = baked_batch(inputs)
        if baked is None and name_open_batch(draft := self._declared(graph, self.name), self.name):
            outcome = Outcome(f"the batch was open already, and is called {self.name!r}", self._check_open(graph, run))
        else:
            draft, outcome = self._opened(graph, baked or 1, run)
        graph.become(draft)
        self._release_sizes(graph, inputs)
        declare_shapes(graph, only_declared=True)
        return outcome

    def intent(self, before: Graph, after: Graph) -> Intent:
        inputs = batch_axes(before, self.axes)
        is_baked = baked_batch(inputs) is None and not name_open_batch(self._declared(before, self.name), self.name)
        return Intent(batch_axes={value.name: axis for value, axis in inputs.items()}, was_for_one_sample=is_baked)

    def _declared(self, graph: Graph, size: int | str) -> Graph:
        """A copy whose inputs have this batch. A refusal then leaves the caller's graph as it was."""
        draft, axes = graph.copy(), {value.name: axis for value, axis in batch_axes(graph, self.axes).items()}
        for value in draft.inputs:
            if value.name in axes:
                declare_size(value, axes[value.name], size)
        draft.touch()
        return draft

    def _check_open(self, graph: Graph, run: Run) -> tuple[str, ...]:
        """Shapes do not show whether an open batch mixes samples, but tracing a copy at a batch of 2 does."""
        try:
            self._opened(graph, 2, run)
        except GraphkitError as error:
            if isinstance(error, Refusal) and isinstance(error.reason, Mixing):
                raise
            return (f"not checked for mixing samples: {error.problem}",)
        return ()

    def _opened(self, original: Graph, baked: int, run: Run) -> tuple[Graph, Outcome]:
        graph, batch = self._declared(original, baked), Batch(baked, variable(Symbol(self.name, low=1)))
        frozen = freeze_sizes(graph)
        prepare(graph, run)
        graph, tracer = self._traced(graph, batch, run)
        arrange_outputs(graph, tracer)
        declare_batch(graph, tracer)
        graph.remove_dead_code()
        added = f", {counted(tracer.edit.transposes, 'Transpose')} added" if tracer.edit.transposes else ""
        return graph, Outcome(
            f"a batch of {batch.baked} is now {self.name!r}{added}", tuple(_notes(graph, tracer, frozen))
        )

    def _traced(self, graph: Graph, batch: Batch, run: Run) -> tuple[Graph, Tracer]:
        """An operator that the batch cannot pass is replaced by its decomposition, and the tracing starts again."""
        while True:
            draft = graph.copy()
            # A 0 in a Reshape's target copies a size, so few shapes can be proved while a length may be 0.
            update_spec(draft, rules_out_empty=True)
            infer(draft)
            tracer = Tracer(draft, batch, batch_axes(draft, self.axes))
            try:
                tracer.trace(draft)
            except Refusal as refusal:
                if not (isinstance(refusal.reason, NoWay) and decompose(graph, refusal.node, run)):
                    raise
            else:
                return draft, tracer

    def _check_name(self, graph: Graph, inputs: Mapping[Value, int]) -> None:
        for value in graph.required_inputs:
            others = [size for axis, size in enumerate(value.dims or ()) if axis != inputs.get(value)]
            if any(symbol.name == self.name for symbol in symbols_of(others)):
                raise UsageError(
                    f"another axis of the input {value.name!r} is already called {self.name!r}",
                    hint="Give that axis in `axes` if it is the batch, or choose another `name`",
                )

    def _release_sizes(self, graph: Graph, inputs: Mapping[Value, int]) -> None:
        """A batch that was given with the model's shapes is open again, so a later question may give it anew."""
        fixed = spec_of(graph).fixed
        if fixed is not None:
            opened = {("axis", value.name, axis) for value, axis in inputs.items()}
            update_spec(graph, fixed=fixed - opened - {("dim", self.name)})


def _notes(graph: Graph, tracer: Tracer, frozen: list[str]) -> Iterator[str]:
    if frozen:
        yield f"{counted(len(frozen), 'stored size')}, such as {frozen[0]!r}, can no longer be overridden"
    if any(not value.is_static for value in graph.inputs):
        yield "open sizes are taken to be at least 1, except a cache's length"
    for value in graph.outputs:
        layout = tracer.layouts.get(value)
        if layout is None:
            yield f"the output {value.name!r} is the same for all samples, so it has no batch axis"
        elif value.items is None and (layout.axis or layout.is_added or value.shape[0] != tracer.batch.baked):
            yield f"the output {value.name!r} is now {format_shape(tracer.edit.shape(value))}"
