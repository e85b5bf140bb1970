"""What a drawing measures, and the colour and words that it gives to an amount."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable

from graphkit.analysis.costs import Costs, NodeCost, Quantity
from graphkit.symbolic import Dim, total
from graphkit.views.units import estimator, human, percent

METRIC_TITLES = {"macs": "MACs", "flops": "FLOPs", "params": "parameters", "memory": "activations written"}

# From light to dark, so the order holds in grey and for every kind of colour blindness.
COLOURS = ("#fff8dc", "#fde9a9", "#fbcb6e", "#f5a243", "#c9551c", "#7f2a12")
NO_COST = "#f4f5f7"
FIRST_DARK = 4  # from here on, a colour needs white text

_STEPS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000)  # shares, in ten-thousandths
_LONGEST_FORMULA = 26


def amount_of(node: NodeCost, metric: str, costs: Costs) -> Quantity:
    """Memory is the bytes of the activations that a node writes: unlike a peak, they add up."""
    if metric != "memory":
        return getattr(node, metric)
    is_weight = all(costs.tensors[key].kind == "weight" for key in node.outputs)
    return 0 if is_weight or node.runs == 0 else node.output_bytes


class Meter:
    """One metric of a model's nodes, which are known by their place in `Costs.nodes`."""

    def __init__(self, costs: Costs, metric: str) -> None:
        self.metric = metric
        self.estimate = estimator(costs)
        self.amounts = [amount_of(node, metric, costs) for node in costs.nodes]
        estimates = {amount: self.estimate(amount) for amount in dict.fromkeys(self.amounts)}
        self.weights = [estimates[amount] for amount in self.amounts]
        self.total = costs.totals[metric] if metric in costs.totals else self.sum(range(len(costs.nodes)))
        self.whole = self.estimate(self.total)

    def sum(self, nodes: Iterable[int]) -> Dim:
        return total(self.amounts[node] or 0 for node in nodes)

    def weigh(self, nodes: Iterable[int]) -> int:
        """Their sum as a number, at typical sizes where it is a formula."""
        return sum(self.weights[node] for node in nodes)

    def words(self, amount: Dim) -> str:
        """A number with its unit, a short formula, or a long formula's value at typical sizes."""
        text = human(amount, self.metric)
        return text if len(text) <= _LONGEST_FORMULA else f"≈ {human(self.estimate(amount), self.metric)}"

    def with_share(self, amount: Dim) -> str:
        text, share = self.words(amount), percent(self.estimate(amount), self.whole)
        is_hedged = isinstance(self.total, int) or text.startswith("≈")
        return f"{text} · {'' if is_hedged else '≈ '}{share}"


class Scale:
    """Bands of a share of the whole, with round limits, placed so that the largest part is in the darkest."""

    def __init__(self, largest: int, whole: int) -> None:
        self._whole = whole or 1
        count = len(COLOURS) - 1
        end = max(bisect_right(_STEPS, largest * 10_000 // self._whole), count)
        self._limits = _STEPS[end - count : end]

    def band(self, weight: int) -> int:
        return bisect_right(self._limits, weight * 10_000 // self._whole)

    @property
    def labels(self) -> list[str]:
        limits = [f"{limit / 100:g}%" for limit in self._limits]
        return [f"< {limits[0]}", *(f"≥ {limit}" for limit in limits)]
