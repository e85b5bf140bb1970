"""The two 16-bit types, and stored tensors rounded to them."""

from typing import NamedTuple

import numpy as np

from graphkit.ir import Array, Graph, Tensor, dtypes

_CHUNK = 1 << 22


class Format(NamedTuple):
    name: str
    dtype: int
    largest: float
    smallest: float  # Below this it loses digits, and soon rounds to zero.
    headroom: float  # Other inputs may give a tensor this many times the magnitude that was seen.

    @property
    def limit(self) -> float:
        """The largest magnitude that is trusted to this type."""
        return self.largest / self.headroom


FORMATS = {
    "float16": Format("float16", dtypes.FLOAT16, 65504.0, 2.0**-14, 4.0),
    "bfloat16": Format("bfloat16", dtypes.BFLOAT16, 255 * 2.0**120, 2.0**-126, 1.0),
}


def peak_of(data: Array) -> float:
    """The largest finite magnitude."""
    peak = max(float(data.max(initial=0)), -float(data.min(initial=0)))
    return peak if np.isfinite(peak) else float(np.abs(data[np.isfinite(data)]).max(initial=0))


class Weights:
    """Reads one tensor at a time, and keeps the rounded ones in the graph's scratch file for every later trial."""

    def __init__(self, graph: Graph, half: Format) -> None:
        self._scratch, self._half = graph.model.scratch, half
        self._peaks: dict[int, tuple[object, float]] = {}  # By the proto's id, which holding the proto keeps unique.
        self._rounded: dict[int, Tensor] = {}

    def peak(self, tensor: Tensor) -> float:
        key = id(tensor.proto)
        if key not in self._peaks:
            self._peaks[key] = tensor.proto, peak_of(tensor.array())
        return self._peaks[key][1]

    def rounded(self, tensor: Tensor) -> Tensor:
        key, peak = id(tensor.proto), self.peak(tensor)
        if key not in self._rounded:
            data = rounded(tensor.array(), self._half, saturates=peak > self._half.largest)
            self._rounded[key] = Tensor.from_array(data, self._scratch)
        return self._rounded[key]


def rounded(data: Array, half: Format, *, saturates: bool = True) -> Array:
    """A finite number stays finite."""
    result = np.empty(data.shape, dtypes.to_numpy(half.dtype))
    source, target = data.reshape(-1), result.reshape(-1)
    for start in range(0, data.size, _CHUNK):
        piece = source[start : start + _CHUNK]
        if saturates:
            piece = np.where(np.isinf(piece), piece, piece.clip(-half.largest, half.largest))
        target[start : start + _CHUNK] = piece
    return result
