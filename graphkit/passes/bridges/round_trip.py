"""Hands a model to another library, and takes it back with what that library dropped.

Large tensors travel as placeholders. Nodes and tensors are recognised by name.
"""

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from graphkit.analysis.shapes.value_info import declare_shapes
from graphkit.errors import GraphkitError, ModelError
from graphkit.formats.onnx.reader import from_model_proto
from graphkit.ir import Graph, Node, Value
from graphkit.ir.hidden_uses import named_elsewhere
from graphkit.ir.to_proto import model_proto
from graphkit.ops.schema import is_standard

_WithMetadata = GraphProto | ModelProto | NodeProto | TensorProto | ValueInfoProto


def lend(graph: Graph) -> ModelProto:
    """Copy the model with every shape declared, since users' code asks for shapes."""
    original = model_proto(graph)
    copy = from_model_proto(original)
    copy.model.operators = graph.model.operators
    declare_shapes(copy)
    proto = model_proto(copy)
    del proto.graph.output[:]
    proto.graph.output.extend(original.graph.output)  # They are the contract, so they stay as declared.
    return proto


def take_back(graph: Graph, edited: ModelProto) -> None:
    """Make `graph` the edited model, with the original's metadata, doc strings and the like."""
    original = model_proto(graph)
    _restore_graph(original.graph, edited.graph)
    _restore_metadata(original, edited)
    for field in ("functions", "opset_import", "metadata_props"):
        original.ClearField(field)
    original.metadata_props.extend(edited.metadata_props)
    original.graph.CopyFrom(edited.graph)
    original.functions.extend(edited.functions)
    original.opset_import.extend(edited.opset_import)
    adopt(graph, original)


def adopt(graph: Graph, proto: ModelProto) -> None:
    """Check a model that a user's code has made of `graph`, and only then put it in its place."""
    try:
        new = from_model_proto(proto)
        new.model.operators = graph.model.operators
        for node in new.walk():
            if node.domain not in new.opsets:
                new.opsets[node.domain] = 1
        _restore_unread_tensors(graph, new)
        _renew_declarations(new, graph)
    except ModelError as error:
        raise GraphkitError(f"the edited model is not valid: {error.problem}") from error
    _restore_modules(graph, new)
    graph.become(new)


def _restore_unread_tensors(old: Graph, new: Graph) -> None:
    """Libraries drop the initializers that no node reads, although an annotation or a training graph may name them."""
    unread = [value for value in named_elsewhere(old) if value.graph is old and not value.is_used]
    present = {value.name for value in new.values()} if unread else set()
    for value in unread:
        if value.tensor is not None and value.name not in present:
            new.store(Value(value.name), value.tensor)


def _renew_declarations(new: Graph, old: Graph) -> None:
    """Update the declared shapes, and drop the value_info entries that were added for the round trip."""
    declared = {value.name for node in old.walk() for value in node.outputs if value.proto is not None}
    contract = {value: value.proto for value in new.outputs}
    declare_shapes(new)
    for node in new.walk():
        for value in node.outputs:
            if value.name not in declared and not value.exports and is_standard(node.domain, node.op):
                value.proto = None
    for value, info in contract.items():
        if info and value.proto and info.type.tensor_type.elem_type and not _contradicts(info, value.proto):
            value.proto = info


def _contradicts(declared: ValueInfoProto, found: ValueInfoProto) -> bool:
    old, new = declared.type.tensor_type.shape.dim, found.type.tensor_type.shape.dim
    return len(old) != len(new) or any(
        a.dim_value and a.dim_value != b.dim_value for a, b in zip(old, new, strict=True)
    )


def _restore_modules(old: Graph, new: Graph) -> None:
    """A new node joins the module of the node that it replaces, or else of the one that it feeds."""
    by_name = {node.name: node for node in old.walk() if node.name}
    by_output = {value.name: node for node in old.walk() for value in node.outputs if value}
    for node in reversed(list(new.walk())):
        relative: Node | None = by_name.get(node.name) or by_output.get(node.output.name)
        if relative is None and not node.module:
            relative = next(iter(node.output.users), None)
        if relative is not None:
            node.module, node.callers = relative.module, relative.callers


def _restore_graph(original: GraphProto, edited: GraphProto) -> None:
    edited.name = edited.name or original.name
    _restore_metadata(original, edited)
    if not edited.quantization_annotation:
        edited.quantization_annotation.extend(original.quantization_annotation)
    by_output = {name: node for node in original.node for name in node.output if name}
    by_name = {node.name: node for node in original.node if node.name}
    for node in edited.node:
        producer = next((by_output[name] for name in node.output if name in by_output), None)
        old = producer if producer is not None and producer.name == node.name else by_name.get(node.name, producer)
        if old is not None:
            _restore_node(old, node)
    _restore_initializers(original, edited)
    declared = {info.name: info for info in (*original.value_info, *original.input, *original.output)}
    for info in (*edited.input, *edited.output, *edited.value_info):
        if info.name in declared:
            _restore_declaration(declared[info.name], info)


def _restore_node(old: NodeProto, node: NodeProto) -> None:
    _restore_metadata(old, node)
    if (old.domain, old.op_type) != (node.domain, node.op_type):
        return
    if old.overload and not node.overload:
        node.overload = old.overload
    attributes = {attribute.name: attribute for attribute in old.attribute}
    for attribute in node.attribute:
        if (before := attributes.get(attribute.name)) is not None:
            if before.doc_string and not attribute.doc_string:
                attribute.doc_string = before.doc_string
            if attribute.type == before.type == AttributeProto.GRAPH:
                _restore_graph(before.g, attribute.g)


def _restore_initializers(original: GraphProto, edited: GraphProto) -> None:
    stored = {tensor.name: tensor for tensor in original.initializer}
    for tensor in edited.initializer:
        if tensor.name in stored:
            _restore_metadata(stored[tensor.name], tensor)
    present = {each.name for each in (*edited.initializer, *(s.values for s in edited.sparse_initializer))}
    inputs = [info.name for info in edited.input]
    taken = present.union(inputs, (name for node in edited.node for name in node.output))
    edited.sparse_initializer.extend(each for each in original.sparse_initializer if each.values.name not in taken)
    for position, info in enumerate(original.input):  # graphsurgeon takes inputs with a default for constants.
        if info.name in stored and info.name in present and info.name not in inputs:
            edited.input.insert(min(position, len(edited.input)), info)


def _restore_declaration(old: ValueInfoProto, info: ValueInfoProto) -> None:
    def type_and_shape(each: ValueInfoProto) -> object:
        kind = each.type.tensor_type
        return kind.elem_type, [dim.dim_param or dim.dim_value for dim in kind.shape.dim]

    if not info.HasField("type") or type_and_shape(old) == type_and_shape(info):
        info.type.CopyFrom(old.type)
    _restore_metadata(old, info)


def _restore_metadata(old: _WithMetadata, new: _WithMetadata) -> None:
    if old.doc_string and not new.doc_string:
        new.doc_string = old.doc_string
    entries = {entry.key: entry.value for entry in (*old.metadata_props, *new.metadata_props)}
    del new.metadata_props[:]
    for key, text in entries.items():
        new.metadata_props.add(key=key, value=text)
