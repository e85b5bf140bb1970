import random

import pytest

from graphkit.errors import GraphkitError
from graphkit.symbolic import FormulaError, Symbol, identifier, parse, variable
from tests.helpers import at


@pytest.mark.parametrize(
    "text", ["2 + 3*n", "-n**2", "2**3**2", "-n//2", "n - n%4 - 1", "max(n, 3, -n)*min(n, 2)", "n*3//2*5"]
)
def test_precedence_is_pythons(text):
    assert parse(text, {"n": 7}.__getitem__) == at(text, n=7)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("n / 2", "write //"),
        ("n +", "ends too early"),
        ("1.5", "cannot read"),
        ("__import__('os')", "cannot read"),
        ("exit(1)", "no function 'exit'"),
        ("n // 0", "divides by zero"),
        ("9**9**9", "exponent"),
        ("((9**64)**64)**64", "bits"),
        ("(" * 500 + "1" + ")" * 500, "nest"),
        ("1+" * 60_000 + "1", "characters"),
    ],
    ids=lambda given: given[:20],
)
def test_bad_formulas_are_refused(text, problem):
    with pytest.raises(FormulaError, match=problem):
        parse(text, {"n": 7}.__getitem__)


def test_a_long_sum_needs_no_recursion():
    assert parse("+".join(["1"] * 20_000), {}.__getitem__) == 20_000


def test_names_become_identifiers():
    names = ["batch", "batch size", "in", "max", "3d", "größe", "?!"]
    assert list(map(identifier, names)) == ["batch", "batch_size", "in_", "max_", "size_3d", "größe", "size"]


def test_fuzzed_text_is_evaluated_right_or_refused():
    rng = random.Random(0)
    tokens = ["n", "n", "2", "17", "0", "+", "-", "*", "//", "%", "**", "(", ")", "min(", ",", "[", "]", "²", "."]
    accepted = 0
    for _ in range(6000):
        text = " ".join(rng.choices(tokens, k=rng.randint(0, 6)))
        try:
            formula = parse(text, lambda name, n=variable(Symbol("n")): n)  # noqa: B008
            expected = at(text, n=5)
        except (GraphkitError, ZeroDivisionError):
            continue
        except (TypeError, SyntaxError):  # Python has no min of one number, and no name like ²
            assert "min(" in text or "²" in text
            continue
        accepted += 1
        assert at(formula, n=5) == expected
    assert accepted > 200
