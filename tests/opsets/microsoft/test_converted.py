"""Operators that converters of other frameworks write, against ONNX Runtime's kernels."""

import numpy as np
import pytest

import graphkit
from tests.helpers import random, run_onnx
from tests.opsets.microsoft.cases import Case, Stored, integers, ints

X = random(2, 3, 6, 7)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "macs", "params"),
    [
        ("ExpandDims", [X, Stored(np.int32(-2))], {}, 0, 0),
        ("GatherND", [X, ints([0, 1], [1, 2], [1, 0])], {}, 0, 0),
        ("Pad", [X, Stored(np.int64([[0, 0, 1, 2, 0, 0, 0, 3]])), Stored(np.float32([4]))], {}, 0, 0),
        ("Range", [Stored(ints(2)), Stored(ints(9))], {}, 0, 0),
        ("Inverse", [random(2, 3, 3) + 3 * np.eye(3, dtype=np.float32)], {}, 0, 0),
        (
            "ConvTransposeWithDynamicPads",
            [X, Stored(random(3, 4, 3, 3)), Stored(np.int64([1, 0, 1, 1]))],
            {"strides": [2, 2], "output_padding": [1, 0]},
            X.size * 36,
            108,
        ),
    ],
)
def test_those_that_decompose(op, inputs, attrs, macs, params):
    Case(op, inputs, **attrs).check(macs, params)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "macs", "params"),
    [
        ("MatMulInteger16", [integers(np.int16, 4, 5) // 9, Stored(integers(np.int16, 5, 6) // 9)], {}, 120, 30),
        ("UnfoldTensor", [X], {"dim": 2, "size": 3, "step": 2}, 0, 0),
        ("CropAndResize", [X, np.abs(random(5, 4)) / 3, ints(0, 1, 0, 1, 0), Stored(ints(2, 4))], {}, 0, 0),
        ("CDist", [random(4, 5), Stored(random(6, 5))], {"metric": "euclidean"}, 120, 30),
        ("MaxpoolWithMask", [X, np.ones(X.shape, np.int32)], {"kernel_shape": [2, 2], "strides": [2, 3]}, 0, 0),
        ("MurmurHash3", [X], {}, 0, 0),
        ("MurmurHash3", [X], {"positive": 0}, 0, 0),
        ("NGramRepeatBlock", [np.int64([[1, 2, 1]]), random(1, 9)], {"ngram_size": 2}, 0, 0),
        (
            "WordConvEmbedding",
            [np.ones((2, 6), np.int32), Stored(random(5, 1, 3, 4)), Stored(random(5)), Stored(random(9, 4))],
            {},
            2 * 4 * 5 * 12,
            60 + 5 + 36,
        ),
    ],
)
def test_those_that_are_only_counted(op, inputs, attrs, macs, params):
    Case(op, inputs, **attrs).check_counts(macs, params)


def test_products_with_a_packed_or_sparse_matrix():
    a, y = random(3, 32), [random(3, 4)]
    packed = Stored(np.zeros(4 * 20, np.uint8))
    Case("MatMulFpQ4", [a, packed, Stored(np.int64([32, 4]))], blk_quant_type=0).check_counts(384, 128, y)
    Case("SparseToDenseMatMul", [a, Stored(random(4, 32))], transB=1).check_counts(384, 128, y)


def test_lstm_with_attention():
    steps, batch, width, hidden, places, depth, size, out = 3, 2, 5, 4, 6, 7, 8, 9
    shapes = [(4 * hidden, width + out), (4 * hidden, hidden), (hidden, size), (depth, size), (size,)]
    w, r, query, keys, score = (Stored(random(1, *shape)) for shape in shapes)
    memory = [random(batch, places, depth), ints(places, places), Stored(random(1, depth + hidden, out))]
    case = Case(
        "AttnLSTM", [random(steps, batch, width), w, r, *[None] * 5, query, keys, score, *memory], 3, hidden_size=4
    )
    each_step = 4 * hidden * (width + out + hidden) + hidden * size + (depth + hidden) * out
    case.check_counts(
        batch * places * depth * size + steps * batch * (each_step + places * (size + depth)),
        each_step + depth * size + size,
    )


@pytest.mark.parametrize(
    ("op", "inputs", "outputs", "attrs"),
    [
        ("Unique", [np.float32([2, 1, 1, 3, 2])], 3, {}),
        ("DynamicTimeWarping", [random(1, 4, 6)], 1, {}),
        (
            "BifurcationDetector",
            [np.int64([1, 5, 3, 4]), np.int64([2]), np.int64([0]), np.int64([1, 5, 9, 9, 9])],
            2,
            {},
        ),
        (
            "Tokenizer",
            [np.array(["a b c", "d"], object)],
            1,
            {"mark": 0, "mincharnum": 1, "pad_value": "#", "separators": [" "]},
        ),
    ],
)
def test_sizes_that_data_decide_are_symbols_until_inputs_are_given(op, inputs, outputs, attrs):
    case = Case(op, inputs, outputs, **attrs)
    assert str in map(type, case.report()["tensors"]["y0"]["shape"])
    report = graphkit.analyze(case.model, inputs=case.feeds).to_dict()
    for value, result in zip(case.model.graph.output, run_onnx(case.model, case.feeds), strict=True):
        assert report["tensors"][value.name]["shape"] == list(result.shape)
