"""The last step before any model is written: what it says about itself must describe the graph as it now is."""

from graphkit.analysis.cost.activations import ActivationCosts
from graphkit.analysis.inputs.spec import spec_of
from graphkit.analysis.shapes.value_info import declare_shapes
from graphkit.formats.onnx.metadata import annotate, is_annotated, stored_activation_costs
from graphkit.ir import Graph
from graphkit.ir.validation import ensure_valid
from graphkit.runtime.observe import costs_of


def finish(
    graph: Graph,
    activation_costs: ActivationCosts = None,
    *,
    declares_shapes: bool = False,
    annotates: bool = False,
    measures: bool = False,
) -> None:
    """Renew the declared shapes and the cost metadata that edits have outdated. The flags also add what is absent."""
    ensure_valid(graph)
    model = graph.model
    is_outdated = model.finished_revision != model.revision
    if measures:
        from graphkit.runtime.timing.attribution import with_time

        annotate(graph, with_time(costs_of(graph, activation_costs), graph), with_measured=True)
    elif annotates:
        annotate(graph, costs_of(graph, activation_costs))
    elif is_outdated and is_annotated(graph):
        annotate(graph, costs_of(graph, activation_costs or stored_activation_costs(graph)))
    if declares_shapes or is_outdated:
        declare_shapes(graph, only_declared=not (declares_shapes or spec_of(graph).has_resized))
    model.finished_revision = model.revision
