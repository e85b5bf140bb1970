"""Bytes that hold several integers each, low bits first, as tensors of ONNX's own narrow types."""

from math import prod

import numpy as np

from graphkit.errors import Unsupported
from graphkit.ir import Tensor, Value, dtypes
from graphkit.ir.storage import MissingWeights
from graphkit.ops import traits
from graphkit.ops.builder import Builder, Traced, constant, converted


def narrow_type(bits: int) -> int:
    if bits not in (2, 4, 8) or f"uint{bits}" not in dtypes.BY_NAME:
        raise Unsupported(f"ONNX has no type of {bits} bits")
    return dtypes.BY_NAME[f"uint{bits}"]


def blocks_opset(bits: int) -> int:
    """The first opset in which DequantizeLinear takes blocks of this type."""
    return 25 if bits == 2 else 21


def unpacked(op: Builder, value: Value, traced: Traced, bits: int, shape: tuple[int, ...]) -> Traced:
    """The integers of `shape` in a uint8 tensor, without whatever pads its rows."""
    dtype, (*rows, width) = narrow_type(bits), shape
    source = _source(value)
    if (tensor := source.tensor) is None:
        if bits < 8:
            shifts = constant(op, range(0, 8, bits), dtypes.UINT8)
            traced = op.BitShift(op.Unsqueeze(traced, [-1]), shifts, direction="RIGHT")
            traced = op.BitwiseAnd(traced, constant(op, 2**bits - 1, dtypes.UINT8))
        return converted(op, op.Slice(op.Reshape(traced, [*rows, -1]), [0], [width], [-1]), dtypes.UINT8, dtype)
    room, rest = divmod(tensor.size * 8 // bits, prod(rows))
    if rest or room < width:
        raise Unsupported(f"{value.name!r} does not hold {list(shape)} integers of {bits} bits")
    try:
        tensor = tensor.retyped(dtype, (*rows, room))
        if room > width:  # only then are the weights read
            assert value.graph is not None
            tensor = Tensor.from_array(tensor.array()[..., :width], value.graph.model.scratch)
    except MissingWeights as error:
        raise Unsupported(str(error)) from None
    return op.stored(tensor, source.name)


def midpoints(op: Builder, bits: int, shape: tuple[int, ...]) -> Traced:
    """The zero points that apply where none are given. DequantizeLinear would take 0."""
    return op.stored(Tensor.from_array(np.full(shape, 2 ** (bits - 1), dtypes.to_numpy(narrow_type(bits)))))


def _source(value: Value) -> Value:
    """Follow views back to the value that stores these bytes."""
    source = value
    while source.tensor is None and source.producer and traits(source.producer).is_view:
        source = source.producer.inputs[0]
    if source.tensor is not None and not source.is_fixed:
        raise Unsupported(
            f"its weight {source.name!r} is also an input, so its type must stay. "
            "Run fold_constants with `freeze_initializers: true` first"
        )
    return source
