"""Random small graphs give the same results in ONNX Runtime after each rewriting pass."""

from collections import Counter

import pytest

from tests.fuzz.check import check


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_random_graphs_keep_their_results(first):
    compared = sum(map(check, range(first, first + 20)), Counter())
    assert min(compared[name] for name in ("simplify", "fold_constants", "decompose", "convert_opset")) >= 30
