"""The change in cost from one model to another, as plain data."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from graphkit.analysis.cost.result import TOTALS, Costs, Group
from graphkit.symbolic import Dim, Symbol, substituter, symbols_of, total, variable
from graphkit.views.containers import with_containers

METRICS = ("macs", "flops", "params")


class Change(NamedTuple):
    """A side that is short has uncounted nodes, so its count is a lower bound."""

    a: Dim
    b: Dim
    a_is_short: bool = False
    b_is_short: bool = False

    @property
    def known_part(self) -> Dim:
        return self.b - self.a

    @property
    def difference(self) -> Dim | None:
        return None if self.a_is_short or self.b_is_short else self.known_part


Changes = dict[str, Change]  # by metric


def summed(rows: list[Changes]) -> Changes:
    columns = {metric: list(zip(*(row[metric] for row in rows), strict=True)) for metric in rows[0]}
    return {metric: Change(total(a), total(b), any(x), any(y)) for metric, (a, b, x, y) in columns.items()}


@dataclass
class Comparison:
    a: Costs
    b: Costs
    totals: Changes
    by_op: dict[str, Changes]
    by_module: dict[str, Changes]


def compare(a: Costs, b: Costs) -> Comparison:
    shared = _shared_symbols(a, b)

    def changes(left: Group, right: Group, metrics: tuple[str, ...]) -> Changes:
        return {
            metric: Change(
                shared(getattr(left, metric)),
                shared(getattr(right, metric)),
                *(metric in ("macs", "flops") and group.uncounted > 0 for group in (left, right)),
            )
            for metric in metrics
        }

    def by_name(left: Mapping[str, Group], right: Mapping[str, Group], metrics: tuple[str, ...]) -> dict[str, Changes]:
        nothing = Group.of([])
        return {name: changes(left.get(name, nothing), right.get(name, nothing), metrics) for name in {**left, **right}}

    are_short = [costs.status == "incomplete" for costs in (a, b)]
    return Comparison(
        a,
        b,
        {name: Change(shared(a.totals[name]), shared(b.totals[name]), *are_short) for name in TOTALS},
        by_name(a.by_op(), b.by_op(), ("count", *METRICS)),
        by_name(with_containers(a).by_module(), with_containers(b).by_module(), METRICS),
    )


def _shared_symbols(a: Costs, b: Costs) -> Callable[[Dim], Dim]:
    """Each analysis has symbols of its own. Those of one name become one, with room for the bounds of both."""
    counts = [count for costs in (a, b) for node in costs.nodes for count in (node.macs, node.flops)]
    namesakes: dict[str, list[Symbol]] = {}
    for symbol in symbols_of([*a.totals.values(), *b.totals.values(), *counts]):
        namesakes.setdefault(symbol.name, []).append(symbol)
    replacements: dict[Symbol, Dim] = {}
    for name, symbols in namesakes.items():
        merged = Symbol(name, symbols[0].origin, min(each.low for each in symbols), max(each.high for each in symbols))
        replacements.update(dict.fromkeys(symbols, variable(merged)))
    return substituter(replacements)
