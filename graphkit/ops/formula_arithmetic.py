"""Elementwise arithmetic on tensors whose elements are formulas. A truth value is a formula in 0..1."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from math import isfinite
from typing import Any

import numpy as np

from graphkit.errors import Unknown
from graphkit.ir import Array, Node, Value, dtypes
from graphkit.ops.float_scaling import is_exact_in_float32, scaled, scales_exactly
from graphkit.ops.registry import traits
from graphkit.ops.shapes import is_from_data
from graphkit.ops.values import array, has_formulas, object_array
from graphkit.symbolic import Dim, Expr, Ratio, at_most, maximum, minimum, symbols_of


def exceeds(a: Dim, b: Dim) -> Dim:
    """1 where `a > b`, else 0."""
    if at_most(a, b):
        return 0
    if at_most(b + 1, a):
        return 1
    if is_from_data(a - b):
        raise Unknown("a comparison of values that depend on data cannot be written as a formula")
    return minimum(1, maximum(0, a - b))


def differs(a: Dim, b: Dim) -> Dim:
    return exceeds(a, b) + exceeds(b, a)


def truncated(a: Dim, b: Dim) -> Dim:
    """`a / b`, rounded toward zero."""
    if b == 1:
        return a
    if not at_most(0, b):
        if not at_most(b, 0):
            raise Unknown(f"the sign of {b} is not known")
        a, b = -a, -b
    return maximum(a, 0) // b - maximum(-a, 0) // b


def rounded(ratio: Ratio) -> Dim:
    """To the nearest integer, and a half to the even one."""
    top, bottom = 2 * ratio.numerator + ratio.denominator, 2 * ratio.denominator
    if not isinstance(bottom, int) or bottom < 0:
        raise Unknown("rounding this fraction gives no formula")
    return top // (2 * bottom) + (top + bottom - 1) // (2 * bottom)  # the steps up to even numbers, and to odd ones


_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Div": truncated, "Mod": operator.mod,
    "Fmod": lambda a, b: a - truncated(a, b) * b, "Pow": operator.pow, "Neg": operator.neg, "Abs": abs,
    "Sign": lambda a: exceeds(a, 0) - exceeds(0, a),
    "Sum": lambda *terms: reduce(operator.add, terms), "Min": minimum, "Max": maximum,
    "Greater": exceeds, "Less": lambda a, b: exceeds(b, a), "Equal": lambda a, b: 1 - differs(a, b),
    "LessOrEqual": lambda a, b: 1 - exceeds(a, b), "GreaterOrEqual": lambda a, b: 1 - exceeds(b, a),
    "Not": lambda a: 1 - a, "And": operator.mul, "Or": lambda a, b: a + b - a * b,
    "Xor": lambda a, b: a + b - 2 * a * b, "Where": lambda c, a, b: b + c * (a - b),
}  # fmt: skip
_ON_RATIOS: dict[str, Callable[..., Any]] = {
    "Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Div": operator.truediv, "Neg": operator.neg,
    "Floor": lambda a: Ratio(a.floor()), "Ceil": lambda a: Ratio(a.ceil()), "Round": lambda a: Ratio(rounded(a)),
}  # fmt: skip
_REAL = (dtypes.FLOAT, dtypes.DOUBLE)
_SCALE_FREE = {"Min", "Max", "Abs", "Greater", "Less", "Equal", "LessOrEqual", "GreaterOrEqual"}


def on_formulas(node: Node, inputs: Sequence[Array]) -> Array:
    name = "Fmod" if node.op == "Mod" and node.attrs.get("fmod") else node.op
    if name == "Floor":
        inputs = [with_products_floored(node.inputs[0], inputs[0])]
    return combined(name, inputs, is_float=any(value.dtype in dtypes.FLOATS for value in node.inputs))


def may_round(node: Node) -> bool:
    """Whether the formulas in the node's output take a conversion or float arithmetic as exact that may not be."""
    if not any(value.data is not None and has_formulas(value.data) for value in node.inputs):
        return False
    output, source = node.output, node.inputs[0]
    if node.op in ("Cast", "CastLike") and source.dtype in dtypes.INTEGERS and source.data is not None:
        is_lossless = output.dtype in (source.dtype, dtypes.INT64, dtypes.BOOL)
        return not is_lossless and not all(symbol.is_size for symbol in symbols_of(source.data.flat))
    operands = [value.data.ravel().tolist() for value in node.inputs if value.dtype in _REAL and value.data is not None]
    if not operands or not traits(node).reads_elements or traits(node).moves:
        return False
    if _rounds_to_integers(node) and source.producer is not None and source.producer.op == "Div":
        return False  # The quotient was judged at its own node.
    if not all(is_exact_in_float32(item) for items in operands for item in items):
        return True
    if node.op == "Div" and not output.exports and all(map(_rounds_to_integers, output.users)):
        return False  # A quotient of exact numbers is never rounded across an integer.
    if node.op in ("Mul", "Pow", "ReduceProd"):
        return node.op != "Mul" or not any(all(map(scales_exactly, items)) for items in operands)
    assert output.data is not None
    return output.dtype in _REAL and not all(map(is_exact_in_float32, output.data.flat))


