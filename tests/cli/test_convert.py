import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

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
