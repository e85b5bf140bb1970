"""What a drawing measures, and the colour that it gives to an amount."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable

from graphkit.analysis.cost.estimates import Estimator
from graphkit.analysis.cost.metrics import METRICS
from graphkit.analysis.cost.result import Amount, Costs, NodeCost, sum_known
from graphkit.errors import Unknown
from graphkit.symbolic import symbols_of

# From light to dark, so the order holds in grey and for every kind of colour blindness.
COLOURS = ("#fff6d1", "#fde7a0", "#fbc96a", "#f5a043", "#c4501b", "#8a2c14")
NO_COST = "#eceef1"
FIRST_DARK = 4  # from here on, a colour needs white text

_DARKEST = len(COLOURS) - 1
_PARTS = 10_000  # of the whole, in which a band's width is given
_BAND_WIDTHS = sorted({15, 150, 1500, *(digit * power for digit in range(1, 10) for power in (1, 10, 100)), 1000})


def amount_of(node: NodeCost, metric: str, costs: Costs) -> Amount | None:
    """Memory is the bytes of the activations that a node writes, on all its runs: unlike a peak, they add up."""
    if metric != "memory":
        return node.amount(metric)
    is_weight = all(costs.tensors[key].kind == "weight" for key in node.outputs)
    if is_weight or node.runs == 0:
        return 0
    try:
        return None if node.output_bytes is None or node.runs is None else node.output_bytes * node.runs
    except Unknown:  # The product is too long a formula.
        return None


class Meter:
    """One metric of a model's nodes, which are known by their place in `Costs.nodes`."""

    def __init__(self, costs: Costs, metric: str) -> None:
        self.metric = metric = costs.metric(metric, "drawings").name
        self.noun = METRICS[metric].noun
        self.estimate = Estimator(costs)
        self.amounts = [amount_of(node, metric, costs) for node in costs.nodes]
        self.flops: list[Amount | None] = [node.flops for node in costs.nodes]  # for the rate that a time achieves
        estimates = {amount: self.estimate(amount) for amount in dict.fromkeys(self.amounts)}
        self.symbols = symbols_of(estimates)  # a total may have none of them, if two branches cost the same
        self.weights = [estimates[amount] for amount in self.amounts]
        self.total = costs.totals[metric] if metric in costs.totals else self.sum(range(len(costs.nodes)))
        self.whole = self.estimate(self.total)

    def sum(self, nodes: Iterable[int]) -> Amount:
        return sum_known(self.amounts[node] for node in nodes)

    def move(self, nodes: list[int], heir: int) -> None:
        """Count these nodes at another one, which is drawn for them."""
        if self.amounts[heir] is not None:
            self.amounts[heir], self.weights[heir] = self.sum([heir, *nodes]), self.weigh([heir, *nodes])
            self.flops[heir] = sum_known(self.flops[node] for node in [heir, *nodes])
            for node in nodes:
                self.amounts[node] = self.weights[node] = self.flops[node] = 0

    def weigh(self, nodes: Iterable[int]) -> int:
        """Their sum as a number, at typical sizes where it is a formula."""
        return sum(self.weights[node] for node in nodes)


class Scale:
    """Equal bands of a share of the whole, with round limits, so wide that the largest part is in the darkest."""

    def __init__(self, largest: int, whole: int) -> None:
        self._whole = whole or 1
        widest = largest * _PARTS // self._whole // _DARKEST
        self._width = _BAND_WIDTHS[max(bisect_right(_BAND_WIDTHS, widest) - 1, 0)]

    def band(self, weight: int) -> int:
        return min(weight * _PARTS // self._whole // self._width, _DARKEST)

    @property
    def labels(self) -> list[str]:
        return ["> 0", *(f"≥ {band * self._width / 100:g}%" for band in range(1, _DARKEST + 1))]
