"""Protobuf's wire format: enough to lift large tensors out of a file, and to put them back."""

from __future__ import annotations

from collections.abc import Iterator

from graphkit.ir.storage import LARGE, MARK, PLACEHOLDER_LENGTH, RAW_DATA, Span, WeightFile
from graphkit.ir.tensor import field_header

MAX_DEPTH = 100  # protobuf's own limit
_WINDOW = 1 << 16
_LONGEST_HEADER = 20
_START_GROUP, _END_GROUP = 3, 4  # wire types

# By message, the fields that can lead to a tensor.
_CHILDREN: dict[str, dict[int, str]] = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {},
}
_DATA_FIELDS = {4, 5, 7, RAW_DATA, 10, 11}  # float, int32, int64, raw, double and uint64 data


class WireError(ValueError):
    """The bytes are no protobuf message."""


class Truncated(WireError):
    """A field runs past the end of the file."""


def skim(file: WeightFile, size: int) -> bytes:
    """The model in `file`, with a placeholder for the bytes of each large tensor."""
    return _Skimmer(file, size).message("model", 0, size, 0)


class _Skimmer:
    def __init__(self, file: WeightFile, size: int) -> None:
        self.file, self.size = file, size
        self.window, self.window_start = b"", 0

    def message(self, kind: str, start: int, end: int, depth: int) -> bytes:
        if depth > MAX_DEPTH:
            raise WireError(f"its messages nest more than {MAX_DEPTH} deep")
        children, pieces = _CHILDREN[kind], []
        copied, data_fields, lifted = start, 0, None
        for number, field_start, payload, field_end in self.fields(start, end, skips_small=kind != "tensor"):
            is_data = kind == "tensor" and number in _DATA_FIELDS
            data_fields += is_data
            if field_end - payload < LARGE:
                continue
            if number in children:
                inner = self.message(children[number], payload, field_end, depth + 1)
                pieces += [self.read(copied, field_start), field_header(number, len(inner)), inner]
                copied = field_end
            elif is_data:
                lifted = field_start, Span(self.file, payload, field_end - payload, number), field_end
        if lifted and data_fields == 1:  # protobuf would join several, so those stay as they are
            field_start, span, copied = lifted
            pieces += [self.read(start, field_start), field_header(RAW_DATA, PLACEHOLDER_LENGTH), span.placeholder()]
        return b"".join([*pieces, self.read(copied, end)])

    def fields(self, position: int, end: int, *, skips_small: bool = False) -> Iterator[tuple[int, int, int, int]]:
        """Each field's number, start, start of payload and end. ONNX has no groups, so their fields are skipped."""
        open_groups = 0
        while position < end:
            offset = position - self.window_start
            window_end = self.window_start + len(self.window)
            if offset < 0 or (position + _LONGEST_HEADER > window_end and window_end < self.size):
                self.window = self.file.read(
                    position, min(_WINDOW if end - position > 1 << 24 else LARGE, self.size - position)
                )
                self.window_start, offset = position, 0
            if skips_small and (after := _past_small(self.window, offset, end - self.window_start)) > offset:
                position += after - offset
                continue
            number, payload, stop = _field(self.window, offset)
            wire_type = self.window[offset] & 7
            payload, stop = payload + self.window_start, stop + self.window_start
            if stop > end:
                raise (Truncated if end == self.size else WireError)("a field runs past its end")
            open_groups += (wire_type == _START_GROUP) - (wire_type == _END_GROUP)
            if not open_groups:
                yield number, position, payload, stop
            position = stop

    def read(self, start: int, end: int) -> bytes:
        if start >= self.window_start and end <= self.window_start + len(self.window):
            return self.window[start - self.window_start : end - self.window_start]
        return self.file.read(start, end - start) if end > start else b""


def _past_small(data: bytes, position: int, end: int) -> int:
    """Where a run of small nested messages ends. A graph's nodes are such a run, which may be very long."""
    end = min(end, len(data))
    while position + 3 <= end and data[position] & 0x87 == 2:  # a one-byte tag, with a length behind it
        length, header = data[position + 1], 2
        if length >= 0x80:
            length, header = length - 0x80 + (data[position + 2] << 7), 3
        if length >= LARGE or position + header + length > end:
            break
        position += header + length
    return position


def _field(data: bytes, position: int) -> tuple[int, int, int]:
    """The number of the field at `position`, and where its payload starts and ends."""
    try:
        tag, position = (data[position], position + 1) if data[position] < 0x80 else _varint(data, position)
        wire_type = tag & 7
        if wire_type == 2:
            length, position = (data[position], position + 1) if data[position] < 0x80 else _varint(data, position)
        elif wire_type == 0:
            length = _varint(data, position)[1] - position
        else:
            length = {1: 8, 5: 4, _START_GROUP: 0, _END_GROUP: 0}.get(wire_type, -1)
    except IndexError:
        raise Truncated("it ends within a field") from None
    if length < 0 or tag < 8:
        raise WireError("it has a field that protobuf does not allow")
    return tag >> 3, position, position + length


def _varint(data: bytes, position: int) -> tuple[int, int]:
    number = 0
    for count in range(10):
        byte = data[position + count]
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, position + count + 1
    raise WireError("it has a number that never ends")


def restored(skeleton: bytes) -> tuple[list[bytes | Span], int]:
    """The pieces of a serialized message with each placeholder's bytes back in place, and their length."""
    return _restored(skeleton, 0, len(skeleton))


def _restored(data: bytes, start: int, end: int) -> tuple[list[bytes | Span], int]:
    pieces: list[bytes | Span] = []
    copied = position = start
    growth, mark = 0, data.find(MARK, start, end)
    while mark >= 0:
        number, payload, stop = _field(data, position)
        if stop > mark:
            span = Span.of(data[payload:stop]) if payload == mark else None
            inner, length = ([span], span.length) if span else _restored(data, payload, stop)
            header = field_header(span.field if span else number, length)
            pieces += [data[copied:position], header, *inner]
            growth += len(header) + length - (stop - position)
            copied, mark = stop, data.find(MARK, stop, end)
        position = stop
    return [*pieces, data[copied:end]], end - start + growth
