"""Keeps what is proved apart from what only costs may assume."""

from collections.abc import Callable, Collection
from enum import IntEnum

from graphkit.errors import ShapeError, Unknown
from graphkit.ir import Items, Node, Value
from graphkit.ir.value import is_unknown
from graphkit.ops import Operator, data_size, traits
from graphkit.ops.empty_reshape import Point, WrongAt
from graphkit.ops.operator import RULE_FAILURES
from graphkit.symbolic import symbols_of

_MAX_TRIALS = 16  # inferences of the whole model, to see whether it can run with some sizes at 0


class Trust(IntEnum):
    """What an inference may take for granted."""

    NOTHING = 0  # Every fact is proved for every input, as a rewrite needs.
    DECLARATIONS = 1  # The file's declared shapes fill the gaps that the rules leave.
    ORDINARY_INPUTS = 2  # Also, no size is 0, no initializer is overridden, and float arithmetic on sizes is exact.


class Domain:
    """Tells whether a model may run at some input sizes. `fails_at` proves that it does not, and is slow."""

    def __init__(self, fails_at: Callable[[dict[str, int]], bool]) -> None:
        self._fails_at = fails_at
        self._fails: dict[frozenset[tuple[str, int]], bool] = {}

    def may_include(self, point: Point) -> bool:
        sizes = frozenset((symbol.name, number) for symbol, number in point.items() if symbol.origin == "input")
        if any(fails and known <= sizes for known, fails in self._fails.items()):
            return False
        if sizes and sizes not in self._fails and len(self._fails) < _MAX_TRIALS:
            self._fails[sizes] = self._fails_at(dict(sizes))
        return not self._fails.get(sizes)


def doubts_about(operator: Operator, node: Node, domain: Domain | None) -> tuple[Collection[int], str]:
    """The output axes whose sizes are not proved, and the reason if not even the rank is."""
    try:
        axes = operator.unproved_axes(node)
    except (Unknown, ShapeError, *RULE_FAILURES) as gap:
        return (), f"{node}: {gap}"
    if axes and isinstance(axes, WrongAt) and domain is not None:
        axes = [axis for axis, points in axes.items() if any(map(domain.may_include, points))]
    return axes, ""


def open_axes(value: Value, axes: Collection[int], trust: Trust) -> None:
    """Put symbols on these axes. A declaration may keep a formula, which to a runtime is only a name."""
    if value.dims is not None:
        opened = [axis for axis in axes if trust == Trust.NOTHING or isinstance(value.dims[axis], int)]
        value.dims = tuple(data_size("size") if axis in opened else size for axis, size in enumerate(value.dims))


def forget_shape(value: Value) -> None:
    value.dims, value.items = None, value.items and Items(data_size("length"), None)


def loses_elements(node: Node, value: Value) -> bool:
    """Whether a view is declared with another number of elements than it reads, as after an export at batch 1."""
    source = node.input(0)
    if not traits(node).is_view or source.dtype != value.dtype or not (has_size(source) and has_size(value)):
        return False
    return source.size != value.size and all(symbol.origin == "input" for symbol in symbols_of([source.size]))


def has_size(value: Value) -> bool:
    try:
        return not is_unknown(value.size)
    except Unknown:
        return False
