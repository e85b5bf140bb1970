"""How far two results of a model lie apart, and how far they may."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

import numpy as np

from graphkit.ir import Array

_CHUNK = 1 << 18
_SAMPLE = 10_000
_HUGE = 1e9  # stands for infinity in masks


class Difference(NamedTuple):
    tensor: str
    largest: float = 0.0
    excess: float = 0.0  # the largest ratio of a difference to what is allowed there; over 1 is too much
    problem: str = ""
    is_numeric: bool = False  # Whether a wider tolerance would allow it.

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
    adds_typical: bool = False  # Whether that share of the median applies on top of `atol`.

    def compare(self, name: str, expected: Any, found: Any) -> Difference:
        """Results are arrays, or lists and maps of them."""
        wanted, got = list(arrays_in(expected)), list(arrays_in(found))
        if len(wanted) != len(got):
            return Difference(name, inf, inf, f"holds {len(got)} tensors, not {len(wanted)}")
        each = [self._compare(name, *pair) for pair in zip(wanted, got, strict=True)]
        return max(each, key=lambda difference: difference.excess, default=Difference(name))

    def _compare(self, name: str, expected: Array, found: Array) -> Difference:
        if expected.dtype != found.dtype and expected.dtype.kind + found.dtype.kind != "UU":
            return Difference(name, inf, inf, f"is {found.dtype}, not {expected.dtype}")
        if expected.shape != found.shape:
            return Difference(name, inf, inf, f"has the shape {list(found.shape)}, not {list(expected.shape)}")
        expected, found = plain(expected).ravel(), plain(found).ravel()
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
                has_share = self.atol is None or self.adds_typical
                floor = (self.atol or 0.0) + (self.rtol * typical(expected) if has_share else 0.0)
                allowed = floor + self.rtol * np.abs(old.astype(wide))
            excess = np.nan_to_num(gaps / allowed, nan=inf, posinf=inf)
        worst, largest = int(np.argmax(np.where(excess == excess.max(), gaps, -1))), float(gaps.max())
        amount = f"differs by up to {largest:.3g}" if largest < inf else "differs"
        where = f"{int((excess > 1).sum()):,} of {expected.size:,} elements"
        problem = f"{amount} in {where} (one is {new[worst]!s}, not {old[worst]!s})"
        return Difference(name, largest, float(excess[worst]), problem, largest < inf)


class Error(NamedTuple):
    """How far a whole result lies from another. Elements that are the same NaN or infinity in both are left out."""

    relative_error: float  # norm(b - a) / norm(a)
    max_error: float
    cosine: float
    problem: str = ""  # why the errors are infinite


def error_between(a: Any, b: Any, *, least_rms: float = 0.0) -> Error:
    """The results may differ in type. `least_rms` is a floor under the magnitude that the error is relative to."""
    olds, news = list(arrays_in(a)), list(arrays_in(b))
    if len(olds) != len(news):
        return Error(inf, inf, 0.0, f"holds {len(news)} tensors, not {len(olds)}")
    sums, largest, broken = np.zeros(4), 0.0, 0
    for old, new in zip(olds, news, strict=True):
        if old.shape != new.shape:
            return Error(inf, inf, 0.0, f"has the shape {list(new.shape)}, not {list(old.shape)}")
        if {old.dtype.kind, new.dtype.kind} & set("OUS"):
            if not np.array_equal(old, new):
                return Error(inf, inf, 0.0, "holds other text")
            continue
        for x, y in _chunks(old, new):
            is_finite = np.isfinite(x) & np.isfinite(y)
            if not is_finite.all():
                broken += int((~is_finite & (x != y) & ((x == x) | (y == y))).sum())
                x, y = x[is_finite], y[is_finite]
            with np.errstate(all="ignore"):
                gap = y - x
                sums += [np.vdot(*pair).real for pair in ((gap, gap), (x, x), (y, y), (x, y))]
                largest = max(largest, float(np.abs(gap).max(initial=0)))
    count = sum(old.size for old in olds)
    gap_norm, old_norm, new_norm = (float(each) for each in np.sqrt(sums[:3]))
    cosine = float(np.clip(sums[3] / old_norm / new_norm, -1, 1)) if old_norm and new_norm else float(not gap_norm)
    if broken:
        return Error(inf, inf, cosine, f"differs by an inf or NaN in {broken:,} of {count:,} elements")
    base = max(old_norm, least_rms * count**0.5)
    if not base and gap_norm:
        return Error(inf, largest, cosine, "is no longer all zero")
    return Error(gap_norm / base if gap_norm else 0.0, largest, cosine)


def _chunks(a: Array, b: Array) -> Iterator[tuple[Array, Array]]:
    """In double precision, and a piece at a time, so that large tensors are not held several times over."""
    wide = np.complex128 if "c" in (a.dtype.kind, b.dtype.kind) else np.float64
    a, b = a.ravel(), b.ravel()
    for start in range(0, a.size, _CHUNK):
        yield a[start : start + _CHUNK].astype(wide), b[start : start + _CHUNK].astype(wide)


@dataclass(frozen=True)
class RelativeTolerance:
    """A bound on the relative error of a whole tensor, as suits a change of precision."""

    limit: float
    least_rms: float = 0.0

    def compare(self, name: str, expected: Any, found: Any) -> Difference:
        error = error_between(expected, found, least_rms=self.least_rms)
        excess = error.relative_error / self.limit if self.limit else inf if error.relative_error else 0.0
        problem = error.problem or f"has a relative error of {error.relative_error:.3g}, over {self.limit:g}"
        return Difference(name, error.max_error, excess, problem, not error.problem)


def is_float(data: Any) -> bool:
    return isinstance(data, np.ndarray) and "float" in data.dtype.name


def plain(data: Array) -> Array:
    """In a type of NumPy's own, which bfloat16 and the narrower ones are not."""
    if data.dtype.type.__module__ == "numpy":
        return data
    return data.astype(np.float32 if is_float(data) else np.int16)


def is_informative(result: Any) -> bool:
    """A result that is empty, mostly NaN or without any finite element agrees with almost any other."""
    return any(data.size and _is_mostly_numbers(plain(data)) for data in arrays_in(result))


def _is_mostly_numbers(data: Array) -> bool:
    return data.dtype.kind != "f" or bool((data == data).mean() > 0.9 and np.isfinite(data).any())


def shows_anything(result: Any) -> bool:
    """Whether it has an element that is no NaN."""
    return any((data == data).any() for data in map(plain, arrays_in(result)))


def typical(data: Array) -> float:
    """The median magnitude of a flat array, without its zeros and the huge numbers of masks."""
    sample = data if data.size <= _SAMPLE else data[np.random.default_rng(0).integers(0, data.size, _SAMPLE)]
    sizes = np.abs(sample).astype(np.float64)
    sizes = np.sort(sizes[(sizes > 0) & (sizes < _HUGE)])
    return float(sizes[(sizes.size - 1) // 2]) if sizes.size else 0.0


def arrays_in(result: Any) -> Iterator[Array]:
    if isinstance(result, Mapping):
        yield from (np.array(list(result)), np.array(list(result.values())))
    elif isinstance(result, list):
        for item in result:
            yield from arrays_in(item)
    elif result is not None:
        yield np.asarray(result)
