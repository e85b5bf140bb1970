"""Moves a model or a function to another opset of the standard domain.

Only nodes whose operator has changed in between are looked at, one by one. All else stays as it is:
names, metadata, weights, plugin nodes. Nothing is edited until every node has found its new form.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from copy import deepcopy

from google.protobuf.internal.containers import RepeatedCompositeFieldContainer
from onnx import AttributeProto, FunctionProto, NodeProto, defs, helper

from graphkit.analysis.shapes.inference import infer
from graphkit.errors import Unsupported, UsageError
from graphkit.formats.onnx.metadata import ORIGIN
from graphkit.ir import Graph, Node, Tensor, Value, dtypes
from graphkit.ir.from_proto import instantiate
from graphkit.ir.hidden_uses import named_elsewhere
from graphkit.ir.model import FunctionKey, opsets_of
from graphkit.ir.to_proto import write_node
from graphkit.ir.value import ABSENT
from graphkit.ops.functions import nodes_within
from graphkit.ops.schema import has_function_body
from graphkit.passes.opset.ir_version import ir_version_of_opset, set_ir_version
from graphkit.passes.opset.nodes import OLDEST_TARGET, converted, has_changed
from graphkit.passes.opset.schemas import INTEGER_CONSTANTS_SINCE

_Edits = dict[Node, list[NodeProto]]

_Obstacles = dict[tuple[str, str], list[Node]]  # by operator and reason
_OLD_CONSTANT_TYPES = (dtypes.FLOAT16, dtypes.FLOAT, dtypes.DOUBLE)


class Blocked(Unsupported):
    """Some nodes have no form in the wanted opset."""

    composites: tuple[Node, ...] = ()  # Those of the graph's nodes that decomposing would take out of the way.
    despite_decomposing = ""  # The problem with the other nodes alone, if there are any.


def convert_opset(graph: Graph, version: int) -> None:
    """Convert in place. Raises Blocked, which names the nodes in the way, and then leaves the graph as it was."""
    model = graph.model
    source = model.opsets.get("")
    if source == version:
        return
    if not OLDEST_TARGET <= version <= defs.onnx_opset_version():
        raise UsageError(f"the opset must be from {OLDEST_TARGET} to {defs.onnx_opset_version()}, not {version}")
    conversion = _Conversion(version, model.functions)
    edits = conversion.plan(graph)
    conversion.refuse_if_blocked(source)
    functions = conversion.all_functions()

    unneeded = [value for node in edits for value in node.inputs if value]
    for node, protos in edits.items():
        _replace(node, protos)
    with graph.keeping(named_elsewhere(graph)):
        _remove_unused(unneeded)
    model.functions.clear()
    model.functions.update(functions)
    model.opsets[""] = version
    _respell_domain(graph)
    if model.ir_version < ir_version_of_opset("", version):
        set_ir_version(graph, ir_version_of_opset("", version))
    if version < INTEGER_CONSTANTS_SINCE:
        _store_constants(graph)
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
        self.obstacles: _Obstacles = defaultdict(list)
        self.primitives: _Obstacles = defaultdict(list)  # those obstacles that cannot be decomposed
        self.variants: dict[FunctionKey, dict[bytes, FunctionProto]] = defaultdict(dict)
        self.composites: dict[Node, None] = {}
        self._calls: list[Node] = []  # whose functions are being converted, outermost first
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
                    self._block(node, str(reason))
        return edits

    def _block(self, node: Node, reason: str) -> None:
        self.obstacles[node.op, reason].append(node)
        if self._calls:  # Once inlined, its nodes also see the sizes and constants that the call passes.
            self.composites[self._calls[0]] = None
        elif has_function_body(node):
            self.composites[node] = None
        else:
            self.primitives[node.op, reason].append(node)

    def _plan_call(self, call: Node, key: FunctionKey) -> _Edits:
        """Calls with other attributes or ranks may need other bodies, and each body gets a name of its own."""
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
            self._calls.append(call)
            with body.keeping([value for value in body.values() if value.name in function.output]):
                _splice(result.node, body, self.plan(body))
            if self.version < INTEGER_CONSTANTS_SINCE and any(map(_needs_initializer, nodes_within(result.node))):
                self._block(call, "its function has an integer constant, which needs opset 9")
            self._calls.pop()
        return result

    def all_functions(self) -> dict[FunctionKey, FunctionProto]:
        """The converted functions. One that must change but is never called is dropped, as no call gives its types."""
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
            is_changed = node.domain in ("", "ai.onnx") and has_changed(node.op_type, source, self.version)
            if self.is_affected(key) if key in self.functions else is_changed:
                return True
            if any(self._affects(attribute.g.node, source) for attribute in node.attribute):
                return True
        return False

    def _relabelled(self, function: FunctionProto) -> FunctionProto:
        result = FunctionProto()
        result.CopyFrom(function)
        for entry in result.opset_import:
            if entry.domain in ("", "ai.onnx"):
                entry.domain, entry.version = "", self.version
        for node in nodes_within(result.node):
            if node.domain == "ai.onnx":
                node.domain = ""
        return result

    def refuse_if_blocked(self, source: int | None) -> None:
        if not self.obstacles:
            return
        hint = "Choose another opset"
        if self.composites:
            ops = ", ".join(dict.fromkeys(node.op for node in self.composites))
            hint = f"Set `decompose: true`, or put `decompose: {{ops: [{ops}]}}` first in the pipeline"
        heading = f"cannot convert from opset {source} to {self.version}. In the way:\n"
        error = Blocked(heading + _listed(self.obstacles), hint=hint)
        error.composites = tuple(self.composites)
        error.despite_decomposing = heading + _listed(self.primitives) if self.primitives else ""
        raise error


def _listed(obstacles: _Obstacles) -> str:
    lines = []
    for (op, reason), (node, *others) in obstacles.items():
        origin = f" from {node.metadata[ORIGIN]}" if ORIGIN in node.metadata else ""
        more = f" and {len(others):,} more" if others else ""
        lines.append(f"  {op} ({node.label!r}{origin}{more}): {reason}")
    return "\n".join(lines)


def _needs_initializer(proto: NodeProto) -> bool:
    return proto.op_type == "Constant" and any(each.t.data_type not in _OLD_CONSTANT_TYPES for each in proto.attribute)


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
        if proto.op_type != "Constant":
            new.metadata.update(node.metadata)
        new.inputs = [scope[name] if name else ABSENT for name in proto.input]
        new.outputs = [scope.setdefault(name, Value(name)) if name else Value("") for name in proto.output]
        graph.insert(new, before=node)
    graph.remove(node)


def _remove_unused(values: list[Value]) -> None:
    """Remove the nodes and initializers that only fed inputs which have become attributes."""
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


def _respell_domain(graph: Graph) -> None:
    """The new opset is imported under the empty name, and onnx's checker does not take `ai.onnx` for that."""
    for node in graph.walk():
        if node.proto.domain == "ai.onnx":
            node.proto = deepcopy(node.proto)
            node.proto.domain = ""


def _store_constants(graph: Graph) -> None:
    """Make initializers of the tensors that the oldest Constant does not take."""
    for node in list(graph.walk()):
        tensor = node.attrs.get("value") if node.op == "Constant" and not node.domain else None
        if isinstance(tensor, Tensor) and tensor.dtype not in _OLD_CONSTANT_TYPES:
            stored = graph.add_initializer(f"{node.output.name}_value", tensor)
            if node.output.exports:
                node.graph.add("Identity", [stored], outputs=[node.output], before=node, like=node)
            graph.replace_uses(node.output, stored)
            node.graph.remove(node)
