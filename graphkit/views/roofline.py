"""A lower bound on time: no node ends before its FLOPs are done and its bytes are moved."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any, NamedTuple

from graphkit.analysis.cost.result import Costs, NodeCost, Quantity
from graphkit.errors import UsageError
from graphkit.views.amounts import parse_amount
from graphkit.views.units import Estimator, scaled


class Machine(NamedTuple):
    """A rate that is not given is taken as infinite, which keeps the result a lower bound."""

    peak_flops: int | None = None  # a second
    bandwidth: int | None = None  # bytes a second

    @staticmethod
    def parse(peak_flops: str | None, bandwidth: str | None) -> Machine | None:
        if peak_flops is None and bandwidth is None:
            return None
        return Machine(
            _rate(peak_flops, ("flops", "flop/s", "flops/s", "ops"), "--peak-flops", "19.5T or 19.5e12"),
            _rate(bandwidth, ("b", "b/s"), "--bandwidth", "900GB/s or 9e11"),
        )

    def __str__(self) -> str:
        return " and ".join(scaled(rate, unit) for rate, unit in zip(self, ("FLOP/s", "B/s"), strict=True) if rate)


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
    """Times are whole ticks, so that they add up exactly."""

    def __init__(self, costs: Costs, machine: Machine, estimate: Callable[[Quantity], int]) -> None:
        self.machine, self._estimate = machine, estimate
        self._ticks_a_second = (machine.peak_flops or 1) * (machine.bandwidth or 1)
        self._ticks = {node.path: max(self.ticks_alone(node.flops, node.traffic_bytes)) for node in costs.nodes}

    def ticks_alone(self, flops: Quantity, traffic: Quantity) -> tuple[int, int]:
        """For the arithmetic, and for the traffic."""
        peak_flops, bandwidth = self.machine
        return (
            self._estimate(flops) * (bandwidth or 1) if peak_flops else 0,
            self._estimate(traffic) * (peak_flops or 1) if bandwidth else 0,
        )

    def ticks(self, nodes: Iterable[NodeCost]) -> int:
        """For these nodes, one after another."""
        return sum(self._ticks[node.path] for node in nodes)

    def seconds(self, ticks: int) -> float:
        return ticks / self._ticks_a_second

    def duration(self, ticks: int) -> str:
        nanoseconds = Fraction(ticks * 10**9, self._ticks_a_second)
        return scaled(nanoseconds, "s", ("n", "u", "m", "")) if ticks else "0"

    def intensity(self, flops: Quantity, traffic: Quantity) -> float | None:
        """FLOPs for each byte moved."""
        moved = self._estimate(traffic)
        return self._estimate(flops) / moved if moved else None


def roofline_to_dict(costs: Costs, machine: Machine) -> dict[str, Any]:
    """The `roofline` entry of the JSON report. Its results are null unless FLOPs and traffic are numbers."""
    flops, traffic = costs.totals["flops"], costs.totals["traffic_bytes"]
    roofline = Roofline(costs, machine, Estimator(costs))
    compute, memory = map(roofline.seconds, roofline.ticks_alone(flops, traffic))
    results = {
        "arithmetic_intensity": roofline.intensity(flops, traffic),
        "seconds_lower_bound": roofline.seconds(roofline.ticks(costs.nodes)),
        "compute_seconds": compute,
        "memory_seconds": memory,
    }
    return machine._asdict() | (results if has_numbers(costs.nodes) else dict.fromkeys(results))


def has_numbers(nodes: Iterable[NodeCost]) -> bool:
    return all(isinstance(node.flops or 0, int) and isinstance(node.traffic_bytes, int) for node in nodes)
