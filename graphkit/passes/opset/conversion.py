"""Moves a model or a function to another opset of the standard domain.

Only nodes whose operator has changed in between are looked at, one by one. All else stays as it is:
names, metadata, weights, plugin nodes. Nothing is edited until every node has found its new form.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from google.protobuf.internal.containers import RepeatedCompositeFieldContainer
from onnx import AttributeProto, FunctionProto, NodeProto, defs, helper

from graphkit.analysis.shapes.inference import infer
from graphkit.errors import Unsupported, UsageError
from graphkit.ir import Graph, Node, Value
from graphkit.ir.from_proto import instantiate
from graphkit.ir.model import FunctionKey, opsets_of
from graphkit.ir.to_proto import write_node
from graphkit.ir.value import ABSENT
from graphkit.passes.opset.nodes import MODERN, converted, has_changed, schema_at

_Edits = dict[Node, list[NodeProto]]


def convert_opset(graph: Graph, version: int) -> None:
    """In place. Raises Unsupported, naming the operators in the way, and then leaves the graph as it was."""
    model = graph.model
    source = model.opsets.get("")
    if source == version:
        return
    if not MODERN <= version <= defs.onnx_opset_version():
        raise UsageError(f"the opset must be from {MODERN} to {defs.onnx_opset_version()}, not {version}")
    conversion = _Conversion(version, model.functions)
    edits = conversion.plan(graph)
    conversion.refuse_if_blocked(source)
    functions = conversion.all_functions()

    unneeded = [value for node in edits for value in node.inputs if value]
    for node, protos in edits.items():
        _replace(node, protos)
    _remove_unused(unneeded)
    model.functions.clear()
    model.functions.update(functions)
    model.opsets[""] = version
    _raise_ir_version(graph, helper.find_min_ir_version_for([helper.make_opsetid("", version)]))
    graph.touch()


def convert_function(function: FunctionProto, call: Node, version: int) -> FunctionProto:
    """`function` in another opset, for the types that `call` passes it. Raises Unsupported."""
    conversion = _Conversion(version, {})
    result = conversion.function(function, call)
    conversion.refuse_if_blocked(opsets_of(function).get(""))
    return result


class _Conversion:
    def __init__(self, version: int, functions: Mapping[FunctionKey, FunctionProto]) -> None:
        self.version, self.functions = version, functions
        self.obstacles: dict[tuple[str, str], list[Node]] = defaultdict(list)  # by operator and reason
        self.variants: dict[FunctionKey, dict[bytes, FunctionProto]] = defaultdict(dict)
        self._is_affected: dict[FunctionKey, bool] = {}

    def plan(self, graph: Graph) -> _Edits:
        edits: _Edits = {}
        for node in graph.walk():
            key = node.domain, node.op, node.proto.overload
            if key in self.functions:
                if self.is_affected(key):
                    infer(graph)
                    edits |= self._plan_call(node, key)
            elif not node.domain and has_changed(node.op, node.opset, self.version):
                infer(graph)
                try:
                    if protos := converted(node, self.version):
                        edits[node] = protos
                except Unsupported as reason:
                    self.obstacles[node.op, str(reason)].append(node)
        return edits

    def _plan_call(self, call: Node, key: FunctionKey) -> _Edits:
        """Calls with other attributes or ranks may need other bodies; each body gets a name."""
        function, variants = self.function(self.functions[key], call), self.variants[key]
        content = function.SerializeToString(deterministic=True)
        if content not in variants:
            if variants:
                function.name = f"{function.name}_variant{len(variants)}"
            variants[content] = function
        if variants[content].name == call.op:
            return {}
        proto = NodeProto()
        write_node(call, proto)
        proto.op_type = variants[content].name
        return {call: [proto]}

    def function(self, function: FunctionProto, call: Node) -> FunctionProto:
        result = self._relabelled(function)
        if self._affects(function.node, opsets_of(function).get("", self.version)):
            body = instantiate(function, call)
            for inner, outer in zip(body.inputs, filter(None, call.inputs), strict=False):
                sizes = None if outer.dims is None else [n if isinstance(n, int) else None for n in outer.dims]
                declare = helper.make_tensor_sequence_value_info if outer.items else helper.make_tensor_value_info
                inner.proto = declare(inner.name, outer.dtype, sizes)
            _splice(result.node, body, self.plan(body))
        return result

    def all_functions(self) -> dict[FunctionKey, FunctionProto]:
        """Without those that nothing calls and that would have to change: no call gives their types."""
        kept = [
            each
            for key, function in self.functions.items()
            for each in (self.variants[key].values() if self.is_affected(key) else [self._relabelled(function)])
        ]
        return {(each.domain, each.name, each.overload): each for each in kept}

    def is_affected(self, key: FunctionKey) -> bool:
        if key not in self._is_affected:
            function = self.functions[key]
            self._is_affected[key] = self._affects(function.node, opsets_of(function).get("", self.version))
        return self._is_affected[key]

    def _affects(self, nodes: Iterable[NodeProto], source: int) -> bool:
        for node in nodes:
            key = node.domain, node.op_type, node.overload
            if self.is_affected(key) if key in self.functions else has_changed(node.op_type, source, self.version):
                return True
            if any(self._affects(attribute.g.node, source) for attribute in node.attribute):
                return True
        return False

    def _relabelled(self, function: FunctionProto) -> FunctionProto:
        result = FunctionProto()
        result.CopyFrom(function)
        for entry in result.opset_import:
            if entry.domain in ("", "ai.onnx"):
                entry.version = self.version
        return result

    def refuse_if_blocked(self, source: int | None) -> None:
        if not self.obstacles:
            return
        lines = [f"cannot convert from opset {source} to {self.version}. In the way:"]
        for (op, reason), nodes in self.obstacles.items():
            more = f" and {len(nodes) - 1:,} more" * (len(nodes) > 1)
            lines.append(f"  {op} ({nodes[0].label!r}{more}): {reason}")
        schemas = {op: schema_at(op, nodes[0].opset) for (op, _), nodes in self.obstacles.items()}
        composites = [op for op, s in schemas.items() if s and (s.has_function or s.has_context_dependent_function)]  # type: ignore[attr-defined]
        if composites:
            lines.append(
                f"Put `decompose: {{ops: [{', '.join(composites)}]}}` first in a pipeline, or choose another opset"
            )
        raise Unsupported("\n".join(lines))


def _splice(protos: "RepeatedCompositeFieldContainer[NodeProto]", body: Graph, edits: _Edits) -> None:
    """Edit a function's own nodes, so that the untouched ones keep their references to attributes."""
    by_outputs = {tuple(value.name for value in node.outputs): node for node in body}
    result = []
    for proto in protos:
        node = by_outputs[tuple(proto.output)]
        for attribute in proto.attribute:
            if attribute.type == AttributeProto.GRAPH and not attribute.ref_attr_name:
                _splice(attribute.g.node, node.bodies[attribute.name], edits)
        result += edits.get(node, [proto])
    copies = [NodeProto.FromString(proto.SerializeToString()) for proto in result]
    del protos[:]
    protos.extend(copies)


