"""Sizes and counts: plain integers where they are known, exact formulas where they are not."""

from graphkit.symbolic.expr import (
    Dim,
    Expr,
    Origin,
    Symbol,
    as_symbol,
    assume_at_least,
    at_most,
    bounds,
    ceil_div,
    equation_sides,
    maximum,
    minimum,
    substituter,
    symbols_of,
    total,
    variable,
)
from graphkit.symbolic.parse import FormulaError, Syntax, evaluate, identifier, parse, read_syntax
from graphkit.symbolic.ratio import Ratio

__all__ = [
    "Dim",
    "Expr",
    "FormulaError",
    "Origin",
    "Ratio",
    "Symbol",
    "Syntax",
    "as_symbol",
    "assume_at_least",
    "at_most",
    "bounds",
    "ceil_div",
    "equation_sides",
    "evaluate",
    "identifier",
    "maximum",
    "minimum",
    "parse",
    "read_syntax",
    "substituter",
    "symbols_of",
    "total",
    "variable",
]
