"""Costs: the result of an analysis, as plain data that refers to no graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, cast

from graphkit.analysis.cost.metrics import METRICS, Metric, Use, find_metric, metrics_for
from graphkit.errors import UsageError, no_such
from graphkit.ir import ModuleTable
from graphkit.ops import Cost
from graphkit.ops.kernel import Kernel
from graphkit.symbolic import Dim, Expr, Symbol, symbols_of, total
from graphkit.symbolic.conditions import Condition

if TYPE_CHECKING:
    from graphkit.analysis.cost.timing import Timing
    from graphkit.analysis.planning.plan import MemoryPlan
    from graphkit.analysis.training.step import Training

FORMAT = 1  # of the JSON report and of the metadata in a written model

Quantity = Dim | None  # an int, a formula, or None if it is unknown
Amount = Dim | float  # the value of any metric; a float is a time in seconds
Status = Literal["exact", "symbolic", "incomplete"]


def sum_known(amounts: Iterable[Amount | None]) -> Amount:
    """The sum of the amounts that are known."""
    return total(cast(Dim, amount or 0) for amount in amounts)


def one_of(amount: Amount, times: int) -> Amount:
    """One of the equal parts of a sum. For measured time it is their mean."""
    return amount if times == 1 else amount / times if isinstance(amount, float) else amount // times


def difference(a: Amount, b: Amount) -> Amount:
    """`b - a`. The values of one metric never mix formulas with floats."""
    return cast(Dim, b) - cast(Dim, a)


@dataclass(slots=True)
class NodeCost:
    """One node's share of the totals. Inside an If or Loop, that covers all the times that it runs."""

    name: str
    path: str  # unique in the model
    op: str
    domain: str
    module: str
    scopes: tuple[str, ...]  # every module that it counts in, outermost first, without ""
    inputs: tuple[str, ...]  # keys of Costs.tensors; those that its bodies capture are left out
    outputs: tuple[str, ...]
    macs: Quantity
    flops: Quantity
    params: int
    output_bytes: Quantity
    traffic_bytes: Dim
    live_bytes: Quantity  # of activations while it runs; None inside a body
    uncounted: str  # why it is not counted; empty if it is
    parent: str  # the path of the If, Loop or Scan that it is in; empty in the main graph
    body: str  # which of that node's bodies it is in
    runs: Quantity  # how often it runs
    cost: Cost | None  # of one run, as its rule gave it; None for a function call or a sum over trips
    rule: str  # that rule in words
    kernel: Kernel | None = None  # of a convolution
    optional: dict[str, Amount | None] | None = None  # the values that Costs.with_metrics attached

    @property
    def lacks_macs(self) -> bool:
        """Whether it may have more MACs than are counted. An uncounted Resize or Slice cannot."""
        return bool(self.uncounted) and (self.macs is None or (self.cost is None and self.macs != 0))

    def amount(self, metric: str) -> Amount | None:
        """Its value of an additive metric, or None if that is unknown."""
        if self.optional and metric in self.optional:
            return self.optional[metric]
        if metric == "traffic_bytes" and self.traffic_bytes == 0 and (self.uncounted or self.output_bytes is None):
            return None  # unknown traffic is stored as 0, which is what it adds to the total
        return getattr(self, metric)


class TensorInfo(NamedTuple):
    dtype: str | None
    shape: tuple[Quantity, ...] | None
    kind: Literal["input", "weight", "activation"]  # a weight is stored, or computed from stored tensors
    why_unknown: str


class SymbolInfo(NamedTuple):
    origin: Literal["input", "data"]
    node: str | None = None  # the path of the node that it comes from
    min: Quantity = None
    max: Quantity = None


