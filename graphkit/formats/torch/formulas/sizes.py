"""torch's symbolic integers for the named sizes, and the decisions that are taken on them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import sympy
import torch
from torch._dynamo.source import ConstantSource
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from graphkit.errors import GraphkitError
from graphkit.formats.torch.exported.size_text import SizeReader
from graphkit.formats.torch.formulas.staircases import as_staircase
from graphkit.symbolic import Dim, Symbol, read_syntax
from graphkit.symbolic.conditions import Condition, computed

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class _Decisions(ShapeEnv):  # type: ignore[misc]
    """Answers each question as the run's own sizes do, and notes it. torch's own would first try slow proofs."""

    def __init__(self) -> None:
        super().__init__(
            specialize_zero_one=False,
            duck_shape=False,
            allow_scalar_outputs=False,
            allow_dynamic_output_shape_ops=False,
        )
        self.facts: dict[Any, None] = {}  # SymPy relations that were true in the run
        self.is_in_operator = False

    def evaluate_sym_node(self, sym_node: Any, size_oblivious: bool = False, fallback_value: Any = None) -> Any:
        expr, answer = sym_node.expr, sym_node.hint
        # Code that offers a fallback is right with it at every size.
        if answer is not fallback_value and getattr(expr, "free_symbols", None):
            fact = (expr if answer else sympy.Not(expr)) if isinstance(answer, bool) else sympy.Eq(expr, answer)
            if not (self.is_in_operator and _rules_out_a_shortcut(fact)):
                self.facts[fact] = None
        return answer

    def _maybe_evaluate_static(self, expr: Any, *, compute_hint: bool = False, **options: Any) -> Any:
        if compute_hint:
            return super()._maybe_evaluate_static(expr, compute_hint=True, **options)
        return None if expr.free_symbols else expr


def _rules_out_a_shortcut(fact: Any) -> bool:
    """An operator asks whether a size is 1, or equals another, only to find a faster way to the same result."""
    if isinstance(fact, sympy.And | sympy.Or):
        return (all if isinstance(fact, sympy.And) else any)(map(_rules_out_a_shortcut, fact.args))
    if isinstance(fact, sympy.Ne):  # but a remainder by a number may decide how it cuts an axis
        return not any(type(side).__name__.endswith("Mod") and side.args[1].is_number for side in fact.args)
    return isinstance(fact, sympy.Gt | sympy.Lt) and fact.lts == 1


class OpenSizes:
    def __init__(self, numbers: Mapping[str, int]) -> None:
        """`numbers` has the size that each name has in the run."""
        self.numbers = dict(numbers)
        self.environment = _Decisions()
        self.fixed: set[str] = set()  # the names for which the graph holds only at their numbers
        self._reader = SizeReader()
        self._integers: dict[str, Any] = {}
        self._simplified: dict[Any, Any] = {}
        self._formulas: dict[Any, Dim | None] = {}
        for name, number in numbers.items():
            source = ConstantSource(f"size_{len(self._integers)}")
            symbol = self.environment.create_symbol(number, source, DimDynamic.DYNAMIC, positive=True)
            self._integers[name] = self.environment.create_symintnode(symbol, hint=number)
            self._reader.symbols[symbol.name] = Symbol(name, low=1)

    def integer(self, formula: str) -> Any:
        """The symbolic integer for a formula in the names."""
        return computed(read_syntax(formula), self._integers.__getitem__, torch.sym_min, torch.sym_max)

    def simplified(self, size: Any) -> Any:
        """The same size with a shorter formula, if it has one. That keeps the sizes of later layers short too."""
        if not isinstance(size, torch.SymInt):
            return size
        expr = size.node.expr
        if expr not in self._simplified:
            formula = self._formula(expr)
            shorter = as_staircase(str(formula)) if str(formula).count("//") > 1 else None
            self._simplified[expr] = formula if isinstance(formula, int) else self.integer(shorter) if shorter else size
        return self._simplified[expr]

    def text(self, size: Any) -> int | str:
        """A size as a graph has it. One that has no formula becomes its number, which fixes the names in it."""
        if not isinstance(size, torch.SymInt):
            return size
        formula = self._formula(size.node.expr)
        if formula is None:
            self.fix(self.names_in([size]))
            return number_of(size)
        return formula if isinstance(formula, int) else str(formula)

    def names_in(self, items: Iterable[Any]) -> frozenset[str]:
        return frozenset().union(*(self._names(each.node.expr) for each in items if isinstance(each, SYMBOLIC)))

    def fix(self, names: Iterable[str]) -> None:
        self.fixed.update(names)

    @contextmanager
    def in_operator(self) -> Iterator[None]:
        self.environment.is_in_operator = True
        try:
            yield
        finally:
            self.environment.is_in_operator = False

    def conditions(self) -> list[Condition]:
        """What the run's decisions say about the sizes."""
        found: dict[Condition, None] = {}
        for fact in list(self.environment.facts):
            for relation in self._relations(fact):
                left, right = map(self._formula, relation.args) if relation.is_Relational else (None, None)
                if left is None or right is None:
                    self.fix(self._names(relation))
                elif isinstance(condition := Condition.between(left, relation.rel_op, right), Condition):
                    found[condition] = None
        return [
            *(Condition(name, "==", str(self.numbers[name])) for name in self.numbers if name in self.fixed),
            *found,
        ]

    def _relations(self, fact: Any) -> list[Any]:
        """Plain relations that hold in the run, and that together imply the fact."""
        fact = sympy.to_nnf(fact, simplify=False)
        if isinstance(fact, sympy.And):
            return [relation for part in fact.args for relation in self._relations(part)]
        if isinstance(fact, sympy.Or):
            at_run = {size.node.expr: number_of(size) for size in self._integers.values()}
            return self._relations(next(part for part in fact.args if part.subs(at_run)))
        return [fact] if fact.free_symbols else []

    def _names(self, expr: Any) -> set[str]:
        return {self._reader.symbols[symbol.name].name for symbol in getattr(expr, "free_symbols", ())}

    def _formula(self, expr: Any) -> Dim | None:
        if expr not in self._formulas:
            try:
                self._formulas[expr] = self._reader.formula(sympy.srepr(expr))
            except (GraphkitError, ArithmeticError):
                self._formulas[expr] = None
        return self._formulas[expr]


def number_of(item: Any) -> Any:
    """What a symbolic number is in the run. Asking for it is no decision."""
    return item.node.hint if isinstance(item, SYMBOLIC) else item
