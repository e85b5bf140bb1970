"""What decides the exit status in CI, and tables of several models."""

import csv
import json
import pickle
import shutil
from pathlib import Path

import onnx
import pytest
from typer.testing import CliRunner

import graphkit
from graphkit.cli import app
from graphkit.views.escape import for_latex
from tests.helpers import parsed, random


def run(line, *more):
    return CliRunner().invoke(app, [*line.split(), *more])


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = 'g (float[n,4] x) => (y) {{ ["/enc/fc/MatMul"] a = MatMul(x, w) ["/enc/act"] y = {}(a) }}'
    for name, width, op in (("a", 100, "Relu"), ("b", 105, "Relu"), ("odd", 100, "Mystery")):
        onnx.save(parsed(text.format(op), w=random(4, width)), f"{name}.onnx")
    Path("a.json").write_text(run("cost a.onnx --format json").stdout)


@pytest.mark.parametrize(
    ("budget", "status"),
    [("macs=+5%", 0), ("macs=5%", 0), ("macs=+4.99%", 3), ("params=+20", 0), ("params=+19", 3), ("params=-1%", 3),
     ("params=420", 0), ("params=419", 3), ("macs=+400", 3), ("macs=+x%", 2), ("macs=-101%", 2)],
)  # fmt: skip
@pytest.mark.parametrize("before", ["a.onnx", "a.json"])
def test_a_change_is_checked_exactly_and_for_every_size(before, budget, status):
    assert run(f"diff {before} b.onnx --budget {budget}").exit_code == status


def test_memory_takes_a_budget():
    """The input has 16 bytes, and the Relu overwrites the product's 400."""
    assert run("memory a.onnx --dim n=1 --budget arena_bytes=416").exit_code == 0
    result = run("memory a.onnx --dim n=1 --budget arena_bytes=415 --format json")
    assert result.exit_code == 3 and json.loads(result.stdout)["passed"] is False


@pytest.mark.parametrize("line", ["explain a.json y", "memory a.json", "draw a.json -o a.html"])
def test_a_command_that_needs_the_model_says_what_reads_a_saved_report(line):
    result = run(line)
    assert result.exit_code == 1 and "a.json is a saved report" in result.stderr


def test_a_saved_report_is_costed_alone_and_says_what_it_lacks():
    assert run("cost a.json --dim n=2 --budget macs=800").exit_code == 0
    assert run("cost a.json --dim n=2 --budget macs=799").exit_code == 3
    assert "Write it again with --sparsity" in run("diff a.json b.onnx --sparsity").stderr


def test_a_saved_qdq_report_prints_and_invents_no_bytes():
    text = "g (float[4] x) => (y) { q = QuantizeLinear(x, s) y = DequantizeLinear(q, s) }"
    graphkit.save(graphkit.analyze(parsed(text, s=random(1))), "qdq.json")
    report = graphkit.load_report("qdq.json")
    assert "2 nodes" in str(report)
    assert {row["traffic_bytes"] for row in report.records("op")} == {None}
    for question in (report.to_networkx, lambda: report.roofline(bandwidth="1GB/s")):
        with pytest.raises(graphkit.GraphkitError, match="a saved report lacks"):
            question()


def test_an_incomplete_side_proves_only_what_it_can():
    assert run("diff odd.onnx a.onnx --budget flops=+0%").exit_code == 3
    assert run("diff odd.onnx a.onnx --budget flops=+50%").exit_code == 0  # The true count before was no lower.
    assert "incomplete" in run("diff a.onnx odd.onnx --budget flops=+500%").stderr
    assert "takes two models" in run("cost a.onnx --budget macs=+5%").stderr


