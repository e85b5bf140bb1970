"""Writes costs into the metadata of the model and of each node."""

from dataclasses import dataclass

from graphkit.analysis.cost.activations import ActivationCosts, activation_weights
from graphkit.analysis.cost.result import FORMAT, Amount, Costs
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


def annotate(graph: Graph, costs: Costs, *, with_measured: bool = False) -> None:
    """Measured metrics differ from run to run, so they are written only on request."""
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
    replace(
        graph.model.metadata,
        {"format": FORMAT, **{name: costs.totals[name] for name in of_model}},
        {"status": costs.status},
    )
