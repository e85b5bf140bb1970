"""Writes costs into the metadata of the model and of each node."""

from dataclasses import dataclass

from graphkit.analysis.cost.activations import ActivationCosts, activation_weights
from graphkit.analysis.cost.result import FORMAT, Costs, Quantity
from graphkit.errors import UsageError, counted
from graphkit.ir import Graph
from graphkit.passes.base import Outcome, Pass, Run, option

PREFIX = "graphkit."
ORIGIN = "graphkit.origin"  # history rather than a cost, so it outlasts a new annotation


def _activation_costs(given: ActivationCosts) -> ActivationCosts:
    try:
        activation_weights(given)
    except UsageError as error:
        raise ValueError(f"`weighted` or a mapping from operator to weight ({error})") from None
    return given


@dataclass
class AnnotateCosts(Pass):
    """Write MACs, FLOPs, parameters and memory into the model's metadata."""

    activation_costs: ActivationCosts = option(None, _activation_costs, "`weighted`, or FLOPs per element by operator")

    def run(self, graph: Graph, run: Run) -> Outcome:
        costs = run.costs(graph)
        missing = f", {len(costs.uncounted):,} of them uncounted" if costs.uncounted else ""
        return Outcome(f"{counted(len(costs.nodes), 'node')} annotated{missing}")

    def finish(self, graph: Graph, run: Run) -> None:
        annotate(graph, run.costs(graph))


def is_annotated(graph: Graph) -> bool:
    return f"{PREFIX}format" in graph.model.metadata


def annotate(graph: Graph, costs: Costs) -> None:
    texts: dict[Quantity, str] = {None: "null"}

    def replace(metadata: dict[str, str], quantities: dict[str, Quantity], words: dict[str, str]) -> None:
        for key in [key for key in metadata if str(key).startswith(PREFIX) and key != ORIGIN]:
            del metadata[key]
        for name, quantity in quantities.items():
            metadata[PREFIX + name] = texts.get(quantity) or texts.setdefault(quantity, str(quantity))
        metadata.update({PREFIX + name: text for name, text in words.items() if text})

    for node, cost in zip(graph.walk(), costs.nodes, strict=True):
        quantities = {"macs": cost.macs, "flops": cost.flops, "params": cost.params, "output_bytes": cost.output_bytes}
        replace(node.metadata, quantities, {"module": cost.module, "uncounted": cost.uncounted})
    replace(graph.model.metadata, {"format": FORMAT, **costs.totals}, {"status": costs.status})
