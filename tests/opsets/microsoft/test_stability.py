"""Decompositions on values that overflow float16 or defeat a one-pass variance, and on every form of a scale."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.helpers import random, run_onnx
from tests.opsets.microsoft.cases import Case, Stored, integers, ints

M, K, N = 3, 8, 5
LARGE = 40_000 + 4_000 * np.abs(random(2, 3, 8))  # any two add up to more than float16's 65,504
GAIN = Stored(random(8))


@pytest.mark.parametrize(
    ("op", "inputs", "options", "macs", "params"),
    [
        ("SkipLayerNormalization", [LARGE, LARGE[::-1], GAIN], {}, 0, 8),
        ("SkipSimplifiedLayerNormalization", [LARGE, LARGE[::-1], GAIN], {}, 0, 8),
        (
            "EmbedLayerNormalization",
            [ints([0, 1, 2]), None, *map(Stored, LARGE), None, GAIN, GAIN],
            {"outputs": 2},
            0,
            64,
        ),
        ("FusedMatMul", [200 * random(4, 64), 200 * random(64, 4)], {"alpha": 1 / 64}, 1024, 0),
        ("MultiHeadAttention", [400 * random(1, 4, 16)] * 2 + [random(1, 4, 16)], {"num_heads": 2}, 512, 0),
        (
            "GroupQueryAttention",
            [*[400 * random(1, 4, 16)] * 2, random(1, 4, 16), None, None, ints(3), Stored(np.int32(4))],
            {"num_heads": 2, "kv_num_heads": 2, "outputs": 3},
            512,
            0,
        ),
    ],
)
def test_float16_does_not_overflow_where_the_kernel_does_not(op, inputs, options, macs, params):
    case = Case(op, inputs, dtype=np.float16, **options)
    expected = run_onnx(case.model, case.feeds)[0]
    model = case.check(macs, params)
    # ONNX Runtime's CPU provider keeps many float16 tensors in float32, which would hide an overflow.
    found = ReferenceEvaluator(model).run(None, case.feeds)[0]
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(found, expected, rtol=2e-2, atol=2e-3 * np.abs(expected).max())


def test_group_norm_of_values_with_a_large_mean():
    x = 1000 + random(1, 4, 4, 8) / 10
    groups = x.astype(np.float64).reshape(1, 16, 2, 4)
    expected = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
    case = Case("GroupNorm", [x, Stored(np.ones(8, np.float32)), Stored(np.zeros(8, np.float32))], groups=2)
    case.tolerance = 1e-2  # float32 holds 1000 only to 6e-5, and the deviation is 0.1
    case.check(0, 16, [expected.reshape(x.shape).astype(np.float32)])


def scale(*shape):
    return np.asarray(0.01 + np.abs(random(*shape)) / 50, np.float32)


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize(
    ("rows", "columns"),
    [((M, 1), ()), ((M, 1), (N,)), ((2, M, 1), (N,)), ((N,), ()), ((), (M, 1)), ((), (1, N)), ((1, 1, 1), (1,))],
)
def test_scales_of_an_integer_product_broadcast(rows, columns, has_bias):
    weight, bias = Stored(integers(np.uint8, K, N)), Stored(random(N)) if has_bias else None
    inputs = [
        integers(np.uint8, 2, M, K),
        weight,
        scale(*rows),
        Stored(scale(*columns)),
        np.uint8(3),
        np.uint8(7),
        bias,
    ]
    params = K * N + (N if has_bias else 0)
    plain_factors = M if columns == (M, 1) else 0  # a stored scale for each row becomes the operand of a Mul
    Case("MatMulIntegerToFloat", inputs).check(2 * M * K * N, params, params_after=params + plain_factors)
