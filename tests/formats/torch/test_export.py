"""Conversion to ONNX: the same results as the module, and not a word from the exporters."""

import copy
from dataclasses import dataclass

import numpy as np
import pytest
from typer.testing import CliRunner

import graphkit
from graphkit.cli import app
from graphkit.errors import ModelError
from tests.helpers import run_onnx

torch = pytest.importorskip("torch")
nn = torch.nn

from tests.formats.torch.models import Calling, Parent  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")
X = torch.linspace(-1, 1, 2 * 3 * 6 * 6).reshape(2, 3, 6, 6)


def small():
    return Parent(
        nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(128, 9))
    ).eval()


@pytest.mark.parametrize("form", ["module", "traced", "scripted", "frozen", "pt2"])
def test_each_form_converts_with_a_dynamic_batch(form, tmp_path, capfd):
    model, source = small(), tmp_path / "model.bin"
    if form == "module":
        source = model
    elif form == "pt2":
        program = torch.export.export(model, (X,), dynamic_shapes=({0: torch.export.Dim("n")},))
        with source.open("wb") as stream:
            torch.export.save(program, stream)
    else:
        script = torch.jit.trace(model, X) if form == "traced" else torch.jit.script(model)
        (torch.jit.freeze(script) if form == "frozen" else script).save(source)
    capfd.readouterr()
    graphkit.save(graphkit.load(source, shapes="batch,3,6,6", export=True), tmp_path / "model.onnx")
    assert capfd.readouterr() == ("", "")
    (found,) = run_onnx(tmp_path / "model.onnx", {"x": X[:1].numpy()})
    np.testing.assert_allclose(found, model(X[:1]).detach(), atol=1e-5)
    report = graphkit.analyze(tmp_path / "model.onnx", dims={"batch": 3})
    assert report.total() == 3 * 128 * (27 + 9)
    assert form == "frozen" or report.total("inner.4") == 3 * 128 * 9


def test_exporting_leaves_a_model_in_training_as_it_was():
    model = torch.jit.script(small().train())
    state = copy.deepcopy(model.state_dict())
    graphkit.load(model, X, export=True)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert all(each.training for each in model.modules())


def test_a_failing_export_is_a_short_error(capfd):
    with pytest.raises(ModelError, match=r"cannot export[^\n]*svd[^\n]*$"):
        graphkit.load(torch.jit.trace(Calling(lambda x: torch.linalg.svd(x)[1]), X), export=True)
    assert capfd.readouterr() == ("", "")
    with pytest.raises(ModelError, match="meta device"):
        graphkit.load(small().to("meta"), X, export=True)


def test_a_pipeline_runs_on_a_file_with_real_inputs(tmp_path):
    torch.jit.script(small()).save(tmp_path / "model.pt")
    np.savez(tmp_path / "inputs.npz", X.numpy())
    (tmp_path / "passes.yaml").write_text("passes: [simplify, verify]\nshapes: {x: 5x3x6x6}\n")
    files = [str(tmp_path / name) for name in ("passes.yaml", "model.pt", "inputs.npz", "out.onnx")]
    result = CliRunner().invoke(app, ["run", *files[:2], "--inputs", files[2], "-o", files[3]])
    assert result.exit_code == 0, result.output
    assert graphkit.analyze(files[3]).total() == 2 * 128 * (27 + 9)


def test_a_saved_program_with_an_unknown_result_class_names_it(tmp_path):
    @dataclass
    class Scores:
        logits: torch.Tensor

    class Model(torch.nn.Module):
        def forward(self, x):
            return Scores(-x)

    torch.export.register_dataclass(Scores, serialized_type_name="mine.Scores")
    torch.export.save(torch.export.export(Model(), (torch.ones(2),)), tmp_path / "m.pt2")
    torch.utils._pytree._deregister_pytree_node(Scores)
    with pytest.raises(graphkit.GraphkitError, match=r"returns a mine\.Scores, which torch does not know"):
        graphkit.load(tmp_path / "m.pt2", export=True)
