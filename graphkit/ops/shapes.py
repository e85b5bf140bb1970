"""Helpers for shape rules."""

from collections.abc import Sequence
from math import inf

from graphkit.errors import ShapeError
from graphkit.ir import Shape, Value, format_shape
from graphkit.ir.value import is_unknown
from graphkit.symbolic import Dim, Expr, Symbol, bounds, maximum, minimum, variable
from graphkit.symbolic.atoms import Extreme
from graphkit.symbolic.fitting import expect_zero


def data_size(hint: str, at_most: Dim | None = None, at_least: int = 0) -> Dim:
    """A new size that the input's values decide. Its symbol is named like `hint`."""
    high = inf if at_most is None else bounds(at_most)[1]
    if high == at_least:
        return at_least
    return variable(Symbol(hint, "data", at_least, high, limit=at_most))


def unknown_size(reason: str) -> Dim:
    """A size that cannot be found. Costs that depend on it are uncounted, for this reason."""
    return variable(Symbol("unknown", "unknown", reason=reason))


def is_from_data(dim: Dim) -> bool:
    """Whether it depends on the elements of a computed tensor, rather than on sizes and inputs alone."""
    return isinstance(dim, Expr) and any(not symbol.is_size and symbol.node for symbol in dim.symbols)


def axis_of(axis: int, rank: int) -> int:
    """The non-negative form of an axis, which may count from the end."""
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def check_rank(value: Value, *ranks: int) -> Shape:
    """The value's shape, which must have one of these ranks."""
    if value.rank not in ranks:
        raise ShapeError(f"{value.name!r} must have rank {' or '.join(map(str, ranks))}")
    return value.shape


def replaced(shape: Shape, axis: int, *sizes: Dim) -> Shape:
    """`shape` with `sizes` in the place of one axis. Without `sizes`, the axis is dropped."""
    axis = axis_of(axis, len(shape))
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def equate(a: Dim, b: Dim, what: str = "sizes") -> Dim:
    """Return the simpler of two sizes that must be equal, and record it if that fixes a symbol's value."""
    if a == b:
        return a
    if _differ(a, b):
        raise ShapeError(f"{what} {a} and {b} differ")
    difference = a - b
    assert isinstance(difference, Expr)
    expect_zero(difference)
    (atom, *more), slope = next(iter(difference.terms.items()))
    offset = difference.terms.get((), 0)
    if isinstance(atom, Symbol) and not more and len(difference.terms) == 1 + bool(offset):
        if offset % slope:
            raise ShapeError(f"{what} {a} and {b} differ")
        if atom.forced is None:
            atom.forced = -offset // slope
    return min(a, b, key=_complexity)


def equate_shapes(a: Shape, b: Shape) -> Shape:
    if len(a) != len(b):
        raise ShapeError(f"{format_shape(a)} and {format_shape(b)} differ in rank")
    return tuple(map(equate, a, b))


def check_size(value: Value, size: Dim, what: str) -> None:
    """Refuse a tensor, such as a bias, that cannot have `size` elements. An omitted or unknown one passes."""
    if value and value.dims is not None and _differ(value.size, size):
        raise ShapeError(f"{value.name!r} has {value.size} elements, but there are {size} {what}")


def check_shape(value: Value, shape: Shape, *, may_stretch: bool = False) -> None:
    """Refuse a tensor that cannot have this shape, or be broadcast to it. An omitted or unknown one passes."""
    if not value or value.dims is None:
        return
    rank_fits = value.rank <= len(shape) if may_stretch else value.rank == len(shape)
    pairs = zip(reversed(value.dims), reversed(shape), strict=False)
    if not rank_fits or any(_differ(a, b) and (not may_stretch or _differ(a, 1)) for a, b in pairs):
        verb = "broadcast to" if may_stretch else "have the shape"
        raise ShapeError(f"{value.name!r} is {format_shape(value.dims)}, but must {verb} {format_shape(shape)}")


def check_multiple(size: Dim, divisor: Dim, what: str) -> None:
    """Refuse a size that does not split evenly."""
    if divisor == 0 or _differ(size % divisor, 0):
        raise ShapeError(f"{what}, {size}, is not a multiple of {divisor}")
    expect_zero(size % divisor)


def _differ(a: Dim, b: Dim) -> bool:
    """Whether they differ for every value of their symbols."""
    low, high = bounds(a - b)
    return low > 0 or high < 0


def _complexity(dim: Dim) -> tuple[bool, bool, int]:
    if not isinstance(dim, Expr):
        return False, False, 0
    return is_unknown(dim), any(symbol.origin == "data" for symbol in dim.symbols), dim.length


def broadcast(*shapes: Sequence[Dim]) -> Shape:
    """NumPy's broadcasting."""
    result = tuple(shapes[0])
    for other in shapes[1:]:
        if other and other != result:
            longer, shorter = (result, tuple(other)) if len(result) >= len(other) else (tuple(other), result)
            lead = len(longer) - len(shorter)
            try:
                result = longer[:lead] + tuple(map(_broadcast_size, longer[lead:], shorter))
            except ShapeError:
                raise ShapeError(f"{format_shape(result)} and {format_shape(tuple(other))} do not broadcast") from None
    return result


def _broadcast_size(a: Dim, b: Dim) -> Dim:
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    a_may_stretch, b_may_stretch = a_low <= 1 <= a_high, b_low <= 1 <= b_high
    if a_may_stretch != b_may_stretch:
        expect_zero(a - b)
    if not a_may_stretch:
        return a if b_may_stretch else equate(a, b)
    if not b_may_stretch:
        return b
    if min(a_low, b_low) >= 1:
        return maximum(a, b)
    (a_most, a_least), (b_most, b_least) = _broadcast_parts(a), _broadcast_parts(b)
    return maximum(a_most, b_most) * minimum(1, a_least, b_least)


def _broadcast_parts(size: Dim) -> tuple[Dim, Dim]:
    """Take apart an earlier result, `max(sizes) * min(1, sizes)`, so that a long chain gives a flat formula."""
    terms = list(size.terms.items()) if isinstance(size, Expr) else []
    if len(terms) == 1 and terms[0][1] == 1 and len(atoms := terms[0][0]) == 2:
        for most, least in (atoms, atoms[::-1]):
            if not (isinstance(most, Extreme) and isinstance(least, Extreme)):
                break
            if most.is_max and not least.is_max and set(least.options) == {1, *most.options}:
                return variable(most), variable(least)
    return size, size
