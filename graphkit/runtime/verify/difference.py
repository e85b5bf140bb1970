"""How far two results of a model lie apart, and how far they may."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

import numpy as np

from graphkit.ir import Array, Graph, dtypes

# About a thousand roundings in float32, and ten in the half types.
_RELATIVE = {dtypes.BFLOAT16: 8e-2, dtypes.FLOAT16: 1e-2, dtypes.FLOAT: 1e-4, dtypes.DOUBLE: 1e-6}
_SAMPLE = 10_000
_HUGE = 1e9  # stands for infinity in masks


class Difference(NamedTuple):
    tensor: str
    largest: float = 0.0
    excess: float = 0.0  # the largest ratio of a difference to what is allowed there; over 1 is too much
    problem: str = ""

    def __str__(self) -> str:
        return f"{self.tensor!r} {self.problem}" if self.tensor else self.problem


@dataclass(frozen=True)
class Tolerance:
    """An element may move by `atol + rtol * |expected|`; integers may not move.

    Without `atol` it is `rtol` times the tensor's median magnitude, so small outputs are held as tightly
    as large ones, and a few huge elements, such as a mask's, loosen nothing.
    """

    rtol: float
    atol: float | None = None

    def compare(self, name: str, expected: Any, found: Any) -> Difference:
        """Results are arrays, or lists and maps of them."""
        wanted, got = list(_arrays(expected)), list(_arrays(found))
        if len(wanted) != len(got):
            return Difference(name, inf, inf, f"holds {len(got)} tensors, not {len(wanted)}")
        each = [self._compare(name, *pair) for pair in zip(wanted, got, strict=True)]
        return max(each, key=lambda difference: difference.excess, default=Difference(name))

    def _compare(self, name: str, expected: Array, found: Array) -> Difference:
        if expected.dtype != found.dtype and expected.dtype.kind + found.dtype.kind != "UU":
            return Difference(name, inf, inf, f"is {found.dtype}, not {expected.dtype}")
        if expected.shape != found.shape:
            return Difference(name, inf, inf, f"has the shape {list(found.shape)}, not {list(expected.shape)}")
        expected, found = expected.ravel(), found.ravel()
        differs = (expected != found) & ((expected == expected) | (found == found))
        if not differs.any():
            return Difference(name)
        old, new = expected[differs], found[differs]
        if expected.dtype.kind in "OUS":
            return Difference(name, inf, inf, f"holds {str(new[0])!r}, not {str(old[0])!r}")
        with np.errstate(all="ignore"):
            wide = np.complex128 if expected.dtype.kind == "c" else np.float64
            gaps = np.nan_to_num(np.abs(old.astype(wide) - new.astype(wide)), nan=inf, posinf=inf)
            if expected.dtype.kind in "biu":
                gaps = np.maximum(gaps, 1)  # beyond float64's precision too
                allowed: Any = self.atol or 0.0
            else:
                floor = self.rtol * _typical(expected) if self.atol is None else self.atol
                allowed = floor + self.rtol * np.abs(old.astype(wide))
            excess = np.nan_to_num(gaps / allowed, nan=inf, posinf=inf)
        worst, largest = int(np.argmax(np.where(excess == excess.max(), gaps, -1))), float(gaps.max())
        amount = f"differs by up to {largest:.3g}" if largest < inf else "differs"
        where = f"{int((excess > 1).sum()):,} of {expected.size:,} elements"
        problem = f"{amount} in {where} (one is {new[worst]!s}, not {old[worst]!s})"
        return Difference(name, largest, float(excess[worst]), problem)


def default_rtol(graph: Graph) -> float:
    """By the coarsest type that an inferred graph computes in."""
    used = {v.dtype for node in graph.walk() for v in node.outputs if not v.from_weights}
    return next((rtol for dtype, rtol in _RELATIVE.items() if dtype in used), _RELATIVE[dtypes.FLOAT])


def is_informative(result: Any) -> bool:
    """An empty result, or one that is mostly NaN, agrees with almost any other."""
    return any(data.size and (data == data).mean() > 0.9 for data in _arrays(result))


def shows_anything(result: Any) -> bool:
    """Whether it has an element that is no NaN."""
    return any((data == data).any() for data in _arrays(result))


def _typical(data: Array) -> float:
    sample = data if data.size <= _SAMPLE else data[np.random.default_rng(0).integers(0, data.size, _SAMPLE)]
    sizes = np.abs(sample).astype(np.float64)
    sizes = np.sort(sizes[(sizes > 0) & (sizes < _HUGE)])
    return float(sizes[(sizes.size - 1) // 2]) if sizes.size else 0.0


def _arrays(result: Any) -> Iterator[Array]:
    if isinstance(result, Mapping):
        yield from (np.array(list(result)), np.array(list(result.values())))
    elif isinstance(result, list):
        for item in result:
            yield from _arrays(item)
    elif result is not None:
        yield np.asarray(result)
