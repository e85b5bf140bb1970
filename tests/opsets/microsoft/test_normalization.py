import numpy as np
import pytest

from tests.helpers import random
from tests.opsets.microsoft.cases import BOTH_FLOATS, Case, Stored, integers, totals

B, S, W = 2, 5, 12
SIZES = {B: "batch", S: "seq"}


def vectors(count):
    return [Stored(random(W, seed=seed)) for seed in range(count)]


@pytest.mark.parametrize("dtype", BOTH_FLOATS)
@pytest.mark.parametrize(
    ("op", "count", "skip", "flops"),
    [
        ("SkipLayerNormalization", 1, (B, S, W), 8),
        ("SkipLayerNormalization", 2, (1, S, W), 8),
        ("SkipLayerNormalization", 3, (S, W), 9),
        ("SkipSimplifiedLayerNormalization", 1, (B, S, W), 5),
        ("SkipSimplifiedLayerNormalization", 2, (S, W), 6),
    ],
)
def test_skip_normalizations(op, count, skip, flops, dtype):
    inputs = [random(B, S, W), random(*skip, seed=1), *vectors(count)]
    case = Case(op, inputs, ["y", "", "", "sum"], sizes=SIZES, dtype=dtype, opset=11)
    case.check(0, count * W)
    assert case.report()["totals"]["flops"] == flops * B * S * W


@pytest.mark.parametrize("op", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_statistics(op):
    Case(op, [random(B, S, W), random(S, W), *vectors(2)], 4, sizes=SIZES, epsilon=0.1).check(0, 2 * W)


@pytest.mark.parametrize("opset", [14, 18])
@pytest.mark.parametrize(("axis", "scale"), [(-1, (W,)), (1, (S, W)), (-2, (S, W))])
def test_rms_normalization_in_the_standards_domain(axis, scale, opset):
    inputs = [random(B, S, W) / 100, Stored(random(*scale))]
    case = Case("SimplifiedLayerNormalization", inputs, 2, sizes={B: "batch"}, domain="", opset=opset, axis=axis)
    case.check(0, int(np.prod(scale)))


def test_rms_normalization_of_values_whose_squares_overflow_float16():
    inputs = [random(B, S, W) * 1000, *vectors(1)]
    Case("SimplifiedLayerNormalization", inputs, sizes=SIZES, dtype=np.float16, domain="").check(0, W)


def ids(limit, batch=B):
    return np.random.default_rng(limit).integers(0, limit, (batch, S), np.int32)


MASK = np.int32([[1, 1, 1, 0, 0], [0, 1, 0, 1, 1]])


@pytest.mark.parametrize(
    ("has_segments", "mask", "positions", "dtype"),
    [
        (True, MASK, None, np.float32),
        (True, MASK, ids(9), np.float16),
        (False, None, None, np.float32),
        (False, MASK, ids(9, 1), np.float32),
    ],
)
def test_embeddings(has_segments, mask, positions, dtype):
    segment_ids, segments = (ids(3), Stored(random(3, W))) if has_segments else (None, None)
    inputs = [ids(20), segment_ids, Stored(random(20, W)), Stored(random(9, W)), segments, *vectors(2), mask, positions]
    Case("EmbedLayerNormalization", inputs, 3, sizes=SIZES, dtype=dtype).check(0, (31 + 3 * has_segments) * W)


def test_embeddings_read_only_the_rows_that_they_take():
    inputs = [ids(20), None, Stored(random(2000, W)), Stored(random(900, W)), None, *vectors(2)]
    assert totals(Case("EmbedLayerNormalization", inputs).model)["traffic_bytes"] == 4 * (B * S * (1 + 3 * W) + 2 * W)


def test_quantized_embeddings():
    tables = [Stored(integers(np.uint8, *shape)) for shape in ((20, W), (9, W), (3, W), (W,), (W,))]
    inputs = [ids(20), ids(3), *tables, MASK, *[Stored(np.float32([0.1]))] * 5, *[Stored(np.uint8([7]))] * 5]
    Case("QEmbedLayerNormalization", inputs, 2, sizes=SIZES).check_counts(0, 34 * W)


@pytest.mark.parametrize("is_last", [0, 1])
@pytest.mark.parametrize("op", ["GroupNorm", "SkipGroupNorm"])
def test_group_normalization(op, is_last):
    x, skip, (scale, shift, bias) = random(B, S, 7, W), random(B, W), vectors(3)
    total = x + skip[:, None, None] + bias.data if op == "SkipGroupNorm" else x
    groups = total.reshape(B, -1, 3, W // 3)
    groups = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
    y = groups.reshape(x.shape) * scale.data + shift.data
    x, *expected = (each if is_last else each.transpose(0, 3, 1, 2).copy() for each in (x, y / (1 + np.exp(-y)), total))
    inputs, count = ([x, scale, shift, skip, bias], 2) if op == "SkipGroupNorm" else ([x, scale, shift], 1)
    case = Case(op, inputs, count, sizes=SIZES, groups=3, activation=1, channels_last=is_last)
    case.check(0, (1 + count) * W, expected[:count])


def test_gated_rms_normalization():
    Case("GatedRMSNorm", [random(B, S, 3 * W), *vectors(1), random(B, S, 3 * W)], sizes=SIZES).check_counts(0, W)


def test_relative_position_bias():
    inputs = [Stored(random(32, 3)), *[Stored(np.int64(S))] * 2]
    Case("RelativePositionBias", inputs, max_distance=128).check_counts(0, 32 * 3, [random(1, 3, S, S)])
