"""Observes, in one run on real inputs, the sizes, conditions and trips that depend on data."""

import warnings

from graphkit.analysis.cost.activations import ActivationCosts
from graphkit.analysis.cost.measure import measure
from graphkit.analysis.cost.result import Costs
from graphkit.analysis.shapes.inference import Inference, Observations, infer
from graphkit.errors import GraphkitWarning
from graphkit.ir import Graph
from graphkit.ir.storage import MissingWeights
from graphkit.runtime.probes import ProbedGraph
from graphkit.runtime.session import CannotRun, Session


def costs_of(graph: Graph, activation_costs: ActivationCosts = None) -> Costs:
    """The graph's costs, with what its real inputs show if it has any."""
    feeds = graph.model.feeds
    if feeds is None:
        return measure(graph, activation_costs)
    revision, observed = graph.model.observed or (None, None)
    if revision == graph.model.revision:
        return measure(graph, activation_costs, observed)
    inputs_alone = Observations()  # inference then reads the small inputs' elements, which may settle everything
    costs = measure(graph, activation_costs, inputs_alone)
    inference = infer(graph, for_costs=True, observed=inputs_alone)
    if not costs.symbols and not _has_open_sizes(inference):
        return costs
    probed = ProbedGraph(inference)
    try:
        with Session(probed.copy, "observing what depends on the inputs' values") as session:
            log = session.run(feeds)[probed.log_name]
    except (CannotRun, MissingWeights) as error:
        problem = f"ONNX Runtime cannot run the model, so what depends on data stays a symbol: {error}"
        warnings.warn(problem, GraphkitWarning, stacklevel=2)
        graph.model.observed = graph.model.revision, inputs_alone
        return costs
    observed = probed.read(log)
    graph.model.observed = graph.model.revision, observed
    return measure(graph, activation_costs, observed)


def _has_open_sizes(inference: Inference) -> bool:
    values = (value for graph in inference.graph.graphs() for value in graph.values())
    return any(not value.is_static and value.items is None for value in values)
