"""A lower bound on time: no node ends before its FLOPs are done and its bytes are moved."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from fractions import Fraction
from math import lcm
from typing import Any, NamedTuple

from graphkit.analysis.cost.amounts import parse_amount
from graphkit.analysis.cost.device import Device, compute_type
from graphkit.analysis.cost.estimates import Estimator
from graphkit.analysis.cost.result import Amount, Costs, NodeCost
from graphkit.errors import UsageError


class Machine(NamedTuple):
    """A rate that is not given is taken as infinite, which keeps the result a lower bound."""

    peak_flops: int | None = None  # FLOPs a second
    bandwidth: int | None = None  # bytes a second
    device: Device | None = None  # has a rate for each compute type, unless `peak_flops` overrides them all

    @staticmethod
    def parse(
        peak_flops: str | None,
        bandwidth: str | None,
        options: tuple[str, str] = ("--peak-flops", "--bandwidth"),
        device: Device | None = None,
    ) -> Machine | None:
        """Read two rates such as `19.5T` and `900GB/s`, which win over the device's. Errors name `options`."""
        if peak_flops is None and bandwidth is None and device is None:
            return None
        return Machine(
            None if peak_flops is None else parse_peak_flops(peak_flops, options[0]),
            (device.bandwidth if device else None) if bandwidth is None else parse_bandwidth(bandwidth, options[1]),
            device,
        )


def parse_peak_flops(text: str, option: str) -> int:
    return _rate(text, ("flops", "flop/s", "flops/s", "ops", "op/s"), option, "19.5T or 19.5e12")


def parse_bandwidth(text: str, option: str) -> int:
    return _rate(text, ("b", "b/s"), option, "900GB/s or 9e11")


def _rate(text: str, units: tuple[str, ...], option: str, example: str) -> int:
    if text.rstrip().endswith("b/s") and not text.islower():
        raise UsageError(f"{option} is in bytes, not bits: write an amount such as {example}, not {text!r}")
    rate = int(parse_amount(text, units, option, example))
    if rate < 1:
        raise UsageError(f"{option} must be at least 1 a second, such as {example}, not {text!r}")
    return rate


class Roofline:
    """Times are counted in ticks, which divide a second by every rate, so that they are integers and add up."""

    def __init__(self, costs: Costs, machine: Machine, estimate: Callable[[Amount | None], int]) -> None:
        self.machine, self._estimate = machine, estimate
        device = None if machine.peak_flops else machine.device
        types = {node.path: compute_type(costs, node) for node in costs.nodes if node.flops} if device else {}
        self.rates = {each: device.rate(each) for each in sorted(set(types.values()))} if device else {}
        self._ticks_a_second = lcm(machine.peak_flops or 1, machine.bandwidth or 1, *self.rates.values())
        self._ticks: dict[str, int] = {}
        self.compute_ticks = self.memory_ticks = 0  # of the arithmetic alone, and of the traffic alone
        for node in costs.nodes:
            rate = self.rates[types[node.path]] if node.path in types else machine.peak_flops
            compute, memory = self._at(node.flops, rate), self._at(node.traffic_bytes, machine.bandwidth)
            self._ticks[node.path] = max(compute, memory)
            self.compute_ticks += compute
            self.memory_ticks += memory

    def _at(self, amount: Amount | None, rate: int | None) -> int:
        return self._estimate(amount) * (self._ticks_a_second // rate) if rate else 0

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
    results = {
        "arithmetic_intensity": roofline.intensity(flops, traffic),
        "seconds_lower_bound": float(roofline.seconds(roofline.ticks(costs.nodes))),
        "compute_seconds": float(roofline.seconds(roofline.compute_ticks)),
        "memory_seconds": float(roofline.seconds(roofline.memory_ticks)),
    }
    rates: dict[str, Any] = {"peak_flops": machine.peak_flops, "bandwidth": machine.bandwidth}
    if costs.training:
        rates["covers"] = "forward pass"
    if machine.device:
        rates |= {"device": machine.device.name, "peak_flops_by_type": roofline.rates}
        if len(set(roofline.rates.values())) == 1:
            rates["peak_flops"] = max(roofline.rates.values())
    return rates | (results if has_numbers(costs.nodes) else dict.fromkeys(results))


def has_numbers(nodes: Iterable[NodeCost]) -> bool:
    """Whether the FLOPs and traffic of these nodes are free of symbols."""
    return all(isinstance(node.flops or 0, int) and isinstance(node.traffic_bytes, int) for node in nodes)
