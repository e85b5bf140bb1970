"""The sizes and values that a report advises must be ones at which the model runs."""

import pickle
import re

import numpy as np
import pytest

import graphkit
from graphkit.runtime.verify.samples import valid_samples
from tests.helpers import parsed, random, run_onnx

STEM = "c = Conv<strides=[4,2], pads=[1,1,1,1]>(x, w) p = AveragePool<kernel_shape=[12,2], strides=[12,2]>(c)"
PATCHES = "c = Conv<strides=[14,14]>(x, patch) r = Reshape(c, flat)"
BODIES = {
    "squeezes its height": f"{STEM} s = Squeeze(p, two) t = Transpose<perm=[0,2,1]>(s) y = MatMul(t, m)",
    "flattens its height": f"{STEM} t = Transpose<perm=[0,3,1,2]>(p) s = Reshape(t, flat) y = MatMul(s, m)",
    "adds a table of positions": f"{PATCHES} y = Add(r, positions)",
}


def image_model(kind):
    stored = {"w": random(8, 3, 3, 3), "m": random(8, 5), "patch": random(2, 3, 14, 14), "positions": random(37 * 37)}
    text = f"g (float[batch,3,height,width] x) => (y) {{ {BODIES[kind]} }}"
    return parsed(text, two=[2], flat=[0, 0, -1], **stored)


def advised(report):
    advice = str(report).partition("For numbers")[2]
    return {name: int(size) for name, size in re.findall(r'"(\w+)":\s+(\d+)', advice)}


@pytest.mark.parametrize("kind", BODIES)
def test_the_model_runs_at_the_advised_sizes(kind):
    report = graphkit.analyze(image_model(kind))
    sizes = advised(report)
    assert run_onnx(image_model(kind), {"x": random(sizes["batch"], 3, sizes["height"], sizes["width"])})[0].size
    assert sizes["height"] == (sizes["width"] if "table" in kind else 48)
    assert advised(pickle.loads(pickle.dumps(report))) == sizes


def test_seeded_inputs_fit_too():
    x = valid_samples(graphkit.load(image_model("adds a table of positions")))[0]["x"]
    assert (x.shape[2] // 14) * (x.shape[3] // 14) == 37 * 37


def test_a_value_is_one_that_the_model_asks_for():
    branches = "then_branch = a () => (p) { p = MatMul(x, w) }, else_branch = b () => (q) { q = Relu(x) }"
    text = f"g (float[1,4] x, int64 sr) => (y) {{ c = Equal(sr, rate) y = If(c) <{branches}> }}"
    assert advised(graphkit.analyze(parsed(text, rate=np.int64(16000), w=random(4, 4)))) == {"sr": 16000}


def test_a_size_that_is_built_in_is_stated_also_by_the_saved_report(tmp_path):
    report = graphkit.analyze(image_model("adds a table of positions"))
    graphkit.save(report, tmp_path / "report.json")
    for each in (report, graphkit.load_report(tmp_path / "report.json")):
        assert each.assumptions() == [f"(height//14)*(width//14) == {37 * 37}, which the graph is made for"]
        assert "assumes that (height//14)" in str(each)
