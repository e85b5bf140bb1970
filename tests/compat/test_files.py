"""Files that release f64037f wrote or accepted still open and mean the same. Never edit those files."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import graphkit

RELEASE = Path(__file__).parent / "f64037f"

# The small model is a 3x3 Conv from 2 to 4 channels on 6x6 pixels, a Relu, a mean, and a 4x3 MatMul.
CONV_OUTPUTS = 4 * 4 * 4
MACS = CONV_OUTPUTS * 2 * 9 + 4 * 3
FLOPS = 2 * MACS + 3 * CONV_OUTPUTS  # The bias, the Relu and the mean each take one an element.
PARAMS = 4 * 2 * 9 + 4 + 4 * 3


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(RELEASE, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def assert_holds(now, released, symbols=(), where="report"):
    """Mappings may have gained keys, a reason may be reworded, and a formula may be spelled another way."""
    if isinstance(released, dict):
        assert released.keys() <= now.keys(), where
        for key, value in released.items():
            assert_holds(now[key], value, symbols, f"{where}.{key}")
    elif isinstance(released, list):
        assert len(now) == len(released), where
        for index, value in enumerate(released):
            assert_holds(now[index], value, symbols, f"{where}[{index}]")
    elif where.endswith(".reason"):
        assert isinstance(now, str) and now, where
    elif isinstance(released, str) and now != released and any(name in released for name in symbols):
        for step in (0, 1, 7):
            sizes = {name: 1 + step * (index + 1) for index, name in enumerate(symbols)}
            assert eval(str(now), {}, sizes) == eval(released, {}, sizes), where
    else:
        assert now == released, where


@pytest.mark.parametrize(("model", "report"), [("annotated.onnx", "small.json"), ("symbols.onnxtxt", "symbols.json")])
def test_a_report_keeps_its_fields_and_values(model, report):
    released = json.loads((RELEASE / report).read_text())
    assert_holds(graphkit.analyze(RELEASE / model).to_dict(), released, list(released["symbols"]))


def test_symbols_keep_their_names():
    symbols = graphkit.analyze(RELEASE / "symbols.onnxtxt").to_dict()["symbols"]
    assert {"x_0", "nonzero_1", "nms_1", "unique_1", "kept_1", "length_1", "taken_1", "trips_1"} <= symbols.keys()


def test_the_counts_are_those_of_the_arithmetic():
    report = graphkit.analyze(RELEASE / "annotated.onnx", dims={"batch": 5})
    assert (report.status, report.total(), report.total(metric="flops")) == ("exact", 5 * MACS, 5 * FLOPS)
    assert report.total("", "params") == PARAMS
    assert report.by_operator() == {"Conv": 5 * (MACS - 12), "MatMul": 5 * 12}
    assert report.by_module()["head"] == report.by_module_and_operator()["head"]["MatMul"] == 5 * 12
    assert not report.unsupported_ops() and not report.uncalled_modules()
    formula = graphkit.analyze(RELEASE / "annotated.onnx").total()
    assert isinstance(formula, graphkit.Formula) and (2 * formula + 1).at(batch=5) == 10 * MACS + 1


def metadata(path):
    model = onnx.load(path)
    return [{entry.key: entry.value for entry in each.metadata_props} for each in (model, *model.graph.node)]


@pytest.mark.parametrize("source", ["small.onnxtxt", "annotated.onnx"])
def test_annotating_writes_the_released_metadata(source, folder):
    graph = graphkit.load(source)
    graphkit.Pipeline.from_yaml("profile").run(graph)
    graphkit.save(graph, "again.onnx")
    assert_holds(metadata("again.onnx"), metadata("annotated.onnx"), ["batch"])


def test_a_pipeline_with_every_key_and_pass(folder):
    pytest.importorskip("onnxruntime")
    pipeline = graphkit.Pipeline.from_yaml("everything.yaml")
    graph, started, finished = graphkit.load("tangled.onnxtxt"), [], []
    result = pipeline.run(graph, on_start=started.append, on_step=finished.append)
    steps = {step.name: step for step in result.steps}
    assert started == [step.name for step in finished] == list(steps)
    assert steps.keys() == json.loads(Path("pipelines.json").read_text())["passes"].keys()
    assert all(steps[name].changed for name in ("decompose", "rewrite", "surgeon", "python", "convert_opset"))
    assert steps["python"].summary == "1 dropped"
    assert steps["python"].nodes_before - steps["python"].nodes_after == 1
    assert all(step.seconds >= 0 and all(isinstance(note, str) for note in step.notes) for step in result.steps)
    assert pipeline.outputs == ("{stem}.out.onnx", "{stem}.out.json")
    assert [node.op for node in graph.nodes] == ["MatMul", "LeakyRelu", "Add", "Mul"]
    assert graph.opsets[""] == 19
    assert result.before.total() == result.after.total() == 2 * 4 * 3


@pytest.mark.parametrize(
    ("node", "macs", "flops", "params", "shape"),
    [
        ("mix", 2 * 4 * 3, 2 * 24, 12, [2, 6]),
        ("mix_default", 2 * 4 * 3, 2 * 24, 0, [2, 3]),
        ("fast", 0, 8, 0, [2, 4]),
        ("faster", 0, 8, 0, [2, 4]),
        ("formulas", 2 + 4 + 3 + 3 * 5 + 7 + 7, 2 * 38 + 3**2 + 1 + 2, 0, [2, 2]),
        ("packed", 0, 8, 4, [2, 4]),
        ("pick", 0, 0, 0, None),
        ("gated", 2 * 4 * 3, 2 * 24 + 6, 0, [2, 3]),
        ("twice", 0, 8, 0, [2, 4]),
        ("gram", 2 * 2 * 4, 2 * 16 + 4 + 4, 0, [2, 2]),
    ],
)
def test_operator_files(node, macs, flops, params, shape):
    report = graphkit.analyze(RELEASE / "custom.onnxtxt", ops=[RELEASE / "ops.yaml", RELEASE / "ops.py"]).to_dict()
    (found,) = (each for each in report["nodes"] if each["outputs"] == [node])
    assert (found["macs"], found["flops"], found["params"]) == (macs, flops, params)
    tensor = report["tensors"][node]
    if shape is None:
        assert report["symbols"][tensor["shape"][0]]["max"] == 2
    else:
        assert tensor == {"dtype": "float16" if node == "packed" else "float32", "shape": shape}
    assert [each["op"] for each in report["uncounted"]] == ["Unsure"]


def test_a_python_operator_folds_and_decomposes(folder):
    Path("passes.yaml").write_text("passes: [fold_constants, decompose]")
    graph = graphkit.load("custom.onnxtxt", ops=["ops.yaml", "ops.py"])
    graphkit.Pipeline.from_yaml("passes.yaml").run(graph)
    outputs = {value.name: value for value in graph.outputs}
    assert outputs["folded"].tensor.array().tolist() == [2.0]
    assert [outputs[name].producer.op for name in ("twice", "fast", "gram")] == ["Add", "Relu", "Gram"]
    assert outputs["twice"].producer.metadata["graphkit.origin"].endswith("Twice")


@pytest.mark.parametrize("case", json.loads((RELEASE / "runs.json").read_text()), ids=lambda case: case["line"][:30])
def test_a_command_line(case, folder):
    if case.get("needs"):
        pytest.importorskip(case["needs"])
    line = [sys.executable, "-m", "graphkit", *shlex.split(case["line"])]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == case.get("status", 0), done.stderr
    assert all(Path(name).stat().st_size for name in case.get("writes", []))
    assert all(text in done.stdout for text in case.get("prints", []))
    if "json" in case:
        assert_holds(json.loads(done.stdout), case["json"])
    if "columns" in case:
        assert done.stdout.splitlines()[0].split(",")[: len(case["columns"])] == case["columns"]
