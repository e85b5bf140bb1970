import numpy as np
import pytest

from tests.helpers import random
from tests.opsets.microsoft.cases import Case, Stored, integers

SIZES = {2: "batch", 5: "length"}


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_quantize_and_dequantize(dtype):
    pair = Stored(np.abs(random(12)) / 50), Stored(integers(dtype, 12) // 2)
    Case("QuantizeLinear", [random(2, 5, 12), *pair], sizes=SIZES, axis=2).check()
    Case("DequantizeLinear", [Stored(integers(dtype, 12, 7)), *pair], axis=0).check(0, 12 * 7)


def test_trilu():
    Case("Trilu", [random(2, 5, 7), Stored(np.int64(1))], sizes=SIZES, opset=11, upper=0).check()


@pytest.mark.parametrize("opset", [11, 20])
@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
def test_grid_sample(mode, opset):
    inputs = [random(2, 3, 5, 7), random(1, 4, 6, 2).repeat(2, 0)]
    Case("GridSample", inputs, sizes={5: "height"}, opset=opset, mode=mode, align_corners=1).check()
