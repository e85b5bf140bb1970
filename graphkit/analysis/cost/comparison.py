"""The change in cost from one model to another, as plain data."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from graphkit.analysis.cost.containers import with_containers
from graphkit.analysis.cost.metrics import Metric, Use
from graphkit.analysis.cost.result import Amount, Costs, Group, difference, sum_known
from graphkit.symbolic import Dim, Expr, Symbol, substituter, symbols_of, variable


class Change(NamedTuple):
    """One metric in the models A and B. A side with uncounted nodes has only a lower bound."""

    a: Amount
    b: Amount
    a_is_bound: bool = False
    b_is_bound: bool = False

    @property
    def known_part(self) -> Amount:
        """The change in what is counted."""
        return difference(self.a, self.b)

    @property
    def difference(self) -> Amount | None:
        """The whole change, or None if a side is incomplete."""
        return None if self.a_is_bound or self.b_is_bound else self.known_part


Changes = dict[str, Change]  # by metric


def summed(rows: list[Changes]) -> Changes:
    columns = {metric: list(zip(*(row[metric] for row in rows), strict=True)) for metric in rows[0]}
    return {metric: Change(sum_known(a), sum_known(b), any(x), any(y)) for metric, (a, b, x, y) in columns.items()}


@dataclass
class Comparison:
    a: Costs
    b: Costs
    totals: Changes
    by_op: dict[str, Changes]
    by_module: dict[str, Changes]

    def metrics(self, *uses: Use) -> list[Metric]:
        """The metrics that are compared, which are those that both models have."""
        return _common_metrics(self.a, self.b, *uses)


def compare(a: Costs, b: Costs) -> Comparison:
    substitute = _shared_symbols(a, b)
    row_metrics = [metric.name for metric in _common_metrics(a, b, "rows")]
    empty = Group.of([])

    def change(before: Amount, after: Amount, *are_bounds: bool) -> Change:
        before, after = (substitute(side) if isinstance(side, Expr) else side for side in (before, after))
        return Change(before, after, *are_bounds)

    def changes(left: Group, right: Group, has_count: bool) -> Changes:
        return ({"count": Change(left.count, right.count)} if has_count else {}) | {
            name: change(left.amount(name), right.amount(name), left.is_lower_bound(name), right.is_lower_bound(name))
            for name in row_metrics
        }

    def by_name(left: Mapping[str, Group], right: Mapping[str, Group], *, has_count: bool) -> dict[str, Changes]:
        return {name: changes(left.get(name, empty), right.get(name, empty), has_count) for name in {**left, **right}}

    totals = {
        name: change(a.totals[name], b.totals[name], a.is_lower_bound(name), b.is_lower_bound(name))
        for name in (metric.name for metric in _common_metrics(a, b, "totals"))
    }
    by_op = by_name(a.by_op(), b.by_op(), has_count=True)
    by_module = by_name(with_containers(a).by_module(), with_containers(b).by_module(), has_count=False)
    return Comparison(a, b, totals, by_op, by_module)


def _common_metrics(a: Costs, b: Costs, *uses: Use) -> list[Metric]:
    return [metric for metric in a.metrics(*uses) if metric in b.metrics(*uses)]


def _shared_symbols(a: Costs, b: Costs) -> Callable[[Dim], Dim]:
    """Each analysis has symbols of its own. This merges those of one name into one whose range covers both."""
    names = [metric.name for metric in _common_metrics(a, b, "rows")]
    counts = {node.amount(name) for costs in (a, b) for node in costs.nodes for name in names}
    namesakes: dict[str, list[Symbol]] = {}
    for symbol in symbols_of([*a.totals.values(), *b.totals.values(), *counts]):
        namesakes.setdefault(symbol.name, []).append(symbol)
    replacements: dict[Symbol, Dim] = {}
    for name, symbols in namesakes.items():
        merged = Symbol(name, symbols[0].origin, min(each.low for each in symbols), max(each.high for each in symbols))
        replacements.update(dict.fromkeys(symbols, variable(merged)))
    return substituter(replacements)
