"""The algebra, held against Python's integers."""

import operator
import random

import pytest

from graphkit.errors import Unknown
from graphkit.symbolic import (
    Expr,
    Symbol,
    assume_at_least,
    at_most,
    bounds,
    ceil_div,
    maximum,
    minimum,
    parse,
    substituter,
    variable,
)
from tests.helpers import at

RANGES = {"a": (0, 40), "b": (1, 300), "c": (-9, 9), "t": (0, 1)}
OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (operator.floordiv, operator.floordiv),
    (operator.mod, operator.mod),
    (minimum, min),
    (maximum, max),
    (ceil_div, lambda a, b: -(-a // b)),
]


def random_formula(rng, symbols, points, depth):
    """A formula, and its value at each point by integer arithmetic."""
    if depth == 0 or rng.random() < 0.15:
        if rng.random() < 0.4:
            number = rng.choice([-3, -1, 0, 1, 2, 2, 3, 4, 7, 16])
            return number, [number] * len(points)
        name = rng.choice(list(symbols))
        return variable(symbols[name]), [point[name] for point in points]
    (left, lefts), (right, rights) = (random_formula(rng, symbols, points, depth - 1) for _ in range(2))
    on_formulas, on_integers = rng.choice(OPERATIONS)
    try:
        values = list(map(on_integers, lefts, rights))
    except ZeroDivisionError:
        return left, lefts
    return on_formulas(left, right), values


@pytest.mark.parametrize("seed", range(8))
def test_formulas_agree_with_integers(seed):
    rng = random.Random(seed)
    proofs = 0
    for _ in range(100):
        symbols = {name: Symbol(name, "input", *span) for name, span in RANGES.items()}
        points = [{n: rng.choice([*span, rng.randint(*span)]) for n, span in RANGES.items()} for _ in range(12)]
        (formula, values), (other, others) = (random_formula(rng, symbols, points, depth) for depth in (4, 2))
        assert [at(formula, **point) for point in points] == values
        assert [parse(str(formula), point.__getitem__) for point in points] == values
        assert substituter({symbols[name]: size for name, size in points[0].items()})(formula) == values[0]
        low, high = bounds(formula)
        assert low <= min(values) and max(values) <= high
        if at_most(formula, other):
            proofs += isinstance(formula - other, Expr)
            assert all(map(operator.le, values, others))
    assert proofs


def test_equal_formulas_are_one_object():
    h, w = variable(Symbol("h")), variable(Symbol("w"))
    assert (h + 1) * (w - 1) is h * w + w - h - 1
    assert h // 2 // 2 is h // 4
    assert ((h - 1) // 2 + 1 - 1) // 2 + 1 is (h + 3) // 4
    assert (12 * h * w + 4 * h) // (2 * h) is 6 * w + 2
    assert maximum(h, minimum(h, 512)) is h
    assert h - h == 0 and type(h - h) is int


def test_a_deep_network_has_a_short_formula():
    size = variable(Symbol("h"))
    for _ in range(40):
        size = (size + 2 - 3) // 2 + 1
    assert str(size) == f"(h + {2**40 - 1})//{2**40}"


def test_what_is_learned_of_a_symbol_stays_with_it():
    first, second = variable(Symbol("n")), variable(Symbol("n"))
    assume_at_least(first // 2 - 3, 0)
    assert bounds(first)[0] == 6
    assert bounds(second)[0] == 0


def test_a_comparison_that_cannot_be_proved_is_unknown():
    n = variable(Symbol("n", low=1))
    assert n + 1 > 1
    with pytest.raises(Unknown):
        _ = n > 5


def test_a_formula_that_would_explode_is_refused():
    formula = 1
    with pytest.raises(Unknown, match="give input shapes"):
        for index in range(40):
            formula *= variable(Symbol(f"s{index}")) + 1
