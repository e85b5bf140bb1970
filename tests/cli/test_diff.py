import csv
import io
import json

import pytest

from tests.cli.costed import awkward, cells, flowed, invoke, two_layers, with_bodies, with_unknown
from tests.helpers import at


@pytest.fixture
def diff(tmp_path):
    return lambda *arguments: invoke(tmp_path, "diff", *arguments)


def as_json(diff, *arguments):
    return json.loads(diff(*arguments, "--format", "json").stdout)


def test_in_total_by_operator_and_by_module(diff):
    text = diff(two_layers(), two_layers(hidden=16)).stdout
    assert cells(text, "MACs") == ["MACs", "112", "224", "+112", "+100.0%"]
    assert cells(text, "Gemm") == ["Gemm", "1 -> 1", "+48", "+96", "+24"]
    assert cells(text, "enc.fc") == ["enc.fc", "+64", "+128", "+32"]
    assert "enc.fc" not in diff(two_layers(), two_layers(hidden=16), "--depth", 1).stdout


def test_the_other_formats(diff):
    models = two_layers(hidden=16), two_layers()
    assert as_json(diff, *models)["by_module"]["head"]["macs"] == {"a": 96, "b": 48, "change": -48}
    rows = list(csv.reader(io.StringIO(diff(*models, "--format", "csv").stdout)))
    assert ["total", "", "macs", "224", "112", "-112"] in rows
    assert "| MACs | 224 | 112 | -112 | -50.0% |" in diff(*models, "--format", "markdown").stdout


def test_symbols_of_one_name_cancel(diff):
    assert "The totals are the same" in diff(two_layers("N"), two_layers("N")).stdout
    assert as_json(diff, two_layers("N"), two_layers("N", 16))["totals"]["macs"]["change"] == "56*N"
    assert at(as_json(diff, two_layers("N"), two_layers("M"))["totals"]["macs"]["change"], N=2, M=5) == 56 * 3


def test_a_negative_formula_is_text_in_csv(diff):
    rows = list(csv.reader(io.StringIO(diff(two_layers("N", 16), two_layers("N"), "--format", "csv").stdout)))
    assert rows[1][-1] == "(-56*N)"


def test_an_incomplete_side_bounds_the_change(diff):
    assert cells(diff(two_layers(), with_unknown()).stdout, "MACs")[2:] == ["at least 24", "≥ -88"]
    assert cells(diff(with_unknown(), two_layers()).stdout, "MACs")[-1] == "≤ +88"
    both = diff(with_unknown(), with_unknown(), "--strict")
    assert cells(both.stdout, "MACs")[-1] == "?"
    assert "the same" not in both.stdout and "is not a known operator" in flowed(both.stdout)
    assert both.exit_code == 3
    assert as_json(diff, two_layers(), with_unknown())["totals"]["macs"] == {"a": 112, "b": 24, "change": None}


def test_an_option_may_name_what_only_one_side_has(diff):
    macs = as_json(diff, two_layers("N"), two_layers("M"), "--dim", "N=1", "--dim", "M=3")["totals"]["macs"]
    assert macs == {"a": 56, "b": 168, "change": 112}
    macs = as_json(diff, awkward(), with_bodies(), "--shape", "t0=4x4", "--value", "cached=true")["totals"]["macs"]
    assert (macs["a"], macs["b"]) == (7 * 64, 160)


@pytest.mark.parametrize("option", ["--dim=typo=1", "--shape=typo=2x4"])
def test_but_not_what_neither_has(diff, option):
    result = diff(two_layers("N"), two_layers("N"), option)
    assert result.exit_code == 2
    assert "'typo'" in result.stderr


def test_a_batch_size_of_the_second_model_alone_is_estimated_as_one(tmp_path):
    assert "estimates, for N=1." in invoke(tmp_path, "diff", two_layers(), two_layers("N")).stdout


def test_the_operators_beyond_the_top_are_summed(tmp_path):
    text = invoke(tmp_path, "diff", two_layers(hidden=8), two_layers(hidden=9), "--top", 1).stdout
    assert cells(text, "(2 more)") == ["(2 more)", "2 -> 2", "+6", "+14", "+3"]


def test_modules_do_not_vanish_because_their_names_did(tmp_path):
    nameless = two_layers()
    for node in nameless.graph.node:
        node.name = ""
    text = invoke(tmp_path, "diff", two_layers(), nameless).stdout
    assert "Nothing in B names a module" in text and "enc.fc" not in text
