"""Sizes within a decomposition: plain integers where they are static, computed in the graph where they are not."""

from functools import reduce
from math import prod
from typing import Any, TypeAlias

from graphkit.errors import Unknown
from graphkit.ir import Array, Value, dtypes
from graphkit.ops.builder.recorder import Builder, Traced
from graphkit.ops.builder.steps import constant, converted, type_of
from graphkit.ops.values import array

Size: TypeAlias = Any  # an int, or a traced int64 vector with one element


def numbers(value: Value) -> Array | None:
    """A tensor's elements, if they are the same on every run."""
    try:
        data = array(value)
    except Unknown:
        return None
    return None if data.dtype == object else data


def sizes_of(op: Builder, x: Traced, value: Value) -> list[Size]:
    """The shape of `x`, which stands for `value`. It needs opset 15."""
    return [
        size if isinstance(size, int) else op.Shape(x, start=axis, end=axis + 1)
        for axis, size in enumerate(value.shape)
    ]


def elements_of(op: Builder, x: Traced, value: Value) -> list[Size]:
    """The elements of a small integer tensor of static shape."""
    if (known := numbers(value)) is not None:
        return [int(item) for item in known.flat]
    flat = reshaped(op, converted(op, x, type_of(value), dtypes.INT64), int(value.size))
    return [op.Gather(flat, constant(op, [index])) for index in range(int(value.size))]


def vector(op: Builder, *sizes: Size) -> Traced:
    if all(isinstance(size, int) for size in sizes):
        return constant(op, sizes)
    parts = [constant(op, [size]) if isinstance(size, int) else size for size in sizes]
    return op.Concat(*parts, axis=0) if len(parts) > 1 else parts[0]


def product(op: Builder, *sizes: Size) -> Size:
    number = prod(size for size in sizes if isinstance(size, int))
    computed = [size for size in sizes if not isinstance(size, int)]
    return reduce(op.Mul, computed if number == 1 else [*computed, vector(op, number)]) if computed else number


def added(op: Builder, a: Size, b: Size) -> Size:
    return a + b if isinstance(a, int) and isinstance(b, int) else op.Add(vector(op, a), vector(op, b))


def quotient(op: Builder, size: Size, divisor: int) -> Size:
    return size // divisor if isinstance(size, int) else op.Div(size, vector(op, divisor))


def as_scalar(op: Builder, size: Size, dtype: int = dtypes.INT64) -> Traced:
    if isinstance(size, int):
        return constant(op, size, dtype)
    return converted(op, op.Squeeze(size, vector(op, 0)), dtypes.INT64, dtype)


def reshaped(op: Builder, x: Traced, *sizes: Size) -> Traced:
    may_be_empty = not all(isinstance(size, int) and size for size in sizes)
    return op.Reshape(x, vector(op, *sizes), **({"allowzero": 1} if may_be_empty else {}))


def sliced(op: Builder, x: Traced, axis: int, start: Size, end: Size) -> Traced:
    return op.Slice(x, vector(op, start), vector(op, end), vector(op, axis))
