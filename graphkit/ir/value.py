"""The edges of a graph, with all that inference has found out about them."""

from __future__ import annotations

from math import prod
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from graphkit.errors import Unknown
from graphkit.ir import dtypes
from graphkit.symbolic import Dim, Expr, total

if TYPE_CHECKING:
    from onnx import ValueInfoProto

    from graphkit.ir.graph import Graph
    from graphkit.ir.node import Node
    from graphkit.ir.tensor import Array, Tensor

Shape = tuple[Dim, ...]

_origin = attrgetter("origin")


class Items(NamedTuple):
    """The tensors in a sequence: `each` one's shape if they can be listed, and what all have in `common`."""

    length: Dim
    common: Shape | None
    each: tuple[Shape | None, ...] | None = None
    elements: Dim | None = None  # in all of them, where they differ and cannot be listed


def is_unknown(dim: Dim) -> bool:
    return isinstance(dim, Expr) and "unknown" in map(_origin, dim.symbols)


def format_shape(shape: Shape | None) -> str:
    if shape is None:
        return "?"
    return f"[{', '.join('?' if is_unknown(dim) else str(dim) for dim in shape)}]"


class Value:
    """A named tensor or sequence. An omitted optional input is a Value without a name, and is false."""

    __slots__ = (
        "__weakref__",
        "data",
        "dims",
        "dtype",
        "exports",
        "from_weights",
        "graph",
        "is_fixed",
        "is_optional",
        "items",
        "name",
        "producer",
        "proto",
        "tensor",
        "users",
        "was_read",
        "why_unknown",
    )

    def __init__(self, name: str, graph: Graph | None = None, producer: Node | None = None) -> None:
        self.name = name
        self.graph = graph
        self.producer = producer
        self.users: dict[Node, None] = {}  # an ordered set; nodes inside bodies are in it too
        self.exports = 0  # how many times it is listed as an output
        self.proto: ValueInfoProto | None = None  # what the file declares, which may be stale
        self.tensor: Tensor | None = None  # the initializer, or the value of a Constant node

        # The rest is set by shape inference.
        self.dtype = dtypes.UNDEFINED
        self.dims: Shape | None = None  # None if even the rank is unknown, or if it is no tensor
        self.items: Items | None = None  # for a sequence
        self.is_optional = False  # of ONNX's optional type; the other fields describe its content
        self.data: Array | None = None  # a small tensor's elements; with dtype object, formulas
        self.is_fixed = False  # the same on every run, so it can be computed ahead
        self.from_weights = False  # stored, or computed from stored tensors alone
        self.why_unknown = ""
        self.was_read = False  # whether a rule has ever asked for its elements

    def __bool__(self) -> bool:
        return self.name != ""

    def __repr__(self) -> str:
        return f"{self.name!r} {dtypes.NAMES.get(self.dtype, '?')}{format_shape(self.dims)}"

    @property
    def shape(self) -> Shape:
        """Raises Unknown if the rank is unknown, so that rules need not check."""
        if self.dims is None:
            raise Unknown(self.why_unknown or f"the shape of {self.name!r} is unknown")
        return self.dims

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        """The number of elements."""
        if self.items is None:
            return prod(self.shape)
        if self.items.elements is not None:
            return self.items.elements
        shapes = (self.items.common,) if self.items.each is None else self.items.each
        if None in shapes:
            raise Unknown(self.why_unknown or f"the shapes in the sequence {self.name!r} are unknown")
        listed = total(prod(shape or ()) for shape in shapes)
        return listed * self.items.length if self.items.each is None else listed

    @property
    def nbytes(self) -> Dim:
        if not self.dtype:
            raise Unknown(self.why_unknown or f"the type of {self.name!r} is unknown")
        return dtypes.byte_size(self.dtype, self.size)

    @property
    def is_static(self) -> bool:
        """Whether every size is a number."""
        return self.dims is not None and Expr not in map(type, self.dims)

    @property
    def is_used(self) -> bool:
        return bool(self.users or self.exports)

    def take_facts(self, other: Value) -> None:
        """Copy all that inference has found about `other`."""
        self.dtype, self.dims, self.items = other.dtype, other.dims, other.items
        self.is_optional, self.why_unknown = other.is_optional, other.why_unknown
        self.data, self.is_fixed, self.from_weights = other.data, other.is_fixed, other.from_weights

    def forget(self) -> None:
        """Drop all that inference found."""
        self.dtype, self.why_unknown = dtypes.UNDEFINED, ""
        self.dims = self.items = self.data = None
        self.is_optional = self.is_fixed = self.from_weights = False


ABSENT = Value("")
