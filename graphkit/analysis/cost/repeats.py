"""Finds the modules that are equal, and the runs of them that a view can show once."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from graphkit.analysis.cost.fingerprints import Fingerprints
from graphkit.analysis.cost.result import Costs, NodeCost, Quantity, members_by

_LONGEST_PERIOD = 16


class Run(NamedTuple):
    """Consecutive siblings. The first `period` of them repeat: Swin's blocks alternate, so their period is 2."""

    modules: tuple[str, ...]
    period: int = 1
    shared: tuple[NodeCost, ...] = ()  # what the first modules do for all of them; without it they are equal

    @property
    def times(self) -> int:
        return len(self.modules) // self.period


class Repeats:
    """Answers on demand, since a view opens few of a large model's modules.

    `Fingerprints` says what is equal. Give it costs `with_containers`, so that a ModuleList is a parent too.
    """

    def __init__(self, costs: Costs) -> None:
        self._costs = costs
        self._members = members_by(costs.nodes, lambda node: node.scopes)
        self._kinds: dict[str, Hashable] = {}

    @cached_property
    def fingerprints(self) -> Fingerprints:
        return Fingerprints(self._costs)

    def kind(self, module: str) -> Hashable:
        """A key that equal modules share, wherever they are in the model."""
        if module not in self._kinds:
            fingerprint = self.fingerprints.of(self._members.get(module, ()))
            self._kinds[module] = module if fingerprint is None else (fingerprint, self._own_params(module))
        return self._kinds[module]

    def runs(self, parent: str = "") -> list[Run]:
        """The runs among the children of a module."""
        return self.runs_among(sorted(self._children.get(parent, ()), key=self.start))

    def runs_among(self, siblings: Sequence[str]) -> list[Run]:
        """The runs among modules that are in running order."""

        def are_alike(a: int, b: int, start: int) -> bool:
            first, second = siblings[a], siblings[b]
            if not are_series(first, second) or self._macs(first) != self._macs(second):
                return False
            is_first = a - start < b - a
            return self.kind(first) == self.kind(second) or (is_first and bool(self._shared(first, second)))

        runs = []
        for span in periodic_spans(len(siblings), are_alike):
            modules, period = tuple(siblings[span.start : span.stop]), span.step
            shared = (
                node for pair in zip(modules[:period], modules[period:], strict=False) for node in self._shared(*pair)
            )
            runs.append(Run(modules, period, tuple(shared)))
        return runs

    def start(self, module: str) -> int:
        """The index of a module's first node that does work. An exporter may put its constants far earlier."""
        nodes = self._members.get(module)
        if not nodes:
            return len(self._costs.nodes)
        first = next((node for node in nodes if node.macs), None) or next((n for n in nodes if n.flops), nodes[0])
        return self._positions[first.path]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {node.path: index for index, node in enumerate(self._costs.nodes)}

    @cached_property
    def _children(self) -> dict[str, list[str]]:
        children: dict[str, list[str]] = {}
        for module in self._members:
            parent = module
            while (parent := parent.rpartition(".")[0]) and parent not in self._members:
                pass
            children.setdefault(parent, []).append(module)
        return children

    def _shared(self, first: str, later: str) -> list[NodeCost]:
        if self.kind(first) == self.kind(later) or self._own_params(first) != self._own_params(later):
            return []
        return self.fingerprints.shared_work(self._members.get(first, ()), self._members.get(later, ()))

    def _own_params(self, module: str) -> int | None:
        """A PyTorch module may hold parameters that none of its calls reads."""
        return self._costs.modules.module_params.get(module) if self._costs.modules else None

    def _macs(self, module: str) -> set[Quantity]:
        """A quick test that spares most modules their fingerprint."""
        return {node.macs for node in self._members.get(module, ())} - {0}


def without_numbers(name: str) -> str:
    return re.sub(r"\d+", "", name)


def are_series(first: str, second: str) -> bool:
    """Whether two names differ only in numbers. `q_proj` and `k_proj` may be equal, but each name says something."""
    return without_numbers(first) == without_numbers(second)


def periodic_spans(count: int, are_alike: Callable[[int, int, int], bool]) -> Iterator[range]:
    """The stretches of a sequence that repeat, as ranges whose step is the period. The longest wins at each start.

    `are_alike` gets two positions that are a period apart, and the position at which the stretch starts.
    """
    start = 0
    while start < count:
        best = range(start, start + 1)
        for period in range(1, min(_LONGEST_PERIOD, (count - start) // 2) + 1):
            end = start + period
            while end < count and are_alike(end - period, end, start):
                end += 1
            end -= (end - start) % period
            if end - start >= 2 * period and end > best.stop:
                best = range(start, end, period)
            if best.stop == count:
                break
        if len(best) > 1:
            yield best
        start = best.stop
