import sys
from html.parser import HTMLParser

import pytest

import graphkit
from graphkit.ir import ModuleTable
from graphkit.views.text.summary import summarize
from graphkit.views.text.table import totals_side_by_side
from graphkit.views.text.terminal import Terminal
from tests.cli.costed import AWKWARD_NAMES, awkward, cells, flowed, two_layers, with_unknown
from tests.helpers import parsed, random


def side_by_side(before, after):
    text = totals_side_by_side({"as read": graphkit.analyze(before).costs, "as written": graphkit.analyze(after).costs})
    assert max(map(len, text.splitlines())) <= 80
    return text


def test_stages_stand_side_by_side():
    text = side_by_side(two_layers(100), two_layers(100, 16))
    assert cells(text, "MACs") == ["MACs", "5.60 k", "5,600", "11.2 k", "11,200"]
    assert cells(text, "Status") == ["Status", "exact", "exact"]


def test_stages_with_wide_formulas_stand_beneath_each_other():
    size = "a_batch_size_with_a_long_name"
    text = flowed(side_by_side(two_layers(size), two_layers(size, 16)))
    assert f"MACs as read ≈56 56*{size} as written ≈112 112*{size}" in text


def test_stages_with_many_long_formulas_are_only_rounded():
    steps = " ".join(f"found{n} = NonZero(x{n}) y{n} = Neg(found{n})" for n in range(12))
    inputs, outputs = (", ".join(f"{kind}{n}" for n in range(12)) for kind in ("float[500] x", "y"))
    model = parsed(f"g ({inputs}) => ({outputs}) {{ {steps} }}")
    text = side_by_side(model, model)
    assert len(text.splitlines()) <= 15 and cells(text, "Status") == ["Status", "symbolic", "symbolic"]
    assert "and 8 more" in flowed(text) and "inputs=FILE.npz" in flowed(text)


def test_an_incomplete_stage_is_explained():
    text = side_by_side(two_layers(), with_unknown())
    assert cells(text, "MACs")[3] == "at least 24"
    assert "as written is incomplete" in text and "'mix'" in text


def test_the_overview_opens_wrappers_and_sums_what_it_leaves_out():
    names = [a + b for a in "abcdefghij" for b in "abcdefghij"]  # Numbered layers would share a row.
    steps = " ".join(f'["/model/layers.{names[n]}/fc/MatMul"] t{n + 1} = MatMul(t{n}, w)' for n in range(100))
    text = str(graphkit.analyze(parsed(f"g (float[1,2] t0) => (float[1,2] t100) {{ {steps} }}", w=random(2, 2))))
    shown = text.count("model.layers.")
    assert 5 < shown < 20 and ".fc" not in text
    assert cells(text, f"({100 - shown} more)")[1] == str(4 * (100 - shown))


def test_a_container_that_is_never_called_sums_its_children():
    costs = graphkit.analyze(two_layers()).costs
    for node in costs.nodes:
        node.scopes = (node.module,)
    costs.modules = ModuleTable(module_params={"": 66, "enc": 32, "enc.fc": 32, "head": 27, "unused": 7})
    text = Terminal().render(summarize(costs))
    assert cells(text, "enc ")[1:4] == ["64", "144", "32"]
    assert cells(text, "unused")[1:4] == ["0", "0", "7"]


@pytest.mark.parametrize(("no_color", "is_coloured"), [("", True), ("1", False)])
def test_colour_on_a_terminal(monkeypatch, no_color, is_coloured):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_color)
    text = Terminal.of_stdout().render(summarize(graphkit.analyze(two_layers()).costs))
    assert ("\x1b[" in text) == is_coloured


def test_names_stay_text_in_a_notebook():
    parser, tags, texts = HTMLParser(), [], []
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.handle_endtag, parser.handle_data = tags.append, texts.append
    parser.feed(graphkit.analyze(awkward())._repr_html_())
    assert "table" in tags and "script" not in tags
    assert {*AWKWARD_NAMES[:5], "224"} <= set(texts)
