"""What a batching rule is, and the rule for operators that can be described by their independent axes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from graphkit.ir import Node, Value
from graphkit.passes.dynamic_batch.editor import Editor
from graphkit.passes.dynamic_batch.layout import STACKED, Batch, Layout, shape_of
from graphkit.passes.rules.facts import same_size


class Lane(NamedTuple):
    """An axis along which a node does the same work at each position, and reads no other position."""

    inputs: Mapping[int, int]  # the axis, by the input's index; an input that lacks it must be shared
    outputs: Sequence[int]  # the axis in each output; the last one serves for any further outputs


class Way(NamedTuple):
    """Layouts in which a node keeps samples apart. A shared tensor among these inputs is repeated to fit."""

    inputs: Mapping[int, Layout]
    outputs: Sequence[Layout]


class Rule:
    """By default an operator has no lanes, so that no batch can pass through it."""

    mixes = ""
    """What it does along an axis that is no lane, if that would combine samples: "reduces", "normalizes"."""

    remedy = ""
    """What a user can do about that, if it is not that an input has its batch on another axis."""

    multiplies = False
    """It combines each position on a lane of one input with each position on a lane of another."""

    broadcasts = False
    """An input may have size 1 on a lane, so a shared one need not be repeated."""

    def lanes(self, node: Node) -> list[Lane]:
        return []

    def stackable(self, node: Node) -> Sequence[int]:
        """The inputs that can take a new first axis together. `rewrite` then has to renumber the node's axes."""
        return ()

    def rewrite(self, node: Node, way: Way, edit: Editor) -> None:
        """Bring the node's own axes and sizes in line. Its inputs have their layouts already."""

    def ways(self, node: Node, index: int, layout: Layout, batch: Batch) -> list[Way]:
        """The ways in which input `index` can keep its layout, the best first."""
        if layout.is_added:
            return [way for way in self._stacked(node) if way.inputs.get(index) == layout]
        lanes = (lane for lane in self.lanes(node) if lane.inputs.get(index) == layout.axis)
        return [way for lane in lanes if index in (way := self._along(node, lane, layout, batch)).inputs]

    def other_ways(self, node: Node, batch: Batch) -> Iterator[Way]:
        """At a batch of 1 the samples can be moved to any lane."""
        for lane in self.lanes(node):
            yield self._along(node, lane, Layout(0), batch)
        yield from self._stacked(node)

    def sources(self, node: Node, output: int, layout: Layout, batch: Batch) -> list[tuple[Value, Layout]] | None:
        """The inputs that must repeat one sample for this output to do so, or None if that would not be enough."""
        for lane in self.lanes(node):
            if (way := self._along(node, lane, layout, batch)).outputs[output] == layout:
                return [(node.inputs[index], each) for index, each in way.inputs.items()]
        return None

    def _along(self, node: Node, lane: Lane, layout: Layout, batch: Batch) -> Way:
        axes = [lane.outputs[min(index, len(lane.outputs) - 1)] for index in range(len(node.outputs))]
        inputs = {index: axis for index, axis in lane.inputs.items() if node.input(index)}
        if self.broadcasts:
            length = next(shape_of(value)[axis] for value, axis in zip(node.outputs, axes, strict=True) if value)
            sizes = {index: shape_of(node.inputs[index])[axis] for index, axis in inputs.items()}
            inputs = {index: axis for index, axis in inputs.items() if same_size(sizes[index], length)}
            if any(index not in inputs and size != 1 for index, size in sizes.items()):
                inputs = {}  # An open size may or may not be stretched, so the batch cannot be merged with it.
        return Way({index: layout.on(axis) for index, axis in inputs.items()}, [layout.on(axis) for axis in axes])

    def _stacked(self, node: Node) -> list[Way]:
        inputs = {index: STACKED for index in self.stackable(node) if node.input(index)}
        return [Way(inputs, [STACKED] * len(node.outputs))] if inputs else []


RULES: dict[tuple[str, str], Rule] = {}
MICROSOFT = "com.microsoft"
RuleClass = TypeVar("RuleClass", bound=type[Rule])


def register(rule: Rule, *ops: str, domain: str = "") -> None:
    RULES.update({(domain, op): rule for op in ops})


def batches(*ops: str, domain: str = "") -> Callable[[RuleClass], RuleClass]:
    def decorate(rule: RuleClass) -> RuleClass:
        register(rule(), *ops, domain=domain)
        return rule

    return decorate


def is_stacked(way: Way) -> bool:
    return STACKED in way.inputs.values()


def aligned(node: Node, indices: Sequence[int], back: int) -> dict[int, int]:
    """The axis that is `back` from the end in each of these inputs, if it has one."""
    ranks = {index: node.inputs[index].rank for index in indices if node.input(index)}
    return {index: rank - back for index, rank in ranks.items() if rank >= back}


def is_constant_along(node: Node, indices: Sequence[int], back: int) -> bool:
    """Whether these inputs, such as a scale and a bias, are stretched along the axis `back` from the end."""
    return all(node.inputs[index].shape[axis] == 1 for index, axis in aligned(node, indices, back).items())
