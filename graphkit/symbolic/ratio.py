"""Fractions of formulas, for the shape arithmetic that exporters do in floating point."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from math import isfinite

from graphkit.errors import Unknown
from graphkit.symbolic.expr import Dim, Expr, ceil_div

_FLOAT32_PRECISION = 2.0**-24


@dataclass(frozen=True, slots=True)
class Ratio:
    numerator: Dim
    denominator: Dim = 1

    @staticmethod
    def of(number: Ratio | Dim | float) -> Ratio:
        """A float stands for the simple fraction that it was rounded from, if there is one."""
        if isinstance(number, Ratio):
            return number
        if isinstance(number, int | Expr):
            return Ratio(number)
        if not isfinite(number):
            raise Unknown(f"{number} is no size")
        simple = Fraction(number).limit_denominator(4096)
        is_close = abs(simple - number) <= abs(number) * _FLOAT32_PRECISION
        return Ratio(*(simple if is_close else number).as_integer_ratio())

    def __add__(self, other: Ratio) -> Ratio:
        numerator = self.numerator * other.denominator + other.numerator * self.denominator
        return Ratio(numerator, self.denominator * other.denominator)

    def __neg__(self) -> Ratio:
        return Ratio(-self.numerator, self.denominator)

    def __sub__(self, other: Ratio) -> Ratio:
        return self + -other

    def __mul__(self, other: Ratio) -> Ratio:
        return Ratio(self.numerator * other.numerator, self.denominator * other.denominator)

    def __truediv__(self, other: Ratio) -> Ratio:
        return self * Ratio(other.denominator, other.numerator)

    def floor(self) -> Dim:
        return self.numerator // self.denominator

    def ceil(self) -> Dim:
        return ceil_div(self.numerator, self.denominator)
