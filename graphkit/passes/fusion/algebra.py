"""Elementwise arithmetic as polynomials, so that every order of the same sums and products looks alike."""

from collections.abc import Hashable, Mapping
from math import isclose, prod
from typing import NamedTuple

from graphkit.errors import Unknown
from graphkit.ir import Node, Value, dtypes
from graphkit.passes.fusion.facts import is_idle, is_reshape, maker, number, reduced_axes
from graphkit.passes.rules.facts import same_size

ARITHMETIC = ("Add", "Sub", "Sum", "Mul", "Div", "Neg", "Pow", "Sqrt", "Reciprocal", "Identity", "Cast", "CastLike")
REDUCTIONS = ("ReduceMean", "ReduceSum")

Monomial = frozenset[tuple[Hashable, int]]  # It pairs each variable with its exponent.
Polynomial = Mapping[Monomial, float]

_MAX_DEPTH, _MAX_TERMS, _MAX_POWER = 20, 16, 4
# Two constants count as equal within these bounds, which allow for a few roundings to the type.
_TOLERANCES = {dtypes.FLOAT16: 2e-3, dtypes.BFLOAT16: 1.2e-2}
_FINE_TOLERANCE = 1.5e-5


class Mean(NamedTuple):
    """A variable for the mean over `axes`, which stay with size 1."""

    terms: frozenset[tuple[Monomial, float]]
    axes: tuple[int, ...]


class Root(NamedTuple):
    """A variable for a square root."""

    terms: frozenset[tuple[Monomial, float]]


def monomial(*variables: Hashable) -> Monomial:
    return frozenset((each, variables.count(each)) for each in variables)


def variable(name: Hashable) -> Polynomial:
    return {monomial(name): 1.0}


def constant(amount: float) -> Polynomial:
    return {monomial(): amount} if amount else {}


def plus(*summands: Polynomial) -> Polynomial:
    result: dict[Monomial, float] = {}
    for summand in summands:
        for term, coefficient in summand.items():
            result[term] = result.get(term, 0.0) + coefficient
    return {term: coefficient for term, coefficient in result.items() if coefficient}


def times(*factors: Polynomial) -> Polynomial:
    result = constant(1)
    for factor in factors:
        result = plus(*({_product(a, b): x * y} for a, x in result.items() for b, y in factor.items()))
    return result


def minus(a: Polynomial, b: Polynomial) -> Polynomial:
    return plus(a, times(constant(-1), b))


def _product(a: Monomial, b: Monomial) -> Monomial:
    exponents = dict(a)
    for name, exponent in b:
        exponents[name] = exponents.get(name, 0) + exponent
    return frozenset((name, exponent) for name, exponent in exponents.items() if exponent)


def power(base: Polynomial, exponent: float) -> Polynomial:
    if abs(exponent) == 0.5:
        return power(variable(Root(frozenset(base.items()))), 2 * exponent)
    if exponent in range(1, _MAX_POWER + 1):
        return times(*[base] * int(exponent))
    if exponent == -1 and len(base) == 1:
        ((term, coefficient),) = base.items()
        return {frozenset((name, -own) for name, own in term): 1 / coefficient}
    raise Unknown("the power is no polynomial")


def mean(of: Polynomial, axes: tuple[int, ...]) -> Polynomial:
    return variable(Mean(frozenset(of.items()), axes))


def is_close(a: Polynomial, b: Polynomial, dtype: int) -> bool:
    tolerance = _TOLERANCES.get(dtype, _FINE_TOLERANCE)
    return a.keys() == b.keys() and all(isclose(a[term], b[term], rel_tol=tolerance) for term in a)


class Expansion:
    """Writes values as polynomials in `x` and in the `others`. What does not follow from those is a variable too."""

    def __init__(self, x: Value, *others: Value) -> None:
        self.x = x
        self._known: dict[Value, Polynomial | None] = {each: variable(each) for each in (x, *others)}

    def of(self, value: Value, depth: int = _MAX_DEPTH) -> Polynomial:
        if (found := self._derived(value, depth)) is not None:
            return found
        amount = number(value)
        is_scalar = amount is not None and value.rank <= len(self.x.dims or ())
        return constant(amount or 0) if is_scalar else variable(value)

    def _derived(self, value: Value, depth: int) -> Polynomial | None:
        """None unless the value follows from `x` or the others by arithmetic."""
        if value not in self._known:
            node = maker(value)
            if node is None or not depth or (value.is_fixed and not self.x.is_fixed):
                return None
            try:
                found = self._expanded(node, depth - 1)
            except Unknown:
                found = None
            self._known[value] = found if found is None or len(found) <= _MAX_TERMS else None
        return self._known[value]

    def _expanded(self, node: Node, depth: int) -> Polynomial | None:
        if node.op in REDUCTIONS:
            return self._reduced(node, node.output, depth)
        if is_reshape(node) and (reduction := maker(node.inputs[0], *REDUCTIONS)):
            return self._reduced(reduction, node.output, depth)
        operands = node.inputs[:1] if node.op == "CastLike" else node.inputs
        if node.op not in ARITHMETIC or all(self._derived(each, depth) is None for each in operands):
            return None
        a, *rest = (self.of(each, depth) for each in operands)
        match node.op:
            case "Add" | "Sum":
                return plus(a, *rest)
            case "Sub":
                return minus(a, rest[0])
            case "Neg":
                return minus({}, a)
            case "Mul":
                return times(a, rest[0])
            case "Div":
                return times(a, power(rest[0], -1))
            case "Sqrt" | "Reciprocal":
                return power(a, 0.5 if node.op == "Sqrt" else -1)
            case "Pow":
                return power(a, rest[0][monomial()]) if list(rest[0]) == [monomial()] else None
        loses_nothing = node.output.dtype in (self.x.dtype, dtypes.DOUBLE) or is_widening(self.x, node.output)
        return a if is_idle(node) or loses_nothing else None

    def _reduced(self, node: Node, result: Value, depth: int) -> Polynomial | None:
        """A reduction lines up with its input only if `result` has the reduced axes in their places."""
        source = node.inputs[0]
        if (terms := self._derived(source, depth)) is None or source.rank != self.x.rank:
            return None
        axes = reduced_axes(node)
        kept = tuple(1 if axis in axes else size for axis, size in enumerate(source.shape))
        has_kept = result is node.output and node.attrs.get("keepdims", 1)
        if not has_kept and not (result.rank == len(kept) and all(map(same_size, result.shape, kept))):
            return None
        count = prod(source.shape[axis] for axis in axes) if node.op == "ReduceSum" else 1
        return times(constant(count), mean(terms, axes)) if isinstance(count, int) else None


def is_widening(narrow: Value, wide: Value) -> bool:
    return narrow.dtype in (dtypes.FLOAT16, dtypes.BFLOAT16) and wide.dtype == dtypes.FLOAT
