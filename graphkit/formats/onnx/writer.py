"""Writes ONNX files, streaming the weights from wherever they lie."""

from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import IO

import onnx
from onnx import ModelProto, TensorProto

from graphkit.errors import GraphkitError
from graphkit.formats.atomic_write import Stage
from graphkit.formats.onnx import wire
from graphkit.formats.onnx.external import all_tensors, movable_tensors
from graphkit.ir import Graph, Tensor
from graphkit.ir.storage import LARGE, RAW_DATA, Span
from graphkit.ir.tensor import field_header
from graphkit.ir.to_proto import model_proto

PROTOBUF_LIMIT = 2**31 - 1
_ALIGNMENT = 4096


def write_onnx(graph: Graph, path: Path, stage: Stage, *, external_data: bool = False) -> None:
    """Past 2 GB, or with `external_data`, large tensors go to a `.data` file beside the model."""
    proto = model_proto(graph)
    if not external_data:
        pieces, size = _pieces(proto)
    if external_data or size > PROTOBUF_LIMIT:
        data_path = _data_path(graph, path)
        with stage.open(data_path) as stream:
            # The tensors that ONNX Runtime wants inside the model go out only if it cannot be written otherwise.
            for tensors in (movable_tensors(proto), all_tensors(proto)):
                _move_out(tensors, stream, data_path.name)
                pieces, size = _pieces(proto)
                if size <= PROTOBUF_LIMIT:
                    break
        if size > PROTOBUF_LIMIT:
            raise GraphkitError(f"cannot write {path}: even without its weights it is over protobuf's limit of 2 GB")
    with stage.open(path) as stream:
        for piece in pieces:
            stream.writelines(piece.chunks() if isinstance(piece, Span) else [piece])


def write_onnx_text(graph: Graph, path: Path, stage: Stage) -> None:
    from graphkit.formats.onnx.text import to_text

    stage.write(path, to_text(whole_proto(graph), path))


def whole_proto(graph: Graph) -> ModelProto:
    """The model with all its weights in memory."""
    proto = model_proto(graph)
    for tensor in all_tensors(proto):
        span = Span.of(tensor.raw_data)
        if span is not None:
            tensor.ClearField("raw_data")
            tensor.MergeFromString(field_header(span.field, span.length) + span.read())
    return proto


def _pieces(proto: ModelProto) -> tuple[list[bytes | Span], int]:
    try:
        return wire.restored(proto.SerializeToString(deterministic=True))
    except Exception as error:  # protobuf's EncodeError or ValueError, by version
        if isinstance(error, GraphkitError):
            raise
        return [], PROTOBUF_LIMIT + 1


def _data_path(graph: Graph, path: Path) -> Path:
    """Name the weight file. It never replaces a file of the input model, unless that model is being replaced too."""
    if path.name != path.name.encode(errors="replace").decode():
        raise GraphkitError(
            f"cannot write {path}: the model must name its weight file, and that name is not UTF-8 text",
            hint="Choose another output",
        )
    source = graph.model.path
    replaces_source = source is not None and _entry(source) == _entry(path)
    in_use = set() if replaces_source else {file.path for file in graph.model.files}
    names = (f"{path.name}.data" if number == 0 else f"{path.name}.{number}.data" for number in count())
    return next(path.with_name(name) for name in names if path.with_name(name).resolve() not in in_use)


def _entry(path: Path) -> Path:
    """Give every spelling of a path one form, but keep a link apart from the file behind it."""
    return path.parent.resolve() / path.name


def _move_out(tensors: Iterable[TensorProto], stream: IO[bytes], location: str) -> None:
    """Write the large tensors to `stream`, and leave references to `location` in their place."""
    for tensor in tensors:
        raw = tensor.raw_data
        span = Span.of(raw)
        if (span.length if span else len(raw)) < LARGE:
            continue
        stream.write(bytes(-stream.tell() % _ALIGNMENT))
        offset = stream.tell()
        if span is not None and span.field != RAW_DATA:
            raw, span = onnx.numpy_helper.from_array(Tensor(tensor).array()).raw_data, None
        stream.writelines(span.chunks() if span else [raw])
        tensor.ClearField("raw_data")
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in (("location", location), ("offset", offset), ("length", stream.tell() - offset)):
            tensor.external_data.add(key=key, value=str(value))
