"""Follows the batch from the inputs through every node, and rewrites each on the way."""

from collections.abc import Mapping

import numpy as np

from graphkit.errors import GraphkitError, Unknown, Unsupported
from graphkit.ir import Graph, Node, Tensor, Value, dtypes
from graphkit.ops import elements
from graphkit.passes.dynamic_batch.control import rewrite_control_flow
from graphkit.passes.dynamic_batch.editor import Editor
from graphkit.passes.dynamic_batch.layout import Batch, Layout
from graphkit.passes.dynamic_batch.mixing import WRONG_AXIS, BatchAxes, mixing
from graphkit.passes.dynamic_batch.offsets import Offsets
from graphkit.passes.dynamic_batch.planning import Planner, batched_inputs, batched_values, noise_of
from graphkit.passes.dynamic_batch.repeats import first_sample, is_repeated
from graphkit.passes.dynamic_batch.rules import NO_RULE, rule_for
from graphkit.passes.dynamic_batch.rules.base import Way
from graphkit.passes.dynamic_batch.rules.indexing import Indexing
from graphkit.passes.dynamic_batch.rules.views import View
from graphkit.symbolic import Expr


class NoWay(Unsupported):
    """No rule lets the batch through a node as it stands, though one may through its decomposition."""


class Refusal(GraphkitError):
    node: Node
    reason: Unknown | Unsupported


