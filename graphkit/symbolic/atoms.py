"""The factors of a polynomial: symbols, and the operations that no polynomial can express."""

from __future__ import annotations

from itertools import count
from math import inf
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from graphkit.symbolic.expr import Dim

Origin = Literal["input", "data", "unknown"]
Bound = int | float  # a float is an infinity

_serials = count()


class Atom:
    """Atoms are ordered by age, so that no result depends on a hash or an address."""

    __slots__ = ("__weakref__", "high", "length", "low", "serial", "symbols")

    def __init__(self, low: Bound, high: Bound, symbols: frozenset[Symbol], length: int) -> None:
        self.serial = next(_serials)
        self.low = low
        self.high = high
        self.symbols = symbols
        self.length = length


class Symbol(Atom):
    """An integer variable. Two symbols are equal only if they are the same object.

    That keeps what one analysis learns about a symbol from reaching any other.
    """

    __slots__ = ("forced", "is_size", "limit", "name", "node", "origin", "reason")

    def __init__(
        self,
        name: str,
        origin: Origin = "input",
        low: Bound = 0,
        high: Bound = inf,
        *,
        limit: Dim | None = None,
        reason: str = "",
        is_size: bool = True,
    ) -> None:
        super().__init__(low, high, frozenset((self,)), 1)
        self.name = name
        self.origin: Origin = origin
        self.limit = limit  # an upper bound that is itself a formula
        self.reason = reason  # why an unknown size is unknown
        self.is_size = is_size  # False for the element of a tensor, which may be any integer
        self.node: object = None  # the node that brought it into being
        self.forced: int | None = None  # the only value at which the model can run

    def __repr__(self) -> str:
        return self.name


class Quotient(Atom):
    """`numerator // denominator`."""

    __slots__ = ("denominator", "numerator")
    numerator: Dim
    denominator: Dim


class Extreme(Atom):
    """`max(options)` or `min(options)`."""

    __slots__ = ("is_max", "options")
    is_max: bool
    options: tuple[Dim, ...]
