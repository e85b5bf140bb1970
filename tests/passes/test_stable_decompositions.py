"""Standard composites decompose into forms that neither cancel nor overflow. NumPy in float64 gives the truth."""

import numpy as np
import onnx
import pytest

from graphkit.passes.decompose import Decompose
from tests.helpers import random, rewritten, run_onnx, single_node

FAR = (1000 + 0.1 * random(2, 4, 3, 8)).astype(np.float32)
ONES, ZEROS = np.ones(4, np.float32), np.zeros(4, np.float32)


def standardized(x, axes, epsilon=1e-5):
    x = x.astype(np.float64)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def decomposed(op, opset, x, *stored, **attrs):
    """The results and the operators of the decomposition."""
    inputs = {"x": x} | {f"w{index}": data for index, data in enumerate(stored)}
    model = single_node(op, inputs, set(inputs) - {"x"}, opset=opset, **attrs)
    result, _ = rewritten(model, Decompose(ops=(op,)))
    assert op not in {node.op_type for node in result.graph.node}
    return run_onnx(result, {"x": x})[0], result.graph.node


@pytest.mark.parametrize(
    ("op", "opset", "stored", "attrs", "expected"),
    [
        ("LayerNormalization", 17, [np.ones(8, np.float32)], {}, standardized(FAR, -1)),
        ("LayerNormalization", 21, [np.ones(24, np.float32)], {"axis": 2}, standardized(FAR, (2, 3))),
        ("InstanceNormalization", 11, [ONES, ZEROS], {}, standardized(FAR, (2, 3))),
        ("GroupNormalization", 18, [ONES[:2], ZEROS[:2]], {"num_groups": 2}, standardized(FAR.reshape(2, 2, -1), -1)),
        ("GroupNormalization", 21, [ONES, ZEROS], {"num_groups": 2}, standardized(FAR.reshape(2, 2, -1), -1)),
        ("MeanVarianceNormalization", 13, [], {}, standardized(FAR, (0, 2, 3), 0)),
    ],
)
def test_a_large_mean_does_not_cancel_the_variance(op, opset, stored, attrs, expected):
    found, _ = decomposed(op, opset, FAR, *stored, **attrs)
    np.testing.assert_allclose(found, expected.reshape(FAR.shape), atol=5e-3)


@pytest.mark.parametrize("opset", [11, 18, 22])
def test_softplus_neither_overflows_nor_loses_small_results(opset):
    x = np.array([-np.inf, -60, -20, -1, 0, 20, 100, 1e30], np.float32)
    np.testing.assert_allclose(decomposed("Softplus", opset, x)[0], np.logaddexp(0, x.astype(float)), rtol=1e-5)


@pytest.mark.parametrize("opset", [13, 18])
@pytest.mark.parametrize("keepdims", [0, 1])
def test_log_sum_exp_takes_large_and_masked_rows(opset, keepdims):
    x = np.array([[1000, 1001], [-1000, -1001], [-np.inf, 2], [-np.inf, -np.inf]], np.float32)
    stored, attrs = ([np.array([1])], {}) if opset >= 18 else ([], {"axes": [1]})
    found, _ = decomposed("ReduceLogSumExp", opset, x, *stored, keepdims=keepdims, **attrs)
    np.testing.assert_allclose(found, np.logaddexp.reduce(x.astype(float), 1, keepdims=bool(keepdims)), rtol=1e-6)


@pytest.mark.parametrize("op", ["ReduceL2", "ReduceLogSum", "Softmax", "LogSoftmax", "RMSNormalization"])
def test_16_bit_floats_are_summed_in_float32(op):
    """The runtime would hide an overflow, so the Casts are looked for."""
    x = np.full(4, 300, np.float16)
    found, nodes = decomposed(op, 23, x, *([np.ones(4, np.float16)] if op == "RMSNormalization" else []))
    expected = {"ReduceL2": 600, "ReduceLogSum": np.log(1200), "Softmax": 0.25, "LogSoftmax": -np.log(4)}.get(op, 1)
    np.testing.assert_allclose(found, expected, rtol=1e-3)
    readers = [(node.op_type, node.attribute[0].i) for node in nodes if "x" in node.input]
    assert found.dtype == np.float16 and readers == [("Cast", onnx.TensorProto.FLOAT)]


def test_bernoulli_draws_1_with_the_given_chance():
    found, _ = decomposed("Bernoulli", 15, np.full(2000, 0.9, np.float32), seed=1.0)
    assert 0.87 < found.mean() < 0.93
