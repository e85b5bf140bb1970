"""Nonzero MACs, against products of ones with a weight's mask in ONNX Runtime, and against arithmetic."""

import numpy as np
import onnx
import pytest

import graphkit
from tests.helpers import at, parsed, random, run_onnx, single_node


def pruned(*shape, seed=0):
    weight = random(*shape, seed=seed)
    return np.where(weight > 0.2, weight, 0)


def nonzero(model, **options):
    report = graphkit.analyze(model, sparsity=True, **options)
    return report.total(metric="nonzero_macs"), report.total(metric="nonzero_params")


@pytest.mark.parametrize(
    ("op", "x", "w", "attrs"),
    [
        ("MatMul", (2, 5, 8), (8, 3), {}),
        ("MatMul", (2, 1, 5, 8), (3, 8, 4), {}),
        ("Gemm", (5, 8), (3, 8), {"transB": 1}),
        ("Conv", (2, 4, 9, 9), (6, 2, 3, 3), {"group": 2, "strides": [2, 2]}),
        ("ConvTranspose", (1, 4, 5, 5), (4, 3, 2, 2), {}),
        ("Einsum", (2, 5, 8), (8, 3), {"equation": "bij,jk->bik"}),
    ],
)
def test_products_with_ones_count_the_nonzero_macs(op, x, w, attrs):
    weight = pruned(*w)
    masked = single_node(op, {"x": x, "w": np.float32(weight != 0)}, stored=["w"], **attrs)
    expected = int(run_onnx(masked, {"x": np.ones(x, np.float32)})[0].sum())
    model = single_node(op, {"x": x, "w": weight}, stored=["w"], **attrs)
    assert nonzero(model) == (expected, np.count_nonzero(weight))


def test_a_weight_on_disk_is_followed_through_a_transpose_and_a_bias_is_no_factor(tmp_path):
    weight, bias = pruned(700, 600), np.float32([0, 1] * 350)
    text = "g (float[n,600] x) => (y) { t = Transpose(w) y = Gemm(x, t, b) }"
    onnx.save(parsed(text, w=weight, b=bias), tmp_path / "m.onnx")
    macs, params = nonzero(tmp_path / "m.onnx")
    assert (at(macs, n=3), params) == (3 * np.count_nonzero(weight), np.count_nonzero(weight) + 350)


def test_a_mask_that_is_applied_in_the_graph():
    mask = np.float32(pruned(8, 3) != 0)
    model = parsed("g (float[2,8] x) => (y) { p = Mul(w, m) y = MatMul(x, p) }", w=random(8, 3), m=mask)
    assert nonzero(model)[0] == 2 * mask.sum()


CODES = np.uint8([[7, 9, 0], [7, 7, 3], [1, 9, 3], [0, 0, 0]])
BY_COLUMN = np.uint8([7, 9, 3])


@pytest.mark.parametrize(
    ("nodes", "zero_point", "zeros"),
    [
        ("v = DequantizeLinear(w, s, z) y = MatMul(x, v)", np.uint8(7), 3),
        ("v = DequantizeLinear(w, s, z) y = MatMul(x, v)", BY_COLUMN, 6),
        ("q = Cast <to = 2> (x) y = MatMulInteger(q, w, u, z)", BY_COLUMN, 6),
        ("q = Cast <to = 2> (x) y = QLinearMatMul(q, o, u, w, s, z, o, u)", BY_COLUMN, 6),
        ("y = com.microsoft.DynamicQuantizeMatMul(x, w, s, z)", np.uint8(9), 2),
        ("a = Cast <to = 1> (w) b = Cast <to = 1> (z) c = Sub(a, b) v = Mul(c, s) y = MatMul(x, v)", np.uint8(7), 3),
    ],
)
def test_a_code_that_equals_its_zero_point_is_zero(nodes, zero_point, zeros):
    stored = {
        "w": CODES,
        "z": zero_point,
        "s": np.ones(zero_point.shape, np.float32),
        "o": np.float32(1),
        "u": np.uint8(0),
    }
    model = parsed(f"g (float[5,4] x) => (y) {{ {nodes} }}", domains={"com.microsoft": 1}, **stored)
    assert nonzero(model) == (5 * (12 - zeros), 12 - zeros)


