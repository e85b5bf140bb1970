"""Small questions about values and nodes that all the matchers ask."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from graphkit.analysis.shapes.value_numbering import ValueNumbering
from graphkit.errors import Unknown
from graphkit.ir import Array, Node, Value, dtypes
from graphkit.ops import array, axis_of, traits
from graphkit.ops.values import compute, has_formulas, integers
from graphkit.passes.fusion.draft import Lookalike
from graphkit.passes.rules.facts import is_plain

FUSED_TYPES = (dtypes.FLOAT, dtypes.FLOAT16, dtypes.BFLOAT16)


def check_type(dtype: int) -> None:
    """The operators' attributes are float32, and ONNX Runtime lacks most of their float64 kernels."""
    if dtype not in FUSED_TYPES:
        raise Lookalike(f"it computes in {dtypes.NAMES.get(dtype, 'an unknown type')}, not in 16 or 32 bits")


def maker(value: Value, *ops: str) -> Node | None:
    """The standard node that makes `value`, if it is one of `ops` or none is given."""
    node = value.producer
    return node if node is not None and (not ops or node.op in ops) and is_plain(node) else None


def number(value: Value) -> float | None:
    """The one element of a constant."""
    with suppress(Unknown):
        if value.dims is not None and value.size == 1:
            return float(_constant(value).reshape(()))
    return None


def _constant(value: Value, depth: int = 8) -> Array:
    """Inference does not call the result of a CastLike fixed, though it takes only a type from its second input."""
    if value.is_fixed and not has_formulas(data := array(value)):
        return data
    node = maker(value)
    if node is None or not depth or not traits(node).is_elementwise or traits(node).takes_seed:
        raise Unknown(f"{value.name!r} is no constant")
    if node.op == "CastLike" and value.dtype:
        return _constant(node.inputs[0], depth - 1).astype(dtypes.to_numpy(value.dtype))
    return np.asarray(compute(node, [_constant(each, depth - 1) if each else None for each in node.inputs])[0])


def filling(value: Value) -> float | None:
    """The number that every element is, whatever the shape."""
    value = origin(value)
    if node := maker(value, "ConstantOfShape"):
        return float(node.attrs["value"].array().reshape(())) if "value" in node.attrs else 0.0
    node = maker(value, "Expand")
    return filling(node.inputs[0]) if node else number(value)


def is_idle(node: Node) -> bool:
    """Whether its output is its first input, as that of a Cast to the same type is."""
    if node.op == "Dropout":
        return not any(mask.is_used for mask in node.outputs[1:]) and (not node.input(2) or number(node.inputs[2]) == 0)
    is_cast = node.op in ("Cast", "CastLike")
    return node.op == "Identity" or (is_cast and node.inputs[0].dtype == node.output.dtype != dtypes.UNDEFINED)


def is_reshape(node: Node) -> bool:
    """Whether it keeps the elements and their order."""
    return traits(node).is_view and node.inputs[0].dtype == node.output.dtype


def origin(value: Value) -> Value:
    """The same tensor, before any idle nodes."""
    while (node := maker(value)) and is_idle(node):
        value = node.inputs[0]
    return value


def are_equal(a: Value, b: Value) -> bool:
    """Whether they are the same tensor, or are computed alike from the same tensors."""
    a, b = origin(a), origin(b)
    if a is b or a.producer is None or b.producer is None:
        return a is b
    numbering = ValueNumbering()
    return len(a.producer.outputs) == 1 and numbering.key(a.producer) == numbering.key(b.producer)


def scaling(node: Node) -> tuple[Value, float] | None:
    """The input that the node multiplies by a constant number, and that number."""
    if node.op == "Neg":
        return node.inputs[0], -1.0
    if node.op in ("Mul", "Div") and node.output.dtype in dtypes.FLOATS:
        a, b = node.inputs
        if factor := number(b):
            return a, factor if node.op == "Mul" else 1 / factor
        if node.op == "Mul" and (factor := number(a)):
            return b, factor
    return None


def reduced_axes(node: Node) -> tuple[int, ...]:
    """Sorted, and counted from the front."""
    rank = node.inputs[0].rank
    axes = integers(node.inputs[1]) if node.input(1) else node.attrs.get("axes")
    if not axes:
        return () if node.attrs.get("noop_with_empty_axes") else tuple(range(rank))
    return tuple(sorted(axis_of(axis, rank) for axis in axes))


def measurers(value: Value) -> list[Node]:
    """The nodes that read only its shape or its type."""
    nodes = (node for node in value.users if node.op in ("Shape", "CastLike") and is_plain(node))
    return [node for node in nodes if node.op == "Shape" or node.inputs[0] is not value]


def readers(value: Value) -> list[Node]:
    """The nodes that read its elements."""
    measuring = measurers(value)
    return [node for node in value.users if node not in measuring]


def sole_reader(value: Value) -> Node | None:
    """The one standard node, in the same graph, that sees the elements of `value`."""
    nodes = readers(value)
    if value.exports or len(nodes) != 1 or nodes[0].graph is not value.graph:
        return None
    return nodes[0] if is_plain(nodes[0]) else None


def following(value: Value, ops: tuple[str, ...], depth: int) -> Iterator[Value]:
    """What nodes among `ops` compute from `value`, in its graph and in at most `depth` steps, nearest first."""
    level, seen = [value], {value}
    for _ in range(depth):
        nodes = (node for each in level for node in each.users if node.op in ops and node.graph is value.graph)
        level = list(dict.fromkeys(node.output for node in nodes if is_plain(node) and node.output not in seen))
        seen.update(level)
        yield from level


def depends_on(values: Sequence[Value], sources: Sequence[Value], *, except_shapes: bool = False) -> bool:
    """Whether any of `values` is computed from one of `sources`. Reading a source's own shape may be excepted."""
    pending = list(values)
    seen = {node for source in sources for node in measurers(source)} if except_shapes else set()
    pending += [node.inputs[0] for node in seen if node.op == "CastLike"]
    while pending:
        value = pending.pop()
        if value in sources:
            return True
        node = value.producer
        if node is not None and node not in seen:
            seen.add(node)
            pending += node.reads()
    return False
