"""Measured time lands on the right nodes. No test here depends on how long anything takes."""

import json

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import graphkit
from graphkit.cli import app
from graphkit.passes.annotate_costs import AnnotateCosts
from graphkit.runtime.timing import profiler
from tests.helpers import parsed, random, rewritten


@pytest.fixture(autouse=True)
def few_runs(monkeypatch):
    monkeypatch.setattr(profiler, "_SECONDS", 0)


def residual(batch=1):
    text = f"""g (float[{batch},32,8,8] x) => (y) {{ ["/a/conv"] p = Conv(x, u) ["/a/relu"] q = Relu(p)
        ["/b/conv"] r = Conv(q, v) ["/b/add"] s = Add(r, q) ["/b/relu"] t = Relu(s)
        ["/c/prepare"] n = Neg(w) ["/c/conv"] y = Conv(t, n) }}"""
    return parsed(text, **{name: random(32, 32, 1, 1, seed=seed) for seed, name in enumerate("uvw")})


def measured(model, **options):
    return graphkit.analyze(model, measure=True, threads=1, **options).to_dict()


def timed(report):
    return {node["path"] for node in report["nodes"] if node["seconds"]}


def test_fused_nodes_share_a_kernel_and_the_times_add_up():
    report = measured(residual())
    groups = [kernel["nodes"] for kernel in report["kernels"]]
    assert ["/a/conv", "/a/relu"] in groups and ["/c/conv"] in groups
    assert all(len({path[1] for path in group}) == 1 for group in groups)  # No kernel strays into another module.
    assert timed(report) == {"/a/conv", "/a/relu", "/b/conv", "/b/add", "/b/relu", "/c/conv"}
    how = report["measurement"]
    parts = sum(report["by_module"][name]["seconds"] for name in "abc") + how["layout_seconds"]
    assert parts == pytest.approx(report["totals"]["seconds"]) and how["unplaced_seconds"] == 0
    assert how["quartile_seconds"][0] <= how["median_seconds"] <= how["quartile_seconds"][1]
    assert (how["threads"], how["provider"], report["measured"]) == (1, "CPUExecutionProvider", ["seconds"])


def test_a_node_that_is_merged_with_its_twin_takes_no_time_from_the_next():
    text = """g (float[8,8] x) => (y, z) {
        [a] p = MatMul(x, x) [b] q = MatMul(x, x) [erf] y = Erf(p) [sin] z = Sin(q) }"""
    groups = sorted(kernel["nodes"] for kernel in measured(parsed(text))["kernels"])
    assert groups in ([["a"], ["erf"], ["sin"]], [["b"], ["erf"], ["sin"]])


def test_bodies_and_functions_that_the_runtime_inlines():
    text = """g (float[8,8] x, bool c) => (float[8,8] y) { [call] a = my.F(x) [swish] b = HardSwish(a)
        [choice] y = If(c)
        <then_branch = t () => (float[8,8] p) { [exp] p = Exp(b) },
        else_branch = e () => (float[8,8] q) { [neg] q = Neg(b) }> }
        <domain: "my", opset_import: ["": 18]> F (x) => (y) { s = Sin(x) y = Cos(s) }"""
    report = measured(parsed(text, domains={"my": 1}), inputs={"x": random(8, 8), "c": np.array(True)})
    assert timed(report) == {"call", "swish", "choice", "choice/then_branch/exp"}
    assert report["measurement"]["unplaced_seconds"] == 0 and report["measurement"]["inputs"] == "given"


def test_a_body_is_not_counted_again_in_its_node():
    def kernel(name, start, duration):
        return {"cat": "Node", "name": f"{name}_kernel_time", "ts": start, "dur": duration, "args": {"op_name": name}}

    run = [
        kernel("A", 0, 10),
        kernel("In", 12, 30),
        kernel("In", 45, 30),
        kernel("Loop", 10, 70),
        {"name": "model_run"},
    ]
    slow = [kernel("A", 0, 999), {"name": "model_run"}]
    times = profiler._kernel_times([*slow, *run], warmups=1, runs=1)
    assert {name: time for name, (_, time) in times.items()} == {"A": 10.5, "In": 61, "Loop": 10.5}


def test_time_stays_out_of_metadata_unless_it_is_asked_for():
    for measure in (False, True):
        model, _ = rewritten(residual(), AnnotateCosts(measure=measure))
        for holder in (model, model.graph.node[0]):
            assert ("graphkit.seconds" in {entry.key for entry in holder.metadata_props}) == measure


def test_the_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(residual("n"), "m.onnx")
    onnx.save(parsed("g (float[2] x) => (float[2] y) { [mine] y = Mystery(x) }"), "odd.onnx")

    def run(line):
        return CliRunner().invoke(app, [*line.split(), "--measure"])

    table = run("cost m.onnx --dim n=1 --by node").stdout
    assert all(words in table for words in ("Time (measured)", "FLOP/s", "Conv + Relu", "(layout, unplaced)", "median"))
    assert "shares a kernel with '/a/relu'" in run("explain m.onnx /a/conv --dim n=1").stdout
    assert "seconds" in json.loads(run("diff m.onnx m.onnx --dim n=1 --format json").stdout)["by_module"]["a"]
    assert run("draw m.onnx --dim n=1 --metric time -o m.dot -o m.html").exit_code == 0
    assert "--dim n=" in run("cost m.onnx").stderr
    assert "'cpu'" in run("cost m.onnx --dim n=1 --provider abacus").stderr
    assert "cannot run the model" in run("cost odd.onnx").stderr
