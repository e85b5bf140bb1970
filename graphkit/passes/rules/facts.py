"""What a rule may rely on. Each function answers False, or raises Unknown, unless it is certain."""

from collections.abc import Iterable

from graphkit.errors import Unknown
from graphkit.ir import Array, Node, Value, dtypes
from graphkit.ops import axis_of
from graphkit.ops.schema import is_reviewed
from graphkit.symbolic import Dim, Expr

_MAX_SCANNED = 1 << 20  # elements of a tensor that is read only to see whether all are alike


def is_plain(node: Node) -> bool:
    """Whether it is a standard operator, in a version that the rules know. Before opset 7 broadcasting differed."""
    is_standard = not node.domain and node.graph.model.function_of(node) is None
    return is_standard and node.opset >= 7 and is_reviewed("", node.op, node.opset)


def is_proven(sizes: Iterable[object]) -> bool:
    """Whether these sizes are equal wherever their formulas are.

    One unknown may stand for several sizes, and a tensor's element may be a -1 or a 0 that means something else.
    """
    formulas = (size for size in sizes if isinstance(size, Expr))
    return all(symbol.is_size and symbol.origin != "unknown" for formula in formulas for symbol in formula.symbols)


def same_size(a: Dim, b: Dim) -> bool:
    return a == b and is_proven([a])


def same_shape(a: Value, b: Value) -> bool:
    return a.dims is not None and a.dims == b.dims and is_proven(a.dims)


def keeps_shape(node: Node, operand: Value, other: Value) -> bool:
    """Whether broadcasting with `other` leaves `operand` the shape that it has."""
    if other.dims == () or same_shape(operand, node.output):
        return True
    pairs = zip(reversed(other.shape), reversed(operand.shape), strict=False)
    return other.rank <= operand.rank and all(a == 1 or same_size(a, b) for a, b in pairs)


def either_order(node: Node) -> tuple[tuple[Value, Value], tuple[Value, Value]]:
    a, b = node.inputs
    return (a, b), (b, a)


def axis_attribute(node: Node) -> int:
    """The node's `axis`, counted from the front."""
    return axis_of(node.attrs.get("axis", 0), node.inputs[0].rank)


def is_stored(value: Value) -> bool:
    """Whether it is a dense constant. An initializer that a caller may override is none."""
    return value.is_fixed and value.tensor is not None and not value.tensor.is_sparse


def stored(value: Value) -> Array:
    if value.tensor is None or not is_stored(value):
        raise Unknown(f"{value.name!r} is no constant")
    return value.tensor.array()


def is_filled_with(value: Value, number: int) -> bool:
    """Whether every element is `number`, whatever the shape."""
    maker = value.producer
    if maker is not None and maker.op == "ConstantOfShape" and is_plain(maker):
        filling = maker.attrs.get("value")
        return number == 0 if filling is None else bool((filling.array() == number).all())
    if maker is not None and maker.op == "Expand" and is_plain(maker):
        value = maker.inputs[0]
    if not is_stored(value) or value.dtype not in dtypes.PLAIN or value.size > _MAX_SCANNED:
        return False
    return bool((stored(value) == number).all())
