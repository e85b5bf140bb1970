import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphkit
from graphkit.passes.decompose import Decompose
from graphkit.passes.fold_constants import FoldConstants
from tests.helpers import random, rewritten, run_onnx

SCRIPTS = Path(__file__).parents[2] / "scripts"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    return importlib.import_module


def test_the_standin_costs_what_its_architecture_says(script):
    report = graphkit.analyze(script("bevformer_standin").build())
    assert report.status == "exact"
    sampled = 8 * 32 * (3 * 2 * 2500 * 4 + 3 * 6 * 2500 * 8 + 6 * 900 * 4)
    assert report.by_operator()["MultiScaleDeformableAttnTRT2"] == sampled
    dense = {
        name: round((report.total(name) - report.by_operator(name)["MultiScaleDeformableAttnTRT2"]) / 1e9, 1)
        for name in ("backbone", "neck", "encoder", "decoder", "")
    }
    assert dense == {"backbone": 187.7, "neck": 2.5, "encoder": 7.3, "decoder": 8.2, "": 205.7}
    running_statistics = 53_120
    assert report.total("backbone", "params") == 25_557_032 - 2048 * 1000 - 1000 + running_statistics
    assert round((report.total(metric="params") - running_statistics) / 1e6, 1) == 33.5


def test_a_shrunken_standin_decomposes_and_runs(script, monkeypatch):
    standin = script("bevformer_standin")
    smaller = {"HEIGHT": 64, "WIDTH": 96, "TOKENS": 6, "OBJECTS": 20, "ENCODER_LAYERS": 1, "DECODER_LAYERS": 2}
    for name, size in smaller.items():
        monkeypatch.setattr(standin, name, size)
    monkeypatch.setattr(standin.BEVFormer, "resnet50", lambda net, x: net.conv("stem", x, 3, 2048, 1, stride=32))
    model = standin.build()
    feeds = {i.name: random(*(d.dim_value for d in i.type.tensor_type.shape.dim)) for i in model.graph.input[:5]}
    plain, result = rewritten(model, FoldConstants(), Decompose())
    assert "freeze_initializers" in " ".join(result.steps[0].notes)
    assert graphkit.analyze(plain).total() == graphkit.analyze(model).total()
    frozen, _ = rewritten(model, FoldConstants(freeze_initializers=True), Decompose())
    assert [info.name for info in frozen.graph.input] == list(feeds)
    for written in (plain, frozen):
        onnx.checker.check_model(written, full_check=True)
    for a, b in zip(run_onnx(plain, feeds), run_onnx(frozen, feeds), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-3, equal_nan=False)


def test_the_example_runs_and_depends_on_its_input(tmp_path):
    subprocess.run([sys.executable, SCRIPTS / "example_model.py", tmp_path / "new" / "example.onnx"], check=True)
    model = onnx.load(tmp_path / "new" / "example.onnx")
    report = graphkit.analyze(model)
    assert report.status == "exact"
    assert (
        report.by_operator("encoder.attention")["MultiScaleDeformableAttnTRT"] == (24 * 40 + 12 * 20) * 4 * 2 * 4 * 16
    )
    written, _ = rewritten(model, FoldConstants(), Decompose())
    onnx.checker.check_model(written, full_check=True)
    first, second = (run_onnx(written, {"image": random(1, 3, 192, 320, seed=seed)}) for seed in (0, 1))
    assert all(np.abs(a - b).mean() > 0.05 for a, b in zip(first, second, strict=True))
