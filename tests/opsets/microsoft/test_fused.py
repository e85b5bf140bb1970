from math import erf

import numpy as np
import pytest

import graphkit
from tests.helpers import random, run_onnx
from tests.opsets.microsoft.cases import BOTH_FLOATS, Case, Stored

B, S, K, N = 2, 5, 12, 7
SIZES = {B: "batch", S: "seq"}


@pytest.mark.parametrize(("opset", "dtype"), [(11, np.float32), (17, np.float16), (20, np.float32)])
@pytest.mark.parametrize(
    ("op", "has_bias", "attrs"),
    [
        ("Gelu", False, {}),
        ("BiasGelu", True, {}),
        ("FastGelu", False, {}),
        ("FastGelu", True, {}),
        ("QuickGelu", False, {}),
        ("QuickGelu", False, {"alpha": 1.0}),
    ],
)
def test_gelus(op, has_bias, attrs, opset, dtype):
    inputs = [3 * random(B, S, K), *[Stored(random(K))] * has_bias]
    Case(op, inputs, sizes=SIZES, dtype=dtype, opset=opset, **attrs).check(0, K * has_bias)


def test_a_fused_gelu_takes_the_weight_of_gelu():
    model = Case("BiasGelu", [random(B, S, K), Stored(random(K))]).model
    assert graphkit.analyze(model, activation_costs="weighted").total(metric="flops") == (1 + 9) * B * S * K


@pytest.mark.parametrize("opset", [17, 18])
def test_bias_split_gelu(opset):
    x, bias = random(B, S, K), random(K)
    left, right = np.split(x + bias, 2, -1)
    expected = left * right * (1 + np.vectorize(erf)(right / 2**0.5)) / 2
    Case("BiasSplitGelu", [x, Stored(bias)], sizes=SIZES, opset=opset).check(0, K, [expected.astype(np.float32)])


def test_bias_add():
    x, bias, skip = random(B, S, K), random(K), random(B, S, K, seed=1)
    Case("BiasAdd", [x, Stored(bias), skip], sizes=SIZES).check(0, K, [x + bias + skip])


@pytest.mark.parametrize(
    ("a", "b", "attrs"),
    [
        ((B, 3, S, K), (K, N), {}),
        ((B, 3, K, S), (3, N, K), {"transA": 1, "transB": 1}),
        ((S, B, 3, K), (B, 3, K, N), {"transBatchA": 1}),
        ((K, B, 3, S), (N, B, 3, K), {"transBatchA": 1, "transA": 1, "transBatchB": 1, "transB": 1}),
    ],
)
def test_fused_matmul(a, b, attrs):
    Case("FusedMatMul", [random(*a), random(*b)], sizes=SIZES, alpha=0.3, **attrs).check(B * 3 * S * K * N)


@pytest.mark.parametrize("dtype", BOTH_FLOATS)
def test_transpose_matmul(dtype):
    inputs = [random(B, S, K), Stored(random(N, K))]
    Case("TransposeMatMul", inputs, sizes=SIZES, dtype=dtype, transB=1).check(B * S * K * N, K * N)


@pytest.mark.parametrize(
    "attrs",
    [
        {"activation": "Relu"},
        {"activation": "LeakyRelu", "activation_alpha": 0.2},
        {"activation": "HardSigmoid", "activation_alpha": 0.3, "activation_beta": 0.4},
        {"activation": "Selu", "activation_alpha": 1.3, "activation_gamma": 0.7},
    ],
    ids=lambda attrs: attrs["activation"],
)
def test_fused_gemm(attrs):
    inputs = [random(S, K), Stored(random(N, K)), Stored(random(N))]
    case = Case("FusedGemm", inputs, sizes=SIZES, transB=1, alpha=0.5, beta=2.0, **attrs)
    case.check(S * K * N, K * N + N)
    assert case.report()["totals"]["flops"] == S * N * (2 * K + 2)


def test_an_activation_that_the_standard_lacks_stays():
    Case("FusedGemm", [random(S, K), random(K, N)], activation="ScaledTanh").check_refusal("ScaledTanh")


def test_gemm_fast_gelu():
    x, weight, bias = random(B, S, K), random(K, N), random(N)
    gelu = Case("FastGelu", [x @ weight, bias])
    case = Case("GemmFastGelu", [x, Stored(weight), Stored(bias)], sizes=SIZES)
    case.check(B * S * K * N, K * N + N, run_onnx(gelu.model, gelu.feeds))


GEOMETRY = {"group": 2, "strides": [2, 1], "pads": [1, 0, 2, 1], "dilations": [1, 2]}
IMAGE, FILTERS, RESULT = random(B, 4, 9, 11), random(6, 2, 3, 2), (B, 6, 5, 10)
IMAGE_SIZES = {B: "batch", 9: "height", 11: "width"}
CONV_COUNTS = B * 6 * 5 * 10 * 2 * 3 * 2, FILTERS.size + 6


@pytest.mark.parametrize(
    ("activation", "numbers"),
    [("Relu", None), ("Tanh", None), ("LeakyRelu", [0.2]), ("Clip", [0.0, 6.0]), ("HardSigmoid", [0.3, 0.4])],
)
def test_fused_conv_adds_its_residual_before_the_activation(activation, numbers):
    inputs = [IMAGE, Stored(FILTERS), Stored(random(6)), random(*RESULT)]
    case = Case("FusedConv", inputs, sizes={B: "batch"}, activation=activation, activation_params=numbers, **GEOMETRY)
    case.check(*CONV_COUNTS)
    assert case.report()["totals"]["flops"] == 2 * CONV_COUNTS[0] + 3 * np.prod(RESULT)


@pytest.mark.parametrize("op", ["NhwcConv", "NhwcFusedConv"])
def test_convolutions_with_channels_last(op):
    plain = Case("Conv", [IMAGE, FILTERS, random(6)], domain="", **GEOMETRY)
    image, filters, expected = (
        np.moveaxis(x, 1, -1).copy() for x in (IMAGE, FILTERS, *run_onnx(plain.model, plain.feeds))
    )
    inputs = [image, Stored(filters if op == "NhwcConv" else FILTERS), Stored(random(6))]
    Case(op, inputs, sizes=IMAGE_SIZES, **GEOMETRY).check(*CONV_COUNTS, [expected])
