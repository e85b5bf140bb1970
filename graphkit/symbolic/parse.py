"""Formulas from text. The text is parsed here and never run as Python."""

import keyword
import re
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from graphkit.errors import Unknown, UsageError
from graphkit.symbolic.expr import MAX_EXPONENT, Dim, Expr, bounds, maximum, minimum, total

MAX_CHARACTERS = 100_000
MAX_NESTING = 100
MAX_BITS = 4096

_TOKEN = re.compile(r"\s*([0-9]+|[^\W\d]\w*(?:\.[^\W\d]\w*)*|\*\*|//|[-+*%(),\[\]])")


class FormulaError(UsageError):
    """A formula cannot be read, or has no value."""


class Syntax(NamedTuple):
    """A parsed formula. `kind` is number, name, call, index, sum, product, negate or power."""

    kind: str
    text: str = ""
    parts: tuple["Syntax", ...] = ()

    def names(self) -> list[str]:
        """The variables in it, in order of appearance."""
        own = [self.text] if self.kind == "name" else []
        return list(dict.fromkeys(own + [name for part in self.parts for name in part.names()]))


def parse(text: str, lookup: Callable[[str], Dim]) -> Dim:
    """The value of a formula; `lookup` gives each name's."""
    return evaluate(read_syntax(text), lookup)


def identifier(text: str) -> str:
    """The symbol's name for a size that a model calls `text`."""
    name = unicodedata.normalize("NFKC", text)
    if not name.isidentifier():
        name = re.sub(r"[^0-9A-Za-z_]+", "_", name).strip("_")
        name = name if name.isidentifier() else f"size_{name}".rstrip("_")
    return f"{name}_" if keyword.iskeyword(name) or name in ("min", "max") else name


def read_syntax(text: str) -> Syntax:
    if len(text) > MAX_CHARACTERS:
        raise FormulaError(f"a formula may have at most {MAX_CHARACTERS:,} characters")
    parser = _Parser(text)
    tree = parser.sum()
    parser.expect("")
    return tree


def evaluate(
    tree: Syntax,
    lookup: Callable[[str], Any],
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> Dim:
    """Names may stand for anything that `functions` take or that can be indexed."""
    known: dict[str, Callable[..., Any]] = {
        "min": lambda *options: minimum(*map(_integer, options)),
        "max": lambda *options: maximum(*map(_integer, options)),
        **(functions or {}),
    }

    def number(node: Syntax) -> Dim:
        return _integer(value(node))

    def value(node: Syntax) -> Any:
        kind, text, parts = node
        if kind == "number":
            return int(text)
        if kind == "name":
            return lookup(text)
        if kind == "call":
            if text not in known:
                raise FormulaError(f"there is no function {text!r}; there are {', '.join(known)}")
            return known[text](*map(value, parts))
        if kind == "index":
            return _element(value(parts[0]), number(parts[1]))
        if kind == "negate":
            return -number(parts[0])
        if kind == "power":
            return _power(number(parts[0]), number(parts[1]))
        if kind == "sum":
            return total(map(number, parts))
        result = number(parts[0])
        for operator, part in zip(text.split(), parts[1:], strict=True):
            right = number(part)
            result = _integer(result * right if operator == "*" else _division(operator, result, right))
        return result

    return number(tree)


def _integer(value: object) -> Dim:
    if not isinstance(value, int | Expr):
        raise FormulaError(f"{value!r} is not an integer")
    if _bits(value) > MAX_BITS:
        raise FormulaError(f"a number in a formula may have at most {MAX_BITS} bits")
    return value


def _bits(value: Dim) -> int:
    return max(k.bit_length() for k in (value.terms.values() if isinstance(value, Expr) else [value]))


def _division(operator: str, left: Dim, right: Dim) -> Dim:
    if bounds(right) == (0, 0):
        raise FormulaError("the formula divides by zero")
    return left // right if operator == "//" else left % right


def _power(base: Dim, exponent: Dim) -> Dim:
    if isinstance(exponent, Expr):
        raise Unknown(f"the exponent {exponent} is not a number")
    if not 0 <= exponent <= MAX_EXPONENT:
        raise FormulaError(f"an exponent must be from 0 to {MAX_EXPONENT}, not {exponent}")
    return _integer(base**exponent)


def _element(sequence: object, index: Dim) -> Any:
    if not isinstance(sequence, list | tuple):
        raise FormulaError(f"{sequence!r} is not a list, so it cannot be indexed")
    if not -len(sequence) <= int(index) < len(sequence):
        raise FormulaError(f"{list(sequence)} has no element {index}")
    return sequence[index]


class _Parser:
    """Recursive descent with Python's precedence. Long sums and products stay flat."""

    def __init__(self, text: str) -> None:
        self.quoted = repr(text if len(text) <= 80 else f"{text[:77]}...")
        self.depth = 0
        tokens, position, end = [], 0, len(text.rstrip())
        while position < end:
            match = _TOKEN.match(text, position)
            if not match:
                stray = text[position:].lstrip()[0]
                hint = "; write // to divide" if stray == "/" else ""
                raise FormulaError(f"cannot read {stray!r} in the formula {self.quoted}{hint}")
            tokens.append(match[1])
            position = match.end()
        self.stack = ["", *reversed(tokens)]

    def take(self, *wanted: str) -> str:
        return self.stack.pop() if self.stack[-1] in wanted else ""

    def expect(self, token: str) -> None:
        if self.stack[-1] != token:
            raise self.unexpected()
        self.stack.pop()

    def unexpected(self) -> FormulaError:
        found = self.stack[-1]
        problem = f"has an unexpected {found[:20]!r}" if found else "ends too early"
        return FormulaError(f"the formula {self.quoted} {problem}")

    def sum(self) -> Syntax:
        parts = [self.product()]
        while sign := self.take("+", "-"):
            part = self.product()
            parts.append(part if sign == "+" else Syntax("negate", parts=(part,)))
        return parts[0] if len(parts) == 1 else Syntax("sum", parts=tuple(parts))

    def product(self) -> Syntax:
        parts, operators = [self.unary()], []
        while operator := self.take("*", "//", "%"):
            operators.append(operator)
            parts.append(self.unary())
        return Syntax("product", " ".join(operators), tuple(parts)) if operators else parts[0]

    def unary(self) -> Syntax:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise FormulaError(f"a formula may nest at most {MAX_NESTING} deep")
        if sign := self.take("+", "-"):
            tree = self.unary() if sign == "+" else Syntax("negate", parts=(self.unary(),))
        else:
            tree = self.primary()
            if self.take("["):
                tree = Syntax("index", parts=(tree, self.sum()))
                self.expect("]")
            if self.take("**"):
                tree = Syntax("power", parts=(tree, self.unary()))
        self.depth -= 1
        return tree

    def primary(self) -> Syntax:
        if self.take("("):
            tree = self.sum()
            self.expect(")")
            return tree
        token = self.stack[-1]
        if token.isascii() and token.isdigit() and len(token) <= MAX_BITS // 4:
            return Syntax("number", self.stack.pop())
        if not token[:1].isidentifier():
            raise self.unexpected()
        self.stack.pop()
        if not self.take("("):
            return Syntax("name", token)
        arguments = [self.sum()]
        while self.take(","):
            arguments.append(self.sum())
        self.expect(")")
        return Syntax("call", token, tuple(arguments))