class Group(NamedTuple):
    """The sums of the known costs of some nodes."""

    count: int  # type: ignore[assignment]
    macs: Dim
    flops: Dim
    params: int
    output_bytes: Dim
    traffic_bytes: Dim
    uncounted: int  # how many of the nodes are uncounted
    optional: Mapping[str, Amount] = {}
    partial: frozenset[str] = frozenset()  # the optional metrics that are unknown for some of the nodes
    has_all_macs: bool = False  # True if the uncounted nodes are known to add no MACs

    @staticmethod
    def of(nodes: Sequence[NodeCost]) -> Group:
        if len(nodes) == 1 and not nodes[0].optional:  # a table by node has a group for each, so this must be quick
            node = nodes[0]
            counts = (node.macs or 0, node.flops or 0, node.params, node.output_bytes or 0, node.traffic_bytes)
            return Group(1, *counts, 1 if node.uncounted else 0, has_all_macs=not node.lacks_macs)
        names = (nodes[0].optional if nodes else None) or ()
        columns = {name: [node.amount(name) for node in nodes] for name in names}
        return Group(
            len(nodes),
            total(node.macs or 0 for node in nodes),
            total(node.flops or 0 for node in nodes),
            sum(node.params for node in nodes),
            total(node.output_bytes or 0 for node in nodes),
            total(node.traffic_bytes for node in nodes),
            sum(bool(node.uncounted) for node in nodes),
            {name: sum_known(column) for name, column in columns.items()},
            frozenset(name for name, column in columns.items() if None in column),
            not any(node.lacks_macs for node in nodes if node.uncounted),
        )

    def amount(self, metric: str) -> Amount:
        return getattr(self, metric) if metric in self._fields else self.optional.get(metric, 0)

    def is_lower_bound(self, metric: str) -> bool:
        if metric == "macs" and self.has_all_macs:
            return False
        return metric in self.partial or (self.uncounted > 0 and METRICS[metric].is_work)


