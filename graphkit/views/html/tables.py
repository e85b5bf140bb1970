"""Tables that hold each distinct value once, so that equal layers add little to the page."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

from graphkit.analysis.cost.result import Amount, TensorInfo
from graphkit.symbolic import Expr
from graphkit.views.escape import printable

T = TypeVar("T", bound=Hashable)

_LARGEST_SAFE = 2**53 - 1  # JavaScript rounds the numbers past this one.


class Table(Generic[T]):
    """The page refers to a value by its place in the table."""

    def __init__(self) -> None:
        self._places: dict[T, int] = {}

    def __len__(self) -> int:
        return len(self._places)

    def __contains__(self, value: T) -> bool:
        return value in self._places

    def place(self, value: T) -> int:
        return self._places.setdefault(value, len(self._places))

    def places(self, values: Iterable[T]) -> list[int]:
        return [self.place(value) for value in values]

    @property
    def values(self) -> list[T]:
        return list(self._places)


class Tables:
    """The amounts, texts and tensor types of one page."""

    def __init__(self) -> None:
        self.amounts: Table[int | Expr | None] = Table()
        self.texts: Table[str] = Table()
        self.types: Table[tuple[str | None, tuple[int, ...] | None]] = Table()

    def amount(self, amount: Amount | None) -> int:
        """A time becomes whole nanoseconds, so that the script computes with integers only."""
        return self.amounts.place(round(amount * 10**9) if isinstance(amount, float) else amount)

    def type(self, tensor: TensorInfo) -> int:
        shape = None if tensor.shape is None else tuple(self.amounts.places(tensor.shape))
        return self.types.place((tensor.dtype, shape))

    def to_dict(self) -> dict[str, object]:
        return {
            "amounts": [lossless(amount) for amount in self.amounts.values],
            "texts": [printable(text) for text in self.texts.values],
            "types": self.types.values,
        }


def lossless(amount: int | Expr | None) -> int | str | None:
    """A formula or a huge number is given as text, which the script parses."""
    return amount if amount is None or (isinstance(amount, int) and abs(amount) <= _LARGEST_SAFE) else str(amount)
