"""A row in the table and one call must be all that a new metric needs."""

import csv
import json
import re

import networkx as nx
import pytest

import graphkit
from graphkit.analysis.cost.budget import Budget
from graphkit.analysis.cost.comparison import compare
from graphkit.analysis.cost.metrics import METRICS, WHOLE_MODEL, Metric
from graphkit.formats.onnx.metadata import annotate
from graphkit.views.data.csv import to_csv
from graphkit.views.data.diff import diff_to_dict
from graphkit.views.files import render
from graphkit.views.framing import Framing
from graphkit.views.gates import budget_gate
from graphkit.views.text.diff import diff_blocks
from graphkit.views.text.explain import explain
from graphkit.views.text.rows import Selection
from graphkit.views.text.terminal import Terminal
from tests.cli.costed import cells, invoke, two_layers, with_unknown

ROWS = [
    Metric("spill_bytes", "Spilled", "bytes", added_by="--spill"),
    Metric("wait", "Wait", "seconds", added_by="--stopwatch", aliases=("delay",), is_measured=True),
    Metric("pool_bytes", "Pool", "bytes", WHOLE_MODEL, added_by="--pool"),
]


@pytest.fixture(autouse=True)
def rows(monkeypatch):
    for row in ROWS:
        monkeypatch.setitem(METRICS, row.name, row)


def extended(scale=1, model=None):
    costs = graphkit.analyze(model or two_layers()).costs
    per_node = {"spill_bytes": {"/enc/fc/MatMul": 3000 * scale, "/head/Gemm": 1}, "wait": [0.25 * scale, 0.125, 1.0]}
    return costs.with_metrics(totals={"pool_bytes": 512}, per_node=per_node)


def test_a_report_answers_for_them():
    report = graphkit.Report(extended())
    assert [report.total(metric=row.name) for row in ROWS] == [3001, 1.375, 512]
    assert report.total("enc", "delay") == 0.375
    assert report.by_operator(metric="spill_bytes") == {"MatMul": 3000, "Gemm": 1}
    assert report.by_module("wait")["head"] == 1.0
    with pytest.raises(graphkit.GraphkitError, match="whole model"):
        report.total("enc", "pool_bytes")


def test_tables_show_them():
    costs = extended()
    text = str(graphkit.Report(costs))
    assert cells(text, "Wait") == ["Wait (measured)", "1.38 s", "1.375 s"]
    assert cells(text, "Pool") == ["Pool", "512 B", "512"]
    assert cells(text, "MatMul")[5:7] == ["3.00 kB", "250 ms"]
    assert "| 3.00 kB | 250 ms |" in render(costs, ".md")
    explained = Terminal().render(explain(costs, costs.nodes[0]))
    assert cells(explained, "Spilled")[2] == "3,000 bytes" and cells(explained, "Wait")[2] == "0.25 s"


def test_json_and_csv_have_them():
    costs = extended()
    report = json.loads(render(costs, ".json"))
    assert report["measured"] == ["wait"] and report["totals"]["pool_bytes"] == 512
    assert [node["wait"] for node in report["nodes"]] == [0.25, 0.125, 1.0]
    assert report["by_op"]["Gemm"]["spill_bytes"] == 1 and report["by_module"]["enc"]["wait"] == 0.375
    assert [row["spill_bytes"] for row in csv.DictReader(render(costs, ".csv").splitlines())] == ["3000", "0", "1"]
    assert next(csv.DictReader(to_csv(costs, Selection("module")).splitlines()))["wait"] == "1.375"


def test_graphs_have_them():
    costs = extended()
    assert graphkit.Report(costs).to_networkx().nodes["/head/Gemm"]["spill_bytes"] == 1
    assert nx.parse_graphml(render(costs, ".graphml")).nodes["/enc/fc/MatMul"]["wait"] == 0.25


