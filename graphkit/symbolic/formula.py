"""Formulas as users get them: text that supports integer arithmetic, and that equals the same text from any report."""

import numbers
import operator
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NoReturn, overload

from graphkit.errors import UsageError, no_such
from graphkit.symbolic.conditions import Condition, remaining
from graphkit.symbolic.expr import Dim, Expr, Symbol, variable
from graphkit.symbolic.parse import parse, read_syntax


class NotANumber(UsageError, TypeError, ValueError):
    """A formula was used where only a number will do. Python raises either of the two standard errors for a string."""


def _arithmetic(operation: Callable[[Dim, Dim], Dim], *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: "Formula", other: object) -> Any:
        if isinstance(other, numbers.Integral):
            other = int(other)
        elif isinstance(other, numbers.Number):
            raise _not_a_number(self, f"and combines only with integers, not with {other}")
        elif not isinstance(other, Formula):
            return NotImplemented
        lookup = cache(_symbol)
        a, b = (parse(str(operand), lookup) for operand in ((other, self) if reflected else (self, other)))
        return public(operation(a, b), (*self.conditions, *getattr(other, "conditions", ())))

    return method


def _refusal(consequence: str) -> Callable[..., NoReturn]:
    def method(self: "Formula", *_: object) -> NoReturn:
        raise _not_a_number(self, consequence)

    return method


class Formula(str):
    """A Python expression over a report's symbols, such as `12*batch`."""

    conditions: tuple[Condition, ...] = ()  # on the sizes for which it holds
    __array_ufunc__ = None  # so that NumPy leaves `np.int64(2) * formula` to the methods below

    def at(self, **sizes: int) -> "int | Formula":
        """Its value at these sizes. With some left open, that is a formula again."""
        names, lookup = read_syntax(self).names(), cache(_symbol)
        if sizes and sizes.keys().isdisjoint(names):
            raise no_such("size", next(iter(sizes)), names)

        def size(name: str) -> Dim:
            return operator.index(sizes[name]) if name in sizes else lookup(name)

        return public(parse(self, size), remaining(self.conditions, size))

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, reflected=True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, reflected=True)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv), _arithmetic(operator.floordiv, reflected=True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, reflected=True)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> "int | Formula":
        return public(abs(parse(self, cache(_symbol))), self.conditions)

    def __pow__(self, exponent: object) -> "int | Formula":
        if not isinstance(exponent, numbers.Integral) or int(exponent) < 0:
            raise _not_a_number(self, f"and cannot be raised to the power {exponent}")
        return public(parse(self, cache(_symbol)) ** int(exponent), self.conditions)

    __lt__ = __le__ = __gt__ = __ge__ = _refusal("and has no order")
    __truediv__ = __rtruediv__ = _refusal("and has only the integer division //")
    __rpow__ = _refusal("and cannot be an exponent")
    __float__ = __int__ = __round__ = __trunc__ = _refusal("not a number")

    def __format__(self, spec: str) -> str:
        try:
            return format(str(self), spec)
        except ValueError:
            raise _not_a_number(self, f"and cannot take the number format {spec!r}") from None


def _not_a_number(formula: Formula, consequence: str) -> NotANumber:
    sizes = ", ".join(f"{name}=..." for name in sorted(set(read_syntax(formula).names())))
    return NotANumber(
        f"{formula} is a formula, {consequence}",
        hint=f"For a number, use .at({sizes}), or give the sizes to analyze with dims=",
    )


@overload
def public(amount: Dim, conditions: Iterable[Condition] = ()) -> int | Formula: ...
@overload
def public(amount: Dim | float | None, conditions: Iterable[Condition] = ()) -> int | float | Formula | None: ...
def public(amount: Dim | float | None, conditions: Iterable[Condition] = ()) -> int | float | Formula | None:
    """The amount as users get it: an internal expression becomes a Formula, and all else stays as it is."""
    if not isinstance(amount, Expr):
        return amount
    formula = Formula(amount)
    formula.conditions = tuple(dict.fromkeys(conditions))
    return formula


def _symbol(name: str) -> Dim:
    return variable(Symbol(name))
