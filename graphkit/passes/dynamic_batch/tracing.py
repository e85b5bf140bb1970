"""Follows the batch from the inputs through every node, and rewrites each on the way."""

from collections.abc import Mapping

import numpy as np

from graphkit.errors import GraphkitError, Unknown, Unsupported
from graphkit.ir import Graph, Node, Tensor, Value
from graphkit.ops import elements
from graphkit.passes.dynamic_batch.control import rewrite_control_flow
from graphkit.passes.dynamic_batch.editor import Editor
from graphkit.passes.dynamic_batch.layout import Batch, Layout, shape_of
from graphkit.passes.dynamic_batch.offsets import Offsets, are_same, first_sample
from graphkit.passes.dynamic_batch.planning import Planner, batched_inputs, batched_values
from graphkit.passes.dynamic_batch.repeats import one_sample
from graphkit.passes.dynamic_batch.rules import NO_RULE, rule_for
from graphkit.passes.dynamic_batch.rules.base import Way
from graphkit.passes.dynamic_batch.rules.broadcasting import Einsum, MatMul
from graphkit.passes.dynamic_batch.rules.indexing import Gather, Indexing
from graphkit.passes.dynamic_batch.rules.views import View
from graphkit.symbolic import Expr

_WRONG_AXIS = "If an input has its batch on another axis, or has none, say so in `axes`"


class Refusal(GraphkitError):
    """A node stands in the way of the batch."""

    node: Node
    lacks_rule = False


