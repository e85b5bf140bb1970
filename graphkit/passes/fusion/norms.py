"""Layer and RMS norms, with their steps in any order and their statistics in any precision.

before: d = x - Mean(x); d / Sqrt(Mean(d * d) + eps) * g + b     x * Reciprocal(Sqrt(Mean(x**2) + eps)) * g
after:  LayerNormalization(x, g, b)                              RMSNormalization(x, g)
"""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from graphkit.ir import Node, Shape, Value, dtypes
from graphkit.passes.fusion import algebra
from graphkit.passes.fusion.algebra import ARITHMETIC, Expansion, Polynomial, Root, is_close, monomial, times, variable
from graphkit.passes.fusion.draft import Draft, Lookalike, Shared
from graphkit.passes.fusion.facts import check_type, following, maker, number, origin, reduced_axes, sole_reader
from graphkit.passes.rules.facts import is_stored, same_size, stored

_MAX_STEPS = 12  # This many nodes may lie between the mean of the squares and the normalized tensor.


class _Norm(NamedTuple):
    result: Value
    epsilon: float
    scale: Value | None
    bias: Value | None


def match_layer_norm(reduction: Node, shared: Shared) -> Draft | None:
    return _match(reduction, shared, is_centered=True)


def match_rms_norm(reduction: Node, shared: Shared) -> Draft | None:
    return _match(reduction, shared, is_centered=False)


def _match(reduction: Node, shared: Shared, *, is_centered: bool) -> Draft | None:
    """`reduction` is the mean or the sum of the squares."""
    base = _squared(reduction.inputs[0])
    if base is None:
        return None
    axes = reduced_axes(reduction)
    results = list(following(reduction.output, (*ARITHMETIC, "Unsqueeze", "Reshape"), _MAX_STEPS))
    inputs = [_Form(x, axes, is_centered) for x in _inputs(base)]
    if not is_centered and any(form.is_deviation(base) for form in inputs):
        return None  # It belongs to a layer norm, whether or not that was fused.
    for form in inputs:
        if norm := next(filter(None, map(form.read, results)), None):
            return _drafted(form, _extended(form, norm), reduction, shared)
    # A sum of squares is more likely a vector's length, which needs no note.
    divides = any(maker(each, "Div", "Mul") and each.dims == base.dims for each in results)
    has_root = reduction.op == "ReduceMean" and any(maker(each, "Sqrt", "Pow") for each in results)
    if divides and has_root and is_centered == any(form.is_deviation(base) for form in inputs):
        spread = "variance" if is_centered else "mean square"
        raise Lookalike(f"it does not divide by exactly sqrt({spread} + epsilon)")
    return None


def _squared(value: Value) -> Value | None:
    node = maker(_narrow(value), "Pow", "Mul")
    if node is None:
        return None
    a, b = node.inputs
    return _narrow(a) if (number(b) == 2 if node.op == "Pow" else _narrow(a) is _narrow(b)) else None


def _narrow(value: Value) -> Value:
    """The same numbers, before they were cast to a wider type."""
    value = origin(value)
    cast = maker(value, "Cast")
    return origin(cast.inputs[0]) if cast and algebra.is_widening(cast.inputs[0], value) else value


def _inputs(base: Value) -> Iterator[Value]:
    """What may be the norm's input, if `base` is squared."""
    if difference := maker(base, "Sub", "Add"):
        yield from (_narrow(each) for each in difference.inputs if each.dims == base.dims)
    yield base


