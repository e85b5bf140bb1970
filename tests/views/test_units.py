import pytest

import graphkit
from graphkit.analysis.cost.amounts import parse_amount
from graphkit.analysis.cost.estimates import Estimator
from graphkit.symbolic import Symbol, variable
from graphkit.views.units import human, percent
from tests.cli.costed import two_layers


@pytest.mark.parametrize(
    ("quantity", "metric", "text"),
    [
        (4_089_184_256, "macs", "4.09 G"),
        (25_557_032, "params", "25.6 M"),
        (102_228_128, "weight_bytes", "102 MB"),
        (999, "macs", "999"),
        (1000, "macs", "1.00 k"),
        (999_500, "macs", "1.00 M"),
        (-12_345, "flops", "-12.3 k"),
        (2**63, "macs", "9.22 E"),
        (10**400, "macs", "1.00e+382 E"),
        (0, "state_bytes", "0 B"),
        (None, "macs", "?"),
        (3 * variable(Symbol("n")), "macs", "3*n"),
    ],
)
def test_human(quantity, metric, text):
    assert human(quantity, metric) == text


def test_a_share_is_none_or_all_only_if_it_is():
    assert [percent(part, 10**6) for part in (0, 1, 10**6 - 1, 10**6)] == ["0%", "<0.1%", ">99.9%", "100%"]


def test_estimates_stay_within_bounds():
    estimate = Estimator(graphkit.analyze(two_layers()).costs)
    few = variable(Symbol("few", "data", 0, 7))
    assert estimate(few) == 7
    assert estimate(variable(Symbol("many", low=1000))) == 1000
    assert estimate(variable(Symbol("fewer", "data", limit=few - 2))) == 5
    assert estimate(10 * variable(Symbol("taken", "data", 0, 1))) == 5
    assert estimate.assumptions == "few=7, many=1000, fewer=5, taken true half of the time"


@pytest.mark.parametrize(
    ("text", "amount"),
    [("5G", 5 * 10**9), ("4.09 g", 4_090_000_000), ("1e3", 1000), ("1E", 10**18), ("1,024", 1024), ("2MiB", 2**21)],
)
def test_amounts_are_exact(text, amount):
    assert parse_amount(text, ("b",), "--option", "5G") == amount


@pytest.mark.parametrize("text", ["", "G", "1,5G", "nan", "1e999", "5 apples"])
def test_what_is_no_amount(text):
    with pytest.raises(graphkit.GraphkitError, match="--option takes an amount"):
        parse_amount(text, (), "--option", "5G")
