import os

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import graphkit
from graphkit.cli import app
from tests.helpers import parsed, random, run_onnx


def convert(*arguments):
    return CliRunner().invoke(app, ["convert", *map(str, arguments)])


@pytest.fixture
def source(tmp_path):
    text = "g (float[N,3,64] x) => (float[N,3,64] y) { h = MatMul(x, w) s = Softmax(h) y = Celu(s) }"
    onnx.save(parsed(text, 12, 7, w=random(64, 64)), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_to_text_in_another_opset_and_back(source):
    text, back = source.with_suffix(".onnxtxt"), source.with_name("back.onnx")
    result = convert(source, "-o", text, "--opset", 18)
    assert (result.exit_code, "verify: largest difference" in result.stdout) == (0, True)
    assert convert(text, "-o", back).exit_code == 0
    assert onnx.load(back).opset_import[0].version == 18
    feeds = {"x": random(5, 3, 64)}
    np.testing.assert_array_equal(run_onnx(back, feeds), run_onnx(source, feeds))


def test_a_given_shape_is_written(source):
    assert convert(source, "-o", source, "--shape", "5x3x64").exit_code == 0
    assert onnx.load(source).graph.output[0].type.tensor_type.shape.dim[0].dim_value == 5


@pytest.mark.parametrize(("name", "status", "problem"), [("out.onnx", 2, "from 7"), ("out.json", 2, ".onnxtxt")])
def test_a_failure_writes_nothing(source, name, status, problem):
    result = convert(source, "-o", source.with_name(name), "--opset", 5)
    assert (result.exit_code, problem in result.stderr) == (status, True)
    assert list(source.parent.iterdir()) == [source]


def test_a_broken_model_is_not_passed_on(tmp_path):
    onnx.save(parsed("g (float[2] x) => (float[2] y) { y = MatMul(x) }"), tmp_path / "broken.onnx")
    result = convert(tmp_path / "broken.onnx", "-o", tmp_path / "out.onnxtxt")
    assert (result.exit_code, "takes 2" in result.stderr, (tmp_path / "out.onnxtxt").exists()) == (1, True, False)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("opset", [13, 17])
def test_torchscript_converts_to_an_opset_without_its_composites(tmp_path, opset):
    torch = pytest.importorskip("torch")
    module, x = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.GELU(), torch.nn.LayerNorm(6)), random(2, 4)
    torch.jit.trace(module, torch.from_numpy(x)).save(tmp_path / "m.pt")
    assert convert(tmp_path / "m.pt", "-o", tmp_path / "m.onnx", "--opset", opset).exit_code == 0
    written = onnx.load(tmp_path / "m.onnx")
    assert written.opset_import[0].version == opset
    (y,) = run_onnx(written, {written.graph.input[0].name: x})
    np.testing.assert_allclose(y, module(torch.from_numpy(x)).detach(), atol=1e-5)


def test_newer_composites_are_decomposed_only_where_they_are_in_the_way(tmp_path):
    text = """g (float[N,6] x) => (float[N,6] y) { a = LayerNormalization(x, w) b = f.Act(a) c = Relu(b)
        i = Cast<to=6>(c) j = Relu(i) y = Cast<to=1>(j) }
        <domain: "f", opset_import: ["": 20]> Act (i) => (o) { o = Gelu(i) }"""
    source, out = tmp_path / "m.onnx", tmp_path / "out.onnx"
    onnx.save(parsed(text, 20, domains={"f": 1}, w=10 * random(6)), source)
    assert convert(source, "-o", out, "--opset", 11, "--ir-version", "oldest").exit_code == 0
    model, feeds = onnx.load(out), {"x": random(3, 6)}
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, [node.op_type for node in model.graph.node].count("Relu")) == (6, 1)
    np.testing.assert_array_equal(run_onnx(out, feeds), run_onnx(source, feeds))


def test_a_refusal_names_only_what_decomposing_cannot_mend():
    model = parsed('g (float[2,2] x) => (y) { a = Gelu(x) [sum] y = Einsum<equation="ij->i">(a) }', 20)
    graph = graphkit.load(model)
    with pytest.raises(graphkit.Unsupported, match=r"In the way:\n  Einsum \('sum'\): it came with opset 12\. Choose"):
        graphkit.convert(graph, opset=11)
    assert [node.op for node in graph] == ["Gelu", "Einsum"]


def test_a_closed_standard_output_is_an_error(source, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdout", None)
    status = app(["convert", str(source), "-o", str(source.with_name("out.onnx"))], standalone_mode=False)
    assert (status, "standard output is closed" in capsys.readouterr().err) == (1, True)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="it needs named pipes")
@pytest.mark.parametrize(("option", "name"), [("--ops", "ops.yaml"), ("--ops", "ops.py"), ("--inputs", "x.npz")])
def test_a_pipe_that_nothing_writes_to(source, monkeypatch, option, name):
    monkeypatch.setattr("graphkit.formats.text._WAIT_FOR_WRITER", 0)
    os.mkfifo(source.with_name(name))
    result = convert(source, "-o", source, option, source.with_name(name))
    assert (result.exit_code, "nothing writes to" in result.stderr) == (2, True)
