"""What 16 bits cannot hold is found, from the graph or from a run."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import graphkit
from graphkit.analysis.shapes.inference import infer
from graphkit.cli import build_app
from graphkit.errors import GraphkitWarning, Unverified, UsageError
from graphkit.passes.convert_precision import conversion, log, measuring, samples
from tests.helpers import parsed, random
from tests.passes.precision.judging import FLOAT, FLOAT16, W, converted, error, product_types, types

LOWEST = np.finfo(np.float32).min
X = {"x": random(8, 16, seed=3)}
ONE = np.int64([1])


@pytest.fixture(params=["measured", "by rules alone"])
def either_way(request, monkeypatch):
    if request.param == "measured":
        yield
        return
    monkeypatch.setattr(conversion, "find_spec", lambda name: None)
    with pytest.warns(GraphkitWarning, match="needs ONNX Runtime"):
        yield


def layer(body, **stored):
    return parsed(f"g (float[8,16] x) => (float[8,16] y) {{ {body} }}", **{"w": W} | stored)


def test_rotary_angles_are_exact_far_beyond_the_samples(either_way):
    text = """g (float[n,16] x) => (float[n,16] y) {
        s = Shape<end=1>(x) n = Squeeze(s) r = Range(zero, n, step) u = Unsqueeze(r, one) p = Cast<to=1>(u)
        a = MatMul(p, rates) c = Cos(a) h = MatMul(x, w) y = Mul(h, c) }"""
    rates = np.float32(0.7 ** np.arange(16))[None]
    model = parsed(text, w=W, rates=rates, zero=np.int64(0), step=np.int64(1), one=ONE)
    result, _ = converted(model, {"x": random(5000, 16)})
    assert (types(result)["c"], types(result)["h"]) == (FLOAT, FLOAT16)


def test_a_size_past_the_range_divides(either_way):
    text = """g (float[n,16] x) => (float[n,16] y) {
        h = MatMul(x, w) s = Shape<end=1>(x) n = Cast<to=1>(s) d = Div(h, n) y = Mul(d, k) }"""
    converted(parsed(text, w=W * 1000, k=np.float32(10)), {"x": random(70000, 16)})


def test_a_sum_over_an_open_axis_holds_any_length(either_way):
    text = """g (float[n,16] x) => (float[1,16] y) {
        h = MatMul(x, w) r = Relu(h) total = ReduceSum(r, zero) s = Shape<end=1>(x) n = Cast<to=1>(s)
        y = Div(total, n) }"""
    result, _ = converted(parsed(text, w=W * 50, zero=ONE - 1), {"x": random(20000, 16)})
    assert types(result)["r"] == FLOAT16


def test_a_loop_counts_past_the_samples(either_way):
    text = """g (float[8,16] x, int64 trips) => (float[8,16] y) {
        h = MatMul(x, w) go = Constant<value=bool{1}>()
        count = Loop(trips, go, zero) <body = b (int64 i, bool c, float old) => (bool d, float new) {
            d = Identity(c) new = Add(old, unit) }>
        y = Mul(h, count) }"""
    converted(parsed(text, w=W, zero=np.float32(0), unit=np.float32(1)), X | {"trips": np.array(2500)})


@pytest.mark.parametrize("factor", [1e-7, 1e7])
def test_products_with_weights_out_of_range_are_scaled(factor):
    model = layer("h = MatMul(x, a) r = Relu(h) y = MatMul(r, b)", a=W * factor, b=W / factor)
    assert product_types(converted(model, X)[0]) == {FLOAT16}


@pytest.mark.parametrize("to", ["float16", "bfloat16"])
def test_two_masks_and_a_row_that_is_all_masked(either_way, to):
    text = """g (float[8,16] x, int64[8,16] mask) => (float[8,16] y) {
        m = Cast<to=1>(mask) i = Sub(unit, m) padding = Mul(i, lowest) both = Add(padding, causal)
        h = MatMul(x, w) masked = Add(h, both) p = Softmax(masked) y = MatMul(p, w) }"""
    causal = np.triu(np.full((8, 16), LOWEST, np.float32), 9)
    model = parsed(text, w=W, unit=np.float32(1), lowest=LOWEST, causal=causal)
    mask = (np.arange(16) < np.arange(8)[:, None] * 2).astype(np.int64)
    result, log = converted(model, X | {"mask": mask}, to, tolerance=0.03)
    assert FLOAT not in product_types(result)
    assert "mask" in log


def test_a_mask_that_is_an_input(either_way):
    text = """g (float[8,16] x, float[8,16] mask) => (float[8,16] y) {
        h = MatMul(x, w) masked = Add(h, mask) y = Softmax(masked) }"""
    converted(parsed(text, w=W), X | {"mask": np.triu(np.full((8, 16), LOWEST, np.float32))})


def test_a_masked_fill_needs_no_float32(either_way):
    shown = np.tril(np.ones((8, 16), bool), -1)
    model = layer("h = MatMul(x, w) m = Where(shown, h, lowest) y = Softmax(m)", shown=shown, lowest=LOWEST)
    assert "0 nodes kept" in converted(model, X)[1]


def test_an_epsilon_guards_inputs_of_zero(either_way):
    body = "h = MatMul(x, w) q = Mul(h, h) v = ReduceMean(q, one) e = Add(v, eps) r = Sqrt(e) y = Div(h, r)"
    feeds = {"x": X["x"] * np.float32([0, 1e-3, 1, 1, 1, 1, 1, 1000])[:, None]}
    result, log = converted(layer(body, one=ONE, eps=np.float32(1e-12)), feeds)
    assert product_types(result) == {FLOAT16}
    assert "epsilon" in log


@pytest.mark.parametrize("factor", [1e-8, 1e6])
def test_weights_out_of_range(either_way, factor):
    model = layer("h = Mul(x, a) g = Mul(h, b) y = MatMul(g, w)", a=W[0] * factor, b=W[1] / factor)
    assert product_types(converted(model, X)[0]) == {FLOAT16}


@pytest.mark.parametrize("product", ["MatMul(a, big)", "Gemm(a, big, bias)", "MatMul(a, square)"])
def test_an_overflowing_product_is_scaled_with_room_for_larger_inputs(product):
    body = f"a = Mul(x, k) t = Transpose(a) square = MatMul(t, a) h = {product} y = LayerNormalization(h, ones)"
    stored = {"k": np.float32(30), "big": W * 4000, "bias": W[0] * 10000, "ones": np.ones(16, np.float32)}
    result, log = converted(layer(body, **stored), {"x": X["x"] * 1.3})
    assert product_types(result) == {FLOAT16}
    assert "scaled by a power of two" in log


def test_real_inputs_show_an_overflow_that_seeded_ones_do_not():
    model = layer("h = MatMul(x, w) q = Mul(h, h) y = Sqrt(q)")
    feeds = {"x": X["x"] * 255}
    assert not error(model, converted(model, None)[0], feeds) < 1
    converted(model, feeds, given={"x": random(8, 16) * 255})


def test_real_inputs_also_reach_the_branch_that_they_switch_off():
    text = """g (float[8,16] x, bool plain) => (float[8,16] y) {
        y = If(plain) <then_branch = t () => (float[8,16] a) { a = Relu(x) },
            else_branch = e () => (float[8,16] b) { h = MatMul(x, w) q = Mul(h, h) b = Sqrt(q) }> }"""
    given = {"x": random(8, 16), "plain": np.array(True)}
    converted(parsed(text, w=W * 300), X | {"plain": np.array(False)}, given=given)


def test_a_time_step_stays_float32_among_converted_inputs():
    text = """g (float[8,16] x, float[1] step) => (float[8,16] y) {
        a = Mul(step, rates) c = Cos(a) h = MatMul(x, w) y = Mul(h, c) }"""
    result, _ = converted(parsed(text, w=W, rates=W[0]), None, keep_io=False)
    assert (types(result)["x"], types(result)["step"]) == (FLOAT16, FLOAT)


def test_seeded_ids_include_the_special_tokens():
    table = random(5000, 16)
    table[1] *= 3000
    text = """g (int64[b,n] ids) => (float[b,n,16] y) {
        e = Gather(table, ids) h = MatMul(e, w) y = LayerNormalization(h, ones) }"""
    model = parsed(text, table=table, w=W * 100, ones=np.ones(16, np.float32))
    assert product_types(converted(model, {"ids": np.int64([[70, 800, 1]])})[0]) == {FLOAT16}


def test_fused_attention_takes_a_clipped_mask(either_way):
    text = """g (float[1,1,8,16] x, int64[8,8] mask) => (float[1,1,8,16] y) {
        m = Cast<to=1>(mask) i = Sub(unit, m) bias = Mul(i, lowest) h = MatMul(x, w) y = Attention(h, x, x, bias) }"""
    model = parsed(text, 23, w=W, unit=np.float32(1), lowest=LOWEST)
    feeds = {"x": X["x"][None, None], "mask": np.tril(np.ones((8, 8), np.int64))}
    assert "100.0% of the MACs" in converted(model, feeds)[1]


def test_real_inputs_leave_sizes_open():
    model = parsed("g (float[n,16] x) => (float[n,16] y) { y = MatMul(x, w) }", w=W)
    result, log = converted(model, {"x": random(3, 16)}, given=X)
    assert result.graph.input == model.graph.input
    assert "the given inputs" in log


def test_only_the_nodes_that_lose_digits_are_kept():
    chain = " ".join(f"h{n + 1} = Tanh(h{n})" for n in range(12))
    body = f"h0 = MatMul(x, w) {chain} [up] a = Add(h12, k) [down] b = Sub(a, k) r = Relu(b) y = MatMul(r, w)"
    _, log = converted(layer(body, k=np.float32(500)), X)
    assert "accumulated rounding error: 2 nodes (1 Add, 1 Sub): up, down" in log


def test_a_product_that_cancels_is_kept_if_it_has_few_macs():
    body = """p = MatMul(x, twins) [cancel] d = MatMul(p, opposite) a = Mul(d, row) b = MatMul(a, wide)
        c = Relu(b) y = MatMul(c, back)"""
    twins, opposite = np.stack([W[0], W[0] + W[1] / 300], 1), np.float32([[-300], [300]])
    model = layer(body, twins=twins, opposite=opposite, row=W[2], wide=random(16, 64), back=random(64, 16))
    result, log = converted(model, X)
    assert "cancel" in log
    assert types(result)["b"] == FLOAT16


@pytest.mark.parametrize("min_share", [0.9, 0])
def test_where_the_error_varies_widely_more_is_kept_than_the_samples_need(monkeypatch, min_share):
    """The offset grows with the length, so only the longer samples lose their digits."""
    monkeypatch.setattr(measuring, "_SMALL_MODEL", 0)
    text = """g (float[1,n,16] x) => (float[1,n,16] y) {
        h = MatMul(x, w) t = Tanh(h) s = ReduceL1(x, one) p = Pow(s, three) offset = Mul(p, k)
        a = Add(t, offset) b = Sub(a, offset) r = Relu(b) y = MatMul(r, w) }"""
    model = parsed(text, w=W, one=ONE, three=np.float32(3), k=np.float32(2e-3))
    result, log = converted(model, {"x": random(1, 200, 16, seed=5)}, given={"x": X["x"][None]}, min_share=min_share)
    assert "varied widely" in log
    assert (types(result)["t"], product_types(result)) == (FLOAT, {FLOAT16})


def test_seeded_inputs_that_show_a_large_model_to_be_sensitive_give_nothing_back(monkeypatch):
    monkeypatch.setattr(measuring, "_SMALL_MODEL", 0)
    body = "h = MatMul(x, w) t = Tanh(h) a = Add(t, k) b = Sub(a, k) r = Relu(b) y = MatMul(r, w)"
    result, log = converted(layer(body, k=np.float32(500)), X)
    assert "real ones may amplify" in log
    assert types(result)["t"] == FLOAT


def test_huge_scores_keep_their_queries_and_keys():
    body = """q = MatMul(x, w) k = Add(q, shift) t = Transpose(k) s = MatMul(q, t) p = Softmax(s) h = MatMul(p, x)
        a = MatMul(h, wide) y = MatMul(a, back)"""
    result, log = converted(layer(body, shift=np.float32(300), wide=random(16, 256), back=random(256, 16)), X)
    assert "loses their differences" in log
    assert [types(result)[name] for name in "qsa"] == [FLOAT, FLOAT, FLOAT16]


@pytest.mark.parametrize("bias", ["n = Sub(unit, mask) b = Mul(n, low)", "c = Less(mask, unit) b = Where(c, low, nil)"])
def test_a_row_that_a_finite_mask_covers_keeps_its_scores(bias, either_way):
    text = f"""g (float[8,16] x, float[8,8] mask) => (float[8,16] y) {{ {bias}
        q = MatMul(x, w) t = Transpose(x) s = MatMul(q, t) m = Add(s, b) p = Softmax(m) y = MatMul(p, x) }}"""
    model = parsed(text, w=W / 8, unit=np.float32(1), low=np.float32(-10000), nil=np.float32(0))
    result, _ = converted(model, X | {"mask": np.ones((8, 8), np.float32)})
    assert error(model, result, X | {"mask": np.tri(8, k=-3, dtype=np.float32)}) < 0.01
    assert types(result)["s"] == FLOAT16


def test_a_seeded_waveform_is_also_tried_at_the_length_of_a_real_one():
    graph = graphkit.load(parsed("g (float[b,n] x) => (float[b,n] y) { y = Relu(x) }"))
    infer(graph)
    inputs = samples.Inputs(graph)
    inputs.given = [{"x": random(2, 400)}]
    assert inputs.at_other_size()["x"].shape == (2, 16000)


def test_a_refusal_names_the_share_that_would_help():
    body = "p = MatMul(x, twins) d = MatMul(p, opposite) y = MatMul(d, row)"
    twins, opposite = np.stack([W[0], W[0] + W[1] / 300], 1), np.float32([[-300], [300]])
    model = layer(body, twins=twins, opposite=opposite, row=W[2:3])
    with pytest.raises(Unverified, match="min_share"):
        graphkit.convert(graphkit.load(model), precision="float16")
    result = graphkit.convert(graphkit.load(model), precision="float16", min_share=0.2)
    assert result.steps[0].summary.startswith("32.0% of the MACs")


def test_a_loops_sum_stays_float32_between_trips():
    body = """h = MatMul(x, w) go = Constant<value=bool{1}>()
        y = Loop(trips, go, h) <body = b (int64 i, bool c, float[8,16] old) => (bool d, float[8,16] new) {
            d = Identity(c) [sum] new = Add(old, h) }>"""
    result, log = converted(layer(body, trips=np.int64(1500)), X)
    assert product_types(result) == {FLOAT16}
    assert "(1 Add): sum" in log


def test_a_tolerance_out_of_reach_leaves_the_graph_alone():
    graph = graphkit.load(layer("h = MatMul(x, w) y = Relu(h)"))
    with pytest.raises(Unverified, match=r"1e-06 cannot be met.*'y' has a relative error of 0\.000"):
        graphkit.convert(graph, precision="float16", tolerance=1e-6)
    assert [node.op for node in graph] == ["MatMul", "Relu"]


@pytest.mark.parametrize("options", [{"precision": "int8"}, {"precision": "fp16", "tolerance": 0}, {"tolerance": 0.1}])
def test_bad_options(options):
    with pytest.raises(UsageError):
        graphkit.convert(graphkit.load(layer("y = MatMul(x, w)")), **options)


def test_the_command_verifies_keeps_metadata_and_writes_nothing_on_failure(tmp_path):
    model = layer("[first] h = MatMul(x, w) y = Relu(h)")
    model.metadata_props.add(key="author", value="me")
    model.graph.node[0].metadata_props.add(key="origin", value="line 3")
    onnx.save(model, source := tmp_path / "m.onnx")
    command = ["convert", str(source), "-o", str(output := tmp_path / "half.onnx"), "--precision", "float16"]
    assert CliRunner().invoke(build_app(), [*command, "--tolerance", "1e-6"]).exit_code == 3
    assert not output.exists()
    assert "verify: largest difference" in CliRunner().invoke(build_app(), command).stdout
    result = onnx.load(output)
    assert result.metadata_props == model.metadata_props
    assert next(n for n in result.graph.node if n.name == "first").metadata_props == model.graph.node[0].metadata_props


def test_the_log_merges_numbered_names():
    body = " ".join(f'["/layers.{n}/norm/Relu"] h{n} = Relu(x)' for n in (*range(9), 11))
    graph = graphkit.load(layer(f"{body} y = Identity(x)"))
    assert log.listed(graph.nodes[:-1]) == "10 nodes (10 Relu): /layers.{0-8,11}/norm/Relu"


@pytest.mark.parametrize("order", ["1,0,2", "1,2,0"])
def test_the_result_loads_with_the_runtimes_optimizer(order, tmp_path):
    text = f"g (float[n,16,16] x) => (float[16,?,16] y) {{ t = Transpose<perm=[{order}]>(x) y = MatMul(t, w) }}"
    result, _ = converted(parsed(text, w=W), None)
    onnx.save(result, tmp_path / "half.onnx")
    load = "import sys, onnxruntime; onnxruntime.InferenceSession(sys.argv[1])"
    assert subprocess.run([sys.executable, "-c", load, tmp_path / "half.onnx"]).returncode == 0
    assert product_types(result) == {FLOAT16}
