"""Costs: the result of an analysis, as plain data. A quantity is an int, a formula, or None if unknown."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from graphkit.ir import ModuleTable
from graphkit.ops import Cost
from graphkit.symbolic import Dim, total

FORMAT = 1  # of the JSON report and of the metadata in a written model

Quantity = Dim | None
Status = Literal["exact", "symbolic", "incomplete"]
TOTALS = ("macs", "flops", "params", "weight_bytes", "peak_activation_bytes", "traffic_bytes", "state_bytes")


@dataclass(slots=True)
class NodeCost:
    """One node's share of the totals, trips and branch included."""

    name: str
    path: str  # unique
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
    uncounted: str  # the reason, or nothing
    parent: str  # the path of the If, Loop or Scan that it is in, or nothing
    body: str  # which of that node's bodies
    runs: Quantity  # how often it runs
    cost: Cost | None  # of one run, as its rule gave it; None for a function call or a sum over trips
    rule: str  # that rule in words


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
    """The sum of what is known of some nodes."""

    count: int  # type: ignore[assignment]
    macs: Dim
    flops: Dim
    params: int
    output_bytes: Dim
    traffic_bytes: Dim
    uncounted: int  # how many of them are

    @staticmethod
    def of(nodes: list[NodeCost]) -> Group:
        return Group(
            len(nodes),
            total(node.macs or 0 for node in nodes),
            total(node.flops or 0 for node in nodes),
            sum(node.params for node in nodes),
            total(node.output_bytes or 0 for node in nodes),
            total(node.traffic_bytes for node in nodes),
            sum(bool(node.uncounted) for node in nodes),
        )


@dataclass
class Costs:
    name: str  # of the model's file or class
    status: Status
    symbols: dict[str, SymbolInfo]
    totals: dict[str, Dim]  # keyed by TOTALS; lower bounds if the status is incomplete
    nodes: list[NodeCost]
    tensors: dict[str, TensorInfo]
    inputs: list[str]
    outputs: list[str]
    solved: dict[str, int] = field(default_factory=dict)  # named sizes that the model forces
    activation_weights: dict[str, int] = field(default_factory=dict)
    modules: ModuleTable | None = None  # for a PyTorch model

    @property
    def uncounted(self) -> list[NodeCost]:
        return [node for node in self.nodes if node.uncounted]

    def by_op(self) -> dict[str, Group]:
        return grouped(self.nodes, lambda node: (node.op,))

    def by_module(self) -> dict[str, Group]:
        """Inclusive; `""` is the whole model."""
        groups = {"": Group.of([])} | grouped(self.nodes, lambda node: ("", *node.scopes))
        if self.modules is None:
            return groups
        names = {"": None, **dict.fromkeys(self.modules.aliases.values()), **groups}
        groups = {name: groups.get(name) or Group.of([]) for name in names}
        own = self.modules.module_params
        return {name: group._replace(params=own.get(name, group.params)) for name, group in groups.items()}


def grouped(nodes: Iterable[NodeCost], keys: Callable[[NodeCost], Iterable[str]]) -> dict[str, Group]:
    members: dict[str, list[NodeCost]] = {}
    for node in nodes:
        for key in keys(node):
            members.setdefault(key, []).append(node)
    return {key: Group.of(group) for key, group in members.items()}
