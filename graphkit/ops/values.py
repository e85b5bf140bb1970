"""The elements of tensors: propagated by inference if they are few, else computed on demand if constant."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from math import inf, prod
from types import SimpleNamespace
from typing import Any

import numpy as np
from onnx import helper

from graphkit.errors import Unknown, Unsupported
from graphkit.ir import Array, Node, Value, dtypes
from graphkit.ir.from_proto import instantiate
from graphkit.ir.storage import MissingWeights
from graphkit.ops import schema
from graphkit.ops.operator import Composite, Operator
from graphkit.ops.reference import by_reference
from graphkit.ops.registry import find
from graphkit.symbolic import Dim, Expr, Ratio, Symbol, variable

MAX_CARRIED = 256  # the most elements of a tensor that inference propagates
MAX_ON_DEMAND = 1 << 20  # the most elements of a tensor that is computed because a shape depends on it
_MAX_INNER = 1 << 24  # the most elements of a tensor within a decomposition that is computed

_OUTSIDE_INFERENCE: Any = SimpleNamespace(is_certain=False)  # all of the Context that an operator without bodies reads


def array(value: Value) -> Array:
    """A tensor's elements. With dtype object they may be formulas. Raises Unknown if they depend on data."""
    if value.data is not None:
        return value.data
    value.was_read = value.is_fixed
    if not value.is_fixed:
        raise Unknown(value.why_unknown or f"the elements of {value.name!r} are not known until the model runs")
    data = _computed(value) if value.tensor is None or value.tensor.size > MAX_CARRIED else _stored(value)
    if data.size <= MAX_CARRIED:
        value.data = data
    return data


def elements(value: Value) -> list[Dim]:
    """The integers in a small tensor, as a flat list. Those that depend on data are symbols."""
    if value.data is None and not value.is_fixed:
        if value.dims is None or not value.is_static or value.size > MAX_ON_DEMAND >> 8:
            raise Unknown(value.why_unknown or f"the number of elements in {value.name!r} is not fixed")
        value.data = symbols_for(value)
    items = array(value).ravel().tolist()
    if value.dtype in dtypes.INTEGERS:
        return items
    return [item if isinstance(item, Expr) else Ratio.of(item).floor() for item in items]


def integers(value: Value) -> list[int]:
    """Like `elements`, for axes and the like, which must be numbers."""
    items = elements(value)
    if Expr in map(type, items):
        raise Unknown(value.why_unknown or f"the elements of {value.name!r} are not known until the model runs")
    return items  # type: ignore[return-value]


def scalar(value: Value) -> Dim:
    """The one integer in a tensor."""
    return elements(value)[0]


def setting(node: Node, name: str, index: int) -> list[Any] | None:
    """Integers that older opsets give as an attribute and newer ones as an input. None if omitted."""
    if index < len(node.inputs) and node.inputs[index].name:
        return elements(node.inputs[index])
    given = node.attrs.get(name)
    return given if given is None or isinstance(given, list) else [given]


def symbols_for(value: Value) -> Array:
    """A new symbol for each element."""
    is_bool = value.dtype == dtypes.BOOL
    low, high = (0, 1) if is_bool else (-inf, inf)
    symbols = [Symbol("taken" if is_bool else "value", "data", low, high, is_size=False) for _ in range(value.size)]
    for symbol in symbols:
        symbol.node = value.producer or value
    return object_array([variable(symbol) for symbol in symbols], value.shape)


def object_array(items: Sequence[object], shape: Sequence[Dim]) -> Array:
    result = np.empty(len(items), object)
    result[:] = items
    return result.reshape(shape)


def has_formulas(data: Array) -> bool:
    return data.dtype == object and any(isinstance(item, Expr | Ratio) for item in data.flat)


def conformed(result: Any, value: Value) -> Array:
    """A rule's result as an array of the value's type, checked against its inferred shape."""
    data = np.asarray(result)
    if value.dtype and value.dtype != dtypes.STRING:
        wanted = dtypes.to_numpy(value.dtype)
        if data.dtype != wanted and not has_formulas(data):
            data = data.astype(wanted)
    if data.shape != value.dims and value.is_static:
        raise Unknown(f"{value.name!r} was computed with the shape {list(data.shape)}, not {list(value.shape)}")
    return data


