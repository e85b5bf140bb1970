"""What an ONNX graph shows of the language model in it: a causal mask, and the end of its positions."""

from __future__ import annotations

import numpy as np

from graphkit.errors import GraphkitError
from graphkit.ir import Graph, Node, Value, dtypes
from graphkit.ops import traits
from graphkit.ops.values import array
from graphkit.symbolic import Dim

_CORNER = 8  # the rows and columns of a stored mask that are looked at


def predicts_tokens(graph: Graph, tokens: Dim) -> bool:
    """Whether the first output has a vector for each token, or for the last one. `tokens` is their number."""
    shape = graph.outputs[0].dims if graph.outputs else ()
    if shape is None:
        return True
    return len(shape) in (2, 3) and isinstance(shape[-1], int) and shape[1:-1] in ((), (1,), (tokens,))


def is_causal(graph: Graph) -> bool:
    """Whether anything in the inferred graph hides later tokens from earlier ones."""
    stored = (value for each in graph.graphs() for value in each.values() if value.tensor is not None)
    return any(map(_masks_the_future, graph.walk())) or any(map(_is_triangle, stored))


def _masks_the_future(node: Node) -> bool:
    attrs = node.attrs
    if attrs.get("is_causal") or attrs.get("unidirectional") or node.op == "Trilu":
        return True
    if "kv_num_heads" in attrs and node.domain == "com.microsoft":  # These operators are causal by default.
        return bool(attrs.get("causal", 1))
    if not node.op.startswith(("Less", "Greater")) or any(not value.dims for value in node.inputs):
        return False
    a, b = (tuple(size != 1 for size in (1, *value.shape)[-2:]) for value in node.inputs)
    return {a, b} == {(True, False), (False, True)}  # It compares a column of positions with a row of them.


def _is_triangle(value: Value) -> bool:
    shape = value.dims or ()
    if len(shape) < 2 or shape[-1] != shape[-2] or shape[-1] == 1 or value.size != shape[-1] * shape[-2]:
        return False
    try:
        corner = array(value).reshape(value.size // shape[-1], -1)[:_CORNER, :_CORNER]
    except GraphkitError:
        return False
    return bool(((corner == corner[0, 0]) == np.tri(len(corner), dtype=bool)).all())


def position_limit(graph: Graph) -> int | None:
    """The rows of the smallest stored table of rotary angles or of position embeddings."""
    tables = []
    for node in graph.walk():
        operator = traits(node)
        if operator.is_lookup and len(node.inputs) > 1 and _holds_positions(node.inputs[1]):
            tables.append(node.inputs[0])
        elif "Rotary" in node.op or node.attrs.get("do_rotary"):
            tables += [value for index, value in enumerate(node.inputs) if index in operator.settings]
    stored = (each for each in tables if each.tensor is not None and each.dtype in dtypes.FLOATS)
    return min((int(each.shape[0]) for each in stored if each.rank == 2), default=None)


def _holds_positions(value: Value) -> bool:
    while value.producer is not None and value.producer.inputs and traits(value.producer).is_view:
        value = value.producer.inputs[0]
    return "position" in value.name.lower() if value.producer is None else value.producer.op == "Range"
