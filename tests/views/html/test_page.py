"""The HTML report, read as a file."""

import json
import re

import onnx
import pytest
from typer.testing import CliRunner

import graphkit
from graphkit.cli import app
from graphkit.views.framing import Framing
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


@needs_dot
def test_only_equal_modules_are_a_run_and_each_shows_them_all():
    steps = [step for n, matmuls in enumerate([1, 2, 2, 2, 1]) for step in block(f"layer{n}", matmuls, 1)]
    costs = costs_of(chain(steps))
    assert list(data_in(to_html(costs))["heatMaps"]["series"].values()) == ["layer1-3"]
    assert data_in(to_html(costs, Framing(each=True)))["heatMaps"]["series"] == {}


def test_modules_are_in_running_order_wherever_their_constants_and_shapes_are():
    model = chain([("/a/MatMul", "MatMul"), ("/b/MatMul", "MatMul")])
    model.graph.node[1].input[1] = "copy"
    model.graph.node.insert(0, onnx.helper.make_node("Identity", ["w"], ["copy"], name="/b/Identity"))
    model.graph.node.insert(0, onnx.helper.make_node("Shape", ["t0"], ["sizes"], name="/b/Shape"))
    data = data_in(to_html(costs_of(model)))
    assert [data["texts"][place] for place in data["branches"]["module"]] == ["", "a", "b"]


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


@pytest.mark.parametrize(("rows", "has_plan"), [(1, True), ("batch", False)])
def test_a_pipeline_and_a_saved_graph_add_the_plan_too(tmp_path, rows, has_plan):
    model, run, saved = (tmp_path / name for name in ("m.onnx", "run.html", "saved.html"))
    onnx.save(chain(block("a", 2), rows), model)
    assert CliRunner().invoke(app, ["run", "simplify", str(model), "-o", str(run)]).exit_code == 0
    graphkit.save(graphkit.load(model), saved)
    assert [data_in(page.read_text("utf-8"))["plan"] is not None for page in (run, saved)] == [has_plan] * 2
