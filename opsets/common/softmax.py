"""Two revisions of BEVFormer's attention differ only in whether the Softmax is inside the node or before it."""

import numpy as np

from graphkit.errors import Unknown, Unsupported
from graphkit.ir import Graph, Node, Value
from graphkit.ir.from_proto import instantiate
from graphkit.ops import find, traits
from graphkit.ops.builder import numbers

_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")


def applies_softmax(node: Node) -> bool:
    """Whether its last input is still to be normalized. The attribute `softmax`, which no exporter writes, decides."""
    if "softmax" in node.attrs:
        return bool(node.attrs["softmax"])
    weights = node.inputs[-1]
    source = _source(weights)
    if source.producer is not None and _normalizes(source.producer):
        return False
    return source.tensor is None or not _is_normalized(weights)  # constant folding may have removed the Softmax


def _source(value: Value) -> Value:
    """Where the elements were computed, which may be within a function."""
    passed: dict[Value, Value] = {}
    while True:
        node = value.producer
        if value in passed:
            value = passed[value]
        elif node is not None and (traits(node).forwards_weight or node.op in _QUANTIZERS):
            value = node.inputs[0]
        elif node is not None and not _normalizes(node) and (body := _body(node)) is not None:
            passed |= zip(body.inputs, filter(None, node.inputs), strict=False)
            value = body.outputs[list(filter(None, node.outputs)).index(value)]
        else:
            return value


def _body(node: Node) -> Graph | None:
    """The body of a local function or of a user's operator, or None for any other node."""
    model, operator = node.graph.model, find(node)
    if operator is None or (model.function_of(node) is None and operator not in model.operators.values()):
        return None
    try:
        return instantiate(operator.decompose(node), node)
    except (Unknown, Unsupported):
        return None


def _normalizes(node: Node) -> bool:
    """A Softmax, or the last step of one that is spelled out: x / ReduceSum(x)."""
    if node.op != "Div":
        return node.op == "Softmax"
    total = node.inputs[1].producer
    return total is not None and total.op == "ReduceSum" and total.inputs[0] is node.inputs[0]


def _is_normalized(weights: Value) -> bool:
    data = weights.tensor.array() if weights.tensor is not None and weights.is_fixed else numbers(weights)
    return data is not None and bool((data >= 0).all()) and np.allclose(data.sum(-1, np.float64), 1, atol=1e-2)
