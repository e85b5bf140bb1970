"""Reorders nodes so that fewer activations are alive at once.

before: a = Expand(x), b = Expand(x), c = ReduceSum(a), d = ReduceSum(b)
after:  a = Expand(x), c = ReduceSum(a), b = Expand(x), d = ReduceSum(b)
"""

from dataclasses import dataclass
from itertools import pairwise

from graphkit.analysis.cost.estimates import Estimator
from graphkit.analysis.cost.memory import inner_bytes, peak_bytes
from graphkit.analysis.cost.symbols import byte_counts
from graphkit.analysis.planning.ordering import Problem, Task, best_order
from graphkit.analysis.shapes.inference import Inference
from graphkit.ir import Graph, Node, Value
from graphkit.ops import traits
from graphkit.passes.base import Outcome, Pass, Run
from graphkit.runtime.observe import inference_of
from graphkit.symbolic import Dim, Expr, at_most


@dataclass
class Schedule(Pass):
    """Reorder the nodes to lower the peak of the activations. It never raises it."""

    def run(self, graph: Graph, run: Run) -> Outcome:
        costs = run.costs(graph)
        sources = {info.node for info in costs.symbols.values()}
        in_order = {node for node, cost in zip(graph.walk(), costs.nodes, strict=True) if cost.path in sources}
        scheduler = _Scheduler(inference_of(graph), Estimator(costs), in_order)
        before = scheduler.peak(graph)
        for each in reversed(list(graph.graphs())):  # A body's peak is part of the peak of the graph around it.
            if each is graph or (each in scheduler.findings.runs and each not in scheduler.findings.sums):
                scheduler.schedule(each)
        return scheduler.outcome(before, scheduler.peak(graph))


class _Scheduler:
    def __init__(self, inference: Inference, estimate: Estimator, in_order: set[Node]) -> None:
        self.findings, self.counts, self.estimate = inference.findings, byte_counts(inference), estimate
        self.in_order = in_order  # Symbols are numbered by their nodes' order, so that order must stay.
        self.is_best = True
        self.notes: dict[str, None] = {}

    def peak(self, graph: Graph) -> Dim:
        return peak_bytes(graph, self.findings, self.counts.bind)

    def schedule(self, graph: Graph) -> None:
        # A node that only prepares a weight needs no activation memory, so it simply runs before its first user.
        nodes = [node for node in graph.nodes if not all(value.from_weights for value in node.outputs)]
        if len(nodes) < 2:
            return
        order, is_best = best_order(self._problem(graph, nodes))
        self.is_best = self.is_best and is_best
        if order == sorted(order):
            return
        old, before = graph.nodes, self.peak(graph)
        new = _with_weights(graph, [nodes[index] for index in order])
        after = peak_bytes(graph, self.findings, self.counts.bind, order=new)
        if not at_most(after, before):
            self.is_best = False
            if self.estimate(after) < self.estimate(before):
                self.notes["a better order for typical sizes may be worse for others; give sizes to get it"] = None
        elif after != before and tuple(new) != old:
            graph.reorder(new)

    def outcome(self, before: Dim, after: Dim) -> Outcome:
        is_open = isinstance(before, Expr) or isinstance(after, Expr)
        old, new = self.estimate(before), self.estimate(after)
        summary = f"peak activations {f'stay at {old:,}' if before == after else f'{old:,} -> {new:,}'} bytes"
        if is_open:
            summary += f" for {self.estimate.assumptions}, and are higher for no size"
        elif self.is_best and not self.notes:
            summary += ", which no order can beat"
        return Outcome(summary, tuple(self.notes))

    def _problem(self, graph: Graph, nodes: list[Node]) -> Problem:
        numbers, predecessors = {node: index for index, node in enumerate(nodes)}, graph.topology.pred
        chained = [node for node in nodes if node in self.in_order or node.bodies or traits(node).is_random(node)]
        # Random nodes keep their order too, since a runtime may draw for all of them from one generator.
        chained = [node for node in chained if not node.bodies or not self.in_order.isdisjoint(_within(node))]
        earlier = {later: [first] for first, later in pairwise(chained)}
        tensors = {value: index for index, value in enumerate(each for each in graph.values() if not each.from_weights)}
        tasks = [
            Task(
                [numbers[source] for source in (*predecessors[node], *earlier.get(node, ())) if source in numbers],
                [tensors[value] for value in dict.fromkeys(node.reads()) if value in tensors],
                [tensors[value] for value in node.outputs if value in tensors],
                self.estimate(inner_bytes(node, self.findings, self.counts.bind)),
            )
            for node in nodes
        ]
        kept = frozenset(tensors[value] for value in graph.outputs if value in tensors)
        return Problem(tasks, list(map(self._size, tensors)), kept)

    def _size(self, value: Value) -> int:
        size = self.counts.of(value)
        if size is None:
            self.notes["tensors of unknown size were taken to be empty; `graphkit cost` says why they are unknown"] = (
                None
            )
        return self.estimate(size)


def _within(node: Node) -> list[Node]:
    return [node, *(inner for body in node.bodies.values() for inner in body.walk())]


def _with_weights(graph: Graph, nodes: list[Node]) -> list[Node]:
    """All of the graph's nodes: these in their order, and each of the others as late as it can run."""
    rank = {node: (position, 0) for position, node in enumerate(nodes)}
    successors = graph.topology.succ
    for node in reversed(graph.nodes):
        if node not in rank:
            position, depth = min((rank[user] for user in successors[node]), default=(len(nodes), 0))
            rank[node] = position, depth - 1
    return sorted(graph.nodes, key=rank.__getitem__)
