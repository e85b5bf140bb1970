"""Lets a function edit a graph in onnx-graphsurgeon. A weight is read only if it asks for `.values`."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, helper, numpy_helper
from onnx_graphsurgeon.ir.tensor import LazyValues

from graphkit.ir import Array, Graph, Tensor
from graphkit.ops.functions import nodes_within
from graphkit.passes.bridges.round_trip import lend, take_back

_SUPPORTED_TYPES = {
    AttributeProto.FLOAT,
    AttributeProto.INT,
    AttributeProto.STRING,
    AttributeProto.TENSOR,
    AttributeProto.GRAPH,
}


class _OnDisk(LazyValues):  # type: ignore[misc]
    """A placeholder that turns into the real tensor wherever graphsurgeon looks, as in its export and folding."""

    def __init__(self, lazy: Any) -> None:
        self.lazy, self.shape, self.dtype, self.nbytes = lazy, lazy.shape, lazy.dtype, lazy.nbytes

    @property
    def tensor(self) -> Any:
        return numpy_helper.from_array(Tensor(self.lazy.tensor).array(), self.lazy.tensor.name)

    def load(self) -> Array:
        return Tensor(self.lazy.tensor).array().copy()


def operate(graph: Graph, function: Callable[[Any], Any]) -> bool:
    """`function` edits its argument, or returns another graph or a ModelProto. Returns whether anything changed."""
    lent = lend(graph)
    unsupported = _set_aside(lent.graph.node)
    gs_graph = gs.import_onnx(lent)
    untouched = _exported(gs_graph, graph)
    for constant in _constants(gs_graph):
        if type(constant._values) is LazyValues:
            constant.values = _OnDisk(constant._values)
    result = function(gs_graph)
    if isinstance(result, ModelProto):
        result = gs.import_onnx(result)
    edited = _exported(result if isinstance(result, gs.Graph) else gs_graph, graph)
    if edited == untouched:
        return False
    _keep_functions(edited, untouched.functions, lent.functions)
    for node in nodes_within(edited.graph.node):
        present = {attribute.name for attribute in node.attribute}
        node.attribute.extend(each for each in unsupported.get(_key(node), ()) if each.name not in present)
    take_back(graph, edited)
    return True


def _key(node: NodeProto) -> tuple[str, str]:
    return node.op_type, node.name or node.output[0]


def _set_aside(nodes: Iterable[NodeProto]) -> dict[tuple[str, str], list[AttributeProto]]:
    """Take out the attributes that graphsurgeon drops or fails on: empty lists, binary text, rare types."""

    def is_unsupported(attribute: AttributeProto) -> bool:
        if any(text.decode(errors="ignore").encode() != text for text in (attribute.s, *attribute.strings)):
            return True
        return attribute.type not in _SUPPORTED_TYPES and not (attribute.ints or attribute.floats or attribute.strings)

    aside: dict[tuple[str, str], list[AttributeProto]] = {}
    for node in nodes_within(nodes):
        for index in reversed(range(len(node.attribute))):
            if is_unsupported(node.attribute[index]):
                aside.setdefault(_key(node), []).append(node.attribute.pop(index))
    return aside


def _graphs(gs_graph: Any) -> Iterator[Any]:
    for top in (gs_graph, *gs_graph.functions):
        yield from (top, *top.subgraphs(recursive=True))


def _tensors(gs_graph: Any) -> Iterator[Any]:
    for each in _graphs(gs_graph):
        yield from (*each.inputs, *each.outputs)
        for node in each.nodes:
            yield from (*node.inputs, *node.outputs, *node.attrs.values())


def _constants(gs_graph: Any) -> Iterator[Any]:
    return (each for each in _tensors(gs_graph) if isinstance(each, gs.Constant))


def _exported(gs_graph: Any, graph: Graph) -> ModelProto:
    for each in _graphs(gs_graph):
        each.nodes = [node for node in each.nodes if node.outputs]  # Users clear a node's outputs to remove it.
    for constant in _constants(gs_graph):
        if isinstance(constant._values, _OnDisk):
            constant.values = constant._values.lazy
        elif isinstance(constant._values, np.ndarray) and constant.export_dtype == constant.dtype:
            constant.values = LazyValues(Tensor.from_array(constant.values, graph.model.scratch).proto)
    for each in _tensors(gs_graph):
        if isinstance(each, gs.Variable) and each.type not in ("tensor_type", "sequence_type"):
            each.dtype = None  # graphsurgeon cannot write this type. The original's declaration is restored later.
    proto: ModelProto = gs.export_onnx(gs_graph, do_type_check=False)
    opsets = {entry.domain: entry.version for entry in proto.opset_import}
    if gs_graph.opset and "" in opsets:
        opsets[""] = gs_graph.opset
    del proto.opset_import[:]
    proto.opset_import.extend(helper.make_opsetid(*entry) for entry in opsets.items())
    return proto


def _keep_functions(edited: ModelProto, exported: Iterable[FunctionProto], originals: Iterable[FunctionProto]) -> None:
    """A function that was not edited comes back as it was, overload and metadata included."""
    pairs = list(zip(exported, originals, strict=True))
    for function in edited.functions:
        index = next((index for index, pair in enumerate(pairs) if pair[0] == function), None)
        if index is not None:
            function.CopyFrom(pairs.pop(index)[1])
