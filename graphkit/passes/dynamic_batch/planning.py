"""Chooses the way in which each node takes the batch. Every way is correct, so the choice only decides the cost."""

from collections.abc import Container, Iterable, Mapping

from graphkit.errors import Unknown
from graphkit.ir import Graph, Node, Value
from graphkit.ops import traits
from graphkit.passes.dynamic_batch.layout import Batch, Layout, shape_of
from graphkit.passes.dynamic_batch.rules import rule_for
from graphkit.passes.dynamic_batch.rules.base import Way

_HORIZON = 24  # how many nodes ahead a layout is tried
_RESHAPE, _REPEAT, _TRANSPOSE = 2, 3, 8  # relative costs of preparing an input


def batched_inputs(node: Node, batched: Container[Value]) -> list[int]:
    """The inputs through which samples reach a node's results. Sizes and types are the same for all samples."""
    if not traits(node).reads_elements or node.op == "SequenceLength":
        return []
    inputs = node.inputs[:1] if node.op == "CastLike" else node.inputs
    return [index for index, value in enumerate(inputs) if value in batched]


def noise_of(graph: Graph, batch: Batch) -> set[Value]:
    """The random tensors that were drawn with the batch on their first axis."""
    nodes = (node for node in graph.walk() if traits(node).takes_seed and traits(node).is_random(node))
    return {value for node in nodes for value in node.outputs if value and (value.dims or ())[:1] == (batch.baked,)}


def batched_values(graph: Graph, inputs: Iterable[Value]) -> set[Value]:
    """Every tensor that depends on the samples in these inputs."""
    batched, known = set(inputs), -1
    while known != len(batched):
        known = len(batched)
        _spread(graph, batched)
        if not any(node.bodies for node in graph):
            break
    return batched


def _spread(graph: Graph, batched: set[Value]) -> None:
    for node in graph:
        if not node.bodies and batched_inputs(node, batched):
            batched.update(filter(None, node.outputs))
        for body in node.bodies.values():
            links = _links(node, body)
            batched.update(target for source, target in links if source in batched)
            _spread(body, batched)
            batched.update(target for source, target in links if source in batched and target)


def _links(node: Node, body: Graph) -> list[tuple[Value, Value]]:
    """Each tensor that is handed into a body, out of it or on to its next trip, with the one that receives it."""
    links = [*zip(node.inputs[::-1], body.inputs[::-1], strict=False)]
    links += zip(body.outputs[::-1], node.outputs[::-1], strict=False)
    if node.op == "Loop":
        links += [*zip(body.outputs, body.inputs[1:], strict=False), *zip(body.inputs[2:], node.outputs, strict=False)]
    elif node.op == "Scan":
        states = body.inputs[: -node.attrs["num_scan_inputs"]]
        links += [*zip(body.outputs, states, strict=False), *zip(states, node.outputs, strict=False)]
    return links


class Planner:
    def __init__(self, batch: Batch, batched: set[Value], layouts: Mapping[Value, Layout]) -> None:
        self.batch, self.batched, self.layouts = batch, batched, layouts
        self._reaches: dict[tuple[Value, Layout, int], int] = {}
        self._ways: dict[tuple[Node, int, Layout], list[Way]] = {}

    def ways(self, node: Node, index: int, layout: Layout) -> list[Way]:
        """The ways that leave one input as it is, and have a place for the other batched ones."""
        key = node, index, layout
        if key not in self._ways:
            self._ways[key] = self._complete(node, rule_for(node).ways(node, index, layout, self.batch))
        return self._ways[key]

    def candidates(self, node: Node) -> list[Way]:
        indices = batched_inputs(node, self.batched)
        ways = [way for index in indices for way in self.ways(node, index, self.layouts[node.inputs[index]])]
        if self.batch.baked > 1:  # Samples have real places, so moving them would pair up the wrong ones.
            return [way for way in ways if all(way.inputs[i] == self.layouts[node.inputs[i]] for i in indices)]
        if ways and not self._cost(node, ways[0]):
            return ways
        return ways + self._complete(node, rule_for(node).other_ways(node, self.batch))

    def best(self, node: Node, ways: list[Way]) -> Way:
        """The cheapest way, and of several the one whose results later nodes can take as they are for longest."""
        costs = [self._cost(node, way) for way in ways]
        first, *others = [way for way, cost in zip(ways, costs, strict=True) if cost == min(costs)]
        if all(way == first for way in others):
            return first
        return max([first, *others], key=lambda way: self._reach_of(node, way, _HORIZON))

    def _complete(self, node: Node, ways: Iterable[Way]) -> list[Way]:
        indices = batched_inputs(node, self.batched)
        return [way for way in ways if all(index in way.inputs for index in indices)]

    def _cost(self, node: Node, way: Way) -> int:
        cost = 0
        for index, layout in way.inputs.items():
            value = node.inputs[index]
            old = self.layouts.get(value)
            if old is None:
                is_stretched = rule_for(node).broadcasts and self.batch.is_alone(value.shape, layout)
                cost += 0 if is_stretched else _REPEAT
            elif old != layout:
                shape = shape_of(value)
                cost += (_RESHAPE if old.blocks(shape) == layout.blocks(shape) else _TRANSPOSE) + layout.is_added
        return cost

    def _reach_of(self, node: Node, way: Way, horizon: int) -> int:
        pairs = zip(node.outputs, way.outputs, strict=True)
        return min((self._reach(value, layout, horizon) for value, layout in pairs if value), default=horizon)

    def _reach(self, value: Value, layout: Layout, horizon: int) -> int:
        """How many nodes follow, up to `horizon`, before one cannot take this layout."""
        key = value, layout, horizon
        if horizon and key not in self._reaches:
            reach = 0 if value.exports and (layout.is_added or layout.outer != 1) else horizon
            for node in value.users:
                for index in batched_inputs(node, {value}) if reach and not node.bodies else ():
                    try:
                        ways = self.ways(node, index, layout)
                    except Unknown:
                        continue
                    furthest = 0
                    for way in ways:
                        furthest = max(furthest, 1 + self._reach_of(node, way, horizon - 1))
                        if furthest >= reach:
                            break
                    reach = min(reach, furthest)
            self._reaches[key] = reach
        return self._reaches.get(key, 0)
