"""Faults in a model that building its graph does not bring out."""

from collections.abc import Iterable, Iterator

from onnx import FunctionProto, NodeProto, TensorProto

from graphkit.analysis.shapes.inference import MAX_EXPANDED_NODES
from graphkit.errors import ModelError
from graphkit.ir import Graph, Tensor, dtypes
from graphkit.ir.model import FunctionKey, opsets_of
from graphkit.ir.storage import LARGE, PLACEHOLDER_LENGTH, RAW_DATA, Span
from graphkit.ops.functions import nodes_within

_FIXED_WIDTH_FIELDS = (TensorProto.FLOAT_DATA_FIELD_NUMBER, TensorProto.DOUBLE_DATA_FIELD_NUMBER)


def check_model(graph: Graph) -> None:
    model = graph.model
    if not model.opsets and graph.nodes:
        if model.ir_version >= 3:
            raise ModelError("it names no opset, so it is probably truncated", hint="Copy or download it again")
        model.opsets[""] = 1
    for opsets in (model.opsets, *map(opsets_of, model.functions.values())):
        if not all(0 <= version < 2**31 for version in opsets.values()):
            raise ModelError(f"its opset versions {opsets} make no sense", hint="Export the model again")
    for each in graph.graphs():
        for node in each.nodes:
            if not node.outputs:
                raise ModelError(f"{node} has no output", hint="Export the model again")
            if not (type(node.op) is type(node.name) is type(node.domain) is str):
                raise ModelError(f"{node} has a name that is not UTF-8 text", hint="Export the model again")
        for value in each.values():
            if not isinstance(value.name, str):
                raise ModelError(f"the name {value.name!r} is not text", hint="Export the model again")
            if value.tensor is not None:
                _check_tensor(value.name, value.tensor, model.path is not None)
    for function in model.functions.values():
        _check_names(function)
    if model.functions:
        _check_calls(graph)


def _check_tensor(name: str, tensor: Tensor, is_from_file: bool) -> None:
    if tensor.dtype not in dtypes.NAMES or (tensor.shape and min(tensor.shape) < 0):
        raise ModelError(f"the tensor {name!r} has an unknown type or a negative size", hint="Export the model again")
    needed = tensor.nbytes
    is_cheap = is_from_file or needed < LARGE  # Protobuf copies a field in memory to tell its length.
    if is_cheap and isinstance(tensor.proto, TensorProto) and tensor.dtype in dtypes.PLAIN:
        held = needed if len(tensor.proto.raw_data) == needed != PLACEHOLDER_LENGTH else _bytes_held(tensor.proto)
        if held and held != needed:  # With no bytes at all it is a stand-in, which can still be costed.
            raise ModelError(
                f"the tensor {name!r} holds {held:,} bytes, which is not what {dtypes.NAMES[tensor.dtype]}"
                f"{list(tensor.shape)} takes",
                hint="Export or download the model again",
            )


def _bytes_held(proto: TensorProto) -> int | None:
    """The number of bytes that a tensor holds, or None if only reading a large one would tell."""
    if proto.HasField("raw_data"):
        span = Span.of(raw := proto.raw_data)
        if span is None:
            return len(raw)
        return span.length if span.field in (RAW_DATA, *_FIXED_WIDTH_FIELDS) else None
    integers = len(proto.int32_data) + len(proto.int64_data) + len(proto.uint64_data)
    return 4 * len(proto.float_data) + 8 * len(proto.double_data) + integers * dtypes.BITS[proto.data_type] // 8


def _calls(nodes: Iterable[NodeProto]) -> Iterator[FunctionKey]:
    return ((node.domain, node.op_type, node.overload) for node in nodes_within(nodes))


def _check_names(function: FunctionProto) -> None:
    for node in nodes_within(function.node):
        if not all(type(name) is str for name in (function.name, node.name, node.domain, node.op_type, *node.output)):
            raise ModelError(
                f"the function {function.name!r} has a name in it that is not UTF-8", hint="Export it again"
            )


def _check_calls(graph: Graph) -> None:
    from graphlib import CycleError, TopologicalSorter

    calls = {key: list(_calls(function.node)) for key, function in graph.model.functions.items()}
    try:
        callees_first = [key for key in TopologicalSorter(calls).static_order() if key in calls]
    except CycleError as error:
        chain = " -> ".join(name for _, name, _ in reversed(error.args[1]))
        raise ModelError(
            f"a function is recursive ({chain}), which ONNX does not allow", hint="Export it again"
        ) from None
    sizes: dict[FunctionKey, int] = {}
    for key in callees_first:
        sizes[key] = sum(1 + sizes.get(callee, 0) for callee in calls[key])
    if sum(sizes.get(key, 0) for key in _calls(graph.proto.node)) > MAX_EXPANDED_NODES:
        raise ModelError(f"its functions unfold to over {MAX_EXPANDED_NODES:,} nodes, which is graphkit's limit")