@dataclass
class Costs:
    name: str  # of the model's file or class
    status: Status
    symbols: dict[str, SymbolInfo]
    totals: Mapping[str, Amount]  # by the metric's name; see is_lower_bound
    nodes: list[NodeCost]
    tensors: dict[str, TensorInfo]
    inputs: list[str]
    outputs: list[str]
    solved: dict[str, int] = field(default_factory=dict)  # named sizes that the model forces
    activation_weights: dict[str, int] = field(default_factory=dict)
    modules: ModuleTable | None = None  # for a PyTorch model
    body_outputs: dict[str, list[str]] = field(default_factory=dict)  # what its bodies return, by a node's path
    optional: frozenset[str] = frozenset()  # the optional metrics that it has
    partial: frozenset[str] = frozenset()  # those of them that are unknown for some node
    declared_shapes: list[str] = field(default_factory=list)  # the tensors whose shapes only the file vouches for
    assumptions: list[str] = field(default_factory=list)  # of open ranks, and of sizes that are built in
    conditions: tuple[Condition, ...] = ()  # the formulas hold only for sizes that meet them all
    memory_plan: MemoryPlan | None = None
    timing: Timing | None = None
    training: Training | None = None
    # For each local function that is called, the operators within it. Both go by domain and name.
    functions: dict[tuple[str, str], list[tuple[str, str]]] = field(default_factory=dict)

    is_saved: ClassVar[bool] = False  # Whether it was read from a JSON report, which leaves much out.

    def __post_init__(self) -> None:
        if self.modules is not None and self.modules.parameters is not None:
            self.modules = replace(self.modules, parameters=None)  # its Values would keep the whole graph alive

    def __reduce__(self) -> tuple[object, ...]:
        """Symbols are pickled first and oldest first, so that a chain of limits needs no deep recursion."""
        return _restored, (symbols_of(self.totals.values()), type(self), vars(self))

    @property
    def uncounted(self) -> list[NodeCost]:
        return [node for node in self.nodes if node.uncounted]

    @property
    def main_nodes(self) -> list[NodeCost]:
        """The nodes of the main graph, without those in bodies."""
        return [node for node in self.nodes if not node.parent]

    def require_model(self, need: str) -> None:
        """Raise for a saved report, which has neither its nodes' inputs nor their bytes."""
        if self.is_saved:
            raise UsageError(f"{need}, which a saved report lacks", hint="Name the model")

    def plan(self) -> MemoryPlan:
        """The memory plan. If there is none, the error says how to add one."""
        self.metric("arena_bytes", "totals")
        assert self.memory_plan is not None
        return self.memory_plan

    def metrics(self, *uses: Use) -> list[Metric]:
        """The metrics with any of these uses that it has values for, in the order of the table."""
        return [metric for metric in metrics_for(*uses) if not metric.added_by or metric.name in self.optional]

    def metric(self, name: str, *uses: Use) -> Metric:
        """The metric with this name or alias. If it has no values for that one, the error says how to add them."""
        metric = find_metric(name, *uses)
        if metric.added_by and metric.name not in self.optional:
            subject, advice = (self.name, "Write it again with") if self.is_saved else ("this report", "Add")
            raise UsageError(f"{subject} has no {name!r}", hint=f"{advice} {metric.added_by}")
        return metric

    def is_lower_bound(self, metric: str) -> bool:
        """Whether this total may be too low, because some nodes are missing from it."""
        if metric == "macs" and self.status == "incomplete":
            return any(node.lacks_macs for node in self.nodes)
        return metric in self.partial or (self.status == "incomplete" and not METRICS[metric].is_measured)

    def with_metrics(
        self,
        totals: Mapping[str, Amount] | None = None,
        per_node: Mapping[str, Sequence[Amount | None] | Mapping[str, Amount | None]] | None = None,
    ) -> Costs:
        """A copy that also has these optional metrics.

        `per_node` has a metric's values in the order of `nodes`, or by path with 0 for the nodes left out; None is
        unknown. The total of such a metric is their sum, unless `totals` gives another.
        """
        columns = {name: self._column(name, values) for name, values in (per_node or {}).items()}
        sums = {name: sum_known(column) for name, column in columns.items()} | dict(totals or {})
        for name in sums:
            if name not in METRICS or not METRICS[name].added_by:
                raise no_such("optional metric", name, (each.name for each in METRICS.values() if each.added_by))
            if METRICS[name].is_additive != (name in columns):
                raise UsageError(f"{name} belongs in {'per_node' if METRICS[name].is_additive else 'totals'}")
        nodes = self.nodes
        if columns:
            rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
            nodes = [replace(node, optional=(node.optional or {}) | row) for node, row in zip(nodes, rows, strict=True)]
        merged = {**self.totals, **sums}
        return replace(
            self,
            status="symbolic" if self.status == "exact" and Expr in map(type, sums.values()) else self.status,
            totals={metric.name: merged[metric.name] for metric in metrics_for("totals") if metric.name in merged},
            nodes=nodes,
            optional=self.optional.union(sums),
            partial=self.partial.difference(sums).union(name for name, column in columns.items() if None in column),
        )

    def _column(
        self, name: str, values: Sequence[Amount | None] | Mapping[str, Amount | None]
    ) -> Sequence[Amount | None]:
        if isinstance(values, Mapping):
            paths = [node.path for node in self.nodes]
            if strangers := values.keys() - paths:
                raise no_such("node", min(strangers), paths, name)
            return [values.get(path, 0) for path in paths]
        if len(values) != len(self.nodes):
            raise UsageError(f"{name} has {len(values):,} values for {len(self.nodes):,} nodes")
        return values

    def by_op(self) -> dict[str, Group]:
        return grouped(self.nodes, lambda node: (node.op,))

    def by_module(self) -> dict[str, Group]:
        """Each module includes the modules that it calls, and `""` is the whole model."""
        groups = {"": Group.of([])} | grouped(self.nodes, lambda node: ("", *node.scopes))
        if self.modules is None:
            return groups
        names = {"": None, **dict.fromkeys(self.modules.aliases.values()), **groups}
        groups = {name: groups.get(name) or Group.of([]) for name in names}
        own = self.modules.module_params
        return {name: group._replace(params=own.get(name, group.params)) for name, group in groups.items()}


def _restored(symbols: list[Symbol], kind: type[Costs], fields: dict[str, Any]) -> Costs:
    return kind(**fields)


def members_by(nodes: Iterable[NodeCost], keys: Callable[[NodeCost], Iterable[str]]) -> dict[str, list[NodeCost]]:
    """The nodes under each key. A node may have several keys, or none."""
    members: dict[str, list[NodeCost]] = {}
    for node in nodes:
        for key in keys(node):
            members.setdefault(key, []).append(node)
    return members


def grouped(nodes: Iterable[NodeCost], keys: Callable[[NodeCost], Iterable[str]]) -> dict[str, Group]:
    return {key: Group.of(members) for key, members in members_by(nodes, keys).items()}
