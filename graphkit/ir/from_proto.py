"""Graphs from ONNX's protos, which are left untouched."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, ValueInfoProto

from graphkit.errors import ModelError, nearest
from graphkit.ir.graph import Graph
from graphkit.ir.model import Model, opsets_of
from graphkit.ir.node import Node
from graphkit.ir.tensor import Tensor
from graphkit.ir.value import ABSENT, Value

MAX_NESTING = 30  # bodies within bodies; protobuf itself stops a little deeper

_GRAPH, _GRAPHS = AttributeProto.GRAPH, AttributeProto.GRAPHS


def build_graph(model: Model) -> Graph:
    """The main graph of `model.proto`."""
    return _fill(Graph(model, None, model.proto.graph), {}, 0)


def bound(function: FunctionProto, call: Node) -> FunctionProto:
    """`function` with the attributes of `call` in the place of its references to them."""
    if not function.attribute and not function.attribute_proto:
        return function
    attributes = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.proto.attribute)}
    result = FunctionProto()
    result.CopyFrom(function)
    del result.attribute[:], result.attribute_proto[:]
    _bind_attributes(result.node, attributes)
    return result


def instantiate(function: FunctionProto, call: Node) -> Graph:
    """The body of `function` with the attributes of `call`, as a graph of its own.

    It has the inputs and outputs that the call does not omit, and shares nothing with the call's graph.
    """
    if len(call.inputs) > len(function.input) or any(call.outputs[len(function.output) :]):
        raise ModelError(f"{call} has more inputs or outputs than its function", hint="Export the model again")
    passed = [name for name, value in zip(function.input, call.inputs, strict=False) if value]
    wanted = [name for name, value in zip(function.output, call.outputs, strict=False) if value]
    proto = GraphProto(
        name=function.name,
        node=bound(function, call).node,
        input=[ValueInfoProto(name=name) for name in passed],
        output=[ValueInfoProto(name=name) for name in wanted],
    )
    shell = Model()
    shell.functions, shell.operators = call.graph.model.functions, call.graph.model.operators
    shell.opsets.update(call.graph.opsets | opsets_of(function))
    shell.proto.ir_version = max(call.graph.model.ir_version, 4)
    omitted = dict.fromkeys(set(function.input) - set(passed), ABSENT)
    return _fill(Graph(shell, None, proto), omitted, 0)


def _bind_attributes(nodes: Iterable[NodeProto], given: Mapping[str, AttributeProto]) -> None:
    for node in nodes:
        for index in reversed(range(len(node.attribute))):
            attribute = node.attribute[index]
            name, reference = attribute.name, attribute.ref_attr_name
            if reference in given:
                attribute.CopyFrom(given[reference])
                attribute.name = name
            elif reference:
                del node.attribute[index]
            elif attribute.type in (_GRAPH, _GRAPHS):
                for body in attribute.graphs or [attribute.g]:
                    _bind_attributes(body.node, given)


def _fill(graph: Graph, outer: Mapping[str, Value], depth: int) -> Graph:
    if depth > MAX_NESTING:
        raise ModelError(f"subgraphs nest more than {MAX_NESTING} deep, which is graphkit's limit")
    proto = graph.proto
    own = _declare_sources(graph)
    nodes = [_declare_node(node_proto, graph, own) for node_proto in proto.node]
    scope = ChainMap(own, outer) if outer else own  # type: ignore[arg-type]
    is_sorted = True
    for node in nodes:
        try:
            node.inputs = [scope[name] if name else ABSENT for name in node.proto.input[:]]
        except KeyError as error:
            raise _undefined(error.args[0], f"{node} reads", scope) from None
        for attribute in node.proto.attribute or ():
            if attribute.type == _GRAPH:
                body = _fill(Graph(graph.model, node, attribute.g), scope, depth + 1)
                node.bodies = {**node.bodies, attribute.name: body}
            elif attribute.type == _GRAPHS:
                for index, inner in enumerate(attribute.graphs):
                    body = _fill(Graph(graph.model, node, inner), scope, depth + 1)
                    node.bodies = {**node.bodies, f"{attribute.name}[{index}]": body}
        graph.insert(node)
        for value in node.outputs:  # Only a node that stands too early can have read it by now.
            is_sorted = is_sorted and not (value.users or value.exports)
    for info in proto.value_info:
        described = own.get(info.name)
        if described is not None and described.proto is None:
            described.proto = info
    for info in proto.output:
        if info.name not in scope:
            raise _undefined(info.name, "the graph's outputs include", scope)
        if info.name in own and own[info.name] not in graph.inputs:
            own[info.name].proto = info
    graph.set_outputs(scope[info.name] for info in proto.output)
    if not is_sorted:
        graph.sort()
    return graph


def _declare_sources(graph: Graph) -> dict[str, Value]:
    own: dict[str, Value] = {}
    for info in graph.proto.input:
        if info.name in own:
            raise ModelError(f"two inputs are named {info.name!r}", hint="Export the model again")
        value = own[info.name] = Value(info.name, graph)
        value.proto = info
        graph.inputs.append(value)
    dense = [(tensor.name, Tensor(tensor)) for tensor in graph.proto.initializer]
    sparse = [(tensor.values.name, Tensor(tensor)) for tensor in graph.proto.sparse_initializer]
    for name, tensor in dense + sparse:
        value = own[name] if name in own else own.setdefault(name, Value(name, graph))
        if value.tensor is not None:
            raise ModelError(f"two initializers are named {name!r}", hint="Export the model again")
        value.tensor = tensor
        graph.initializers[value] = None
    return own


def _declare_node(proto: NodeProto, graph: Graph, own: MutableMapping[str, Value]) -> Node:
    node = Node(proto, graph)
    for name in proto.output[:]:
        value = Value(name, graph, node)
        node.outputs.append(value)
        if name in own:
            first = own[name].producer or "an input or initializer"
            raise ModelError(f"the tensor {name!r} comes from both {first} and {node}", hint="Export the model again")
        if name:
            own[name] = value
    return node


def _undefined(name: str, user: str, scope: Mapping[str, Value]) -> ModelError:
    similar = nearest(str(name), [key for key in scope if isinstance(key, str)][:5000])
    hint = f" (the nearest name is {similar[0]!r})" if similar else ""
    return ModelError(f"{user} the tensor {name!r}, which nothing produces{hint}", hint="Export the model again")
