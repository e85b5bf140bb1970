"""Formulas as users get them: text that also adds up, and that equals the same text from another report."""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any, NoReturn

from graphkit.errors import no_such
from graphkit.symbolic.expr import Dim, Symbol, variable
from graphkit.symbolic.parse import parse, read_syntax


def _arithmetic(operation: Callable[[Dim, Dim], Dim], *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: "Formula", other: object) -> Any:
        if not isinstance(other, int | Formula):
            return NotImplemented
        lookup = cache(_symbol)
        a, b = (parse(str(operand), lookup) for operand in ((other, self) if reflected else (self, other)))
        return public(operation(a, b))

    return method


class Formula(str):
    """A Python expression over a report's symbols, such as `12*batch`."""

    __slots__ = ()

    def at(self, **sizes: int) -> "int | Formula":
        """Its value at these sizes. With some left open, that is a formula again."""
        names, lookup = read_syntax(self).names(), cache(_symbol)
        if sizes and sizes.keys().isdisjoint(names):
            raise no_such("size", next(iter(sizes)), names)
        return public(parse(self, lambda name: operator.index(sizes[name]) if name in sizes else lookup(name)))

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, reflected=True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, reflected=True)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __floordiv__ = _arithmetic(operator.floordiv)

    def __lt__(self, other: object) -> NoReturn:
        raise TypeError(f"{self} is a formula, which has no order; give its sizes with dims= or .at()")

    __le__ = __gt__ = __ge__ = __lt__


def public(dim: Dim) -> int | Formula:
    return dim if isinstance(dim, int) else Formula(dim)


def _symbol(name: str) -> Dim:
    return variable(Symbol(name))