def test_drawings_take_them():
    costs = extended()
    drawing = render(costs, ".dot", Framing("delay"))
    assert "1.38 s measured wait" in drawing and "250 ms" in drawing
    page = json.loads(re.search(r'id="data">(.*)</script>', render(costs, ".html", Framing("delay")))[1])
    assert page["start"]["metric"] == "wait" and page["metrics"]["spill_bytes"]["unit"] == "bytes"
    values = {name: [page["amounts"][place] for place in each["amounts"]] for name, each in page["metrics"].items()}
    assert values["wait"] == [250_000_000, 125_000_000, 10**9] and values["spill_bytes"] == [3000, 0, 1]


def test_a_diff_compares_those_that_both_sides_have():
    comparison = compare(extended(), extended(2))
    assert diff_to_dict(comparison)["by_module"]["enc"]["wait"] == {"a": 0.375, "b": 0.625, "change": 0.25}
    assert cells(Terminal().render(diff_blocks(comparison)), "MatMul")[-2:] == ["+3.00 kB", "+250 ms"]
    one_sided = compare(extended(), graphkit.analyze(two_layers()).costs)
    assert "wait" not in one_sided.totals and "only A has them" in Terminal().render(diff_blocks(one_sided))


@pytest.mark.parametrize(
    ("budget", "words"),
    [
        ("delay=1375ms", "holds"),
        ("wait=1.25", "0.125 s over"),
        ("pool_bytes=511B", "1 over"),
        ("spill_bytes=4kB", "holds"),
    ],
)
def test_budgets_take_them(budget, words):
    assert words in budget_gate(Budget.parse(budget).check(extended())).message


def test_formulas_and_unknowns():
    costs = graphkit.analyze(two_layers("n")).costs
    report = graphkit.Report(costs.with_metrics(per_node={"spill_bytes": [costs.nodes[0].macs, None, 5]}))
    assert report.total(metric="spill_bytes") == "32*n + 5"
    assert cells(str(report), "Spilled")[1].startswith("at least") and cells(str(report), "Sigmoid")[5] == "?"
    assert not Budget.parse("spill_bytes=1E").check(report.costs).holds


def test_a_measured_total_is_whole_even_if_the_count_is_not():
    costs = graphkit.analyze(with_unknown()).costs.with_metrics(per_node={"wait": {"mix": 0.5}})
    assert Budget.parse("wait=1s").check(costs).holds and cells(str(graphkit.Report(costs)), "Wait")[1] == "500 ms"


def test_metadata_has_a_measured_metric_only_on_request():
    graph = graphkit.load(two_layers())
    annotate(graph, extended())
    assert graph.nodes[0].metadata["graphkit.spill_bytes"] == "3000"
    assert graph.model.metadata["graphkit.pool_bytes"] == "512"
    assert "graphkit.wait" not in {**graph.model.metadata, **graph.nodes[0].metadata}
    annotate(graph, extended(), with_measured=True)
    assert (graph.model.metadata["graphkit.wait"], graph.nodes[0].metadata["graphkit.wait"]) == ("1.375", "0.25")


def test_an_absent_metric_names_the_option_that_adds_it():
    report = graphkit.analyze(two_layers())
    for ask in (
        lambda: report.total(metric="wait"),
        lambda: report.by_module("wait"),
        lambda: render(report.costs, ".html", Framing("delay")),
        lambda: Budget.parse("wait=1s").check(report.costs),
    ):
        with pytest.raises(graphkit.GraphkitError) as caught:
            ask()
        assert caught.value.hint == "Add --stopwatch"
    assert "Wait" not in str(report) and "measured" not in report.to_dict()


@pytest.mark.parametrize(
    "wrong",
    [
        {"totals": {"macs": 1}},
        {"totals": {"wait": 1.0}},
        {"per_node": {"wait": [1.0]}},
        {"per_node": {"wait": {"x": 1}}},
    ],
)
def test_values_that_do_not_fit_are_refused(wrong):
    with pytest.raises(graphkit.GraphkitError):
        graphkit.analyze(two_layers()).costs.with_metrics(**wrong)


def test_part_of_a_name_is_completed_in_the_error_but_not_accepted(tmp_path):
    result = invoke(tmp_path, "cost", two_layers(), "--budget", "peak=1GB")
    assert result.exit_code == 2 and "Did you mean 'peak_activation_bytes'?" in result.stderr
