"""Builds a Graph from calls of aten operators, whichever reader found them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, defs, helper

from graphkit.ir import Graph, Model, Node, Tensor, Value, dtypes
from graphkit.ir.node import encode_attribute
from graphkit.ops import Operator
from graphkit.ops.aten import DOMAIN, TENSOR_NAMES, VIEWED, plain_name, rule_for

Sizes = tuple[int | str, ...]  # A string is a formula.
BRANCHES = ("then_branch", "else_branch")
_INT64 = range(-(2**63), 2**63)
_SAME_WIDTH_TYPES = {
    "qint8": "int8", "quint8": "uint8", "qint32": "int32", "quint4x2": "uint4", "quint2x4": "uint2",
    "complex32": "float32", "float8_e8m0fnu": "float8e8m0", "float4_e2m1fn_x2": "uint8",
}  # fmt: skip


def dtype_named(name: str) -> int:
    """ONNX's number for one of torch's types, or for a type of the same width."""
    name = name.removeprefix("torch.")
    return dtypes.BY_NAME.get(_SAME_WIDTH_TYPES.get(name, name).replace("_", ""), dtypes.UNDEFINED)


def operator_name(qualified: str) -> str:
    """Shorten `aten::linear` to `linear`. Other libraries keep their prefix, so that their names cannot clash."""
    return qualified.removeprefix("aten::").removeprefix("torchvision::")


class Ref(NamedTuple):
    """A tensor, as one call sees it. Its `key` stays the same when it is changed in place."""

    key: Hashable
    dtype: int
    shape: Sizes | None


class Call(NamedTuple):
    op: str
    arguments: Mapping[str, Any]  # tensors are Refs, alone or in lists
    results: Sequence[Ref]
    stack: tuple[str, ...]  # the canonical names of the modules that are running, outermost first

    @property
    def operands(self) -> list[Ref]:
        return [ref for _, ref in _split(self.arguments)[0]]


class GraphBuilder:
    def __init__(self, name: str, path: Path | None = None) -> None:
        self.graph = Graph(Model(path=path), proto=GraphProto(name=name))
        self.graph.opsets.update({"": defs.onnx_opset_version(), DOMAIN: 1})
        self._latest: dict[Hashable, Value] = {}
        self._bases: dict[Hashable, Ref] = {}  # for each view, the tensor whose memory it shares
        self._writers: dict[Hashable, list[Node]] = {}  # for each base, the calls that changed it through a view
        # Layers repeat, and protos are slow to make.
        self._declarations: dict[tuple[int, Sizes | None], ValueInfoProto] = {}
        self._protos: dict[tuple[str, str], NodeProto] = {}

    def add_input(self, name: str, ref: Ref) -> None:
        value = self._new_value(self.graph.fresh_name(name), ref)
        self.graph.set_graph_inputs([*self.graph.inputs, value])

    def add_stored(self, name: str, ref: Ref) -> Value:
        """Add a weight, keeping only its type and shape. A weight with several names is added once."""
        if ref.key not in self._latest:
            proto = TensorProto(data_type=ref.dtype, dims=ref.shape, data_location=TensorProto.EXTERNAL)  # type: ignore[arg-type]
            self._latest[ref.key] = self.graph.root.add_initializer(name, Tensor(proto))
        return self._latest[ref.key]

    def add_call(self, call: Call) -> None:
        given, attrs = _split(call.arguments)
        targets = [ref for name, ref in given if name == "out"]
        given = [(name, ref) for name, ref in given if name != "out"]
        proto = self._proto(call.op, {**attrs, TENSOR_NAMES: [name for name, _ in given]})
        node = self._add_node(proto, call, [ref for _, ref in given])
        rule, is_in_place = rule_for(call.op), call.op != plain_name(call.op)
        if rule is not None and is_in_place:
            self.graph.model.operators[DOMAIN, call.op] = _in_place(rule)
        if given and getattr(rule, "is_view", False):
            source = given[0][1]
            for result in call.results:
                if result.key != source.key:
                    self._bases[result.key] = self._bases.get(source.key, source)
            return
        if given and is_in_place:
            targets = [given[0][1]]
        for target, result, output in zip(targets, call.results, node.outputs, strict=False):
            self._latest[target.key] = output
            if target.key in self._bases:
                base = self._bases[result.key] = self._bases[target.key]
                self._writers.setdefault(base.key, []).append(node)

    def add_choice(self, call: Call, condition: Ref) -> Node:
        """Add an If node. Fill its two bodies with `branch`."""
        attributes = [encode_attribute(name, GraphProto()) for name in BRANCHES]
        return self._add_node(NodeProto(op_type="If", attribute=attributes), call, [condition])

    @contextmanager
    def branch(self, node: Node, name: str) -> Iterator[None]:
        """Within this block, calls and outputs go to a body of `node`."""
        outer, self.graph = self.graph, Graph(self.graph.model, node)
        node.bodies = {**node.bodies, name: self.graph}
        try:
            yield
        finally:
            self.graph = outer

    def set_outputs(self, outputs: Iterable[Ref]) -> None:
        self.graph.set_outputs([self._read(ref) for ref in outputs])

    def rename(self, ref: Ref, name: str) -> str:
        """Return the name that the tensor has afterwards: an input or a weight keeps its own."""
        if (value := self._read(ref)).producer is not None:
            value.name = self.graph.fresh_name(name)
        return value.name

    def _add_node(self, proto: NodeProto, call: Call, inputs: list[Ref]) -> Node:
        node = Node(proto, self.graph)
        node.module = call.stack[-1] if call.stack else ""
        node.callers = tuple(name for name in dict.fromkeys(call.stack) if name)
        node.name = self.graph.fresh_name(f"{node.module}/{call.op}" if node.module else call.op)
        node.inputs = [self._read(ref) for ref in inputs]
        node.outputs = [self._new_value(f"{node.name}:{index}", ref) for index, ref in enumerate(call.results)]
        self.graph.insert(node)
        return node

    def _read(self, ref: Ref) -> Value:
        """Return the tensor's latest value. A call that wrote to a view of it gains it as an input and an output."""
        value = self._latest.get(ref.key) or self.add_stored("constant", ref)
        for writer in self._writers.pop(ref.key, ()):
            writer.set_attribute(TENSOR_NAMES, [*writer.attrs[TENSOR_NAMES], VIEWED])
            writer.graph.set_inputs(writer, [*writer.inputs, value])
            value = self._new_value(f"{writer.name}:{len(writer.outputs)}", ref)
            writer.graph.set_node_outputs(writer, [*writer.outputs, value])
        return value

    def _new_value(self, name: str, ref: Ref) -> Value:
        value = self._latest[ref.key] = Value(name)
        kind = ref.dtype, ref.shape
        if kind not in self._declarations:
            self._declarations[kind] = helper.make_tensor_value_info("", *kind)
        value.proto = self._declarations[kind]
        return value

    def _proto(self, op: str, attrs: Mapping[str, object]) -> NodeProto:
        key = op, repr(attrs)
        if key not in self._protos:
            attributes = [encode_attribute(name, value) for name, value in attrs.items()]
            self._protos[key] = NodeProto(op_type=op, domain=DOMAIN, attribute=attributes)
        return self._protos[key]


@cache
def _in_place(rule: Operator) -> Operator:
    """The rule of an operator's plain form, for the form that writes over its input."""
    twin = copy(rule)
    twin.may_overwrite_input = True
    return twin


def _split(arguments: Mapping[str, Any]) -> tuple[list[tuple[str, Ref]], dict[str, object]]:
    """Split a call's arguments into its tensors, each with its argument's name, and its attributes."""
    given: list[tuple[str, Ref]] = []
    attrs: dict[str, object] = {}
    for name, argument in arguments.items():
        if isinstance(argument, Ref):
            given.append((name, argument))
        elif not isinstance(argument, list):
            if isinstance(argument, str | float) or _is_int64(argument):
                attrs[name] = argument
        elif refs := [(name, item) for item in argument if isinstance(item, Ref)]:
            given += refs
        elif all(map(_is_int64, argument)):
            attrs[name] = argument
        elif all(isinstance(item, int | float) for item in argument):
            attrs[name] = list(map(float, argument))
        elif all(isinstance(item, int | str) for item in argument):
            attrs[name] = list(map(str, argument))
    return given, attrs


def _is_int64(item: object) -> bool:
    return isinstance(item, int) and int(item) in _INT64
