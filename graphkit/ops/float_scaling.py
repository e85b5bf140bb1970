"""A size times a float32 factor, rounded down. The product is itself rounded: 90 * 1.3 gives 116, not 117."""

from fractions import Fraction
from functools import lru_cache

import numpy as np

from graphkit.symbolic import Dim, Ratio, bounds, maximum, minimum

_LARGEST_EXACT = 1 << 16  # the formulas hold for sizes up to this
_PRECISION = 24  # float32's significant bits
_EXACT_DENOMINATORS = (1, 2, 4, 8, 16, 32, 64)


def is_exact_in_float32(number: Ratio | float) -> bool:
    """Whether float arithmetic on sizes can use this number, or has given this formula, without rounding."""
    if isinstance(number, Ratio):
        return number.denominator in _EXACT_DENOMINATORS
    return abs(number) < 2**_PRECISION and number * _EXACT_DENOMINATORS[-1] % 1 == 0


def scales_exactly(factor: Ratio | float) -> bool:
    """Whether a size times this factor needs no rounding, as with 2, 0.75 or 7. That holds for sizes up to 2**20."""
    if isinstance(factor, Ratio) or not is_exact_in_float32(factor):
        return False
    whole = abs(int(factor * _EXACT_DENOMINATORS[-1]))
    return not whole or whole // (whole & -whole) < 16


def scaled(size: Dim, factor: float) -> Dim:
    """`floor(size * factor)` as runtimes compute it, in float32."""
    if factor == 1:
        return size
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(factor))
    largest = min(bounds(size)[1], _LARGEST_EXACT)
    fraction, steps = _formula(factor, int(largest))
    # A product within half an ulp below an integer is rounded up to it. That gap doubles with each power of two.
    gap = maximum(0, *(width * minimum(1, size // start) for start, width in steps), prune=False)
    return (size * fraction.numerator + gap) // fraction.denominator


@lru_cache
def _formula(factor: float, largest: int) -> tuple[Fraction, list[tuple[int, int]]]:
    """Find a fraction that floors like the float32 product. If none does, give the exact one with its corrections."""
    sizes = np.arange(1, max(largest, 1) + 1)
    wanted = (sizes.astype(np.float32) * np.float32(factor)).astype(np.int64)
    simple, tightest = Ratio.of(factor), int(np.argmax(wanted / sizes))
    for numerator, denominator in ((simple.numerator, simple.denominator), (wanted[tightest], sizes[tightest])):
        fraction = Fraction(int(numerator), int(denominator))
        if np.array_equal(sizes.astype(object) * fraction.numerator // fraction.denominator, wanted):
            return fraction, []
    fraction = Fraction(factor)
    powers = (2**exponent for exponent in range(int(wanted[-1]).bit_length()))
    steps = [(-(-power // fraction), power * fraction.denominator >> _PRECISION) for power in powers]
    return fraction, [(start, width) for start, width in steps if width]
