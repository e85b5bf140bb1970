import math
from decimal import Decimal

import numpy as np
import pytest

from graphkit import Formula

MACS = Formula("12*batch")


@pytest.mark.parametrize("kind", [int, np.int64, np.int32, np.uint8, np.uint64])
def test_any_integer_does_arithmetic_on_either_side(kind):
    five = kind(5)
    results = [MACS * five, five * MACS, MACS + five, five + MACS, MACS - five, five - MACS, MACS // five, five // MACS]
    results += [MACS % five, five % MACS, MACS**five, -MACS, abs(five - MACS)]
    expected = [180, 180, 41, 41, 31, -31, 7, 0, 1, 5, 36**5, -36, 31]
    assert [result.at(batch=kind(3)) for result in results] == expected


@pytest.mark.parametrize(
    "use",
    [
        lambda: MACS / 1e9,
        lambda: MACS / 2,
        lambda: 1 / MACS,
        lambda: MACS / MACS,
        lambda: MACS * 1.5,
        lambda: 1.5 * MACS,
        lambda: np.float32(1.5) * MACS,
        lambda: np.int64(1) / MACS,
        lambda: MACS // 1e9,
        lambda: MACS + Decimal(1),
        lambda: MACS**0.5,
        lambda: 2**MACS,
        lambda: float(MACS),
        lambda: int(MACS),
        lambda: round(MACS, 2),
        lambda: math.log10(MACS),
        lambda: math.ceil(MACS),
        lambda: f"{MACS:,}",
        lambda: f"{MACS:.2f}",
        lambda: np.int64(1) < MACS,
    ],
)
def test_what_needs_a_number_points_to_at(use):
    with pytest.raises(TypeError, match=r"12\*batch is a formula.*\.at\(batch=\.\.\.\)"):
        use()


def test_it_is_still_text():
    assert f"{MACS:>10}|{MACS}" == "  12*batch|12*batch"
    assert "MACs: " + MACS == "MACs: %s" % MACS == "MACs: 12*batch"  # noqa: UP031
    with pytest.raises(ValueError, match="not a number"):  # what int() raises for any other string
        int(MACS)
