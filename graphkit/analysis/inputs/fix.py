"""Makes given sizes and values part of a graph, as a rewrite or a written model needs them to be."""

from graphkit.analysis.inputs.bind import bind
from graphkit.analysis.inputs.spec import InputSpec
from graphkit.ir import Graph


def fix_inputs(graph: Graph, spec: InputSpec | None = None) -> None:
    """Write `spec`, or else the graph's own, into the declarations. An input with a given value becomes a constant.

    The graph's specification is then what no declaration can hold: real inputs, and sizes that depend on data.
    """
    binding = bind(graph, spec)
    if binding.is_pending:
        was_valid = graph.model.validated_revision == graph.model.revision
        for value in [value for each in graph.graphs() for value in each.values()]:
            value.proto = binding.declaration(value)
        graph.set_graph_inputs(value for value in graph.inputs if value not in binding.values)
        for value, data in binding.values.items():
            graph.store(value, data).proto = None
        if was_valid:
            graph.model.validated_revision = graph.model.revision
    graph.model.spec = InputSpec(
        dims=binding.free_dims,
        feeds=binding.feeds,
        is_checked=True,
        known_dims=frozenset(binding.known_dims),
        fixed=frozenset(binding.settings),
        has_resized=binding.has_resized,
    )


def specialized(graph: Graph, spec: InputSpec | None = None) -> Graph:
    """A copy of the graph with the specification fixed in it."""
    binding = bind(graph, spec)
    copy = graph.copy()
    fix_inputs(copy, binding.checked_spec)
    return copy
