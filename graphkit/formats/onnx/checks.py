"""Faults in a model that building its graph does not bring out."""

from collections.abc import Iterable, Iterator

from onnx import NodeProto

from graphkit.analysis.inference import MAX_EXPANDED_NODES
from graphkit.errors import ModelError
from graphkit.ir import Graph, Tensor, dtypes
from graphkit.ir.model import FunctionKey


def check_model(graph: Graph) -> None:
    model = graph.model
    if not model.opsets and graph.nodes:
        if model.ir_version >= 3:
            raise ModelError("it names no opset, so it is probably truncated. Copy or download it again")
        model.opsets[""] = 1
    for each in graph.graphs():
        for node in each.nodes:
            if not node.outputs or not (type(node.op) is type(node.name) is type(node.domain) is str):
                raise ModelError(f"{node} has no output, or a name that is not text. Export the model again")
        for value in each.values():
            if not isinstance(value.name, str):
                raise ModelError(f"the name {value.name!r} is not text. Export the model again")
            if value.tensor is not None:
                _check_tensor(value.name, value.tensor)
    if model.functions:
        _check_calls(graph)


def _check_tensor(name: str, tensor: Tensor) -> None:
    if tensor.dtype not in dtypes.NAMES or min(tensor.shape, default=0) < 0:
        raise ModelError(f"the tensor {name!r} has an unknown type or a negative size. Export the model again")


def _calls(nodes: Iterable[NodeProto]) -> Iterator[FunctionKey]:
    for node in nodes:
        yield node.domain, node.op_type, node.overload
        for attribute in node.attribute:
            yield from _calls(attribute.g.node)


def _check_calls(graph: Graph) -> None:
    from graphlib import CycleError, TopologicalSorter

    calls = {key: list(_calls(function.node)) for key, function in graph.model.functions.items()}
    try:
        callees_first = [key for key in TopologicalSorter(calls).static_order() if key in calls]
    except CycleError as error:
        chain = " -> ".join(name for _, name, _ in reversed(error.args[1]))
        raise ModelError(f"a function is recursive ({chain}), which ONNX does not allow") from None
    sizes: dict[FunctionKey, int] = {}
    for key in callees_first:
        sizes[key] = sum(1 + sizes.get(callee, 0) for callee in calls[key])
    if sum(sizes.get(key, 0) for key in _calls(graph.proto.node)) > MAX_EXPANDED_NODES:
        raise ModelError(f"its functions unfold to over {MAX_EXPANDED_NODES:,} nodes, which is graphkit's limit")