def has_value_rule(operator: Operator) -> bool:
    return type(operator).value is not Operator.value


def compute(node: Node, inputs: Sequence[Array | None]) -> list[Array | None]:
    """Run one node on arrays: by its own rule, else by ONNX's reference or its decomposition. A failure is Unknown."""
    operator = find(node)
    if operator is None:
        raise Unknown(f"{node.op} is not a known operator")
    try:
        with np.errstate(all="ignore"):
            results = _results(node, operator, inputs)
            return [conformed(results[i], value) if value else None for i, value in enumerate(node.outputs)]
    except Unknown:
        raise
    except Unsupported as refusal:
        raise Unknown(str(refusal)) from None
    except Exception as error:  # The reference implementation raises all kinds.
        raise Unknown(f"{node} cannot be computed ahead: {error}") from error


def _results(node: Node, operator: Operator, inputs: Sequence[Array | None]) -> Sequence[Any]:
    is_standard = schema.is_standard(node.domain, node.op) and node.graph.model.function_of(node) is None
    if is_standard and not schema.is_reviewed(node.domain, node.op, node.opset):
        raise Unknown(f"graphkit does not know what {node.op} computes at opset {node.opset}")
    with suppress(Unknown):
        result = operator.value(node, inputs)
        return result if isinstance(result, list | tuple) else [result]
    if node.bodies:
        raise Unknown(f"{node} has a body, which is not computed ahead")
    if is_standard and not isinstance(operator, Composite):
        return by_reference(node, inputs)
    return _by_decomposition(node, operator, inputs)


def _by_decomposition(node: Node, operator: Operator, inputs: Sequence[Array | None]) -> list[Array | None]:
    """Compute the primitives one by one, so that each of them must be known to be right."""
    body = instantiate(operator.decompose(node), node)
    passed = (pair for pair in zip(node.inputs, inputs, strict=True) if pair[0])
    for formal, (actual, data) in zip(body.inputs, passed, strict=False):
        _hold(formal, data)
        formal.dtype = actual.dtype
    for inner in body:
        primitive = find(inner)
        if primitive is None or inner.bodies or primitive.is_random(inner):
            raise Unknown(f"its decomposition holds {inner.op}, which is not computed ahead")
        if not isinstance(primitive, Composite):
            primitive.infer(inner, _OUTSIDE_INFERENCE)
        if any(value.is_static and value.size > _MAX_INNER for value in inner.outputs):
            raise Unknown("it is too large to compute ahead")
        stored = inner.output.tensor
        results = [stored.array()] if stored else compute(inner, [value.data for value in inner.inputs])
        for value, data in zip(inner.outputs, results, strict=True):
            _hold(value, data)
    outputs = iter(body.outputs)
    return [next(outputs).data if value else None for value in node.outputs]


def _hold(value: Value, data: Array | None) -> None:
    if data is not None:
        value.data, value.dims, value.is_fixed = data, data.shape, True
        value.dtype = value.dtype or helper.np_dtype_to_tensor_dtype(data.dtype)


def _computed(target: Value) -> Array:
    """Evaluate a fixed value from its ancestors, without recursion."""
    results: dict[Value, Array | None] = {}
    stack = [target]
    while stack:
        value = stack[-1]
        if value.is_static and prod(value.shape) > MAX_ON_DEMAND:
            raise Unknown(f"it depends on the elements of {value.name!r}, which are too many to compute")
        if value in results or not value or value.data is not None:
            results.setdefault(stack.pop(), value.data)
        elif value.tensor is not None:
            results[stack.pop()] = _stored(value)
        elif value.producer is None or not value.is_fixed:
            raise Unknown(f"the elements of {value.name!r} are not known until the model runs")
        elif not value.is_static:
            raise Unknown(value.why_unknown or f"the size of {value.name!r} is not fixed")
        elif missing := [source for source in value.producer.inputs if source not in results]:
            stack += missing
        else:
            node = value.producer
            results.update(zip(node.outputs, compute(node, [results[v] for v in node.inputs]), strict=True))
    data = results[target]
    assert data is not None
    return data


def _stored(value: Value) -> Array:
    assert value.tensor is not None
    try:
        return value.tensor.array()
    except MissingWeights as error:
        raise Unknown(f"it depends on the elements of {value.name!r}, but {error}") from None
