"""External data: tensors whose bytes lie in a file beside the model."""

from collections.abc import Iterable, Iterator
from math import prod
from pathlib import Path, PurePosixPath, PureWindowsPath

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

from graphkit.errors import ModelError
from graphkit.ir import Tensor
from graphkit.ir.storage import Span, WeightFile
from graphkit.ops.functions import nodes_within

_OPEN_FILES = 128  # Some exporters write a file for each tensor, and a process may open only so many.
_MOST_SIZES = 1 << 16  # An integer tensor with more elements is taken for a weight, not for a list of sizes.


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    yield from _in_graph(model.graph)
    for function in model.functions:
        yield from _in_nodes(function.node)
        yield from _in_attributes(function.attribute_proto)


def movable_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """The tensors that a runtime can read from external data.

    ONNX Runtime needs in the model itself: sparse tensors, attributes other than a Constant's, and the integers that
    its shape inference reads, such as the sizes of a Split.
    """
    nodes = [*nodes_within(model.graph.node), *(node for each in model.functions for node in nodes_within(each.node))]
    attributes = [(node, attribute) for node in nodes for attribute in node.attribute]
    bodies = [attribute.g for _, attribute in attributes if attribute.type == AttributeProto.GRAPH]
    constants = [each.t for node, each in attributes if node.op_type == "Constant" and each.HasField("t")]
    for tensor in (*(tensor for graph in (model.graph, *bodies) for tensor in graph.initializer), *constants):
        if tensor.data_type not in (TensorProto.INT32, TensorProto.INT64) or prod(tensor.dims) > _MOST_SIZES:
            yield tensor


def _in_graph(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    yield from _in_nodes(graph.node)


def _in_nodes(nodes: Iterable[NodeProto]) -> Iterator[TensorProto]:
    return _in_attributes(attribute for node in nodes for attribute in node.attribute)


def _in_attributes(attributes: Iterable[AttributeProto]) -> Iterator[TensorProto]:
    for attribute in attributes:
        match attribute.type:
            case AttributeProto.TENSOR:
                yield attribute.t
            case AttributeProto.TENSORS:
                yield from attribute.tensors
            case AttributeProto.SPARSE_TENSOR:
                yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
            case AttributeProto.GRAPH | AttributeProto.GRAPHS:
                for graph in attribute.graphs or [attribute.g]:
                    yield from _in_graph(graph)


def attach_external_data(model: ModelProto, path: Path) -> list[WeightFile]:
    """Turn external references into placeholders. `path` is the model's. An absent file is no error yet."""
    files: dict[str, tuple[WeightFile, int | None]] = {}
    for tensor in all_tensors(model):
        if tensor.data_location != TensorProto.EXTERNAL:
            continue
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        if location not in files:
            try:
                files[location] = _opened(_resolved(location, path, tensor.name), keep=len(files) < _OPEN_FILES)
            except (OSError, RuntimeError) as error:  # pathlib raises the second for links in a loop.
                reason = getattr(error, "strerror", error)
                raise ModelError(
                    f"cannot read the external data {location!r}: {reason}", hint="Check that file"
                ) from error
        file, size = files[location]
        needed = Tensor(tensor).nbytes
        try:
            offset, length = int(entries.get("offset", 0)), int(entries.get("length", 0)) or needed
        except ValueError:
            offset = length = -1
        if not (0 <= offset < 2**63 and 0 <= needed <= length < 2**63):
            raise ModelError(
                f"the external data of {tensor.name!r} has a wrong offset or length", hint="Export the model again"
            )
        if size is not None and offset + needed > size:
            raise ModelError(
                f"the weight file {file.path} is too short: it has {size:,} bytes, but {tensor.name!r} ends at "
                f"{offset + needed:,}",
                hint="Copy or download it again",
            )
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
        tensor.raw_data = Span(file, offset, needed).placeholder()
    return [file for file, _ in files.values()]


def _opened(path: Path, keep: bool) -> tuple[WeightFile, int | None]:
    file = WeightFile(path, stays_open=keep)
    if not path.exists():
        return file, None
    if not path.is_file():
        raise ModelError(f"the external data {path} is not a regular file", hint="Put the weight file there")
    file.read(0, 0)
    return file, path.stat().st_size


def _resolved(location: str, model_path: Path, tensor: str) -> Path:
    """The file must lie under the model's folder: where the model is named, or where its link leads.

    The second is how Hugging Face's cache works: model and data are both links into one folder of blobs.
    """
    is_text = isinstance(location, str) and location and "\0" not in location
    if is_text and not PurePosixPath(location).is_absolute() and not PureWindowsPath(location).anchor:
        folder, real_folder = model_path.absolute().parent, model_path.resolve().parent
        named = folder / location
        path = (named if named.is_symlink() or named.exists() else real_folder / location).resolve()
        climbs = ".." in PurePosixPath(location).parts and not named.resolve().is_relative_to(folder.resolve())
        if not climbs and (path.is_relative_to(folder.resolve()) or path.is_relative_to(real_folder)):
            return path
    raise ModelError(
        f"the external data of {tensor!r} is at {location!r}, outside the model's folder, so it is not read",
        hint="Put the file beside the model",
    )
