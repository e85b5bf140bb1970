"""Quantities for people: rounded, with units, and estimated where they are formulas."""

from __future__ import annotations

import re
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction

from graphkit.analysis.cost.result import Costs, Quantity
from graphkit.symbolic import Dim, Expr, Symbol, as_symbol, substituter, symbols_of

TITLES = {
    "macs": "MACs",
    "flops": "FLOPs",
    "params": "Parameters",
    "weight_bytes": "Weights",
    "peak_activation_bytes": "Peak activations",
    "traffic_bytes": "Memory traffic",
    "state_bytes": "State (KV cache)",
}
PREFIXES = ("", "k", "M", "G", "T", "P", "E")  # powers of 1000, for bytes too

_THREE_DIGITS = Context(prec=3, rounding=ROUND_HALF_UP)
_TYPICAL_BY_NAME = (
    (re.compile("batch"), 1),
    (re.compile("height|width|^[hw]$"), 224),
    (re.compile("total"), 256),  # of tokens: the past and the new ones
    (re.compile("seq|len|token|time|frame"), 128),
)
_TYPICAL_SIZE = 128


def human(quantity: Quantity, metric: str = "macs") -> str:
    """Three digits: `4.09 G`, or `102 MB` for a metric in bytes. A formula stays whole; an unknown is `?`."""
    if not isinstance(quantity, int):
        return "?" if quantity is None else str(quantity)
    unit = "B" if is_bytes(metric) else ""
    if abs(quantity) < 1000:
        return f"{quantity} {unit}".rstrip()
    return scaled(quantity, unit)


def scaled(number: int | Fraction, unit: str, prefixes: tuple[str, ...] = PREFIXES) -> str:
    """Three digits, and the prefix that keeps them below 1000."""
    rounded = _THREE_DIGITS.divide(Decimal(number.numerator), Decimal(number.denominator))
    step = max(rounded.adjusted() // 3, 0)
    if step >= len(prefixes):
        return f"{rounded.scaleb(3 - 3 * len(prefixes)):.2e} {prefixes[-1]}{unit}".rstrip()
    digits = rounded.scaleb(-3 * step)
    return f"{digits:.{max(2 - digits.adjusted(), 0)}f} {prefixes[step]}{unit}".rstrip()


def exact(quantity: Quantity) -> str:
    """Every digit, in groups of three, or the formula."""
    return f"{quantity:,}" if isinstance(quantity, int) else human(quantity)


def is_bytes(metric: str) -> bool:
    return metric.endswith("bytes") or metric == "memory"


def shown_totals(*models: Costs) -> list[str]:
    """Few models have a state."""
    return [name for name in TITLES if name != "state_bytes" or any(costs.totals[name] != 0 for costs in models)]


def percent(part: int, whole: int) -> str:
    """A share that reads as 0 or 100 only if it is."""
    if not whole or not part:
        return "0%"
    text = f"{100 * part / whole:.1f}%"
    return "100%" if part == whole else {"0.0%": "<0.1%", "100.0%": ">99.9%"}.get(text, text)


class Estimator:
    """Turns formulas into numbers, for ordering and shares only, by giving each symbol a typical value.

    A condition is taken to hold half of the time, so that both of its branches show, and an unknown gives 0.
    A view that uses it prints its `assumptions`.
    """

    def __init__(self, *models: Costs) -> None:
        """The symbols of several models are learnt as they are met, since a comparison has its own."""
        shapes = [shape for costs in models for name in costs.inputs if (shape := costs.tensors[name].shape)]
        leading = [as_symbol(shape[0]) for shape in shapes if len(shape) > 1 and shape[0] is not None]
        self._batch_sizes = {symbol.name for symbol in leading if symbol}
        self._sizes: dict[Symbol, int] = {}
        self._conditions: dict[Symbol, None] = {}
        self._cases: list[Callable[[Dim], Dim]] = []
        self._estimates: dict[Expr, int] = {}
        if len(models) == 1:
            self._learn(symbols_of(models[0].totals.values()))

    def __call__(self, quantity: Quantity) -> int:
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
        """Such as `batch=1, seq=128`, or nothing if no symbol was met."""
        sizes = [f"{symbol.name}={size}" for symbol, size in self._sizes.items()]
        conditions = [f"{symbol.name} true half of the time" for symbol in self._conditions]
        return ", ".join(dict.fromkeys(sizes + conditions))

    def size_of(self, name: str) -> int:
        """A value that the symbol of this name can have."""
        sizes = self._sizes | dict.fromkeys(self._conditions, 1)
        taken = (size for symbol, size in sizes.items() if symbol.name == name)
        return next(taken, self._typical(name))

    def _learn(self, symbols: list[Symbol]) -> None:
        for symbol in symbols:
            if symbol in self._sizes or symbol in self._conditions:
                continue
            if (symbol.low, symbol.high) == (0, 1):
                self._conditions[symbol] = None
            else:
                limit = symbol.high if symbol.limit is None else min(symbol.high, self(symbol.limit))
                self._sizes[symbol] = int(max(symbol.low, min(self._typical(symbol.name), limit)))
            self._cases = [substituter(self._sizes | dict.fromkeys(self._conditions, truth)) for truth in (0, 1)]

    def _typical(self, name: str) -> int:
        by_name = (size for pattern, size in _TYPICAL_BY_NAME if pattern.search(name.lower()))
        return next(by_name, 1 if name in self._batch_sizes else _TYPICAL_SIZE)
