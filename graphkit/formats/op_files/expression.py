"""An expression in an operator file, with the place where it was written, for error messages."""

from collections.abc import Callable, Collection, Iterator, Mapping
from math import prod
from typing import Any

from graphkit.errors import UsageError, no_such
from graphkit.symbolic import Dim, FormulaError, Syntax, evaluate, read_syntax

ATTRIBUTE = "attrs."
OF_TENSOR = ("size", "rank", "value")
_ARGUMENTS = {"min": 0, "max": 0, "ceil_div": 2, "prod": 1, "data": 1} | dict.fromkeys(OF_TENSOR, 1)  # 0: any number


class Expression:
    def __init__(self, given: object, where: str) -> None:
        if isinstance(given, float) and given.is_integer() and abs(given) <= 2**53:
            given = int(given)
        if isinstance(given, bool) or not isinstance(given, int | str):
            raise UsageError(f"{where}: expected an integer or a formula, not {str(given)[:60]!r}")
        self.text, self.where = " ".join(str(given).split()), where
        try:
            self.tree = read_syntax(self.text)
        except FormulaError as error:
            was_split = self.text.count("(") > self.text.count(")")
            hint = '; a size with a comma needs quotes, as in "min(D, E)"' if was_split else ""
            raise UsageError(f"{where}: {error}{hint}") from None
        self.names = self.tree.names()

    def check(self, sizes: Collection[str], tensors: Collection[str], *, may_depend_on_data: bool = False) -> None:
        """Find the mistakes that show without a model."""
        for name in self.names:
            if name not in sizes and name not in tensors and not name.startswith(ATTRIBUTE):
                raise no_such("size or tensor", name, [*sizes, *tensors], self.where)
        functions = [name for name in _ARGUMENTS if may_depend_on_data or name != "data"]
        for parent, position, (kind, text, parts) in _walk(self.tree):
            if kind == "call" and text not in functions:
                raise no_such("function", text, functions, self.where)
            if kind == "call" and _ARGUMENTS[text] not in (0, len(parts)):
                raise UsageError(f"{self.where}: {text}() is given {len(parts)} values, but takes {_ARGUMENTS[text]}")
            wants_tensor = parent.kind == "call" and parent.text in OF_TENSOR
            takes_list = (parent.kind, position) == ("index", 0) or (parent.kind, parent.text) == ("call", "prod")
            is_tensor = kind == "name" and text in tensors
            if wants_tensor and not is_tensor:
                raise UsageError(f"{self.where}: {parent.text}() takes a tensor: {', '.join(tensors)}")
            if is_tensor and not wants_tensor and not takes_list:
                raise UsageError(f"{self.where}: {text!r} is a tensor; write size({text}), or {text}[0] for one axis")

    def is_linear_in(self, name: str) -> bool:
        """Whether `name` appears once, and is only added to and multiplied."""
        holders = [part for _, _, part in _walk(self.tree) if name in part.names()]
        return sum(part.kind == "name" for part in holders) == 1 and all(
            part.kind in ("name", "sum", "negate") or (part.kind == "product" and set(part.text.split()) == {"*"})
            for part in holders
        )

    def value(self, lookup: Callable[[str], Any], functions: Mapping[str, Callable[..., Any]]) -> Dim:
        try:
            return evaluate(self.tree, lookup, {"ceil_div": _ceil_div, "prod": _product, **functions})
        except FormulaError as error:
            raise UsageError(f"{self.where}: {error}") from None


def _walk(root: Syntax) -> Iterator[tuple[Syntax, int, Syntax]]:
    """Yield (parent, position in the parent, part) for each part of a syntax tree."""
    pending = [(Syntax("root"), 0, root)]
    while pending:
        yield (found := pending.pop())
        pending += [(found[2], position, part) for position, part in enumerate(found[2].parts)]


_CEIL_DIV = read_syntax("(a + b - 1) // b")


def _ceil_div(a: object, b: object) -> Dim:
    return evaluate(_CEIL_DIV, {"a": a, "b": b}.__getitem__)


def _product(items: object) -> Dim:
    if not isinstance(items, list | tuple) or not all(isinstance(item, Dim) for item in items):
        raise FormulaError(f"prod() takes a list of integers, not {items!r}")
    return prod(items)