class Tracer:
    def __init__(self, graph: Graph, batch: Batch, inputs: Mapping[Value, int]) -> None:
        self.batch, self.edit = batch, Editor(graph, batch)
        self.layouts = self.edit.layouts
        self.layouts.update({value: Layout(axis) for value, axis in inputs.items()})
        for value in graph.inputs:
            if value.dims is not None:
                self.edit.sizes.read_from(value, self.edit.shape(value))
        self.batched = batched_values(graph, inputs)
        self.planner, self.offsets = Planner(batch, self.batched, self.layouts), Offsets(self.edit)
        # At a batch of 1, only these tensors' batch axis is known to be the one that the model's author meant.
        self.certain = set(inputs)

    def trace(self, graph: Graph) -> None:
        for node in graph.nodes:
            self.edit.go_to(graph, node, node)
            try:
                self._visit(node)
            except (Unknown, Unsupported) as reason:
                refusal = Refusal(f"{node} cannot take another batch: {reason.problem}", hint=reason.hint)
                refusal.node, refusal.lacks_rule = node, rule_for(node) is NO_RULE
                raise refusal from None
        for value in graph.outputs:
            if value in self.offsets.steps:
                raise GraphkitError(f"the result of {value.producer} depends on a sample's place in the batch")

    def fitted(self, value: Value, layout: Layout, *, may_stretch: bool = False) -> Value:
        """A batched or shared tensor in this layout. With `may_stretch`, one shared sample is left to broadcast."""
        if value in self.layouts:
            return self.edit.moved(value, layout)
        if value.items is not None:
            if value.items.length != 0:
                raise Unsupported(f"the sequence {value.name!r} would hold both batched and shared tensors")
            return value
        sample = one_sample(value, layout, self.edit)
        if may_stretch and self.batch.is_alone(value.shape, layout):
            return sample
        return self.edit.repeated(sample, value, layout)

    def _visit(self, node: Node) -> None:
        if node.bodies:
            if any(value in self.batched for value in node.reads()):
                if any(value in self.offsets.steps for value in node.inputs):
                    raise Unsupported("one of its inputs depends on a sample's place in the batch")
                rewrite_control_flow(node, self)
        elif batched_inputs(node, self.batched):
            self._apply(node, self._choose(node))
        elif node.op != "CastLike" and node.op != "SequenceLength" and node.input(0) in self.batched:
            self._keep_sizes(node)

    def _keep_sizes(self, node: Node) -> None:
        """Shape and Size go on giving the original's sizes, so that all arithmetic on them stays as it was."""
        if node.op not in ("Shape", "Size"):
            raise Unsupported("graphkit has no batching rule for it")
        sizes, output = elements(node.output), node.output
        if any(isinstance(size, Expr) for size in sizes):
            self.edit.replace(node, "Identity" if output.rank else "Squeeze", [self.edit.sizes.vector(sizes)])
        else:
            self.edit.replace(
                node, "Constant", [], value=Tensor.from_array(np.array(sizes, np.int64).reshape(output.shape))
            )

    def _choose(self, node: Node) -> Way:
        rule, indices = rule_for(node), batched_inputs(node, self.batched)
        if rule is NO_RULE:
            raise Unsupported("graphkit has no batching rule for it")
        if any(node.inputs[index] not in self.layouts for index in indices):
            raise Unsupported("it reads a tensor through which the batch was not traced")
        ways = self.planner.candidates(node)
        certain = [index for index in indices if node.inputs[index] in self.certain]
        if rule.mixes and (not ways or self._crosses(node, certain)):
            if ways or self._crosses(node, indices):
                raise Unsupported(f"it {rule.mixes} across the batch, which mixes samples", hint=_WRONG_AXIS)
        if not ways:
            raise Unsupported(self._obstacle(node, indices), hint=_WRONG_AXIS)
        if isinstance(rule, View) and certain and self._keeps_certainty(node, ways[0]):
            return ways[0]
        if self.batch.baked > 1 and isinstance(rule, Indexing):
            ways = [way for way in ways if self._has_own_positions(node, rule, way)]
            if not ways:
                raise Unsupported("it indexes across the batch, which mixes samples", hint=_WRONG_AXIS)
        return self.planner.best(node, ways)

    def _crosses(self, node: Node, indices: list[int]) -> bool:
        """Whether a node works along the batch axis of one of these inputs, or pairs each sample with every other."""
        rule, layouts = rule_for(node), {index: self.layouts[node.inputs[index]] for index in indices}
        if isinstance(rule, Gather) and 0 in layouts and rule.is_indexed(node, layouts[0]):
            return node.inputs[1].size != self.batch.baked or not node.inputs[1].rank
        own = [rule.ways(node, index, layout, self.batch) for index, layout in layouts.items()]
        if isinstance(rule, MatMul | Einsum) and all(own):
            return (
                not any(layouts.items() <= way.inputs.items() for ways in own for way in ways)
                and len(own) > 1
                and all(len(way.inputs) == 1 for ways in own for way in ways)
            )
        lanes = rule.lanes(node)
        return any(
            not ways and not any(lane.inputs.get(index) == layout.axis for lane in lanes)
            for (index, layout), ways in zip(layouts.items(), own, strict=True)
        )

    def _obstacle(self, node: Node, indices: list[int]) -> str:
        if isinstance(rule_for(node), View) and indices == [0]:
            return "it spreads the batch over several axes, which mixes samples"
        for index in indices:
            value = node.inputs[index]
            if not rule_for(node).ways(node, index, self.layouts[value], self.batch):
                return f"it cannot keep the samples in {value.name!r} apart"
        return "it combines one sample with another"

    def _keeps_certainty(self, node: Node, way: Way) -> bool:
        """A view leaves no doubt if the batch stays on its axis, or if the result has no other axis of size 1."""
        before, after, layout = node.inputs[0].shape, node.output.shape, way.outputs[0]
        if layout.is_added or not self.batch.is_alone(after, layout):
            return False
        is_told = node.op in ("Squeeze", "Unsqueeze") and len(self.planner.ways(node, 0, way.inputs[0])) == 1
        return is_told or after.count(1) == 1 or (layout == way.inputs[0] and after.count(1) <= before.count(1))

    def _has_own_positions(self, node: Node, rule: Indexing, way: Way) -> bool:
        """Whether each sample's indices point into that sample's part of the data."""
        indices = node.inputs[1]
        if not rule.is_indexed(node, way.inputs.get(0)):
            return indices not in self.offsets.steps
        if node.inputs[0] not in self.layouts and node.op != "ScatterND":
            return False
        wanted = rule.steps(node, way, self.batch)
        if indices in self.layouts:
            return are_same(self.offsets.steps.get(indices, (0,)), wanted)
        first = first_sample(indices, way.inputs[1], self.batch.baked)
        if first is None or not are_same(first[1], wanted):
            return False
        column = next(index for index, step in enumerate(wanted) if step)
        positions = first[0].reshape(-1, len(wanted))[:, column]
        return bool(positions.min() >= 0 and positions.max() < int(wanted[column]))

    def _apply(self, node: Node, way: Way) -> None:
        rule, edit = rule_for(node), self.edit
        shifts = isinstance(rule, Indexing) and rule.is_indexed(node, way.inputs.get(0))
        is_certain = any(
            node.inputs[index] in self.certain and self.layouts[node.inputs[index]] == layout
            for index, layout in way.inputs.items()
        )
        if self.batch.baked > 1 and (not shifts or any(v in self.offsets.steps for v in node.inputs[::2])):
            self.offsets.take_out(node, dict(way.inputs))
        for index, layout in way.inputs.items():
            value = node.inputs[index]
            if shifts and index == 1 and value not in self.layouts:
                first = first_sample(value, layout, self.batch.baked) if self.batch.baked > 1 else None
                edit.set_input(
                    node, 1, value if first is None else node.graph.root.add_initializer(value.name, first[0])
                )
            else:
                edit.set_input(node, index, self.fitted(value, layout, may_stretch=rule.broadcasts))
        for value, layout in zip(node.outputs, way.outputs, strict=True):
            if value:
                self.layouts[value] = layout
        if isinstance(rule, View):
            is_front = way.outputs[0] == Layout(0) and node.op == "Reshape" and node.output.shape.count(1) == 1
            is_certain = (is_certain or is_front) and self._keeps_certainty(node, way)
        if is_certain:
            self.certain.update(
                value for value in node.outputs if value and self.batch.is_alone(shape_of(value), self.layouts[value])
            )
        if shifts and isinstance(rule, Indexing):
            rule.shift(node, way, edit)
        rule.rewrite(node, way, edit)
