"""Turns formulas of sizes into nodes that compute them from the inputs' shapes, each one once."""

from collections.abc import Hashable, Sequence
from functools import reduce
from itertools import groupby

import numpy as np

from graphkit.errors import Unsupported
from graphkit.ir import Array, Graph, Node, Value, dtypes
from graphkit.passes.rules.facts import is_proven
from graphkit.symbolic import Dim, Expr, as_symbol, bounds
from graphkit.symbolic.atoms import Atom, Extreme, Quotient


class SizeNodes:
    """Its nodes go into the main graph, where every body can read them."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.before: Node | None = None  # the main graph's node that is being rewritten
        self._sources: dict[Atom, tuple[Value, int]] = {}
        self._elements: dict[Atom, tuple[Value, int]] = {}
        self._formulas: dict[Atom, Dim] = {}
        self._made: dict[Hashable, Value] = {}

    def read_from(self, value: Value, shape: Sequence[Dim]) -> None:
        """Offer a tensor as the source of the symbols in its shape."""
        for axis, size in enumerate(shape):
            if (symbol := as_symbol(size)) is not None and is_proven([size]):
                self._sources.setdefault(symbol, (value, axis))

    def read_elements_from(self, value: Value) -> None:
        """Offer a shared tensor as the source of the integers that inference could not compute."""
        is_int64 = value.dtype == dtypes.INT64 and value.data is not None and value.data.dtype == object
        for position, element in enumerate(value.data.flat if is_int64 and value.data is not None else ()):
            if (symbol := as_symbol(element)) is not None and not symbol.is_size and symbol.origin != "unknown":
                self._elements.setdefault(symbol, (value, position))

    def define(self, size: Dim, formula: Dim, node: Node) -> None:
        """Say how to compute a size for which inference has made a new symbol at this node."""
        if (symbol := as_symbol(size)) is not None and symbol.node is node:
            self._formulas.setdefault(symbol, formula)

    def constant(self, data: Array) -> Value:
        key = data.dtype, data.shape, data.tobytes()
        if key not in self._made:
            self._made[key] = self.graph.add_initializer("batch_constant", data)
        return self._made[key]

    def vector(self, sizes: Sequence[Dim]) -> Value:
        """An int64 tensor with these elements."""
        if not any(isinstance(size, Expr) for size in sizes):
            return self.constant(np.array(sizes, np.int64))
        if len(sizes) == 1 and isinstance(sizes[0], Expr):
            return self._sum(sizes[0])
        pieces = []
        for is_formula, run in groupby(sizes, lambda size: isinstance(size, Expr)):
            group = list(run)
            pieces += [self.vector([size]) for size in group] if is_formula else [self.vector(group)]
        return self.node("Concat", *pieces, axis=0)

    def count_to(self, size: Dim) -> Value:
        """The numbers from 0 up to `size`."""
        if self.graph.opsets[""] < 11:
            raise Unsupported("it needs Range to number the samples", hint="Convert to opset 11 or later first")
        start, step = (self.constant(np.array(number, np.int64)) for number in (0, 1))
        return self.node("Range", start, self.node("Squeeze", self.vector([size])), step)

    def node(self, op: str, *inputs: Value, **attrs: int) -> Value:
        key = op, inputs, tuple(attrs.items())
        if key not in self._made:
            name = self.graph.fresh_name(f"batch_{op}")
            self._made[key] = self.graph.add(op, inputs, attrs, name=name, before=self.before).output
        return self._made[key]

    def _sum(self, formula: Expr) -> Value:
        terms = []
        for atoms, coefficient in formula.terms.items():
            factors = [
                *map(self._atom, atoms),
                *([self.vector([coefficient])] if coefficient != 1 or not atoms else []),
            ]
            terms.append(reduce(lambda a, b: self.node("Mul", a, b), factors))
        return reduce(lambda a, b: self.node("Add", a, b), terms)

    def _atom(self, atom: Atom) -> Value:
        if isinstance(atom, Quotient):
            numerator, denominator = self.vector([atom.numerator]), self.vector([atom.denominator])
            if bounds(atom.numerator)[0] < 0 and self.graph.opsets[""] >= 10:  # Div rounds towards zero.
                numerator = self.node("Sub", numerator, self.node("Mod", numerator, denominator))
            return self.node("Div", numerator, denominator)
        if isinstance(atom, Extreme):
            op, options = "Max" if atom.is_max else "Min", [self.vector([option]) for option in atom.options]
            if self.graph.opsets[""] >= 12:
                return self.node(op, *options)
            floats = (self.node("Cast", option, to=dtypes.DOUBLE) for option in options)
            return self.node("Cast", self.node(op, *floats), to=dtypes.INT64)
        if atom in self._formulas:
            return self.vector([self._formulas[atom]])
        if atom in self._elements:
            value, position = self._elements[atom]
            return self.node("Gather", self.node("Reshape", value, self.vector([-1])), self.vector([position]))
        if atom not in self._sources:
            raise Unsupported("one of its sizes does not follow from the shapes of the model's inputs")
        value, axis = self._sources[atom]
        if self.graph.opsets[""] >= 15:
            return self.node("Shape", value, start=axis, end=axis + 1)
        return self.node("Gather", self.node("Shape", value), self.vector([axis]))
