"""The page's fields: a size for each symbol, with its bounds and the value that it starts with."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkit.analysis.cost.estimates import Estimator
from graphkit.analysis.cost.result import Costs
from graphkit.symbolic import Dim, Symbol, symbols_of, total, variable
from graphkit.views.escape import printable
from graphkit.views.html.tables import Tables
from graphkit.views.text.notes import meaning_of

_LARGEST_TRIED = 8192  # in the search for sizes that meet the conditions


def size_fields(costs: Costs, tables: Tables) -> list[dict[str, Any]]:
    """A field for each symbol in the tables' amounts. A symbol comes after those that its bounds name."""
    found = symbols_of(tables.amounts.values)
    while len(wider := _with_those_in_bounds(found, costs)) > len(found):
        found = wider
    estimate = Estimator(costs)
    estimate(total(map(variable, found)))  # This gives a typical value to the symbols that no total has.
    symbols = {symbol.name: symbol for symbol in found}
    for name in (name for condition in costs.conditions for name in condition.names):
        symbols.setdefault(name, Symbol(name))
    starts = _meeting_conditions({name: estimate.size_of(name) for name in symbols}, symbols, costs)
    return [
        {
            "name": name,
            "start": str(starts[name]),
            "meaning": printable(meaning_of(costs, name)) if name in costs.symbols else "",
            "fromData": symbol.origin == "data",
            "min": str(symbol.low) if isinstance(symbol.low, int) else None,
            "max": [str(bound) for bound in _upper_bounds(symbol, costs)],
            # Formulas that are zero where sizes match as the operators expect, such as `height % 32`.
            "expects": [str(each) for each in symbol.conditions if set(found).issuperset(symbols_of([each]))],
        }
        for name, symbol in symbols.items()
    ]


def _with_those_in_bounds(symbols: list[Symbol], costs: Costs) -> list[Symbol]:
    in_bounds = symbols_of(bound for symbol in symbols for bound in _upper_bounds(symbol, costs))
    return sorted({*symbols, *in_bounds}, key=lambda symbol: symbol.serial)


def _upper_bounds(symbol: Symbol, costs: Costs) -> list[Dim]:
    """The symbol's own limit is left out if it names a size that `--dim` has replaced."""
    is_current = all(each.name in costs.symbols for each in symbols_of([symbol.limit]))
    stated = costs.symbols[symbol.name].max if symbol.name in costs.symbols else None
    bounds = (symbol.high, stated, symbol.limit if is_current else None)
    return list(dict.fromkeys(bound for bound in bounds if bound is not None and not isinstance(bound, float)))


def _meeting_conditions(sizes: dict[str, int], symbols: dict[str, Symbol], costs: Costs) -> dict[str, int]:
    """Each size moves to the nearest value at which its conditions hold, if there is one."""
    tried = np.arange(1, _LARGEST_TRIED + 1, dtype=object)
    for is_alone in (True, False):  # A size first meets the conditions that name no other.
        for name, symbol in symbols.items():
            own = [c for c in costs.conditions if name in c.names and (len(c.names) == 1 or not is_alone)]
            if all(condition.at(sizes) for condition in own):
                continue
            holds = [tried >= symbol.low, tried <= symbol.high, *(each.at(sizes | {name: tried}) for each in own)]
            allowed = tried[np.logical_and.reduce(holds)]
            sizes[name] = int(allowed[np.argmin(abs(allowed - sizes[name]))]) if len(allowed) else sizes[name]
    return sizes
