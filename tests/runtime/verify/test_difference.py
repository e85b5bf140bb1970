import numpy as np
import pytest

from graphkit.runtime.verify.difference import Tolerance


@pytest.mark.parametrize(
    ("expected", "found", "agrees"),
    [
        ([np.nan, np.inf, 1.0], [np.nan, np.inf, 1.00001], True),
        ([np.nan, 1.0], [0.0, 1.0], False),
        ([np.inf], [-np.inf], False),
        ([np.inf], [1e30], False),
        ([0.0, 1.0], [1e-6, 1.0], True),
        ([0.0, 0.0], [1e-6, 0.0], False),
        ([-3e38, -3e38, -3e38, 1.0], [-3e38, -3e38, -3e38, 1.01], False),
        ([2**62], [2**62 + 1], False),
        ([True], [False], False),
        (["a"], ["b"], False),
    ],
)
def test_arrays(expected, found, agrees):
    assert (Tolerance(1e-4).compare("y", np.array(expected), np.array(found)).excess <= 1) == agrees


def test_sequences_and_maps():
    compare = Tolerance(1e-4).compare
    assert compare("y", [{"a": 0.5}], [{"a": 0.75}]).largest == 0.25
    assert "holds 1 tensors, not 2" in str(compare("y", [np.ones(2)] * 2, [np.ones(2)]))
