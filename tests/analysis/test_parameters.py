import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper

import graphkit
from tests.helpers import parsed, random


def params(body, opset=21, **stored):
    report = graphkit.analyze(parsed(f"g (float[1,1,4,4] x) => (y) {{ {body} }}", opset, **stored)).to_dict()
    by_node = {node["name"]: node["params"] for node in report["nodes"] if node["params"]}
    assert sum(by_node.values()) == report["totals"]["params"]
    return by_node, report["totals"]["weight_bytes"]


def test_a_shared_weight_counts_at_its_first_user_and_a_copy_counts_again():
    body = "a = MatMul(x, w) b = MatMul(a, w) y = MatMul(b, copy)"
    assert params(body, w=random(4, 4), copy=random(4, 4)) == ({"a": 16, "y": 16}, 128)


def test_a_weight_is_followed_to_the_node_that_computes_with_it():
    body = "c = Cast <to = 1> (w) r = Reshape(c, s) t = Transpose(r) y = MatMul(x, t)"
    assert params(body, w=random(12).astype(np.float16), s=np.array([3, 4])) == ({"y": 12}, 24 + 16)


def test_scalars_scales_and_unused_tensors_are_no_parameters():
    body = "scales = Concat <axis = 0> (keep, double) r = Resize(x, , scales) y = Mul(r, gain)"
    stored = {"keep": np.float32([1, 1]), "double": np.float32([2, 2]), "gain": np.float32(3), "unused": random(5)}
    assert params(body, **stored) == ({}, 8 + 8 + 4 + 20)


def test_quantized_weights_count_at_their_logical_size():
    body = "d = DequantizeLinear <axis = 1> (w, scale) y = MatMul(x, d)"
    assert params(body, w=np.ones((4, 6), ml_dtypes.int4), scale=random(6)) == ({"d": 24}, 12 + 24)


def test_a_sparse_weight_counts_what_is_stored():
    model = parsed("g (float[1,4] x) => (float[1,100] y) { y = MatMul(x, w) }")
    values, indices = numpy_helper.from_array(random(3), "w"), numpy_helper.from_array(np.array([0, 7, 9]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4, 100]))
    report = graphkit.analyze(model)
    assert [report.total(metric=name) for name in ("macs", "params", "weight_bytes")] == [400, 3, 12 + 24]


def test_the_scales_of_dynamic_quantization_are_no_parameters():
    body = """q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, z) f = Cast <to = 1> (p)
        scale = Mul(s, column_scales) r = Mul(f, scale) y = Mul(r, gain)"""
    assert params(body, w=np.ones((4, 6), np.int8), column_scales=random(6), gain=random(6))[0] == {"p": 24, "y": 6}


BYTES = np.ones((4, 4), np.int8)
ONE = np.float32(1)


def test_a_weight_is_followed_out_of_a_branch():
    body = """s = ReduceSum <keepdims = 0> (x) c = Less(s, one)
        w = If(c) <then_branch = t () => (a) { a = Identity(u) }, else_branch = e () => (b) { b = Transpose(v) }>
        y = MatMul(x, w)"""
    assert params(body, u=random(4, 4), v=random(4, 4), one=ONE)[0] == {"y": 32}


def test_weights_and_their_scales_are_followed_into_a_loop():
    layers = "b (h, q, s) => (next) { d = DequantizeLinear(q, s) next = MatMul(h, d) }"
    body = f"y = Scan(x, stack, scales) <num_scan_inputs = 2, body = {layers}>"
    assert params(body, stack=np.stack([BYTES] * 3), scales=random(3))[0] == {"d": 48}


def test_a_quantized_weight_is_followed_through_splitting_and_joining():
    body = """a, b = Split <num_outputs = 2> (w) j = Concat <axis = 0> (b, a, v)
        d = DequantizeLinear(j, one) y = MatMul(d, x)"""
    assert params(body, w=BYTES, v=BYTES, one=ONE)[0] == {"d": 32}


def test_the_integer_bias_of_an_integer_product_counts_and_its_scales_do_not():
    body = """q = Cast <to = 2> (x) p = MatMulInteger(q, w) a = Add(p, bias) f = Cast <to = 1> (a) y = Mul(f, scales)"""
    assert params(body, w=BYTES, bias=np.ones(4, np.int32), scales=random(4))[0] == {"p": 16, "a": 4}


def test_rotary_tables_are_no_parameters_when_their_rows_are_looked_up_first():
    body = """r = Reshape(x, rows) i = ArgMax <axis = 2, keepdims = 0> (r) c = Gather(cos, i) s = Gather(sin, i)
        y = RotaryEmbedding(x, c, s)"""
    assert params(body, 23, cos=random(9, 2), sin=random(9, 2), rows=np.array([1, 4, 4]))[0] == {}


@pytest.mark.parametrize(
    "body",
    [
        "s = Shape(x) f = Cast <to = 1> (s) m = Mul(f, w) k = Cast <to = 7> (m) y = Expand(x, k)",
        "k = Cast <to = 7> (w) y = Tile(x, k)",
        "y = RandomNormalLike(w)",
    ],
)
def test_floats_that_only_give_a_shape_are_no_parameters(body):
    assert params(body, w=np.float32([2, 3, 1, 1]))[0] == {}


@pytest.mark.parametrize("length", ["3", "S"])
def test_rotary_frequencies_are_no_parameters_whether_or_not_the_length_is_open(length):
    layers = "".join(f"c{i} = Identity(c) x{i + 1} = RotaryEmbedding(x{i}, c{i}, c{i}) " for i in range(80))
    text = f"""g (float[1,1,{length},4] x0) => (y) {{
        n = Shape(x0) last = Gather(n, two) p = Range(zero, last, one) f = Cast <to = 1> (p) u = Unsqueeze(f, axes)
        angles = Mul(u, frequencies) c = Cos(angles) {layers} y = Mul(x80, gain) }}"""
    numbers = {"zero": np.int64(0), "one": np.int64(1), "two": np.int64(2), "axes": np.array([0, 2])}
    model = parsed(text, 23, frequencies=random(2), gain=random(4), **numbers)
    assert graphkit.analyze(model).total(metric="params") == 4


def test_weights_that_predict_a_size_are_parameters():
    body = """i = ArgMax(x) e = Gather(table, i) d = MatMul(e, w) s = ReduceSum <keepdims = 0> (d)
        k = Cast <to = 7> (s) y = Range(k, k, k)"""
    assert params(body, table=random(5, 4), w=random(4, 2))[0] == {"e": 20, "d": 8}


def test_a_weight_in_a_function_is_stored_once_however_often_it_is_called():
    text = """g (float[1,2] x) => (y) { h = local.Layer(x) y = local.Layer(h) }
        <domain: "local", opset_import: ["": 18]>
        Layer (a) => (b) { w = Constant <value = float[2,2] {1, 2, 3, 4}> () b = MatMul(a, w) }"""
    report = graphkit.analyze(parsed(text, domains={"local": 1}))
    assert [report.total(metric=name) for name in ("macs", "params", "weight_bytes")] == [8, 4, 16]
