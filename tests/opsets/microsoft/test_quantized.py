from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import helper
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

import graphkit
from graphkit.formats.onnx.writer import whole_proto
from tests.helpers import parsed, random, run_onnx
from tests.opsets.microsoft.cases import Case, Stored, integers

B, S, K, N = 2, 5, 12, 7
SIZES = {B: "batch", S: "seq"}
SCALE, ZERO = Stored(np.float32([0.05])), Stored(np.uint8([100]))  # of rank 1, so that counting them would show
PAIR = SCALE, ZERO
SCALARS = Stored(np.float32(0.05)), Stored(np.uint8(100))  # some kernels take no other


def bytes_(*shape):
    return integers(np.uint8, *shape)


@pytest.mark.parametrize("columns", [(), (N,)])
def test_dynamically_quantized_products(columns):
    weight, bias = Stored(bytes_(K, N)), Stored(random(N))
    scales, zeros = Stored(np.abs(random(*columns)) / 100), Stored(bytes_(*columns))
    counts = B * S * K * N, K * N + N
    for op, inputs in {
        "DynamicQuantizeMatMul": [random(B, S, K), weight, scales, zeros, bias],
        "MatMulIntegerToFloat": [bytes_(B, S, K), weight, np.float32(0.02), scales, np.uint8(9), zeros, bias],
    }.items():
        Case(op, inputs, sizes=SIZES).check(*counts)


@pytest.mark.parametrize("result", [(), PAIR], ids=["float", "quantized"])
def test_gemm(result):
    inputs = [bytes_(K, S), *PAIR, Stored(bytes_(N, K)), *PAIR, Stored(np.arange(N, dtype=np.int32)), *result]
    Case("QGemm", inputs, sizes=SIZES, transA=1, transB=1).check(S * K * N, K * N + N)


@pytest.mark.parametrize("op", ["QLinearAdd", "QLinearMul"])
def test_arithmetic(op):
    case = Case(op, [bytes_(B, S, 1), *SCALARS, Stored(bytes_(K)), *SCALARS, *SCALARS], sizes=SIZES)
    case.check(0, K)
    assert case.report()["totals"]["flops"] == B * S * K


def test_zero_points_may_be_omitted():
    """The schema allows it, though ONNX Runtime does not load such a node."""
    signed, scale = integers(np.int8, S, K), SCALARS[0]
    expected = np.rint(np.maximum(signed, signed * 0.2) * 0.05 / 0.08).astype(np.int8)
    Case("QLinearLeakyRelu", [signed, scale, None, Stored(np.float32(0.08))], alpha=0.2).check(expected=[expected])


def test_gemm_with_a_scale_for_each_column_and_alpha():
    columns = Stored(np.abs(random(N)) / 100), Stored(np.zeros(N, np.int8))
    inputs = [integers(np.int8, S, K), SCALE, Stored(np.int8(3)), Stored(integers(np.int8, K, N)), *columns, None]
    Case("QGemm", [*inputs, Stored(np.float32(0.1)), Stored(np.int8(-5))], alpha=0.5).check(S * K * N, K * N)


def test_softmax_of_an_old_opset_takes_all_later_axes():
    result = Stored(np.float32(1 / 256)), Stored(np.uint8(0))
    case = Case("QLinearSoftmax", [bytes_(B, S, K), *SCALARS, *result], axis=1)
    case.model.graph.node[0].attribute.append(helper.make_attribute("opset", 11))
    case.check()


@pytest.mark.parametrize("keepdims", [0, 1])
def test_reduce_mean(keepdims):
    """ONNX Runtime has no kernel for it."""
    x = bytes_(B, S, K)
    expected = np.rint(((x - 100.0) * 0.05).mean(1, keepdims=bool(keepdims)) / 0.05 + 100).astype(np.uint8)
    Case("QLinearReduceMean", [x, *PAIR, *PAIR], axes=[-2], keepdims=keepdims).check(expected=[expected])


def test_where():
    inputs = [random(S, 1) > 0, bytes_(B, 1, K), *PAIR, bytes_(K), *PAIR, *PAIR]
    Case("QLinearWhere", inputs, sizes=SIZES).check()


def test_concat():
    inputs = [*PAIR, bytes_(3, S, K), *PAIR, Stored(bytes_(3, 1, K)), *PAIR]
    Case("QLinearConcat", inputs, sizes=SIZES, axis=-2).check(0, 3 * K)


