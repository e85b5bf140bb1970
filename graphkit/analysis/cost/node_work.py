"""The arithmetic and traffic of each node, multiplied by how often its loop or branch runs it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from graphkit.analysis.shapes.reuse import Answer, depend_on_inputs_alone
from graphkit.errors import GraphkitError, Unknown
from graphkit.ir import Graph, Node, Value
from graphkit.ir.value import is_unknown
from graphkit.ops import Composite, Cost, Operator, traits
from graphkit.ops.operator import RULE_FAILURES, amount
from graphkit.symbolic import Dim, symbols_of


class Work(NamedTuple):
    """What is known of a node's cost. With a `reason` something is missing, and the rest is a lower bound."""

    macs: Dim = 0
    other: Dim = 0
    activations: Mapping[str, Dim] = {}
    traffic: Dim = 0
    reason: str = ""
    is_counted: bool = True  # False if not even its arithmetic is known
    cost: Cost | None = None  # of one run, as the operator's rule gave it
    has_all_macs: bool = True  # It may hold for an uncounted node too, if its operator never has MACs.

    def __add__(self, other: Work) -> Work:  # type: ignore[override]
        names = {**self.activations, **other.activations}
        return Work(
            self.macs + other.macs,
            self.other + other.other,
            {name: self.activations.get(name, 0) + other.activations.get(name, 0) for name in names},
            self.traffic + other.traffic,
            self.reason or other.reason,
            self.is_counted and other.is_counted,
            has_all_macs=self.has_all_macs and other.has_all_macs,
        )

    def times(self, runs: Dim) -> Work:
        if runs == 1:
            return self
        if runs == 0:
            return Work(cost=self.cost)
        if is_unknown(runs):
            is_free = self.macs == self.other == 0 and not self.activations and not self.reason
            return Work() if is_free else _uncounted(_reason_in(runs), self.macs == 0 and self.has_all_macs)
        try:
            activations = {name: count * runs for name, count in self.activations.items()}
            macs, other, traffic = self.macs * runs, self.other * runs, self.traffic * runs
        except Unknown as gap:  # The product is too long a formula.
            return _uncounted(str(gap), self.macs == 0 and self.has_all_macs)
        return self._replace(macs=macs, other=other, activations=activations, traffic=traffic)


@dataclass
class Findings:
    """What inference found out about nodes and bodies. What it found about tensors is on the Values."""

    operators: dict[Node, Operator | None] = field(default_factory=dict)
    problems: dict[Node, str] = field(default_factory=dict)  # why a shape rule gave no answer
    runs: dict[Graph, Dim] = field(default_factory=dict)
    sums: dict[Graph, tuple[dict[Node, Work], Dim]] = field(default_factory=dict)  # work over all trips, and the peak
    expansions: dict[Node, Graph] = field(default_factory=dict)  # function bodies, as each call runs them
    answers: dict[Node, Answer] = field(default_factory=dict)  # shared by the nodes that ask the same question
    declared: dict[Value, None] = field(default_factory=dict)  # the tensors whose shapes only the file vouches for
    open_ranks: dict[Node, str] = field(default_factory=dict)  # what gives each of these nodes a rank, if it is assumed
    disputed: set[Node] = field(default_factory=set)  # the nodes whose fixed output sizes depend on the runtime


def work_of(graph: Graph, findings: Findings) -> dict[Node, Work]:
    """For one run of `graph`, the work of every node in it and in its bodies."""
    works: dict[Node, Work] = {}
    for node in graph.nodes:
        answer = findings.answers.get(node)
        if answer is not None and answer.work is not None:
            works[node] = answer.work
            continue
        work = works[node] = _own_work(node, findings)
        if answer is not None and _is_reusable(work) and answer.holds_beyond(node):
            answer.work = work
        for body in node.bodies.values():
            if body in findings.sums:
                works |= findings.sums[body][0]
            elif body in findings.runs:
                works |= {inner: each.times(findings.runs[body]) for inner, each in work_of(body, findings).items()}
            else:
                reason = findings.problems.get(node) or f"it is not known how often {node} runs its body"
                works |= {inner: _uncounted(reason, not traits(inner).has_macs) for inner in body.walk()}
    return works


def _is_reusable(work: Work) -> bool:
    return not work.reason and depend_on_inputs_alone((work.macs, work.other, work.traffic, *work.activations.values()))


def _own_work(node: Node, findings: Findings) -> Work:
    operator, problem = findings.operators[node], findings.problems[node]
    if operator is None:
        return _uncounted(problem)
    try:
        if isinstance(operator, Composite) and type(operator).cost is Operator.cost:
            return _work_of_call(node, operator, findings)
        cost = operator.cost(node)
        work = Work(amount(cost.macs), amount(cost.other), cost.activations or {}, cost=cost)
    except Unknown as gap:
        return _uncounted(problem or str(gap), not operator.has_macs)
    except GraphkitError as error:
        return _uncounted(problem or f"{node}: {error}")
    except RULE_FAILURES as error:
        return _uncounted(problem or f"the cost rule for {node} fails ({type(error).__name__}: {error})")
    for count in (work.macs, work.other, *work.activations.values()):
        if type(count) is not int and is_unknown(count):
            return _uncounted(_reason_in(count), work.macs == 0)
    return _with_traffic(work, node, operator, problem)


def _work_of_call(node: Node, operator: Operator, findings: Findings) -> Work:
    if node not in findings.expansions:
        return _uncounted(findings.problems[node])
    work = sum(work_of(findings.expansions[node], findings).values(), Work())
    work = work._replace(is_counted=work.is_counted or work.macs != 0)
    if node.graph.model.function_of(node) is not None:
        return work
    return _with_traffic(work, node, operator, "")  # a single operator keeps its inner tensors to itself


def _with_traffic(work: Work, node: Node, operator: Operator, problem: str) -> Work:
    """An unknown size leaves the memory totals short, so the node where it first appears is uncounted."""
    try:
        traffic = operator.traffic(node)
    except Unknown:
        traffic = 0
    reason = work.reason
    for value in node.outputs:
        if value.why_unknown and not reason:
            sources = (*node.reads(), *(output for body in node.bodies.values() for output in body.outputs))
            is_inherited = any(v.why_unknown == value.why_unknown and v.producer is not None for v in sources)
            reason = "" if is_inherited else problem or value.why_unknown
    return work._replace(traffic=0 if is_unknown(traffic) else traffic, reason=reason)


def _uncounted(reason: str, has_no_macs: bool = False) -> Work:
    return Work(reason=reason, is_counted=False, has_all_macs=has_no_macs)


def _reason_in(count: Dim) -> str:
    return next(symbol.reason for symbol in symbols_of([count]) if symbol.origin == "unknown")
