"""Conditions on sizes, such as `height % 32 == 0`, which say where formulas hold."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from graphkit.errors import UsageError
from graphkit.symbolic.expr import Dim, Expr, at_most
from graphkit.symbolic.parse import Syntax, parse, read_syntax

_RELATIONS = {"==": operator.eq, "!=": operator.ne, "<=": operator.le, ">=": operator.ge}
_OPERATORS = {"*": operator.mul, "//": operator.floordiv, "%": operator.mod}
_syntax = lru_cache(maxsize=1024)(read_syntax)


class Condition(NamedTuple):
    """As text, it is a Python expression."""

    left: str
    relation: str
    right: str

    @staticmethod
    def between(left: Dim, relation: str, right: Dim) -> Condition | bool:
        """The relation of two formulas with a number on its right, or its truth if that can be proved."""
        difference = left - right
        if relation in ("<", ">"):
            difference, relation = difference + (1 if relation == "<" else -1), f"{relation}="
        if not isinstance(difference, Expr):
            return bool(_RELATIONS[relation](difference, 0))
        if all(factor < 0 for monomial, factor in difference.terms.items() if monomial):
            difference, relation = -difference, {"<=": ">=", ">=": "<="}.get(relation, relation)
        if at_most(1, difference) or at_most(difference, -1):
            return bool(_RELATIONS[relation](1 if at_most(1, difference) else -1, 0))
        if (relation == ">=" and at_most(0, difference)) or (relation == "<=" and at_most(difference, 0)):
            return True
        if relation == "!=" and at_most(0, difference):
            difference, relation = difference - 1, ">="
        constant = difference.terms.get((), 0) if isinstance(difference, Expr) else 0
        return Condition(str(difference - constant), relation, str(-constant))

    def __str__(self) -> str:
        return " ".join(self)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(_syntax(self.left).names() + _syntax(self.right).names()))

    @property
    def fixes_a_size(self) -> bool:
        return self.relation == "==" and self.left.isidentifier() and self.right.isdigit()

    def at(self, sizes: Mapping[str, Any]) -> Any:
        """Whether it holds at these numbers, or at each of the numbers in these arrays."""
        left, right = (computed(_syntax(side), sizes.__getitem__, np.minimum, np.maximum) for side in self[::2])
        return np.asarray(_RELATIONS[self.relation](left, right), bool)


def where_formulas_hold(conditions: Iterable[Condition]) -> str:
    """A sentence for a report, or an empty string if there are no conditions."""
    text = " and ".join(map(str, dict.fromkeys(conditions)))
    return f"The formulas hold where {text}." if text else ""


def remaining(conditions: Iterable[Condition], lookup: Callable[[str], Dim]) -> list[Condition]:
    """What is left of the conditions when `lookup` gives each name's size. It is an error if one is broken."""
    left = []
    for condition in conditions:
        sizes = {name: lookup(name) for name in condition.names}
        if all(str(size) == name for name, size in sizes.items()):
            left.append(condition)
            continue
        rest = Condition.between(parse(condition.left, lookup), condition.relation, parse(condition.right, lookup))
        if rest is False:
            given = ", ".join(f"{name}={size}" for name, size in sizes.items() if str(size) != name)
            raise UsageError(
                f"the formulas hold only where {condition}, and not at {given}",
                hint="Analyze the model itself at these sizes, which then runs the code that they lead to",
            )
        left += [rest] if isinstance(rest, Condition) else []
    return left


def computed(tree: Syntax, lookup: Callable[[str], Any], least: Callable[..., Any], most: Callable[..., Any]) -> Any:
    """A formula's value in another kind of integer, such as an array of them."""
    parts = [computed(part, lookup, least, most) for part in tree.parts]
    if tree.kind == "product":
        result = parts[0]
        for sign, part in zip(tree.text.split(), parts[1:], strict=True):
            if sign != "*" and isinstance(part, np.ndarray):
                part = np.where(part == 0, 1, part)  # where a divisor is 0, another condition is broken
            result = _OPERATORS[sign](result, part)
        return result
    if tree.kind in ("number", "name"):
        return int(tree.text) if tree.kind == "number" else lookup(tree.text)
    if tree.kind == "negate":
        return -parts[0]
    return reduce(
        {"sum": operator.add, "power": operator.pow}.get(tree.kind, least if tree.text == "min" else most), parts
    )
