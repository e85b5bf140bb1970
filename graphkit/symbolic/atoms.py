"""The factors of a polynomial: symbols, and the operations that no polynomial can express."""

from __future__ import annotations

import weakref
from fractions import Fraction
from itertools import count
from math import inf
from typing import TYPE_CHECKING, Literal, Self

if TYPE_CHECKING:
    from graphkit.symbolic.expr import Dim

Origin = Literal["input", "data", "unknown"]
Bound = int | float  # a float is an infinity

_serials = count()
_GONE = object()  # stands for a symbol's node once that has been freed


class Atom:
    """Atoms are ordered by age, so that no result depends on a hash or an address."""

    __slots__ = ("__weakref__", "high", "length", "low", "serial", "symbols")

    def __init__(self, low: Bound, high: Bound, symbols: frozenset[Symbol], length: int) -> None:
        self.serial: int | Fraction = next(_serials)
        self.low = low
        self.high = high
        self.symbols = symbols
        self.length = length

    def restore_age(self, serial: int | Fraction) -> None:
        """Give an unpickled atom its former place in the order, without a tie with any atom of this process."""
        global _serials
        unique = next(_serials)
        _serials = count(max(unique, int(serial)) + 1)
        self.serial = int(serial) + Fraction(1, unique + 2)

    def __deepcopy__(self, memo: object) -> Self:
        return self


class Symbol(Atom):
    """An integer variable. Two symbols are equal only if they are the same object.

    That keeps what one analysis learns about a symbol from reaching any other.
    """

    __slots__ = ("_node", "conditions", "forced", "is_size", "limit", "name", "origin", "reason")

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
        self._node: weakref.ref[object] | None = None
        self.forced: int | None = None  # the only value at which the model can run
        self.conditions: tuple[Dim, ...] = ()  # formulas that are zero at the values that the model is made for

    @property
    def node(self) -> object:
        """The node that brought it into being. The reference is weak, so that a formula keeps no graph alive."""
        if self._node is None:
            return None
        node = self._node()
        return _GONE if node is None else node

    @node.setter
    def node(self, node: object) -> None:
        self._node = None if node is None else weakref.ref(node)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[object, ...]:
        """A pickled symbol keeps all but its node."""
        state = {name: getattr(self, name) for name in Symbol.__slots__ if name != "_node"}
        return _restored_symbol, (self.serial, self.low, self.high), (None, state)


def _restored_symbol(serial: int | Fraction, low: Bound, high: Bound) -> Symbol:
    symbol = Symbol("", low=low, high=high)
    symbol.restore_age(serial)
    return symbol


class Quotient(Atom):
    """`numerator // denominator`."""

    __slots__ = ("denominator", "numerator")
    numerator: Dim
    denominator: Dim

    def __reduce__(self) -> tuple[object, ...]:
        from graphkit.symbolic.expr import restored_quotient

        return restored_quotient, (self.serial, self.low, self.high, self.numerator, self.denominator)


class Extreme(Atom):
    """`max(options)` or `min(options)`."""

    __slots__ = ("is_max", "options")
    is_max: bool
    options: tuple[Dim, ...]

    def __reduce__(self) -> tuple[object, ...]:
        from graphkit.symbolic.expr import restored_extreme

        return restored_extreme, (self.serial, self.low, self.high, self.is_max, self.options)
