"""Formulas as Python expressions."""

from __future__ import annotations

from collections import Counter
from functools import reduce
from operator import and_
from typing import TYPE_CHECKING

from graphkit.symbolic.atoms import Atom, Extreme, Quotient, Symbol

if TYPE_CHECKING:
    from graphkit.symbolic.expr import Expr

_FACTOR_FROM = 80  # characters; a shorter formula reads best as a plain sum

Term = tuple[list[str], int]


def format_expr(expr: Expr) -> str:
    if len(expr.terms) == 1:  # A lone symbol is the commonest formula, as in the options of a long `max`.
        ((monomial, k),) = expr.terms.items()
        if k == 1 and len(monomial) == 1 and isinstance(monomial[0], Symbol):
            return monomial[0].name
    terms = [([_factor(atom) for atom in monomial], k) for monomial, k in expr.terms.items()]
    terms.sort(key=lambda term: (term[1] < 0, not term[0], len(term[0]), sorted(term[0])))
    plain = _sum(terms)
    text = plain if len(plain) < _FACTOR_FROM else min(plain, _factored(terms), key=len)
    is_lone_quotient = len(terms) == 1 and terms[0][0] == [text] and text.startswith("(")
    return text[1:-1] if is_lone_quotient else text


def _factor(atom: Atom) -> str:
    if isinstance(atom, Symbol):
        return atom.name
    if isinstance(atom, Extreme):
        return f"{'max' if atom.is_max else 'min'}({', '.join(sorted(map(str, atom.options)))})"
    assert isinstance(atom, Quotient)
    top, bottom = (text if text.isidentifier() or text.isdigit() else f"({text})" for text in _sides(atom))
    return f"({top}//{bottom})"


def _sides(quotient: Quotient) -> tuple[str, str]:
    return str(quotient.numerator), str(quotient.denominator)


def _sum(terms: list[Term]) -> str:
    text = "".join(f" {'-' if k < 0 else '+'} {_product(factors, abs(k))}" for factors, k in terms)
    return text[3:] if text[1] == "+" else f"-{text[3:]}"


def _product(factors: list[str], coefficient: int) -> str:
    powers = sorted(Counter(factors).items(), key=lambda power: (not power[0].isidentifier(), power[0]))
    parts = [factor if power == 1 else f"{factor}**{power}" for factor, power in powers]
    return "*".join(parts if parts and coefficient == 1 else [str(coefficient), *parts])


def _factored(terms: list[Term], depth: int = 4) -> str:
    """Pull out the factor that saves most text, again and again."""
    groups: list[Term] = []
    while depth and len(groups) < 64:
        uses = Counter(factor for factors, _ in terms for factor in dict.fromkeys(factors))
        best = max(uses, key=lambda factor: (uses[factor] - 1) * (len(factor) + 1), default="")
        if uses[best] < 2:
            break
        inside = [(factors.copy(), k) for factors, k in terms if best in factors]
        shared = list(reduce(and_, (Counter(factors) for factors, _ in inside)).elements())
        for factors, _ in inside:
            for factor in shared:
                factors.remove(factor)
        groups.append(([f"{_product(shared, 1)}*({_factored(inside, depth - 1)})"], 1))
        terms = [term for term in terms if best not in term[0]]
    return _sum(groups + terms)