@pytest.mark.parametrize("sizes", ["", "--dim n=3", "--shape 3x4"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_saved_report_compares_as_its_model_does(sizes, encoding):
    Path("a.json").write_text(Path("a.json").read_text(), encoding)
    for pair in ("{} b.onnx", "b.onnx {}"):
        saved, live = (run(f"diff {pair.format(name)} {sizes} --format csv").stdout for name in ("a.json", "a.onnx"))
        assert saved == live and "module,enc.fc,macs" in live


def test_a_saved_report_of_a_module_has_its_containers_summed():
    torch = pytest.importorskip("torch")

    class Stack(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.ModuleList([torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)])

        def forward(self, x):
            return self.layers[1](self.layers[0](x))

    report = graphkit.analyze(Stack(), (torch.zeros(1, 4),))
    graphkit.save(report, "stack.json")
    assert graphkit.load_report("stack.json").diff(report).records() == report.diff(report).records()
    assert [row["macs"] for row in report.records() if row["module"] == "layers"] == [32]


def test_a_report_that_does_not_fit_is_refused():
    Path("fixed.json").write_text(run("cost a.onnx --dim n=1 --format json").stdout)
    Path("cut.json").write_text(Path("a.json").read_text()[:300])
    Path("diff.json").write_text(run("diff a.onnx b.onnx --format json").stdout)
    Path("short.json").write_text(Path("a.json").read_text().replace('"flops"', '"flips"'))
    for line, words in {
        "fixed.json b.onnx --shape 8x4": "is a report for the shape [1, 4]",
        "cut.json b.onnx": "damaged",
        "short.json b.onnx": "lacks the field 'flops'",
        "diff.json b.onnx": "not the report of one model",
        "a.json b.onnx --dim m=2": "no size 'm'",
        "a.json b.onnx --value z=2": "no input 'z'",
        "a.json b.onnx --budget nonzero_macs=+0%": "Write it again with --sparsity",
    }.items():
        result = run(f"diff {line}")
        assert result.exit_code in (1, 2) and words in result.stderr, line
    assert pickle.loads(pickle.dumps(graphkit.load_report("a.json"))).total("enc") == "400*n"


@pytest.mark.parametrize(
    "listing", ["MatMul\nRelu\n", "# ours\nops:\n  - MatMul\n  - Relu  # fused\n", '["MatMul", "Relu"]']
)
def test_allowed_operators(listing):
    Path("ops.txt").write_text(listing)
    assert [run(f"cost {name} --allow-ops ops.txt").exit_code for name in ("a.onnx", "odd.onnx")] == [0, 3]
    assert "Relu (1 node, first '/enc/act')" in run("cost a.onnx --allow-ops MatMul,Add").stderr
    assert run("cost a.onnx --allow-ops missing.txt").exit_code == 2


def test_operators_in_bodies_functions_and_other_domains_are_checked():
    text = """g (float[2] x, bool c) => (y) { a = my.F(x) b = com.microsoft.Gelu(a) y = If(c)
        <then_branch = t () => (p) { p = Exp(b) }, else_branch = e () => (q) { q = Identity(b) }> }
        <domain: "my", opset_import: ["": 18]> F (x) => (y) { y = Erf(x) }"""
    report = graphkit.analyze(parsed(text, domains={"my": 1, "com.microsoft": 1}))
    allowed = {"If", "Identity", "Exp", "Erf", "com.microsoft::Gelu"}
    assert report.check_operators(allowed)
    for name in allowed:
        assert name in str(report.check_operators(allowed - {name} | {"Gelu"}))


@pytest.mark.parametrize(
    "line",
    ["cost a.onnx --budget params=1", "cost a.onnx --allow-ops Relu", "cost odd.onnx --strict",
     "cost a.onnx b.onnx --budget params=410", "diff a.onnx b.onnx --budget macs=+1%", "diff a.onnx odd.onnx --strict"],
)  # fmt: skip
def test_a_failed_gate_is_in_the_document(line):
    markdown, document = run(f"{line} --format markdown"), run(f"{line} --format json")
    assert markdown.exit_code == document.exit_code == 3 and markdown.stdout.startswith("**FAILED: ")
    assert json.loads(document.stdout)["passed"] is False


def test_several_models_get_a_row_each():
    rows = list(csv.DictReader(run("cost a.json b.onnx odd.onnx --dim n=2 --format csv").stdout.splitlines()))
    assert [(row["model"], row["macs"], row["status"]) for row in rows] == [
        ("a.json", "800", "exact"), ("b.onnx", "840", "exact"), ("odd.onnx", "800", "incomplete"),
    ]  # fmt: skip
    table = run("cost a.onnx odd.onnx --dim n=2").stdout.splitlines()
    assert table[1].split()[:2] == ["a.onnx", "800"] and "≥" in table[2]
    assert [row["macs"] for row in graphkit.records(*map(graphkit.analyze, ["a.onnx", "b.onnx"]))] == ["400*n", "420*n"]


def test_latex_sets_names_as_text():
    shutil.copy("a.onnx", "[50%_a&b]\\input{x}.onnx")
    lines = run("cost b.onnx --format latex --dim n=1", "[50%_a&b]\\input{x}.onnx").stdout.splitlines()
    assert lines[0].startswith(r"\begin{tabular}{lr") and lines[-1] == r"\end{tabular}"
    assert lines[5].startswith(r"{[}50\%\_a\&b]\textbackslash{}input\{x\}.onnx & 400 & ")
    assert for_latex("a--b^^5c ≈ 名") == r"a{-}-b\textasciicircum{}\textasciicircum{}5c $\approx$ {[}U+540D{]}"
