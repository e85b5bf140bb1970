"""Gives data-dependent sizes as few symbols as possible, and ties each symbol to the node that it comes from."""

from collections.abc import Hashable, Sequence

from graphkit.analysis.shapes.value_numbering import ValueNumbering
from graphkit.ir import Node, Shape
from graphkit.ops.shapes import data_size, is_from_data
from graphkit.symbolic import Dim, Expr, Symbol, bounds, maximum, substituter, symbols_of, variable


class DataSymbols:
    """The symbols of the main graph or of one loop trip. Each trip has its own, since it computes other values."""

    def __init__(self) -> None:
        self._numbering = ValueNumbering()
        self._first_symbols: dict[Hashable, list[Symbol]] = {}
        self._counts: dict[int, tuple[bool, Dim]] = {}  # by mask: whether it was negated, and what NonZero found
        self._size_of: dict[Dim, Dim] = {}

    def adopt(self, node: Node, sizes: Sequence[Dim], *, repeats: bool) -> list[Symbol]:
        """Make `node` the source of the new symbols in `sizes`, and return them.

        With `repeats`, sizes must hold for every trip of a loop, so one from the loop's own data is unknown.
        """
        symbols = [symbol for symbol in symbols_of(sizes) if symbol.origin == "data"]
        new = [symbol for symbol in symbols if symbol.node is None and symbol.is_size]
        for symbol in new:
            symbol.node = node
        for symbol in symbols if repeats else ():
            if symbol in new or (isinstance(symbol.node, Node) and _is_in_loop(symbol.node)):
                symbol.origin, symbol.reason = "unknown", f"the data that {node} gets changes from trip to trip"
        return new

    def output_shape(self, node: Node, shape: Shape, *, repeats: bool) -> Shape:
        """Give each data-dependent size in `shape` one symbol. A node that repeats an earlier one gets that one's."""
        if all(symbol.origin == "input" for size in shape if type(size) is Expr for symbol in size.symbols):
            return shape
        shape = tuple(self._as_size(size) if is_from_data(size) else size for size in shape)
        new = self.adopt(node, shape, repeats=repeats)
        if new and not repeats and (node.domain, node.op) == ("", "NonZero"):
            mask, is_negated = self._numbering.mask(node)
            was_negated, count = self._counts.setdefault(mask, (is_negated, shape[1]))
            return shape[0], count if is_negated == was_negated else node.inputs[0].size - count
        if new and not repeats and len(node.outputs) == 1:
            first = self._first_symbols.setdefault(self._numbering.key(node), new)
            if first is not new and len(first) == len(new):
                return tuple(map(substituter(dict(zip(new, map(variable, first), strict=True))), shape))
        return shape

    def _as_size(self, formula: Dim) -> Dim:
        key = maximum(formula, 0)
        if key not in self._size_of:
            low, high = bounds(key)
            self._size_of[key] = data_size("length", high if isinstance(high, int) else None, int(max(low, 0)))
        return self._size_of[key]


def _is_in_loop(node: Node) -> bool:
    parent = node.graph.parent
    return parent is not None and (bool(node.graph.inputs) or _is_in_loop(parent))
