"""Observes, in one run on real inputs, the sizes, conditions and trips that depend on data."""

import warnings

from graphkit.analysis.cost.activations import ActivationCosts, activation_weights
from graphkit.analysis.cost.measure import measure
from graphkit.analysis.cost.result import Costs
from graphkit.analysis.inputs.bind import Binding, bind
from graphkit.analysis.inputs.fix import specialized
from graphkit.analysis.inputs.spec import InputSpec
from graphkit.analysis.shapes.inference import Inference, Observations, infer
from graphkit.errors import GraphkitWarning
from graphkit.ir import Graph
from graphkit.ir.storage import MissingWeights
from graphkit.ir.validation import ensure_valid


def costs_of(graph: Graph, activation_costs: ActivationCosts = None, spec: InputSpec | None = None) -> Costs:
    """The graph's costs for `spec`, or else for its own. They are measured again only after an edit."""
    ensure_valid(graph)
    model, binding = graph.model, bind(graph, spec)
    key = binding, activation_weights(activation_costs)
    if (costs := model.recall("costs", key)) is not None:
        return costs
    model.remember("costs", None, None)  # This frees the last result before the next one is built.
    return model.remember("costs", key, measure(inference_of(graph, spec), activation_costs))


def inference_of(graph: Graph, spec: InputSpec | None = None) -> Inference:
    """The facts that the costs rest on. They are on a copy of the graph if the inputs change what there is to run."""
    model, binding = graph.model, bind(graph, spec)
    if binding.values or (binding.feeds is not None and binding.is_pending):
        return inference_of(model.recall("copy", binding) or model.remember("copy", binding, specialized(graph, spec)))
    return infer(graph, spec, for_costs=True, observed=None if binding.feeds is None else _observed(binding, spec))


def _observed(binding: Binding, spec: InputSpec | None) -> Observations:
    model = binding.graph.model
    return model.recall("observed", binding) or model.remember("observed", binding, _observe(binding, spec))


def _observe(binding: Binding, spec: InputSpec | None) -> Observations:
    from graphkit.runtime.probes import ProbedGraph
    from graphkit.runtime.session import CannotRun, Session

    inputs_alone = Observations()  # Inference then reads the small inputs' elements, which may settle everything.
    inference = infer(binding.graph, spec, for_costs=True, observed=inputs_alone)
    if not _has_open_sizes(inference) and not measure(inference).symbols:
        return inputs_alone
    probed = ProbedGraph(inference)
    try:
        with Session(probed.copy, "observing what depends on the inputs' values") as session:
            return probed.read(session.run(binding.feeds or {})[probed.log_name])
    except (CannotRun, MissingWeights) as error:
        problem = f"ONNX Runtime cannot run the model, so what depends on data stays a symbol: {error}"
        warnings.warn(problem, GraphkitWarning, stacklevel=2)
        return inputs_alone


def _has_open_sizes(inference: Inference) -> bool:
    values = (value for graph in inference.graph.graphs() for value in graph.values())
    return any(not value.is_static and value.items is None for value in values)
