"""The dynamic sizes of an exported program. torch saves them as SymPy's text, which is parsed here and never run."""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

from graphkit.errors import GraphkitError, Unknown
from graphkit.symbolic import Dim, Ratio, Symbol, maximum, minimum, substituter, variable

_MAX_POWER = 16


def _whole(a: Ratio) -> Dim:
    if a.denominator != 1:
        raise Unknown("a size must be a whole number, but this is a fraction")
    return a.numerator


def _power(base: Ratio, exponent: Ratio) -> Ratio:
    count = _whole(exponent)
    if not isinstance(count, int) or abs(count) > _MAX_POWER:
        raise Unknown(f"an exponent must be a whole number of at most {_MAX_POWER}")
    product = reduce(operator.mul, [base] * abs(count), Ratio(1))
    return product if count >= 0 else Ratio(1) / product


def _each(names: str, function: Callable[..., Ratio]) -> dict[str, Callable[..., Ratio]]:
    return dict.fromkeys(names.split(), function)


_FUNCTIONS = {
    **_each("Integer ToFloat Identity", lambda a: a),
    **_each("Add", lambda *terms: reduce(operator.add, terms)),
    **_each("Mul", lambda *factors: reduce(operator.mul, factors)),
    **_each("Rational IntTrueDiv FloatTrueDiv", operator.truediv),
    **_each("Pow PowByNatural FloatPow", _power),
    **_each("FloorDiv CleanDiv", lambda a, b: Ratio((a / b).floor())),
    **_each("CeilDiv", lambda a, b: Ratio((a / b).ceil())),
    **_each("Mod PythonMod", lambda a, b: Ratio(_whole(a) % _whole(b))),
    **_each("ModularIndexing", lambda a, b, c: Ratio((a / b).floor() % _whole(c))),
    **_each("floor FloorToInt TruncToInt TruncToFloat", lambda a: Ratio(a.floor())),  # sizes are not negative
    **_each("ceiling CeilToInt", lambda a: Ratio(a.ceil())),
    **_each("Max", lambda *options: Ratio(maximum(*map(_whole, options)))),
    **_each("Min", lambda *options: Ratio(minimum(*map(_whole, options)))),
}


class SizeReader:
    """Turns torch's text for a size into a formula of graphkit's."""

    def __init__(self) -> None:
        self.symbols: dict[str, Symbol] = {}  # by torch's name; they may be renamed
        self.numbers: dict[str, int] = {}  # what the user has set them to, by their new names
        self._sizes: dict[str, Dim] = {}

    def size(self, saved: Mapping[str, Any]) -> Dim:
        if "as_int" in saved:
            return operator.index(saved["as_int"])
        text = saved["as_expr"]["expr_str"]
        if text not in self._sizes:
            try:
                self._sizes[text] = self.formula(text)
            except (GraphkitError, ArithmeticError):  # what has no formula is a symbol of its own
                self._sizes[text] = self._symbol(f"size_{len(self._sizes)}")
        return self._sizes[text]

    def formula(self, text: str) -> Dim:
        """Raises Unknown if the text is of something that graphkit has no formula for."""
        return _whole(self._value(ast.parse(text, mode="eval").body))

    def _symbol(self, name: str) -> Dim:
        return variable(self.symbols.setdefault(name, Symbol(name)))

    def _scaled(self, size: Ratio, scale: Ratio) -> Ratio:
        """A formula has the scale as a fraction. A size that is set rounds as in torch, where 100 * 0.29 < 29."""
        given = {each: self.numbers[each.name] for each in self.symbols.values() if each.name in self.numbers}
        number = substituter(given)(size.numerator)
        if not isinstance(number, int):
            return size * scale
        product = number / int(size.denominator) * (int(scale.numerator) / int(scale.denominator))
        return Ratio(*product.as_integer_ratio())

    def _value(self, tree: ast.expr) -> Ratio:
        match tree:
            case ast.Constant(value=int(number) | float(number)):
                return Ratio.of(number)
            case ast.UnaryOp(op=ast.USub(), operand=inner):
                return -self._value(inner)
            case ast.Call(func=ast.Name(id="Symbol"), args=[ast.Constant(value=str(name))]) if name.isidentifier():
                return Ratio(self._symbol(name))
            case ast.Call(func=ast.Name(id="Float"), args=[ast.Constant(value=str(digits))]):
                return Ratio.of(float(digits))
            case ast.Call(func=ast.Name(id="Mul"), args=[ast.Call(func=ast.Name(id="Float")) as scale, size]):
                return self._scaled(self._value(size), self._value(scale))
            case ast.Call(func=ast.Name(id=name), args=arguments) if name in _FUNCTIONS:
                return _FUNCTIONS[name](*map(self._value, arguments))
        raise Unknown("torch computes this size with a function that formulas do not have")


def is_plain_size(text: str) -> bool:
    """Whether SymPy, which evaluates such text as Python, would only build an expression of it."""
    try:
        trees = list(ast.walk(ast.parse(text, mode="eval")))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    plain = (ast.Expression, ast.Call, ast.Name, ast.Load, ast.Constant, ast.keyword, ast.UnaryOp, ast.USub, ast.Tuple)
    names = [tree.id for tree in trees if isinstance(tree, ast.Name)]
    words = [str(tree.value) for tree in trees if isinstance(tree, ast.Constant)]
    return (
        all(isinstance(tree, plain) for tree in trees)
        and all(name[0].isupper() or name in (*_FUNCTIONS, "true", "false", "oo", "int_oo") for name in names)
        and all(word.translate(dict.fromkeys(b"_.+-")).isalnum() for word in words)
    )
