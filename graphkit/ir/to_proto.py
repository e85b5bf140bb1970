"""ONNX's protos from graphs. Large tensors hold placeholders; see `storage`."""

from collections.abc import Mapping

from google.protobuf.internal.containers import RepeatedCompositeFieldContainer
from onnx import GraphProto, ModelProto, NodeProto, StringStringEntryProto, TensorProto, ValueInfoProto, helper

from graphkit.ir.graph import Graph
from graphkit.ir.model import opsets_of
from graphkit.ir.node import Node
from graphkit.ir.tensor import field_header
from graphkit.ir.value import Value


def model_proto(graph: Graph) -> ModelProto:
    """The whole model. Its placeholders are good while `graph` lives."""
    model = graph.model
    proto = ModelProto()
    proto.CopyFrom(model.proto)  # brings along the fields that graphkit does not know
    write_graph(graph, proto.graph)
    del proto.functions[:]
    proto.functions.extend(model.functions.values())
    if opsets_of(proto) != model.opsets:
        del proto.opset_import[:]
        proto.opset_import.extend(helper.make_opsetid(*entry) for entry in model.opsets.items())
    _write_metadata(model.metadata, proto.metadata_props)
    if model.ir_version < 4:
        listed = set(graph.inputs)
        proto.graph.input.extend(_declaration(value) for value in graph.initializers if value not in listed)
    return proto


def write_graph(graph: Graph, proto: GraphProto) -> None:
    proto.CopyFrom(graph.proto)
    for field in ("node", "initializer", "sparse_initializer", "input", "output", "value_info"):
        proto.ClearField(field)
    for node in graph:
        write_node(node, proto.node.add())
    for value in graph.initializers:
        assert value.tensor is not None
        stored = value.tensor.proto
        if isinstance(stored, TensorProto):
            proto.initializer.append(stored)
            proto.initializer[-1].name = value.name
        else:
            proto.sparse_initializer.append(stored)
            proto.sparse_initializer[-1].values.name = value.name
    proto.input.extend(map(_declaration, graph.inputs))
    proto.output.extend(map(_declaration, graph.outputs))
    _write_value_info(graph, proto)


def write_node(node: Node, proto: NodeProto) -> None:
    proto.CopyFrom(node.proto)
    if proto.name != node.name:
        proto.name = node.name
    if proto.op_type != node.op:
        proto.op_type = node.op
    if proto.domain not in (node.domain, "ai.onnx"):
        proto.domain = node.domain
    proto.input[:] = [value.name for value in node.inputs]
    proto.output[:] = [value.name for value in node.outputs]
    if node.bodies:
        for attribute in proto.attribute:
            if attribute.name in node.bodies:
                write_graph(node.bodies[attribute.name], attribute.g)
    if node.opened_metadata is not None:
        _write_metadata(node.opened_metadata, proto.metadata_props)


def _write_value_info(graph: Graph, proto: GraphProto) -> None:
    interface = {*graph.inputs, *graph.outputs}
    described = {value.name: value for value in graph.values() if value.proto is not None}
    for info in graph.proto.value_info:  # in the file's order, then the new ones
        value = described.pop(info.name, None)
        if value is not None and (value not in interface or value.proto == info):
            proto.value_info.append(_declaration(value))
    proto.value_info.extend(_declaration(value) for value in described.values() if value not in interface)


def _declaration(value: Value) -> ValueInfoProto:
    if value.proto is None:
        if value.tensor is None:
            return ValueInfoProto(name=value.name)
        return helper.make_tensor_value_info(value.name, value.tensor.dtype, value.tensor.shape)
    if value.proto.name == value.name:
        return value.proto
    renamed = ValueInfoProto()
    renamed.CopyFrom(value.proto)
    renamed.name = value.name
    return renamed


def _write_metadata(
    metadata: Mapping[str, str], entries: "RepeatedCompositeFieldContainer[StringStringEntryProto]"
) -> None:
    del entries[:]
    for key, text in metadata.items():
        if type(key) is type(text) is str:
            entries.add(key=key, value=text)
        else:  # protobuf reads text that is not UTF-8 as bytes, and takes it back only from the wire
            parts = (part.encode() if isinstance(part, str) else part for part in (key, text))
            entries.add().MergeFromString(b"".join(field_header(n, len(p)) + p for n, p in enumerate(parts, 1)))
