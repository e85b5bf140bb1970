"""Cuts a part out of a model, with the weights that it needs."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnx import ValueInfoProto, helper

from graphkit.analysis.inputs.spec import spec_of, update_spec
from graphkit.analysis.shapes.inference import infer
from graphkit.analysis.shapes.value_info import declare_shapes
from graphkit.errors import GraphkitError, UsageError, counted
from graphkit.ir import Graph, Node, Value
from graphkit.ir.hidden_uses import drop_training, quantization_parameters
from graphkit.ir.to_proto import model_proto
from graphkit.ops.functions import operators_within
from graphkit.passes import options
from graphkit.passes.base import Intent, Outcome, Pass, Run, option
from graphkit.passes.cutting.ends import inputs_of, nodes_of_modules, outputs_of, tensors_named
from graphkit.passes.cutting.sizes import PartSizes
from graphkit.runtime.session import CannotRun
from graphkit.runtime.verify.opened import OpenedModel


@dataclass
class Extract(Pass):
    """Keep only one module, or the part between some tensors or nodes."""

    inputs: tuple[str, ...] = option(
        (), options.names, "tensors, nodes or globs; by default the inputs that are needed"
    )
    outputs: tuple[str, ...] = option((), options.names, "tensors, nodes or globs; by default the model's outputs")
    module: tuple[str, ...] = option((), options.names, "a module to keep, in place of `inputs` and `outputs`")

    def run(self, graph: Graph, run: Run) -> Outcome:
        from graphkit.ir.topology import nodes_between

        inputs, outputs = self._ends(graph)
        is_closed = bool(self.inputs or self.module)  # Otherwise the part takes the model's inputs that it needs.
        sizes = PartSizes(graph, inputs)
        if is_closed:
            sizes.choose(nodes_between(graph, set(inputs), outputs))
        kept = nodes_between(graph, {*inputs, *sizes.rebuilt}, outputs)
        read = {*outputs, *(value for node in kept for value in node.reads())}
        missing = [value for value in graph.required_inputs if value in read and value not in inputs]
        if is_closed and missing:
            raise _still_needed(missing, kept)
        read |= sizes.sources(read)
        inputs = [value for value in inputs if value in read or value.name in self.inputs] + missing
        _declare(graph, [*inputs, *outputs])
        _feed_new_inputs(graph, inputs)
        _set_ends(graph, inputs, outputs, read)
        sizes.rebuild(read)
        _remove_the_rest(graph, read)
        notes = tuple(f"no output depends on the input {value.name!r}" for value in inputs if value not in read)
        if drop_training(graph):
            notes += ("the training graphs were left out, since they belong to the whole model",)
        ends = f"{_listed('input', inputs)} and {_listed('output', outputs)}"
        return Outcome(f"kept {counted(len(graph.nodes), 'node')}, with {ends}", notes)

    def intent(self, before: Graph, after: Graph) -> Intent:
        return Intent(is_cut=True)

    def _ends(self, graph: Graph) -> tuple[list[Value], list[Value]]:
        if bool(self.module) == bool(self.inputs or self.outputs):
            raise UsageError("give either `module`, or `inputs`, `outputs` or both (--module, or --from and --to)")
        infer(graph)
        if self.module:
            nodes = nodes_of_modules(graph, self.module)
            return _without_sizes(graph, inputs_of(nodes)), outputs_of(nodes)
        outputs = tensors_named(graph, self.outputs, outputs_of) or list(graph.outputs)
        return tensors_named(graph, self.inputs, lambda nodes: _without_sizes(graph, inputs_of(nodes))), outputs


def _without_sizes(graph: Graph, inputs: list[Value]) -> list[Value]:
    """Leave out the lists of sizes that follow from the shapes of the other inputs."""
    derivable = PartSizes(graph, [value for value in inputs if value.data is None]).derivable()
    return [value for value in inputs if value not in derivable]


def _listed(kind: str, values: Sequence[Value]) -> str:
    names = ", ".join(repr(value.name) for value in values[:3]) + (", ..." if len(values) > 3 else "")
    return counted(len(values), kind) + (f" ({names})" if names else "")


def _still_needed(missing: list[Value], kept: set[Node]) -> GraphkitError:
    names = ", ".join(repr(value.name) for value in missing[:8])
    reader = next((f" ({node} reads {missing[0].name!r})" for node in missing[0].users if node in kept), "")
    return GraphkitError(
        f"the outputs also depend on {names}{reader}",
        hint="Add that to `inputs` (--from), or a tensor computed from it",
    )


def _declare(graph: Graph, ends: list[Value]) -> None:
    """Declare the new inputs and outputs, which must state their types, and nothing else."""
    infer(graph, trusts_declarations=True)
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


def _set_ends(graph: Graph, inputs: list[Value], outputs: list[Value], read: set[Value]) -> None:
    defaults = [value for value in graph.inputs if value.tensor is not None and value in read and value not in inputs]
    for value in inputs:
        if value in graph.initializers:
            graph.remove_initializer(value)
    graph.set_graph_inputs([*inputs, *defaults])
    graph.set_outputs(outputs)


def _remove_the_rest(graph: Graph, kept: set[Value]) -> None:
    with graph.keeping(quantization_parameters(graph, {value.name for value in kept})):
        graph.remove_dead_code(keeps_named=False)
    called, functions = operators_within(graph.model, graph.walk()), graph.model.functions
    for unused in functions.keys() - called.keys():
        del functions[unused]


def _feed_new_inputs(graph: Graph, inputs: list[Value]) -> None:
    """Run the whole model on its real inputs, if it has any, to get real inputs for the part."""
    feeds = spec_of(graph).feeds
    if feeds is not None and (names := [value.name for value in inputs if value not in graph.required_inputs]):
        try:
            at_cut = OpenedModel(model_proto(graph), graph.model.operators).run(dict(feeds), names)
            update_spec(graph, feeds={**feeds, **at_cut})
        except CannotRun:
            update_spec(graph, feeds=None)
