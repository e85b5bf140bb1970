"""Helpers for the rules that count zero weights."""

from collections.abc import Callable

import numpy as np

from graphkit.ir import Array, Value

Reader = Callable[[Value], Array]  # gives the elements of a tensor that no input affects


def count_zeros(codes: Array, zero_points: Array | None = None, axis: int = 0, block: int = 0) -> int:
    """How many elements equal their zero point: one for all, one for each position on `axis`, or one for each block."""
    if codes.dtype.kind not in "iuf":  # NumPy cannot compare most of the narrow types.
        codes = codes.astype(np.float32)
    if zero_points is None:
        return codes.size - int(np.count_nonzero(codes))
    level = zero_points.astype(codes.dtype)
    if block:
        level = np.repeat(level, block, axis).take(range(codes.shape[axis]), axis)
    elif level.ndim == 1 and level.size > 1:
        level = np.moveaxis(level.reshape(-1, *[1] * (codes.ndim - 1)), 0, axis)
    elif level.size == 1:
        level = level.reshape(())
    elif level.ndim == codes.ndim - 1:
        level = np.expand_dims(level, -2)
    return int(np.count_nonzero(codes == level))


def unpack_codes(packed: Array, bits: int) -> Array:
    """The codes within each byte along the last axis, lowest bits first."""
    codes = (packed.astype(np.uint8)[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & np.uint8((1 << bits) - 1)
    return codes.reshape(*packed.shape[:-1], -1)
