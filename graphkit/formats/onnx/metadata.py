"""The costs that an annotated model carries in the metadata of the model and of each node."""

import json
from operator import attrgetter

from graphkit.analysis.cost.activations import ActivationCosts, activation_weights
from graphkit.analysis.cost.result import FORMAT, Amount, Costs
from graphkit.analysis.modules.recovery import MODULE_KEY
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
    own_values = attrgetter(*(name for name in of_nodes if name not in costs.optional))
    by_values: dict[object, dict[str, str]] = {}  # Equal layers get equal entries.
    for node, cost in zip(graph.walk(), costs.nodes, strict=True):
        key = own_values(cost)
        if key not in by_values or cost.optional:
            by_values[key] = {PREFIX + name: _text(cost.amount(name)) for name in of_nodes}
        metadata = _replace(node.metadata, by_values[key])
        if cost.module:
            metadata[MODULE_KEY] = cost.module
        if cost.uncounted:
            metadata[f"{PREFIX}uncounted"] = cost.uncounted
    entries = {"format": str(FORMAT), **{name: _text(costs.totals[name]) for name in of_model}, "status": costs.status}
    if costs.activation_weights:
        entries["activation_costs"] = json.dumps(costs.activation_weights)
    _replace(graph.model.metadata, {PREFIX + name: text for name, text in entries.items()})


def _text(amount: Amount | None) -> str:
    return "null" if amount is None else str(amount)


def _replace(metadata: dict[str, str], entries: dict[str, str]) -> dict[str, str]:
    for key in [key for key in metadata if str(key).startswith(PREFIX) and key != ORIGIN] if metadata else ():
        del metadata[key]
    metadata.update(entries)
    return metadata