def _rounds_to_integers(node: Node) -> bool:
    return node.op in ("Floor", "Ceil") or (node.op == "Cast" and node.attrs.get("to") in dtypes.INTEGERS)


def with_products_floored(value: Value, data: Array) -> Array:
    """Prepare elements for rounding down: a size times a float32 factor is floored as runtimes compute it."""
    node = value.producer
    if value.dtype != dtypes.FLOAT or node is None or (node.domain, node.op) != ("", "Mul"):
        return data

    def floored(product: Any, *factors: Any) -> Any:
        for size, factor in (factors, factors[::-1]):
            is_size = isinstance(size, Ratio) and size.denominator == 1 and at_most(0, size.numerator)
            if is_size and not isinstance(factor, Ratio) and factor > 0:
                return simplest(Ratio(scaled(size.numerator, factor)))
        return product

    columns = (column.ravel().tolist() for column in np.broadcast_arrays(data, *map(array, node.inputs)))
    return object_array(list(map(floored, *columns)), data.shape)


def combined(name: str, inputs: Sequence[Array], *, is_float: bool) -> Array:
    """The elementwise operator `name`, with broadcasting."""
    columns = np.broadcast_arrays(*inputs)
    rows = zip(*(column.ravel().tolist() for column in columns), strict=True)
    return object_array(
        [_on_floats(name, row) if is_float else _on_integers(name, row) for row in rows], columns[0].shape
    )


def _on_integers(name: str, operands: Sequence[Any]) -> Any:
    if name not in _ON_INTEGERS:
        raise Unknown(f"the result of {name} on a formula cannot be written as a formula")
    return _ON_INTEGERS[name](*(x if isinstance(x, Expr) else int(x) for x in operands))


def _on_floats(name: str, operands: Sequence[Any]) -> Any:
    if name == "Where" and not isinstance(operands[0], Expr):
        return operands[1 if operands[0] else 2]
    ratios = [Ratio.of(operand) for operand in operands]
    if name == "Mul" and any(map(_was_rounded, operands)):
        raise Unknown("floats round a quotient, so multiplying it again gives no exact formula")
    if name in _ON_RATIOS:
        return simplest(_ON_RATIOS[name](*ratios))
    if name in ("Where", "Fmod", "Pow", "Sign") and all(ratio.denominator == 1 for ratio in ratios):
        return simplest(Ratio(_on_integers(name, [ratio.numerator for ratio in ratios])))
    if name not in _SCALE_FREE or not all(isinstance(r.denominator, int) and r.denominator > 0 for r in ratios):
        raise Unknown(f"the result of {name} on a fraction cannot be written as a formula")
    common = reduce(operator.mul, (ratio.denominator for ratio in ratios))
    result = _ON_INTEGERS[name](*(ratio.numerator * (common // ratio.denominator) for ratio in ratios))
    return simplest(Ratio(result, common)) if name in ("Min", "Max", "Abs") else result


def _was_rounded(operand: object) -> bool:
    return isinstance(operand, Ratio) and isinstance(operand.denominator, int) and operand.denominator.bit_count() > 1


def simplest(ratio: Ratio) -> Ratio | float:
    if isinstance(ratio.numerator, int) and isinstance(ratio.denominator, int):
        return ratio.numerator / ratio.denominator
    return ratio


def cast_formulas(data: Array, dtype: int) -> Array:
    def cast(item: Any) -> Any:
        if not isinstance(item, Expr | Ratio):
            return np.asarray(item).astype(dtypes.PLAIN[dtype]).item() if isfinite(item) else item
        ratio = Ratio.of(item)
        if dtype == dtypes.BOOL:
            return differs(ratio.numerator, 0)
        return ratio if dtype in dtypes.FLOATS else truncated(ratio.numerator, ratio.denominator)

    if dtype not in (dtypes.INT32, dtypes.INT64, dtypes.BOOL, dtypes.FLOAT, dtypes.DOUBLE):
        raise Unknown("a size may overflow or be rounded in this type")
    return object_array([cast(item) for item in data.flat], data.shape)