@pytest.mark.parametrize("has_zero_points", [False, True])
def test_packed_weights(has_zero_points):
    rng = np.random.default_rng(0)
    inputs = {"x": (40, 40), "w": rng.integers(0, 256, (6, 3, 8), np.uint8), "s": np.ones(18, np.float32)}
    inputs |= {"z": rng.integers(0, 256, 12, np.uint8)} if has_zero_points else {}
    attrs = {"K": 40, "N": 6, "bits": 4, "block_size": 16}
    model = single_node("MatMulNBits", inputs, stored="wsz", domain="com.microsoft", **attrs)
    count = np.count_nonzero(run_onnx(model, {"x": np.eye(40, dtype=np.float32)})[0])
    assert count < 240 and nonzero(model) == (40 * count, count)


def test_recurrent_layers_functions_and_loops():
    w, r = pruned(1, 12, 4), pruned(1, 12, 3)
    model = single_node("LSTM", {"x": (7, 2, 4), "w": w, "r": r}, stored="wr", hidden_size=3)
    assert nonzero(model)[0] == 14 * (np.count_nonzero(w) + np.count_nonzero(r))
    weight = pruned(4, 4)
    call = """g (float[2,4] x) => (y) { a = my.F(x, w) y = my.F(a, w) }
        <domain: "my", opset_import: ["": 18]> F (x, v) => (y) { y = MatMul(x, v) }"""
    loop = """g (float[2,4] x) => (y) { y = Loop(n, "", x) <body = b (int64 i, bool c, float[2,4] s) =>
        (bool d, float[2,4] t)
        { d = Identity(c) t = MatMul(s, w) }> }"""
    for model in (parsed(call, domains={"my": 1}, w=weight), parsed(loop, w=weight, n=np.int64(2))):
        assert nonzero(model) == (2 * 2 * np.count_nonzero(weight), np.count_nonzero(weight))


def test_an_unread_format_is_unknown_and_not_dense():
    inputs = {"x": (1, 16), "w": np.zeros(32, np.uint8), "m": np.ones(4, np.float32)}
    model = single_node(
        "MatMulBnb4", inputs, stored="wm", domain="com.microsoft", K=16, N=4, block_size=16, quant_type=1
    )
    report = graphkit.analyze(model, sparsity=True)
    assert report.to_dict()["nodes"][0]["nonzero_macs"] is None and not report.check_budget(nonzero_macs="1G")


@pytest.mark.parametrize(
    "nodes",
    [
        "v = Gather(w, i) t = Transpose(v) y = MatMul(x, t)",
        "y = Scan(x, w) <num_scan_inputs = 1, body = b (s, v) => (t) { t = MatMul(s, v) }>",
    ],
)
def test_one_of_several_stacked_weights_is_unknown_and_not_dense(nodes):
    text = f"g (float[2,4] x, int64 i) => (y) {{ {nodes} }}"
    report = graphkit.analyze(parsed(text, w=pruned(3, 4, 4)), sparsity=True).to_dict()
    assert [node["nonzero_macs"] for node in report["nodes"] if node["op"] == "MatMul"] == [None]
    assert report["lower_bounds"] == ["nonzero_macs"]
    dense = graphkit.analyze(parsed(text, w=random(3, 4, 4)), sparsity=True)
    assert dense.total(metric="nonzero_macs") == dense.total() > 0


def test_a_diff_sees_pruning():
    dense, sparse = (single_node("MatMul", {"x": (1, 8), "w": w}, stored="w") for w in (random(8, 3), pruned(8, 3)))
    assert "--sparsity" in str(graphkit.analyze(dense).diff(graphkit.analyze(sparse)))
    diff = graphkit.analyze(dense, sparsity=True).diff(graphkit.analyze(sparse, sparsity=True))
    assert diff.change("nonzero_macs") == np.count_nonzero(pruned(8, 3)) - 24
