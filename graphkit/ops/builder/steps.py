"""Small steps that many decompositions share. They are valid from opset 13 on."""

import numpy as np

from graphkit.errors import Unknown, Unsupported
from graphkit.ir import Node, Tensor, Value, dtypes
from graphkit.ops.builder.recorder import Builder, Traced
from graphkit.symbolic import Dim


def constant(op: Builder, data: object, dtype: int = dtypes.INT64) -> Traced:
    return op.stored(Tensor.from_array(np.array(data, dtypes.to_numpy(dtype))))


def converted(op: Builder, x: Traced, source: int, target: int) -> Traced:
    return x if source == target else op.Cast(x, to=target)


def wide_type(dtype: int) -> int:
    """The type to accumulate in. Kernels keep sums, squares and scores in float32, since they overflow 16 bits."""
    return dtype if dtype == dtypes.DOUBLE else dtypes.FLOAT


def widened(op: Builder, x: Traced, dtype: int) -> Traced:
    """`x`, which has the type `dtype` or is omitted, in the type to accumulate in."""
    return None if x is None else converted(op, x, dtype, wide_type(dtype))


def narrowed(op: Builder, x: Traced, dtype: int) -> Traced:
    """Undo `widened`."""
    return converted(op, x, wide_type(dtype), dtype)


def plus(op: Builder, x: Traced, *terms: Traced) -> Traced:
    """`x` plus the terms that are not omitted."""
    for term in terms:
        x = x if term is None else op.Add(x, term)
    return x


def scaled(op: Builder, x: Traced, factor: float, dtype: int) -> Traced:
    return x if factor == 1 else op.Mul(x, constant(op, factor, dtype))


def mean_of(op: Builder, x: Traced, axes: list[int], **attrs: int) -> Traced:
    return op.ReduceMean(x, axes, **attrs) if op.version >= 18 else op.ReduceMean(x, axes=axes, **attrs)


def size_of(op: Builder, x: Traced, axis: int) -> Traced:
    """The size of one axis of `x`, as a scalar."""
    return op.Gather(op.Shape(x), constant(op, axis))


def count_to(op: Builder, limit: Traced) -> Traced:
    """0, 1, ... up to the scalar `limit`, which is left out."""
    return op.Range(constant(op, 0), limit, constant(op, 1))


def padded(inputs: tuple[Traced, ...], count: int) -> tuple[Traced, ...]:
    """Exactly `count` inputs. Any further one is refused, since dropping it could change the result."""
    if any(value is not None for value in inputs[count:]):
        raise Unsupported(f"its decomposition takes only {count} inputs")
    return (*inputs, *[None] * count)[:count]


def number(size: Dim, what: str) -> int:
    """A size that must not be a formula."""
    if not isinstance(size, int):
        raise Unknown(f"{what} must be a number, but is {size}; give it with --dim")
    return size


def type_of(value: Value) -> int:
    if not value.dtype:
        raise Unknown(value.why_unknown or f"the type of {value.name!r} is unknown")
    return value.dtype


def refuse(node: Node, inputs: dict[int, str] | None = None, attributes: dict[str, str] | None = None) -> None:
    """Raise Unsupported if the node uses one of these inputs, or sets one of these attributes to other than 0."""
    used = [feature for index, feature in (inputs or {}).items() if node.input(index)]
    used += [feature for name, feature in (attributes or {}).items() if node.attrs.get(name)]
    if used:
        raise Unsupported(f"there is no exact decomposition for {used[0]}")
