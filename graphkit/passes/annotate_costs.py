"""Writes costs into the metadata of the model and of each node."""

from dataclasses import dataclass

from graphkit.analysis.cost.activations import ActivationCosts, activation_weights
from graphkit.errors import UsageError, counted
from graphkit.ir import Graph
from graphkit.passes import options
from graphkit.passes.base import Outcome, Pass, Run, option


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
    measure: bool = option(False, options.flag, "also write the time that each node takes in ONNX Runtime")

    def run(self, graph: Graph, run: Run) -> Outcome:
        run.annotates, run.measures = True, run.measures or self.measure
        costs = run.costs(graph)
        missing = f", {len(costs.uncounted):,} of them uncounted" if costs.uncounted else ""
        return Outcome(f"{counted(len(costs.nodes), 'node')} annotated{missing}")