class Tracer:
    def __init__(self, graph: Graph, batch: Batch, inputs: Mapping[Value, int]) -> None:
        self.batch, self.edit = batch, Editor(graph, batch)
        self.layouts = self.edit.layouts
        self.layouts.update({value: Layout(axis) for value, axis in inputs.items()})
        self.edit.offer_sizes(graph.inputs)
        self.noise = noise_of(graph, batch)
        self.batched = batched_values(graph, [*inputs, *self.noise])
        self.planner = Planner(batch, self.batched, self.layouts)
        self.offsets, self.certain = Offsets(self.edit), BatchAxes(batch, inputs, self.layouts)

    def trace(self, graph: Graph) -> None:
        for node in graph.nodes:
            self.edit.go_to(graph, node, node)
            try:
                self._visit(node)
            except (Unknown, Unsupported) as reason:
                refusal = Refusal(f"{node} cannot take another batch: {reason.problem}", hint=reason.hint)
                refusal.node, refusal.reason = node, reason
                raise refusal from None
            if graph.parent is None:
                self.edit.offer_sizes(node.outputs)
        self.offsets.check_whole(list(graph.outputs))

    def fitted(self, value: Value, layout: Layout, *, may_stretch: bool = False) -> Value:
        """A batched or shared tensor in this layout. With `may_stretch`, one shared sample is left to broadcast."""
        if value in self.layouts:
            return self.edit.moved(value, layout)
        if value.items is not None:
            if value.items.length != 0:
                raise Unsupported(f"the sequence {value.name!r} would hold both batched and shared tensors")
            return value
        if not is_repeated(value, layout, self.batch):
            problem = f"it treats each of the {self.batch.baked} samples differently, by {value.name!r}"
            raise Unsupported(problem, hint=WRONG_AXIS)
        return self._spread(value, layout, may_stretch=may_stretch)

    def _spread(self, value: Value, layout: Layout, *, may_stretch: bool) -> Value:
        sample = first_sample(value, layout, self.edit)
        if may_stretch and self.batch.is_alone(value.shape, layout):
            return sample
        return self.edit.repeated(sample, value, layout)

    def _visit(self, node: Node) -> None:
        if node.bodies:
            if any(value in self.batched for value in (*node.reads(), *node.outputs)):
                self.offsets.check_whole(node.inputs)
                rewrite_control_flow(node, self)
        elif batched_inputs(node, self.batched):
            self._apply(node, self._choose(node))
        elif not self.noise.isdisjoint(node.outputs):
            self._draw_for_each(node)
        elif node.input(0) in self.batched and node.op != "SequenceLength":
            self._keep_sizes(node)

    def _draw_for_each(self, node: Node) -> None:
        """Separate runs would each draw their own random numbers, so each sample does."""
        self.layouts.update(dict.fromkeys(filter(None, node.outputs), Layout(0)))
        if node.inputs:
            self.edit.set_input(node, 0, self.fitted(node.inputs[0], Layout(0)))
            return
        shape, one = self.edit.shape(node.output), self.edit.sizes.constant(np.zeros((), np.float32))
        template = self.edit.add("Expand", [one, self.edit.sizes.vector(shape)], shape)
        attrs = {"dtype": dtypes.FLOAT} | node.attrs | {"shape": None}
        self.edit.replace(node, f"{node.op}Like", [template], **attrs)

    def _keep_sizes(self, node: Node) -> None:
        """Shape and Size go on giving the original's sizes, so that all arithmetic on them stays as it was."""
        if node.op not in ("Shape", "Size"):
            raise NoWay("graphkit has no batching rule for it")
        sizes, output = elements(node.output), node.output
        if any(isinstance(size, Expr) for size in sizes):
            self.edit.replace(node, "Identity" if output.rank else "Squeeze", [self.edit.sizes.vector(sizes)])
        else:
            data = np.array(sizes, np.int64).reshape(output.shape)
            self.edit.replace(node, "Constant", [], value=Tensor.from_array(data))

    def _choose(self, node: Node) -> Way:
        rule = rule_for(node)
        if rule is NO_RULE:
            raise self._without_rule(node)
        self.certain.check(node)
        ways = self.planner.candidates(node)
        if not ways:
            raise self._obstacle(node)
        if node.inputs[0] in self.certain and self.certain.is_evident(node, ways[0]):
            return ways[0]
        if self.batch.baked > 1 and isinstance(rule, Indexing):
            ways = [way for way in ways if self.offsets.fit(node, rule, way)]
            if not ways:
                raise mixing("indexes across the batch")
        return self.planner.best(node, ways)

    def _without_rule(self, node: Node) -> Unsupported:
        sizes = (size for value in node.outputs for size in value.dims or () if isinstance(size, Expr))
        if any(symbol.node is node for size in sizes for symbol in size.symbols):
            hint = "Cut the model in front of it with `graphkit extract`"
            return Unsupported("the size of its result depends on the data, so samples cannot be stacked", hint=hint)
        return NoWay("graphkit has no batching rule for it")

    def _obstacle(self, node: Node) -> Unsupported:
        rule, indices = rule_for(node), batched_inputs(node, self.batched)
        if isinstance(rule, View) and indices == [0]:
            return mixing("spreads the batch over several axes")
        if rule.mixes and not rule.lanes(node) and not rule.stackable(node):
            return mixing(f"{rule.mixes} across the batch", rule.remedy)
        for index in indices:
            value = node.inputs[index]
            if not rule.ways(node, index, self.layouts[value], self.batch):
                return NoWay(f"it cannot keep the samples in {value.name!r} apart", hint=WRONG_AXIS)
        if self.batch.baked == 1:
            return NoWay("its inputs cannot all differ from one sample to the next", hint=WRONG_AXIS)
        return mixing("combines one sample with another")

    def _apply(self, node: Node, way: Way) -> None:
        rule, edit = rule_for(node), self.edit
        self.certain.follow(node, way)
        shifts = isinstance(rule, Indexing) and rule.shifts(node, way)
        if shifts:
            self.offsets.check_whole(node.inputs[::2])
        taken = self.offsets.take_out(node, way) if self.batch.baked > 1 and not shifts else []
        for index, layout in way.inputs.items():
            value = node.inputs[index]
            if index in taken or (shifts and index == 1 and value not in self.layouts):
                fitted = self._spread(value, layout, may_stretch=shifts or rule.broadcasts)
            else:
                fitted = self.fitted(value, layout, may_stretch=rule.broadcasts)
            edit.set_input(node, index, fitted)
        self.layouts.update({value: layout for value, layout in zip(node.outputs, way.outputs, strict=True) if value})
        rule.rewrite(node, way, edit)
