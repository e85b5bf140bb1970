"""Element types, as ONNX numbers them."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper

from graphkit.symbolic import Dim

UNDEFINED, FLOAT, UINT8, INT8, UINT16, INT16, INT32, INT64, STRING, BOOL, FLOAT16, DOUBLE = range(12)
UINT32, UINT64, COMPLEX64, COMPLEX128, BFLOAT16 = range(12, 17)

_SPELLED_OUT = {"FLOAT": "float32", "DOUBLE": "float64"}
NAMES: dict[int, str] = {
    number: _SPELLED_OUT.get(name, name.lower()) for name, number in TensorProto.DataType.items() if number
}
BY_NAME = {name: number for number, name in NAMES.items()} | {"float": FLOAT, "double": DOUBLE}


def _width(name: str) -> int:
    digits = name.lstrip("abcdefghijklmnopqrstuvwxyz").split("e")[0]
    return int(digits) if digits else {"bool": 8, "string": 0}[name]


BITS = {number: _width(name) for number, name in NAMES.items()}
FLOATS = frozenset(number for number, name in NAMES.items() if "float" in name or "complex" in name)
INTEGERS = frozenset(number for number, name in NAMES.items() if "int" in name)
NARROW_INTEGERS = frozenset(number for number in INTEGERS if BITS[number] <= 8)
PLAIN: dict[int, np.dtype[Any]] = {  # the types that NumPy has itself
    number: np.dtype(NAMES[number]).newbyteorder("<") for number in range(FLOAT, BFLOAT16) if number != STRING
}


def to_numpy(dtype: int) -> np.dtype[Any]:
    return PLAIN[dtype] if dtype in PLAIN else helper.tensor_dtype_to_np_dtype(dtype)


def byte_size(dtype: int, elements: Dim) -> Dim:
    """Packed types count at their real width. Strings have no fixed width, and count as 0."""
    bits = BITS.get(dtype, 0)
    return elements * (bits // 8) if bits % 8 == 0 else (elements * bits + 7) // 8