class _Form:
    """Recognizes the norm of one input over some axes."""

    def __init__(self, x: Value, axes: tuple[int, ...], is_centered: bool) -> None:
        self.x, self.axes, self.is_centered = x, axes, is_centered
        self._expansion = Expansion(x)
        average = algebra.mean(variable(x), axes)
        self._deviation = algebra.minus(variable(x), average)
        self._numerator = self._deviation if is_centered else variable(x)
        self._spreads = [algebra.mean(times(self._numerator, self._numerator), axes)]
        if is_centered:
            squares = algebra.mean(algebra.power(variable(x), 2), axes)
            self._spreads.append(algebra.minus(squares, times(average, average)))

    def is_deviation(self, value: Value) -> bool:
        return is_close(self._expansion.of(value), self._deviation, self.x.dtype)

    def read(self, result: Value) -> _Norm | None:
        terms = dict(self._expansion.of(result))
        names = {name for term in terms for name, _ in term}
        roots = [name for name in names if isinstance(name, Root)]
        if len(roots) != 1 or (found := self._spread(dict(roots[0].terms))) is None:
            return None
        factor, epsilon = found
        weights = [name for name in names if isinstance(name, Value) and name is not self.x]
        bias = next((each for each in weights if self.is_centered and terms.get(monomial(each)) == 1), None)
        scales = [each for each in weights if each is not bias]
        if len(scales) > 1 or not all(self._is_weight(each, result) for each in weights):
            return None
        inverse = algebra.power(variable(roots[0]), -1)
        wanted = times(algebra.constant(factor**0.5), self._numerator, inverse, *map(variable, scales))
        wanted = algebra.plus(wanted, variable(bias) if bias else {})
        return _Norm(result, epsilon, next(iter(scales), None), bias) if is_close(terms, wanted, self.x.dtype) else None

    def _spread(self, radicand: Polynomial) -> tuple[float, float] | None:
        """The factor and epsilon, if the radicand is `factor * (spread + epsilon)`."""
        offset = radicand.get(monomial(), 0.0)
        for spread in self._spreads:
            factor = radicand.get(next(iter(spread)), 0.0)
            wanted = algebra.plus(times(algebra.constant(factor), spread), algebra.constant(offset))
            if factor > 0 and offset >= 0 and is_close(radicand, wanted, self.x.dtype):
                return factor, offset / factor
        return None

    def _is_weight(self, value: Hashable, result: Value) -> bool:
        """Whether it varies along the normalized axes only, and stretches none."""
        if not isinstance(value, Value) or value.dims is None or value.rank > self.x.rank:
            return False
        pairs = enumerate(value.dims, self.x.rank - value.rank)
        fits = all(size == 1 or (axis in self.axes and same_size(size, self.x.shape[axis])) for axis, size in pairs)
        return fits and value.dtype == result.dtype


def _extended(form: _Form, norm: _Norm) -> _Norm:
    """The norm with the casts, the scale and the bias that follow it."""
    while (reader := sole_reader(norm.result)) and (longer := form.read(reader.output)):
        if longer.result.dtype == dtypes.DOUBLE:
            break
        norm = longer
    return norm


def _drafted(form: _Form, norm: _Norm, reduction: Node, shared: Shared) -> Draft:
    x, axes, result = form.x, form.axes, norm.result
    if not axes or axes != tuple(range(axes[0], x.rank)):
        raise Lookalike(f"it normalizes over the axes {list(axes)}, which are not the last ones")
    for dtype in (x.dtype, result.dtype, reduction.output.dtype):
        check_type(dtype)
    assert result.producer is not None
    draft = Draft(reduction, result.producer, shared)
    shape = x.shape[axes[0] :]
    is_static = all(isinstance(size, int) for size in shape)
    scale = norm.scale or draft.constant(np.ones([int(size) for size in shape] if is_static else 1), result.dtype)
    weights = [_fitted(draft, each, shape) if is_static else each for each in (scale, norm.bias) if each]
    op = "LayerNormalization" if form.is_centered else "RMSNormalization"
    attrs = {"axis": -len(axes), "epsilon": norm.epsilon, "stash_type": dtypes.FLOAT}
    draft.replace(result, draft.add(op, [draft.cast(x, result.dtype), *weights], result.dims, **attrs))
    return draft


def _fitted(draft: Draft, weight: Value, shape: Shape) -> Value:
    """Older runtimes take a scale or a bias only in exactly the normalized shape."""
    if weight.dims == shape or not is_stored(weight):
        return weight
    data = stored(weight).reshape(weight.shape[-len(shape) :])
    return draft.constant(np.broadcast_to(data, [int(size) for size in shape]), weight.dtype)
