"""Observes, in one run on real inputs, the sizes, conditions and trips that depend on data."""

from graphkit.analysis.activations import ActivationCosts
from graphkit.analysis.costing import measure
from graphkit.analysis.costs import Costs
from graphkit.ir import Graph


def costs_of(graph: Graph, activation_costs: ActivationCosts = None) -> Costs:
    """The graph's costs, with what its real inputs show if it has any."""
    return measure(graph, activation_costs)
