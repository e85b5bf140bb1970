"""Arithmetic, comparison and logic: one FLOP per output element and binary step."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from graphkit.errors import Unknown, Unsupported
from graphkit.ir import Array, Node, Shape, dtypes
from graphkit.ops import Cost, Operator, broadcast, op
from graphkit.ops.foldable import HALF_TYPES, fits_integer_type, refuse_nan
from graphkit.ops.formula_arithmetic import on_formulas

_NUMPY: dict[str, Callable[..., Any]] = {
    "Abs": np.abs, "Neg": np.negative, "Floor": np.floor, "Ceil": np.ceil, "Round": np.rint,
    "Sqrt": np.sqrt, "Sign": np.sign, "Not": np.logical_not,
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Sum": np.add, "Min": np.minimum, "Max": np.maximum,
    "Equal": np.equal, "Less": np.less, "Greater": np.greater, "LessOrEqual": np.less_equal,
    "GreaterOrEqual": np.greater_equal, "And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor,
}  # fmt: skip


def _fits_a_double(data: Array) -> bool:
    return bool((np.abs(data.astype(np.float64)) < 2**53).all())


@op("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Sin", "Sinh", "Tan")
@op("Erf", "Exp", "Expm1", "Log", "Log1p", "Reciprocal")
@op("BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor")
class Elementwise(Operator):
    has_macs = False
    is_elementwise = may_overwrite_input = True

    def shape(self, node: Node) -> Shape:
        if node.opset < 7 and not node.domain:  # before NumPy's broadcasting, only B could stretch
            return node.inputs[0].shape
        return broadcast(*[value.shape for value in node.inputs])

    def cost(self, node: Node) -> Cost:
        """One FLOP per output element."""
        return Cost(other={"|Y|": node.output.size})


@op("Abs", "Neg", "Floor", "Ceil", "Round", "Sqrt", "Sign", "Not", "Sub")
class SizeArithmetic(Elementwise):
    """The elementwise operators that models compute sizes with, so their elements may be formulas."""

    takes_formulas = True

    def value(self, node: Node, inputs: Sequence[Any]) -> Array:
        if node.opset < 7 and "axis" in node.attrs:
            raise Unknown("the broadcasting of opsets before 7 is not computed ahead")
        if node.inputs[0].dtype != dtypes.STRING and any(data.dtype == object for data in inputs):
            return on_formulas(node, inputs)
        return self.on_numbers(node, *inputs)

    def on_numbers(self, node: Node, *inputs: Array) -> Array:
        if node.op == "Sign":
            refuse_nan(node, *inputs)
        return _NUMPY[node.op](*inputs)


@op("Add", "Mul", "And", "Or", "Xor")
class Commutative(SizeArithmetic):
    is_commutative = True


@op("Div")
class Div(SizeArithmetic):
    def on_numbers(self, node: Node, *inputs: Array) -> Array:
        a, b = inputs
        if node.output.dtype not in dtypes.INTEGERS:
            return a / b
        if not b.all():
            raise ZeroDivisionError("it divides an integer by zero")
        return (a - np.fmod(a, b)) // b  # rounds toward zero


@op("Mod")
class Mod(SizeArithmetic):
    def on_numbers(self, node: Node, *inputs: Array) -> Array:
        a, b = inputs
        if node.output.dtype in dtypes.INTEGERS and not b.all():
            raise ZeroDivisionError("it divides an integer by zero")
        if not node.attrs.get("fmod"):
            return np.mod(a, b)
        if node.output.dtype in dtypes.INTEGERS and not all(map(_fits_a_double, inputs)):
            raise Unsupported("some runtimes take this remainder in floating point, which rounds it")
        return np.fmod(a, b)


@op("Pow")
class Pow(SizeArithmetic):
    def on_numbers(self, node: Node, *inputs: Array) -> Array:
        base, exponent = inputs
        power = np.power(base.astype(np.float64), exponent.astype(np.float64))
        if node.output.dtype in dtypes.INTEGERS:
            is_whole = not (exponent % 1).any() and (exponent >= 0).all()
            if not (is_whole and _fits_a_double(power) and fits_integer_type(power, node.output.dtype)):
                raise Unsupported("runtimes differ on a power of integers that is a fraction or overflows")
        return power


@op("Less", "Greater", "LessOrEqual", "GreaterOrEqual")
class Comparison(SizeArithmetic):
    def dtype(self, node: Node) -> int:
        return dtypes.BOOL


@op("Equal")
class Equal(Comparison):
    is_commutative = True


@op("IsInf", "IsNaN")
class FloatPredicate(Elementwise):
    def dtype(self, node: Node) -> int:
        return dtypes.BOOL


@op("Where")
class Where(SizeArithmetic):
    def dtype(self, node: Node) -> int:
        return node.inputs[1].dtype or node.inputs[2].dtype

    def on_numbers(self, node: Node, *inputs: Array) -> Array:
        return np.where(*inputs)


@op("Sum", "Min", "Max")
class Variadic(SizeArithmetic):
    has_macs = False

    def on_numbers(self, node: Node, *inputs: Array) -> Array:
        if node.output.dtype in HALF_TYPES:
            inputs = tuple(data.astype(np.float32) for data in inputs)
        if node.op != "Sum":
            refuse_nan(node, *inputs)
        return reduce(_NUMPY[node.op], inputs)

    def cost(self, node: Node) -> Cost:
        """One FLOP per output element for each input after the first."""
        return Cost(other={"|Y|": node.output.size, "steps": len(node.inputs) - 1})


@op("Mean")
class Mean(Elementwise):
    has_macs = False

    def cost(self, node: Node) -> Cost:
        """The additions and one division, per output element."""
        return Cost(other={"|Y|": node.output.size, "steps": len(node.inputs)})
