"""Files that torch writes but that are no model are named for what they are, and never unpickled."""

import argparse
import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import graphkit
from graphkit.errors import GraphkitError, ModelError


class Touching:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("is_zip", [True, False])
def test_weights_and_pickled_models_are_told_apart(tmp_path, is_zip):
    torch = pytest.importorskip("torch")
    from tests.formats.torch.models import Parent

    model, witness = torch.nn.Sequential(torch.nn.Linear(2, 2)), tmp_path / "ran"
    checkpoint = {"model": model.state_dict(), "options": argparse.Namespace(seen={1}), "trap": Touching(witness)}
    for content, message in [
        (model.state_dict(), "state_dict or checkpoint"),
        (checkpoint, "state_dict or checkpoint"),
        (model, r"pickled model \(torch.nn.modules.container.Sequential\)"),
        (Parent(None), r"pickled model \(tests.formats.torch.models.Parent\)"),
    ]:
        torch.save(content, tmp_path / "model.pt", _use_new_zipfile_serialization=is_zip)
        with pytest.raises(ModelError, match=message):
            graphkit.analyze(tmp_path / "model.pt")
    assert not witness.exists()


def test_other_pickles_and_archives(tmp_path):
    path, witness = tmp_path / "model.npz", tmp_path / "ran"
    path.write_bytes(pickle.dumps(Touching(witness)))
    with pytest.raises(ModelError, match="Python pickle"):
        graphkit.analyze(path)
    assert not witness.exists()
    np.savez(path, x=np.ones(3))
    with pytest.raises(ModelError, match="NumPy arrays"):
        graphkit.analyze(path)
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(ModelError, match="truncated"):
        graphkit.analyze(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model.onnx", "")
    with pytest.raises(ModelError, match="unpack it"):
        graphkit.analyze(path)


def test_torchscript_without_torch_says_how_to_install_it(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        for name in ("data.pkl", "constants.pkl", "code/__torch__.py"):
            archive.writestr(f"model/{name}", "")
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(GraphkitError, match=r"pip install .*\[torch\]"):
        graphkit.analyze(tmp_path / "model.pt")


def test_one_command_installs_all_that_a_named_model_lacks(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(GraphkitError, match=r"needs transformers and PyTorch.*`pip install transformers torch`"):
        graphkit.analyze("hf:Org/name")
    with pytest.raises(GraphkitError, match=r"building nets:build needs PyTorch.*`pip install torch`"):
        graphkit.analyze("nets:build")