def _replace(node: Node, protos: list[NodeProto]) -> None:
    graph = node.graph
    scope = {value.name: value for value in (*node.inputs, *node.outputs)}
    for proto in protos:
        new = Node(proto, graph)
        new.module, new.callers = node.module, node.callers
        new.inputs = [scope[name] if name else ABSENT for name in proto.input]
        new.outputs = [scope.setdefault(name, Value(name)) if name else Value("") for name in proto.output]
        graph.insert(new, before=node)
    graph.remove(node)


def _remove_unused(values: list[Value]) -> None:
    """Drop what computed the inputs that became attributes."""
    while values:
        value = values.pop()
        graph, producer = value.graph, value.producer
        if graph is None or value.is_used:
            continue
        if producer is None:
            if value in graph.initializers and value not in graph.inputs:
                graph.remove_initializer(value)
        elif producer in graph and not any(output.is_used for output in producer.outputs):
            values += producer.reads()
            graph.remove(producer)


def _raise_ir_version(graph: Graph, needed: int) -> None:
    model = graph.model
    if model.ir_version < needed:
        if model.ir_version < 4 <= needed:  # listed initializers would turn from constants into inputs
            for each in graph.graphs():
                each.set_graph_inputs(each.required_inputs)
        model.set_ir_version(needed)
