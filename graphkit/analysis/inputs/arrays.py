"""Checks the arrays that a user gives for inputs against the inputs' declarations."""

import json
import re

import numpy as np
from onnx import ValueInfoProto

from graphkit.analysis.inputs.declared import is_number, tensor_type
from graphkit.errors import UsageError
from graphkit.ir import Array, Value, dtypes
from graphkit.ops.values import MAX_ON_DEMAND


def real_input(value: Value, given: Array) -> Array:
    """An array from `--inputs`, in the input's type."""
    data = np.asarray(given)
    dtype = dtypes.PLAIN.get(tensor_type(value.proto.type).elem_type) if value.proto is not None else None
    if dtype is not None and not np.can_cast(data.dtype, dtype, "same_kind") and data.dtype.kind not in "iu":
        raise UsageError(f"the real input {value.name!r} is {data.dtype}, but the model takes {dtype}")
    return data if dtype is None else data.astype(dtype, copy=False)


def given_value(declaration: ValueInfoProto, given: object) -> tuple[Array, bool]:
    """The array that `--value` stands for, and whether it settles open sizes. One number fills any shape."""
    name, kind = declaration.name, declaration.type.tensor_type
    if kind.elem_type not in dtypes.PLAIN:
        raise UsageError(f"the input {name!r} is no tensor of numbers, so it cannot be given a value")
    dtype = dtypes.PLAIN[kind.elem_type]
    shape = [dim.dim_value if is_number(dim) else -1 for dim in kind.shape.dim]
    try:
        items = np.asarray(_words_in(given) if isinstance(given, str) else given)
        numbers = items.astype(np.float64)
        data = items.astype(dtype if dtype.kind != "b" else np.int64).astype(dtype)
        if dtype.kind != "f" and not np.array_equal(data.astype(np.float64), numbers):
            raise ValueError
        if kind.HasField("shape") and data.size == 1 and np.prod(np.abs(shape), dtype=float) <= MAX_ON_DEMAND:
            data = np.full(np.abs(shape).astype(int), data.item(), dtype)
        elif kind.HasField("shape"):
            data = data.reshape(
                [a if b < 0 else b for a, b in zip(data.shape, shape, strict=True)]
                if data.ndim == len(shape)
                else shape
            )
    except (ValueError, TypeError, OverflowError, RecursionError):
        declared = ", ".join(str(dim.dim_value) if is_number(dim) else dim.dim_param or "?" for dim in kind.shape.dim)
        raise UsageError(f"{given!r} is no value for the input {name!r}, which is {dtype}[{declared}]") from None
    return data, -1 in shape and items.size != 1


def _words_in(text: str) -> object:
    """Split `7`, `1 2` or `[[1, 2], [3, 4]]` into nested lists of words, which NumPy converts without rounding."""
    text = text.lower().replace("true", "1").replace("false", "0").replace("(", "[").replace(")", "]")
    tokens = [each if each in "[]" else json.dumps(each) for each in re.findall(r"[\[\]]|[^\s,\[\]]+", text)]
    items = json.loads(f"[{','.join(tokens)}]".replace("[,", "[").replace(",]", "]"))
    return items[0] if len(items) == 1 else items
