"""Numbers that stand in for formulas, where costs must be ordered or shown as shares."""

from __future__ import annotations

import re
from collections.abc import Callable

from graphkit.analysis.cost.result import Amount, Costs
from graphkit.symbolic import Dim, Expr, Symbol, as_symbol, substituter, symbols_of
from graphkit.symbolic.fitting import fitted

_TYPICAL_BY_NAME = (
    (re.compile("batch"), 1),
    (re.compile("height|width|^[hw]$"), 224),
    (re.compile("total"), 256),  # of tokens: the past and the new ones
    (re.compile("seq|len|token|time|frame"), 128),
)
_TYPICAL_SIZE = 128


class Estimator:
    """Turns formulas into numbers, for ordering and shares only, by giving each symbol a typical value.

    A condition is taken to hold half of the time, so that both of its branches show, and an unknown gives 0.
    A time gives whole nanoseconds. A view that uses it prints its `assumptions`.
    """

    def __init__(self, *models: Costs) -> None:
        """With several models, symbols get values as they are met, because a comparison makes symbols of its own."""
        shapes = [shape for costs in models for name in costs.inputs if (shape := costs.tensors[name].shape)]
        leading = [as_symbol(shape[0]) for shape in shapes if len(shape) > 1 and shape[0] is not None]
        self._batch_sizes = {symbol.name for symbol in leading if symbol}
        self._sizes: dict[Symbol, int] = {}
        self._conditions: dict[Symbol, None] = {}
        self._cases: list[Callable[[Dim], Dim]] = []
        self._estimates: dict[Expr, int] = {}
        if len(models) == 1:
            self._learn(symbols_of(models[0].totals.values()))

    def __call__(self, quantity: Amount | None) -> int:
        if isinstance(quantity, float):
            return round(quantity * 10**9)
        if not isinstance(quantity, Expr):
            return quantity or 0
        if quantity not in self._estimates:
            self._learn(symbols_of([quantity]))
            try:
                self._estimates[quantity] = sum(int(case(quantity)) for case in self._cases) // len(self._cases)
            except ZeroDivisionError:
                self._estimates[quantity] = 0
        return self._estimates[quantity]

    @property
    def assumptions(self) -> str:
        """The values given to the symbols so far, such as `batch=1, seq=128`."""
        sizes = [f"{symbol.name}={size}" for symbol, size in self._sizes.items()]
        conditions = [f"{symbol.name} true half of the time" for symbol in self._conditions]
        return ", ".join(dict.fromkeys(sizes + conditions))

    def size_of(self, name: str) -> int:
        """A value that the symbol of this name can have."""
        sizes = self._sizes | dict.fromkeys(self._conditions, 1)
        taken = (size for symbol, size in sizes.items() if symbol.name == name)
        return next(taken, self._typical(name))

    def _learn(self, symbols: list[Symbol]) -> None:
        new = [symbol for symbol in symbols if symbol not in self._sizes and symbol not in self._conditions]
        guesses = {symbol: int(max(symbol.low, self._typical(symbol.name))) for symbol in new}
        guesses = fitted(self._sizes | guesses, new) if new else {}
        for symbol in new:
            if symbol in self._sizes or symbol in self._conditions:  # It was met in the limit of another.
                continue
            if (symbol.low, symbol.high) == (0, 1):
                self._conditions[symbol] = None
            else:
                limit = symbol.high if symbol.limit is None else min(symbol.high, self(symbol.limit))
                self._sizes[symbol] = int(max(symbol.low, min(guesses[symbol], limit)))
            self._cases = [substituter(self._sizes | dict.fromkeys(self._conditions, truth)) for truth in (0, 1)]

    def _typical(self, name: str) -> int:
        by_name = (size for pattern, size in _TYPICAL_BY_NAME if pattern.search(name.lower()))
        return next(by_name, 1 if name in self._batch_sizes else _TYPICAL_SIZE)
