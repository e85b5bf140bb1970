"""The costs that an annotated model carries in the metadata of the model and of each node."""

import json

from graphkit.analysis.cost.activations import ActivationCosts, activation_weights
from graphkit.analysis.cost.result import FORMAT, Amount, Costs
from graphkit.errors import UsageError
from graphkit.ir import Graph

PREFIX = "graphkit."
ORIGIN = "graphkit.origin"  # It is history rather than a cost, so it outlasts a new annotation.


def is_annotated(graph: Graph) -> bool:
    return f"{PREFIX}format" in graph.model.metadata


def stored_activation_costs(graph: Graph) -> ActivationCosts:
    """The weights that the model's FLOPs were counted with."""
    try:
        return activation_weights(json.loads(graph.model.metadata.get(f"{PREFIX}activation_costs", "null")))
    except (ValueError, UsageError):
        return None


def annotate(graph: Graph, costs: Costs, *, with_measured: bool = False) -> None:
    """Replace the costs that the graph carries. Measured ones differ from run to run, so they need a request."""
    of_nodes, of_model = (
        [metric.name for metric in metrics if with_measured or not metric.is_measured]
        for metrics in (costs.metrics("metadata"), costs.metrics("totals"))
    )
    texts: dict[Amount | None, str] = {None: "null"}

    def replace(metadata: dict[str, str], quantities: dict[str, Amount | None], words: dict[str, str]) -> None:
        for key in [key for key in metadata if str(key).startswith(PREFIX) and key != ORIGIN]:
            del metadata[key]
        for name, quantity in quantities.items():
            text = str(quantity) if isinstance(quantity, float) else texts.get(quantity)  # 1.0 would find the key 1
            metadata[PREFIX + name] = text or texts.setdefault(quantity, str(quantity))
        metadata.update({PREFIX + name: text for name, text in words.items() if text})

    for node, cost in zip(graph.walk(), costs.nodes, strict=True):
        quantities = {name: cost.amount(name) for name in of_nodes}
        replace(node.metadata, quantities, {"module": cost.module, "uncounted": cost.uncounted})
    weights = json.dumps(costs.activation_weights) if costs.activation_weights else ""
    totals = {name: costs.totals[name] for name in of_model}
    replace(graph.model.metadata, {"format": FORMAT, **totals}, {"status": costs.status, "activation_costs": weights})
