"""Quantities for people: rounded, or in full, with their units."""

from __future__ import annotations

from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction

from graphkit.analysis.cost.metrics import METRICS, Metric
from graphkit.analysis.cost.result import Amount, Costs
from graphkit.symbolic import Expr

PREFIXES = ("", "k", "M", "G", "T", "P", "E")  # powers of 1000, for bytes too

_THREE_DIGITS = Context(prec=3, rounding=ROUND_HALF_UP)


def human(amount: Amount | None, metric: str = "macs") -> str:
    """Three digits with the metric's unit: `4.09 G`, `102 MB` or `1.50 ms`. A formula stays whole; unknown is `?`."""
    if amount is None or isinstance(amount, Expr):
        return "?" if amount is None else str(amount)
    if isinstance(amount, float) or METRICS[metric].unit == "seconds":
        return duration(Fraction(amount))
    unit = "B" if is_bytes(metric) else ""
    if abs(amount) < 1000:
        return f"{amount} {unit}".rstrip()
    return scaled(amount, unit)


def duration(seconds: Fraction) -> str:
    return scaled(seconds * 10**9, "s", ("n", "u", "m", "")) if seconds else "0"


def scaled(number: int | Fraction, unit: str, prefixes: tuple[str, ...] = PREFIXES) -> str:
    """Three digits, and the prefix that keeps them below 1000."""
    rounded = _THREE_DIGITS.divide(Decimal(number.numerator), Decimal(number.denominator))
    step = max(rounded.adjusted() // 3, 0)
    if step >= len(prefixes):
        return f"{rounded.scaleb(3 - 3 * len(prefixes)):.2e} {prefixes[-1]}{unit}".rstrip()
    digits = rounded.scaleb(-3 * step)
    return f"{digits:.{max(2 - digits.adjusted(), 0)}f} {prefixes[step]}{unit}".rstrip()


def exact(amount: Amount | None) -> str:
    """Every digit in groups of three, or the formula. A time is given to the nanosecond."""
    if isinstance(amount, float):
        return f"{amount:,.9f}".rstrip("0").removesuffix(".") + " s"
    return f"{amount:,}" if isinstance(amount, int) else human(amount)


def plain(amount: Amount | None) -> int | float | str | None:
    """A formula becomes text; numbers and unknowns stay as they are."""
    return str(amount) if isinstance(amount, Expr) else amount


def at_least(is_lower_bound: bool) -> str:
    """The words that go before a figure if it is a lower bound."""
    return "at least " if is_lower_bound else ""


def is_bytes(metric: str) -> bool:
    return METRICS[metric].unit == "bytes"


def shown_totals(*models: Costs) -> list[Metric]:
    """The totals that all of these models have, without those that say nothing when they are zero."""
    return [
        metric
        for metric in models[0].metrics("totals")
        if all(metric.name in costs.totals for costs in models)
        and not (metric.is_hidden_if_zero and all(costs.totals[metric.name] == 0 for costs in models))
    ]


def percent(part: int, whole: int) -> str:
    """A share, which is never rounded to 0% or to 100%."""
    if not whole or not part:
        return "0%"
    text = f"{100 * part / whole:.1f}%"
    return "100%" if part == whole else {"0.0%": "<0.1%", "100.0%": ">99.9%"}.get(text, text)
