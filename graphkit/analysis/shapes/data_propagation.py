"""Data propagation computes the elements of small tensors, since real exports compute their shapes in it."""

from math import prod

import numpy as np

from graphkit.errors import Unknown, Unsupported
from graphkit.ir import Array, Node, Value, dtypes
from graphkit.ops import Operator
from graphkit.ops.operator import RULE_FAILURES
from graphkit.ops.values import MAX_CARRIED, array, conformed, has_value_rule, symbols_for

MAX_TRACKED = 16  # elements of a computed integer vector that each get a symbol

_INDEX_TYPES = (dtypes.INT64, dtypes.INT32, dtypes.BOOL)


def is_tracked(value: Value) -> bool:
    """Whether it is the kind of tensor that shapes, conditions and trip counts are made of."""
    dims = value.dims
    if value.dtype not in _INDEX_TYPES or dims is None or len(dims) > 1 or value.is_optional:
        return False
    return not dims or (type(dims[0]) is int and dims[0] <= MAX_TRACKED)


def is_small(value: Value) -> bool:
    return value.is_static and prod(value.dims or ()) <= MAX_CARRIED


def propagate(operator: Operator, node: Node) -> None:
    """Compute small outputs. Integers that cannot be computed become symbols."""
    outputs = node.outputs
    try:
        if has_value_rule(operator):
            inputs = _known_inputs(operator, node) if operator.reads_elements else []
            if inputs is not None and all(map(is_small, outputs)):
                result = operator.value(node, inputs)
                for value, data in zip(outputs, result if isinstance(result, list | tuple) else [result], strict=False):
                    value.data = conformed(data, value)
    except (Unknown, Unsupported, *RULE_FAILURES):
        pass
    for value in outputs:
        if value.data is not None:
            is_plain = value.data.dtype != object or (value.is_fixed and value.dtype == dtypes.STRING)
            value.is_fixed = is_plain and not value.is_optional
        elif value.name and is_tracked(value):
            _track(value)


def forget_elements(value: Value) -> None:
    """Treat what `propagate` has found as depending on data."""
    value.data, value.is_fixed = None, False
    if is_tracked(value):
        _track(value)


def _track(value: Value) -> None:
    if not value.is_fixed:
        value.data = symbols_for(value) if value.size else np.empty(0, dtypes.PLAIN[value.dtype])
        value.is_fixed = not value.size
        return
    try:
        array(value)
    except Unknown:
        return


def _known_inputs(operator: Operator, node: Node) -> list[Array | None] | None:
    for value in node.inputs:
        if value.data is None:
            if value.name and not (value.is_fixed and value.tensor is not None and value.tensor.size <= MAX_CARRIED):
                return None
        elif value.data.dtype == object and not operator.takes_formulas:
            return None
    return [array(value) if value.name else None for value in node.inputs]