@pytest.mark.parametrize(("op", "flops"), [("QLinearSigmoid", 1), ("QLinearLeakyRelu", 1), ("QLinearSoftmax", 5)])
def test_activations(op, flops):
    case = Case(op, [bytes_(B, S, K), *PAIR, *PAIR])
    if op == "QLinearSoftmax":
        case.model.graph.node[0].attribute.append(helper.make_attribute("opset", 13))
    case.check()
    assert case.report()["totals"]["flops"] == flops * B * S * K


WINDOW = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 0, 1], "ceil_mode": 1}


@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        ("QLinearAveragePool", WINDOW),
        ("QLinearAveragePool", WINDOW | {"channels_last": 1}),
        ("QLinearAveragePool", WINDOW | {"ceil_mode": 0, "count_include_pad": 1}),
        ("QLinearAveragePool", WINDOW | {"count_include_pad": 1}),
        ("QLinearGlobalAveragePool", {}),
        ("QLinearGlobalAveragePool", {"channels_last": 1}),
        ("NhwcMaxPool", WINDOW),
    ],
)
def test_pooling(op, attrs):
    inputs = [bytes_(B, 9, 11, 7), *(SCALARS * 2 if op != "NhwcMaxPool" else ())]
    Case(op, inputs, sizes={B: "batch", 11: "side"}, **attrs).check()


def test_convolution_with_channels_last():
    inputs = [bytes_(B, 9, 11, 4), *PAIR, Stored(bytes_(6, 4, 3, 2)), *PAIR, *PAIR, Stored(np.zeros(6, np.int32))]
    Case("QLinearConv", inputs, channels_last=1).check(B * 7 * 10 * 6 * 24, 6 * 24 + 6)


@pytest.mark.parametrize(("direction", "count"), [("forward", 1), ("bidirectional", 2)])
def test_lstm_with_transposed_weights(direction, count):
    weights = [Stored(bytes_(count, size, 4 * N)) for size in (K, N)]
    pair = Stored(np.full(count, 0.01, np.float32)), Stored(np.full(count, 128, np.uint8))
    inputs = [random(S, B, K), *weights, Stored(random(count, 8 * N)), *[None] * 4, *pair, *pair]
    case = Case("DynamicQuantizeLSTM", inputs, 3, sizes=SIZES, hidden_size=N, direction=direction)
    case.check_counts(S * B * count * 4 * N * (K + N), count * 4 * N * (K + N + 2))


def test_a_sum_that_is_always_halfway_rounds_as_in_the_kernel():
    step, one = np.float32(2 / 255), [Stored(np.uint8(255)), Stored(np.float32(1 / 255)), Stored(np.uint8(0))]
    erf = [np.arange(256, dtype=np.uint8), Stored(step), Stored(np.uint8(128))]
    case = Case("QLinearAdd", [*erf, *one, Stored(step), Stored(np.uint8(0))])
    np.testing.assert_array_equal(run_onnx(case.check(), case.feeds), run_onnx(case.model, case.feeds))


def test_portable_on_a_model_from_the_runtimes_quantizer(tmp_path):
    text = """g (float[1,3,12,12] x) => (float[1,5] y) {
        a = Conv(x, w)  b = Sigmoid(a)  c = Mul(a, b)  d = LeakyRelu(c)  e = Add(d, a)  f = Concat<axis=1>(e, b)
        g = AveragePool<kernel_shape=[3,3], strides=[2,2]>(f)  h = GlobalAveragePool(g)  i = Flatten(h)
        j = Gemm<transB=1>(i, v, bias)  y = Softmax(j) }"""
    source, path, feeds = tmp_path / "float.onnx", tmp_path / "int8.onnx", {"x": random(1, 3, 12, 12)}
    onnx.save(parsed(text, w=random(4, 3, 3, 3), v=random(5, 8) / 4, bias=random(5)), source)
    reader = SimpleNamespace(get_next=partial(next, iter([feeds]), None))
    quantize_static(source, path, reader, quant_format=QuantFormat.QOperator, activation_type=QuantType.QUInt8)
    assert len({node.op_type for node in onnx.load(path).graph.node if node.domain}) == 9
    graph = graphkit.load(path)
    result = graphkit.Pipeline.from_yaml("portable").run(graph)
    assert {node.domain for node in graph.nodes} == {""}
    assert result.before.total() == result.after.total() == 100 * 4 * 27 + 5 * 8
    np.testing.assert_allclose(run_onnx(whole_proto(graph), feeds), run_onnx(path, feeds), atol=1 / 255)
