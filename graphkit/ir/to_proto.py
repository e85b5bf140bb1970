"""ONNX's protos from graphs. Large tensors hold placeholders; see `storage`."""

from collections.abc import Mapping
from itertools import filterfalse
from operator import attrgetter

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from graphkit.ir.graph import Graph
from graphkit.ir.model import opsets_of
from graphkit.ir.node import Node
from graphkit.ir.tensor import field_header
from graphkit.ir.value import Value

_CONTENTS = ("node", "initializer", "sparse_initializer", "input", "output", "value_info")
_name = attrgetter("name")


def model_proto(graph: Graph) -> ModelProto:
    """The whole model. Its placeholders are good while `graph` lives."""
    model = graph.model
    proto = ModelProto.FromString(_without(model.proto, "graph"))
    proto.graph.SetInParent()
    write_graph(graph, proto.graph)
    del proto.functions[:]
    proto.functions.extend(model.functions.values())
    if opsets_of(proto) != model.opsets:
        del proto.opset_import[:]
        proto.opset_import.extend(helper.make_opsetid(*entry) for entry in model.opsets.items())
    _write_metadata(model.metadata, proto, _EncodedEntries(ModelProto))
    if model.ir_version < 4:
        listed = set(graph.inputs)
        proto.graph.input.extend(_declaration(value) for value in graph.initializers if value not in listed)
    return proto


def write_graph(graph: Graph, proto: GraphProto) -> None:
    proto.ParseFromString(_without(graph.proto, *_CONTENTS))
    add, entries = proto.node.add, _EncodedEntries(NodeProto)
    for node in graph.nodes:
        write_node(node, add(), entries)
    for value in graph.initializers:
        assert value.tensor is not None
        stored = value.tensor.proto
        if isinstance(stored, TensorProto):
            written = proto.initializer.add()
            written.CopyFrom(stored)
            written.name = value.name
        else:
            proto.sparse_initializer.append(stored)
            proto.sparse_initializer[-1].values.name = value.name
    proto.input.extend(map(_declaration, graph.inputs))
    proto.output.extend(map(_declaration, graph.outputs))
    _write_value_info(graph, proto)


def write_node(node: Node, proto: NodeProto, entries: "_EncodedEntries | None" = None) -> None:
    proto.CopyFrom(node.proto)
    if proto.name != node.name:
        proto.name = node.name
    if proto.op_type != node.op:
        proto.op_type = node.op
    if proto.domain not in (node.domain, "ai.onnx"):
        proto.domain = node.domain
    if proto.input[:] != (inputs := [*map(_name, node.inputs)]):
        proto.input[:] = inputs
    if proto.output[:] != (outputs := [*map(_name, node.outputs)]):
        proto.output[:] = outputs
    if node.bodies:
        for attribute in proto.attribute:
            if attribute.name in node.bodies:
                write_graph(node.bodies[attribute.name], attribute.g)
            for index, body in enumerate(attribute.graphs):
                if (key := f"{attribute.name}[{index}]") in node.bodies:
                    write_graph(node.bodies[key], body)
    if (metadata := node.opened_metadata) is not None:
        _write_metadata(metadata, proto, _EncodedEntries(NodeProto) if entries is None else entries)


def _without(proto: ModelProto | GraphProto, *fields: str) -> bytes:
    """What is left of a proto, which includes the fields that graphkit does not know.

    Protobuf keeps the memory of a cleared field for as long as the message lives, so the copy is thrown away.
    """
    copy = type(proto)()
    copy.CopyFrom(proto)  # type: ignore[arg-type]
    for field in fields:
        copy.ClearField(field)
    return copy.SerializeToString()


def _write_value_info(graph: Graph, proto: GraphProto) -> None:
    interface = {*graph.inputs, *graph.outputs}
    described = {value.name: value for value in graph.values() if value.proto is not None}
    listed = []
    for info in graph.proto.value_info:  # The file's order comes first, then the new ones.
        value = described.pop(info.name, None)
        if value is not None and (value not in interface or value.proto == info):
            listed.append(value)
    add = proto.value_info.add
    for value in (*listed, *filterfalse(interface.__contains__, described.values())):
        info = add()
        info.CopyFrom(value.proto)  # type: ignore[arg-type]
        info.name = value.name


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


class _EncodedEntries(dict[tuple[str, str], bytes]):
    """Metadata entries as protobuf encodes them in one kind of message. Most recur from node to node."""

    def __init__(self, kind: type[ModelProto | NodeProto]) -> None:
        self.field = kind.METADATA_PROPS_FIELD_NUMBER

    def __missing__(self, entry: tuple[str, str]) -> bytes:
        # Protobuf reads text that is not UTF-8 as bytes, and takes it back only from the wire.
        key, text = (part.encode() if isinstance(part, str) else part for part in entry)
        content = b"".join((field_header(1, len(key)), key, field_header(2, len(text)), text))
        encoded = self[entry] = field_header(self.field, len(content)) + content
        return encoded


def _write_metadata(metadata: Mapping[str, str], proto: ModelProto | NodeProto, entries: _EncodedEntries) -> None:
    proto.ClearField("metadata_props")
    proto.MergeFromString(b"".join(map(entries.__getitem__, metadata.items())))
