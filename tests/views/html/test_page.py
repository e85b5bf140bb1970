"""The HTML report, read as a file."""

import json
import re

import onnx
import pytest
from typer.testing import CliRunner

from graphkit.cli import app
from graphkit.views.html.page import to_html
from tests.helpers import parsed
from tests.views.drawn import block, chain, costs_of, needs_dot


def data_in(page):
    return json.loads(re.search(r'id="data">(.*)</script>', page)[1])


def test_it_asks_for_nothing_and_runs_no_text_as_code():
    page = to_html(costs_of(chain(block("a", 2))))
    assert "default-src 'none'" in page
    assert not re.search(r"https?:|\b(src|href)=|url\(|@import|fetch\(|eval\b|\bFunction\b|innerHTML", page)


def test_totals_can_be_read_without_the_script():
    rows = 2**53 + 1
    assert f">{64 * rows:,}<" in to_html(costs_of(chain([("fc", "MatMul")], rows=rows)))
    assert ">64*batch<" in to_html(costs_of(chain([("fc", "MatMul")], rows="batch")))


@needs_dot
def test_equal_modules_share_one_heat_map():
    def count_maps(layers):
        steps = [step for n in range(layers) for step in block(f"layer{n}", 3, 2)]
        return len(data_in(to_html(costs_of(chain(steps))))["heatMaps"]["maps"])

    assert count_maps(20) == count_maps(3) == 3  # the model, a layer, and a module of one node


def test_a_name_keeps_as_much_as_tells_it_from_its_neighbours():
    paths = ["/a/act/Relu", "/a/act_1/Relu", "/a/fc/MatMul"]
    costs = costs_of(chain([(path, path.rpartition("/")[2]) for path in paths]))
    for node in costs.nodes:
        node.module = "a"
    data = data_in(to_html(costs))
    assert [data["texts"][place] for place in data["nodes"]["ending"]] == ["act/Relu", "act_1/Relu", "MatMul"]


@pytest.mark.parametrize(
    ("model", "options", "has_plan"),
    [
        (chain(block("a", 2)), [], True),
        (chain(block("a", 2), rows="batch"), [], False),
        (chain(block("a", 2), rows="batch"), ["--dim", "batch=2"], True),
        (chain([("x", "acme.Mystery"), ("y", "Relu")]), [], False),
        (parsed("g (string[2] x) => (string[2] y) { y = Identity(x) }"), [], False),
    ],
)
def test_draw_adds_the_plan_where_there_can_be_one(tmp_path, model, options, has_plan):
    onnx.save(model, tmp_path / "m.onnx")
    result = CliRunner().invoke(app, ["draw", str(tmp_path / "m.onnx"), "-o", str(tmp_path / "m.html"), *options])
    assert result.exit_code == 0
    assert (data_in((tmp_path / "m.html").read_text("utf-8"))["plan"] is not None) == has_plan
