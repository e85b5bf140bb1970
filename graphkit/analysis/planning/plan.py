"""A memory plan: every activation has its place in one arena, as an embedded runtime would lay it out."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from graphkit.analysis.cost.memory import ByteCounts
from graphkit.analysis.cost.result import Costs
from graphkit.analysis.cost.settings import operator_of
from graphkit.analysis.cost.symbols import byte_counts
from graphkit.analysis.planning.buffers import Buffer, find_buffers
from graphkit.analysis.planning.offsets import alive_by_node, assign_offsets
from graphkit.analysis.planning.quantized import integer_groups
from graphkit.analysis.shapes.inference import Inference
from graphkit.errors import GraphkitError, OpenSizes, UsageError
from graphkit.ir import Graph, Node, Value, dtypes
from graphkit.pause import collector_paused
from graphkit.symbolic import symbols_of

ALIGNMENT = 16  # bytes, as TensorFlow Lite Micro aligns its arena


class Peak(NamedTuple):
    """The node at which `peak_activation_bytes` is reached, and what is alive while it runs."""

    position: int  # among the main graph's nodes
    tensors: dict[str, int]  # bytes by name, largest first
    inner_bytes: int  # within the node's bodies


@dataclass(frozen=True)
class MemoryPlan:
    arena_bytes: int
    lower_bound_bytes: int  # the most buffer bytes that are alive at once
    fullest: int  # the position of the node at which they are
    alignment: int
    buffers: list[Buffer]
    peak: Peak
    integer_groups: int  # how many QDQ groups are planned as one integer operator
    is_observed: bool  # Whether some sizes are those of one run on real inputs.


@collector_paused()
def with_memory_plan(costs: Costs, inference: Inference, alignment: int = ALIGNMENT) -> Costs:
    """The costs with a plan for the graph that they were measured on, and with the total `arena_bytes`."""
    if type(alignment) is not int or alignment < 1 or alignment & (alignment - 1):
        raise UsageError(f"the alignment must be a power of two, not {alignment!r}")
    planner = _Planner(inference, byte_counts(inference), alignment)
    buffers, arena = planner.plan(inference.graph)
    alive = alive_by_node(buffers, [buffer.bytes for buffer in buffers])
    is_observed = inference.observed is not None and bool(inference.observed.shapes)
    plan = MemoryPlan(
        arena, max(alive), alive.index(max(alive)), alignment, buffers, planner.peak(costs), planner.groups, is_observed
    )
    return replace(costs.with_metrics(totals={"arena_bytes": arena}), memory_plan=plan)


def with_plan_if_possible(costs: Costs, inference: Inference) -> Costs:
    """Open or unknown sizes leave the plan out, and are no error."""
    try:
        return with_memory_plan(costs, inference)
    except GraphkitError:
        return costs


class _Planner:
    def __init__(self, inference: Inference, counts: ByteCounts, alignment: int) -> None:
        self.graph, self.findings, self.counts, self.alignment = inference.graph, inference.findings, counts, alignment
        self.groups = 0

    def plan(self, graph: Graph, is_function: bool = False) -> tuple[list[Buffer], int]:
        groups = integer_groups(graph)
        self.groups += len(groups)
        buffers = find_buffers(
            graph,
            groups,
            partial(operator_of, findings=self.findings),
            self.size_of,
            self.scratch_of,
            borrowed={*graph.inputs, *graph.outputs} if is_function else (),
        )
        return buffers, assign_offsets(buffers, self.alignment)

    def size_of(self, value: Value) -> int:
        size = self.counts.of(value)
        if type(size) is int and value.dtype != dtypes.STRING:
            return size
        if size is None or value.dtype == dtypes.STRING:
            reason = "strings have no fixed size" if size is not None else value.why_unknown or "its size is unknown"
            raise GraphkitError(f"the tensor {value.name!r} cannot be given a place in a memory plan: {reason}")
        sizes = (self.counts.of(each) for graph in self.graph.graphs() for each in graph.values())
        names = tuple(symbol.name for symbol in symbols_of([size, *sizes]))
        shown = ", ".join(names[:6]) + (", ..." if len(names) > 6 else "")
        error = OpenSizes(
            f"a memory plan needs numbers, but the tensors' sizes depend on {shown}",
            hint=f"Give each, as in --dim {names[0]}=1, or give real inputs with --inputs",
        )
        error.symbols = names
        raise error

    def scratch_of(self, node: Node) -> int:
        """The arena of the node's largest body, since only one runs at a time."""
        if node in self.findings.expansions and node.graph.model.function_of(node) is not None:
            return self.plan(self.findings.expansions[node], is_function=True)[1]
        if not node.bodies:
            return 0
        if any(body in self.findings.sums or body not in self.findings.runs for body in node.bodies.values()):
            reason = self.findings.problems.get(node) or "its tensors change their sizes from trip to trip"
            raise GraphkitError(f"{node} cannot be given a fixed place in a memory plan: {reason}")
        running = (body for body in node.bodies.values() if self.counts.bind(self.findings.runs[body]) != 0)
        return max((self.plan(body)[1] for body in running), default=0)

    def peak(self, costs: Costs) -> Peak:
        """Liveness as `peak_activation_bytes` defines it: nothing is shared, and float tensors all exist."""
        graph, live = self.graph, [node.live_bytes for node in costs.nodes if not node.parent]
        position = max(range(len(live)), key=lambda index: live[index] or 0, default=0)
        born = [*graph.inputs, *(value for node in graph.nodes[: position + 1] for value in node.outputs)]
        needed = {*graph.outputs, *(value for node in graph.nodes[position:] for value in node.reads())}
        needed.update(graph.nodes[position].outputs if live else (), () if position else graph.inputs)
        sizes = {v.name: self.size_of(v) for v in born if v in needed and v.name and not v.from_weights}
        inner = int(costs.totals["peak_activation_bytes"]) - sum(sizes.values())
        return Peak(position, dict(sorted(sizes.items(), key=lambda entry: -entry[1])), inner)
