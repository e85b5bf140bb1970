"""Random small graphs give the same results in ONNX Runtime after `simplify`."""

import onnx
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as failures

from graphkit.passes.simplify import Simplify
from tests.helpers import rewritten, run_onnx
from tests.passes.rules.checking import assert_same_results, feeds_for, interface
from tests.passes.rules.random_graphs import random_model


def compare(seed):
    """Returns at how many sizes the models were compared."""
    model = random_model(seed)
    result, _ = rewritten(model, Simplify())
    onnx.checker.check_model(result)
    assert interface(result) == interface(model)
    assert rewritten(result, Simplify())[0] == result
    compared = 0
    for size in (0, 1, 2, 5):
        feeds = feeds_for(model, size)
        try:
            expected = run_onnx(model, feeds)
        except (failures.Fail, failures.InvalidArgument, failures.RuntimeException):
            continue  # a Reshape of the original cannot take an empty tensor
        assert_same_results(expected, run_onnx(result, feeds))
        compared += 1
    return compared


@pytest.mark.parametrize("first", range(0, 72, 12))
def test_random_graphs_keep_their_results(first):
    assert sum(map(compare, range(first, first + 12))) >= 36
