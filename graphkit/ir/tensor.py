"""Stored tensors: initializers and the values of Constant nodes."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import SparseTensorProto, TensorProto, numpy_helper

from graphkit.errors import ModelError
from graphkit.ir import dtypes
from graphkit.ir.storage import LARGE, RAW_DATA, MissingWeights, Span, WeightFile

Array = NDArray[Any]


class Tensor:
    """A tensor's proto, which is never changed. Its elements are read only when asked for."""

    __slots__ = ("dtype", "proto", "shape", "size", "stored_size")

    def __init__(self, proto: TensorProto | SparseTensorProto) -> None:
        self.proto = proto
        self.shape: tuple[int, ...] = tuple(proto.dims[:])
        self.size: int = prod(self.shape)
        if isinstance(proto, TensorProto):
            self.dtype: int = proto.data_type
            self.stored_size = self.size  # the elements that are really there
        else:
            self.dtype, self.stored_size = proto.values.data_type, prod(proto.values.dims)

    @staticmethod
    def from_array(array: Array, scratch: WeightFile | None = None) -> Tensor:
        """With `scratch`, a large array goes to that file instead of staying in memory."""
        if scratch is None or array.nbytes < LARGE or array.dtype.kind in "OUS":
            return Tensor(numpy_helper.from_array(array))
        proto = numpy_helper.from_array(np.empty(0, array.dtype))
        proto.dims[:] = array.shape
        if proto.data_type in dtypes.PLAIN:
            span = scratch.append(np.ascontiguousarray(array, dtypes.PLAIN[proto.data_type]).data.cast("B"))
        else:
            span = scratch.append(numpy_helper.from_array(array).raw_data)
        proto.raw_data = span.placeholder()
        return Tensor(proto)

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.proto, SparseTensorProto)

    @property
    def nbytes(self) -> int:
        if not isinstance(self.proto, TensorProto):
            return Tensor(self.proto.values).nbytes + Tensor(self.proto.indices).nbytes
        if self.dtype == dtypes.STRING:
            return sum(map(len, self.proto.string_data))
        return (self.size * dtypes.BITS.get(self.dtype, 0) + 7) // 8

    def reshaped(self, shape: Sequence[int]) -> Tensor:
        """The same bytes under another shape, without reading them."""
        if isinstance(self.proto, SparseTensorProto):
            return Tensor.from_array(self.array().reshape(shape))
        proto = TensorProto()
        proto.CopyFrom(self.proto)
        proto.dims[:] = shape
        return Tensor(proto)

    def retyped(self, dtype: int, shape: Sequence[int]) -> Tensor:
        """The same bytes as another type, such as uint8 as twice as many uint4."""
        raw = self.proto.raw_data if isinstance(self.proto, TensorProto) else b""
        span = Span.of(raw)
        if not raw or (span is not None and span.field != RAW_DATA):
            raw = numpy_helper.from_array(self.array()).raw_data
        result = Tensor(TensorProto(data_type=dtype, dims=shape, raw_data=raw))
        if result.nbytes != self.nbytes:
            raise ModelError(f"{self.nbytes:,} bytes are no {dtypes.NAMES[dtype]}{list(shape)}")
        return result

    def array(self) -> Array:
        """The elements, read anew on every call. Do not write to the result."""
        proto = self.proto
        if isinstance(proto, SparseTensorProto):
            return self._densified(proto)
        if proto.data_location == TensorProto.EXTERNAL:
            raise MissingWeights(f"the external data of {proto.name!r} is not loaded")
        raw = proto.raw_data
        span = Span.of(raw)
        try:
            if raw and self.dtype in dtypes.PLAIN and (span is None or span.field == RAW_DATA):
                return np.frombuffer(span.read() if span else raw, dtypes.PLAIN[self.dtype]).reshape(self.shape)
            return numpy_helper.to_array(_with_bytes(proto, span) if span else proto)
        except (ValueError, TypeError, KeyError) as error:
            raise ModelError(f"the tensor {proto.name!r} does not hold what it declares: {error}") from error

    def _densified(self, proto: SparseTensorProto) -> Array:
        values, indices = Tensor(proto.values).array(), Tensor(proto.indices).array()
        dense = np.zeros(self.shape, values.dtype)
        try:
            if indices.ndim == 1:
                dense.reshape(-1)[indices] = values
            else:
                dense[tuple(indices.T)] = values
        except (IndexError, ValueError) as error:
            raise ModelError(f"the sparse tensor {proto.values.name!r} has wrong indices: {error}") from error
        return dense


def _with_bytes(proto: TensorProto, span: Span) -> TensorProto:
    whole = TensorProto(data_type=proto.data_type, dims=proto.dims)
    whole.MergeFromString(field_header(span.field, span.length) + span.read())
    return whole


def field_header(number: int, length: int) -> bytes:
    """What protobuf writes before `length` bytes of the field `number`."""
    if number < 0x10 and length < 0x80:
        return bytes((number << 3 | 2, length))
    header = bytearray()
    for integer in (number << 3 | 2, length):
        while integer > 0x7F:
            header.append(integer & 0x7F | 0x80)
            integer >>= 7
        header.append(integer)
    return bytes(header)
