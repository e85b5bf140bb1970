"""Graphs from ONNX files, ONNX text and ModelProtos."""

from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from graphkit.analysis.modules.recovery import assign_modules
from graphkit.errors import ModelError
from graphkit.formats.onnx import wire
from graphkit.formats.onnx.checks import check_model
from graphkit.formats.onnx.external import all_tensors, attach_external_data
from graphkit.ir import Graph, Model
from graphkit.ir.from_proto import build_graph
from graphkit.ir.storage import WeightFile
from graphkit.pause import collector_paused


def read_onnx(path: Path) -> Graph:
    """Large tensors stay in the file."""
    file = WeightFile(path)
    try:
        skeleton = wire.skim(file, path.stat().st_size)
        proto = ModelProto.FromString(skeleton)
    except wire.Truncated:
        raise ModelError(f"{path} is truncated, or is no ONNX model", hint="Copy or download it again") from None
    except (wire.WireError, DecodeError) as error:
        problem = "nests subgraphs too deeply" if "nest" in str(error) or "epth" in str(error) else "is damaged"
        raise ModelError(
            f"{path} {problem}, or is no ONNX model ({error})", hint="Export or download it again"
        ) from None
    external = attach_external_data(proto, path) if b"location" in skeleton or b"\x70\x01" in skeleton else []
    return _graph_of(proto, path, [file, *external])


def read_onnx_text(path: Path, text: str) -> Graph:
    from graphkit.formats.onnx.text import parse_text

    proto = parse_text(text, path)
    return _graph_of(proto, path, attach_external_data(proto, path))


def from_model_proto(proto: ModelProto) -> Graph:
    """`proto` is shared and never changed. External data is looked for in the current folder."""
    files = []
    if any(tensor.data_location == TensorProto.EXTERNAL for tensor in all_tensors(proto)):
        original, proto = proto, ModelProto()
        proto.CopyFrom(original)
        files = attach_external_data(proto, Path("model.onnx"))
    return _graph_of(proto, None, files)


def _graph_of(proto: ModelProto, path: Path | None, files: list[WeightFile]) -> Graph:
    if not proto.HasField("graph"):
        raise ModelError(f"{path or 'the ModelProto'} holds no graph, so it is no ONNX model")
    model = Model(proto, path)
    model.files += files
    try:
        with collector_paused():
            graph = build_graph(model)
            check_model(graph)
            assign_modules(graph)
    except ModelError as error:
        raise (error.within(str(path)) if path else error) from None
    model.validated_revision = model.finished_revision = model.revision
    return graph
