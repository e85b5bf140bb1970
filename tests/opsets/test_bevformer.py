import numpy as np
import pytest

import graphkit
from graphkit.passes.fold_constants import FoldConstants
from tests.helpers import random, rewritten, run_onnx, single_node
from tests.opsets import oracles
from tests.opsets.plugin_checks import FORMS, check_plugin, in_form, plugin_model, why_kept


@FORMS
def test_attention(form):
    inputs = in_form({"q": random(2, 3, 4), "k": random(2, 5, 4), "v": random(2, 5, 4, seed=1)}, form)
    q, k, v = (each.astype(float) for each in inputs.values())
    check_plugin("QKVTRT", inputs, oracles.softmax(q @ k.swapaxes(1, 2) / 2) @ v, 2 * 2 * 3 * 5 * 4, form)


def test_transposed_keys_are_counted_and_kept():
    model = single_node("QKVTRT2", {"q": (2, 3, 4), "k": (2, 4, 5), "v": (2, 5, 4)})
    assert graphkit.analyze(model).total() == 2 * 2 * 3 * 5 * 4
    assert "[B,E,Lk]" in why_kept(model)
    with pytest.raises(graphkit.GraphkitError, match="differ"):
        graphkit.analyze(single_node("QKVTRT2", {"q": (2, 3, 4), "k": (2, 6, 4), "v": (2, 5, 4)}))


@pytest.mark.parametrize(
    ("shape", "form"), [((1, 1), 13), ((2, 2), 11), ((5, 3, 3), 17), ((2, 3, 4, 4), 20), ((2, 8, 8), 23)]
)
def test_inverse(shape, form):
    x = random(*shape) + 4 * np.eye(shape[-1], dtype=np.float32)[::-1]
    check_plugin("InverseTRT", {"x": x}, np.linalg.inv(x), 0, form, 2 * x.size * shape[-1])


@pytest.mark.parametrize("scale", [1, 1e12, 1e-12])
def test_inverse_of_an_axis_swap_at_any_scale(scale):
    x = (scale * np.array([[0, -1, 0, 2], [0, 0, -1, 3], [1, 0, 0, 0.5], [0, 0, 0, 1]])).astype(np.float32)
    written = check_plugin("InverseTRT", {"x": x}, np.linalg.inv(x), 0)
    np.testing.assert_allclose(run_onnx(written, {"x": x})[0].astype(float) @ x, np.eye(4), atol=1e-5)


def test_a_large_inverse_is_kept_unless_it_folds():
    x = random(12, 12)
    assert "up to 8" in why_kept(single_node("InverseTRT", {"x": x}))
    written, _ = rewritten(single_node("InverseTRT", {"x": x}, stored=["x"]), FoldConstants())
    np.testing.assert_allclose(run_onnx(written, {})[0] @ x, np.eye(12), atol=1e-4)
    written, _ = rewritten(single_node("InverseTRT", {"x": 0 * x}, stored=["x"]), FoldConstants())
    assert written.graph.node[0].op_type == "InverseTRT"


@pytest.mark.parametrize(
    ("op", "count", "attrs", "words"),
    [("QKVTRT", 4, {}, "takes 3 inputs"), ("BEVPoolV2TRT", 7, {"out_height": "2"}, "'out_height' cannot be '2'")],
)
def test_a_node_that_is_not_the_plugin_is_refused(op, count, attrs, words):
    with pytest.raises(graphkit.GraphkitError, match=f"{words}.*ops=FILE"):
        graphkit.analyze(single_node(op, {f"x{index}": (2,) for index in range(count)}, **attrs))


def pool_inputs(starts, lengths, cells=(4, 4, 4, 0, 7, 7, 9, 9, 9)):
    rng = np.random.default_rng(0)
    indices = {"a": rng.integers(60, size=9), "b": rng.integers(12, size=9), "c": cells, "s": starts, "n": lengths}
    indices = {name: np.array(data, np.int32) for name, data in indices.items()}
    return {"depth": random(2, 5, 2, 3), "features": random(2, 2, 3, 6)} | indices


def check_pool(inputs, form=13, **options):
    expected = oracles.bev_pool(*inputs.values(), 2, 5)
    check_plugin("BEVPoolV2TRT", inputs, expected, 0, form, 2 * 9 * 6, out_height=2, out_width=5, **options)


@FORMS
def test_pooling(form):
    check_pool(in_form(pool_inputs([0, 3, 4, 6], [3, 1, 2, 3]), form), form)


@pytest.mark.parametrize("stored", ["", "abcsn"])
def test_pooling_follows_the_intervals_and_not_the_runs_of_cells(stored):
    inputs = pool_inputs([6, 1], [2, 4])
    inputs["a"][8] = inputs["b"][8] = 10**6  # padding, which the plugin never reads
    check_pool(inputs, stored=list(stored))


@pytest.mark.parametrize(("starts", "reason"), [([2, 3], "overlap"), ([0, 2], "several intervals write one cell")])
def test_intervals_with_no_exact_decomposition(starts, reason):
    model, _ = plugin_model("BEVPoolV2TRT2", pool_inputs(starts, [2, 2]), stored=list("csn"), out_height=2, out_width=5)
    assert reason in why_kept(model)
