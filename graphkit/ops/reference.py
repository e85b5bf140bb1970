"""Computes a standard node with ONNX's reference implementation, where `foldable` allows it."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ValueInfoProto

from graphkit.ir import Array, Node
from graphkit.ops import schema
from graphkit.ops.foldable import HALF_TYPES, allowance, is_finite, unverified

# Position embeddings fold through these, and importing the reference would take about a tenth of such a run.
_PLAIN: dict[str, Callable[..., Any]] = {
    "Sin": np.sin,
    "Cos": np.cos,
    "Exp": np.exp,
    "Reciprocal": np.reciprocal,
    "CumSum": lambda x, axis: np.cumsum(x, axis.item(), x.dtype),
}


def by_reference(node: Node, inputs: Sequence[Array | None]) -> list[Array | None]:
    """One array for each output that is not omitted. Raises Unknown if the reference cannot be trusted with it."""
    allowed = allowance(node, inputs)
    feeds = {
        value.name: data.astype(np.float32) if allowed.widens and value.dtype in HALF_TYPES else data
        for value, data in zip(node.inputs, inputs, strict=True)
        if data is not None
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = [np.asarray(data) for data in _evaluated(node, feeds)]
    if not allowed.takes_extremes and not all(map(is_finite, found)):
        raise unverified(node, "where a result is not finite")
    results = iter(found)
    return [next(results) if value else None for value in node.outputs]


def _evaluated(node: Node, feeds: dict[str, Array]) -> Iterable[Any]:
    if node.op in _PLAIN and not any(node.attrs.values()):
        return [_PLAIN[node.op](*(feeds[value.name] for value in node.inputs))]

    from onnx.reference import ReferenceEvaluator

    graph = GraphProto(
        node=[schema.node_proto(node)],
        input=[ValueInfoProto(name=name) for name in feeds],
        output=[ValueInfoProto(name=value.name) for value in node.outputs if value],
    )
    return ReferenceEvaluator(graph, opsets=node.graph.opsets).run(None, feeds)
