"""A lower bound on time: no node ends before its FLOPs are done and its bytes are moved."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any, NamedTuple

from graphkit.analysis.cost.amounts import parse_amount
from graphkit.analysis.cost.estimates import Estimator
from graphkit.analysis.cost.result import Amount, Costs, NodeCost
from graphkit.errors import UsageError


class Machine(NamedTuple):
    """A rate that is not given is taken as infinite, which keeps the result a lower bound."""

    peak_flops: int | None = None  # FLOPs a second
    bandwidth: int | None = None  # bytes a second

    @staticmethod
    def parse(
        peak_flops: str | None, bandwidth: str | None, options: tuple[str, str] = ("--peak-flops", "--bandwidth")
    ) -> Machine | None:
        """Read two rates such as `19.5T` and `900GB/s`. Errors name `options` as their source."""
        if peak_flops is None and bandwidth is None:
            return None
        return Machine(
            _rate(peak_flops, ("flops", "flop/s", "flops/s", "ops"), options[0], "19.5T or 19.5e12"),
            _rate(bandwidth, ("b", "b/s"), options[1], "900GB/s or 9e11"),
        )


def _rate(text: str | None, units: tuple[str, ...], option: str, example: str) -> int | None:
    if text is None:
        return None
    if text.rstrip().endswith("b/s") and not text.islower():
        raise UsageError(f"{option} is in bytes, not bits: write an amount such as {example}, not {text!r}")
    rate = int(parse_amount(text, units, option, example))
    if rate < 1:
        raise UsageError(f"{option} must be at least 1 a second, such as {example}, not {text!r}")
    return rate


class Roofline:
    """Times are counted in ticks of 1 / (peak_flops * bandwidth) seconds, so that they are integers and add up."""

    def __init__(self, costs: Costs, machine: Machine, estimate: Callable[[Amount | None], int]) -> None:
        self.machine, self._estimate = machine, estimate
        self._ticks_a_second = (machine.peak_flops or 1) * (machine.bandwidth or 1)
        self._ticks = {node.path: max(self.ticks_alone(node.flops, node.traffic_bytes)) for node in costs.nodes}

    def ticks_alone(self, flops: Amount | None, traffic: Amount | None) -> tuple[int, int]:
        """The time of the arithmetic alone, and the time of the traffic alone."""
        peak_flops, bandwidth = self.machine
        return (
            self._estimate(flops) * (bandwidth or 1) if peak_flops else 0,
            self._estimate(traffic) * (peak_flops or 1) if bandwidth else 0,
        )

    def ticks(self, nodes: Iterable[NodeCost]) -> int:
        """The time of these nodes, if they run one after another."""
        return sum(self._ticks[node.path] for node in nodes)

    def seconds(self, ticks: int) -> Fraction:
        return Fraction(ticks, self._ticks_a_second)

    def intensity(self, flops: Amount | None, traffic: Amount | None) -> float | None:
        """FLOPs for each byte moved."""
        moved = self._estimate(traffic)
        return self._estimate(flops) / moved if moved else None


def roofline_figures(costs: Costs, machine: Machine) -> dict[str, Any]:
    """The machine's rates and the whole model's bounds. The bounds are None unless FLOPs and traffic are numbers."""
    flops, traffic = costs.totals["flops"], costs.totals["traffic_bytes"]
    roofline = Roofline(costs, machine, Estimator(costs))
    compute, memory = (float(roofline.seconds(ticks)) for ticks in roofline.ticks_alone(flops, traffic))
    results = {
        "arithmetic_intensity": roofline.intensity(flops, traffic),
        "seconds_lower_bound": float(roofline.seconds(roofline.ticks(costs.nodes))),
        "compute_seconds": compute,
        "memory_seconds": memory,
    }
    return machine._asdict() | (results if has_numbers(costs.nodes) else dict.fromkeys(results))


def has_numbers(nodes: Iterable[NodeCost]) -> bool:
    """Whether the FLOPs and traffic of these nodes are free of symbols."""
    return all(isinstance(node.flops or 0, int) and isinstance(node.traffic_bytes, int) for node in nodes)
