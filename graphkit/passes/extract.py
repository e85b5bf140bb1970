"""Cuts out the part of a model between named tensors."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnx import ValueInfoProto, helper

from graphkit.analysis.inputs.spec import spec_of, update_spec
from graphkit.analysis.shapes.inference import infer
from graphkit.analysis.shapes.value_info import declare_shapes
from graphkit.errors import GraphkitError, UsageError, counted, no_such
from graphkit.ir import Graph, Node, Value
from graphkit.ir.to_proto import model_proto
from graphkit.passes import options
from graphkit.passes.base import Intent, Outcome, Pass, Run, option
from graphkit.runtime.session import CannotRun
from graphkit.runtime.verify.opened import OpenedModel


@dataclass
class Extract(Pass):
    """Keep only the part between named tensors, which become the inputs and outputs."""

    inputs: tuple[str, ...] = option((), options.names, "tensor names; by default the model's inputs that are needed")
    outputs: tuple[str, ...] = option((), options.names, "tensor names; by default the model's outputs")

    def run(self, graph: Graph, run: Run) -> Outcome:
        from graphkit.ir.topology import nodes_between

        if not self.inputs and not self.outputs:
            raise UsageError("give `inputs`, `outputs` or both, as tensor names")
        inputs, outputs = _named(graph, self.inputs), _named(graph, self.outputs) or list(graph.outputs)
        kept = nodes_between(graph, set(inputs), outputs)
        read = {*outputs, *(value for node in kept for value in node.reads())}
        missing = [value for value in graph.required_inputs if value in read and value not in inputs]
        if inputs and missing:
            raise _still_needed(missing, kept)
        inputs = inputs or missing
        _declare(graph, [*inputs, *outputs])
        _feed_new_inputs(graph, inputs)
        _cut(graph, inputs, outputs, read)
        notes = tuple(f"no output depends on the input {value.name!r}" for value in inputs if value not in read)
        sizes = (counted(len(kept), "node"), counted(len(inputs), "input"), counted(len(outputs), "output"))
        return Outcome("kept {}, with {} and {}".format(*sizes), notes)

    def intent(self, before: Graph, after: Graph) -> Intent:
        return Intent(is_cut=True)


def _named(graph: Graph, names: Sequence[str]) -> list[Value]:
    values = {value.name: value for value in graph.values()}
    for name in names:
        if name in values:
            continue
        if body := next((each for each in graph.graphs() if any(v.name == name for v in each.values())), None):
            raise UsageError(f"{name!r} is inside {body.parent}; only tensors of the main graph can be cut at")
        if node := next((node for node in graph if node.name == name), None):
            raise UsageError(f"{name!r} is a node, not a tensor", hint=f"Its output is {node.output.name!r}")
        raise no_such("tensor", name, values)
    return [values[name] for name in dict.fromkeys(names)]


def _still_needed(missing: list[Value], kept: set[Node]) -> GraphkitError:
    names = ", ".join(repr(value.name) for value in missing[:8])
    reader = next((f" ({node} reads {missing[0].name!r})" for node in missing[0].users if node in kept), "")
    return GraphkitError(
        f"the outputs also depend on {names}{reader}", hint="Add that to `inputs`, or a tensor computed from it"
    )


def _declare(graph: Graph, ends: list[Value]) -> None:
    """Inputs and outputs must state their types. No other declaration is added."""
    infer(graph)
    for value in ends:
        if not value.dtype and not (value.proto and value.proto.HasField("type")):
            raise GraphkitError(f"the type of {value.name!r} is unknown: {value.why_unknown}")
    new = {value for value in ends if value not in graph.inputs and value not in graph.outputs}
    others = [(value, value.proto) for node in graph.walk() for value in node.outputs if value not in new]
    declare_shapes(graph)
    for value, proto in others:
        value.proto = proto
    for value in new:
        if value.tensor is not None and value.producer is None:
            value.proto = helper.make_tensor_value_info(value.name, value.dtype, value.tensor.shape)
        elif value.proto is None or not value.proto.HasField("type"):
            kind = helper.make_tensor_type_proto(value.dtype, None)
            kind = kind if value.items is None else helper.make_sequence_type_proto(kind)
            kind = helper.make_optional_type_proto(kind) if value.is_optional else kind
            value.proto = ValueInfoProto(name=value.name, type=kind)


def _cut(graph: Graph, inputs: list[Value], outputs: list[Value], read: set[Value]) -> None:
    defaults = [value for value in graph.inputs if value.tensor is not None and value in read and value not in inputs]
    for value in inputs:
        if value in graph.initializers:
            graph.remove_initializer(value)
    graph.set_graph_inputs([*inputs, *defaults])
    graph.set_outputs(outputs)
    graph.remove_dead_code()


def _feed_new_inputs(graph: Graph, inputs: list[Value]) -> None:
    """Real inputs reach the cut by a run of the model. The old ones stay, for `verify`."""
    feeds = spec_of(graph).feeds
    if feeds is not None and (names := [value.name for value in inputs if value not in graph.required_inputs]):
        try:
            at_cut = OpenedModel(model_proto(graph), graph.model.operators).run(dict(feeds), names)
            update_spec(graph, feeds={**feeds, **at_cut})
        except CannotRun:
            update_spec(graph, feeds=None)
