"""Tells whether a node mixes samples.

At a batch of 2 or more that is plain to see. At a batch of 1 any node could be run on each sample alone, but a Softmax
or a mean along the batch axis is meant to see the whole batch, so it is refused too. Where a Reshape has left in doubt
which axis is the batch's, the node is taken to work within a sample, as it does in the original.
"""

from collections.abc import Iterable, Mapping

from graphkit.errors import Unsupported
from graphkit.ir import Node, Value
from graphkit.passes.dynamic_batch.layout import Batch, Layout, shape_of
from graphkit.passes.dynamic_batch.rules import rule_for
from graphkit.passes.dynamic_batch.rules.base import Way
from graphkit.passes.dynamic_batch.rules.indexing import Gather
from graphkit.passes.dynamic_batch.rules.views import UnitAxes, View

WRONG_AXIS = "If an input has its batch on another axis, or has none, say so in `axes`"


class Mixing(Unsupported):
    """One sample's result depends on the others."""


def mixing(action: str, remedy: str = "") -> Mixing:
    return Mixing(f"it {action}, which mixes samples", hint=remedy or WRONG_AXIS)


class BatchAxes:
    """The tensors whose batch is, beyond doubt, on the axis that the model's author meant."""

    def __init__(self, batch: Batch, inputs: Iterable[Value], layouts: Mapping[Value, Layout]) -> None:
        self.batch, self.layouts, self._certain = batch, layouts, set(inputs)

    def __contains__(self, value: Value) -> bool:
        return value in self._certain or (self.batch.baked > 1 and value in self.layouts)

    def check(self, node: Node) -> None:
        """Refuse a node that works along the batch axis."""
        rule = rule_for(node)
        layouts = {index: self.layouts[value] for index, value in enumerate(node.inputs) if value in self}
        if not rule.mixes or not layouts:
            return
        own = {index: rule.ways(node, index, layout, self.batch) for index, layout in layouts.items()}
        lanes = {place for lane in rule.lanes(node) for place in lane.inputs.items()}
        crosses = any(not ways and (index, layouts[index].axis) not in lanes for index, ways in own.items())
        if isinstance(rule, Gather) and self.batch.baked == 1 and layouts.get(0) == Layout(rule.indexed(node)[0]):
            crosses = node.inputs[1].size != 1 or not node.inputs[1].rank  # Only `x[arange(1)]` keeps the axis.
        if crosses:
            raise mixing(f"{rule.mixes} across the batch", rule.remedy)
        if rule.multiplies and len(own) > 1 and all(len(ways) == 1 for ways in own.values()):
            first, *others = (ways[0] for ways in own.values())
            if any(not first.inputs.keys() & other.inputs.keys() for other in others):
                raise mixing("pairs each sample with every other")

    def is_evident(self, node: Node, way: Way) -> bool:
        """Whether a view leaves no doubt: it names its axes, keeps the batch's, or has no other axis of size 1."""
        source, rule, (before, after) = node.inputs[0], rule_for(node), (way.inputs.get(0), way.outputs[0])
        if not isinstance(rule, View) or before is None or after.is_added or node.output.shape[after.axis] != 1:
            return False
        units = node.output.shape.count(1)
        if source not in self:  # A batch that was merged with tokens or heads comes back to the front.
            return node.op == "Reshape" and after == Layout(0) and units == 1 and source.rank > 1
        if isinstance(rule, UnitAxes):
            return before.axis in rule.kept(node)
        return units == 1 or (before == after and units <= source.shape.count(1))

    def follow(self, node: Node, way: Way) -> None:
        if isinstance(rule_for(node), View):
            is_certain = self.is_evident(node, way)
        else:
            pairs = ((node.inputs[index], layout) for index, layout in way.inputs.items())
            is_certain = any(value in self and self.layouts[value] == layout for value, layout in pairs)
        for value, layout in zip(node.outputs, way.outputs, strict=True) if is_certain else ():
            if value and not layout.is_added and self.batch.is_alone(shape_of(value), layout):
                self._certain.add(value)
