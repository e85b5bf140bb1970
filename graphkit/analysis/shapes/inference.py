"""One forward sweep that gives every value its type, its shape and, where it is small, its elements."""

from __future__ import annotations

from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from onnx import FunctionProto

from graphkit.analysis.cost.memory import peak_bytes
from graphkit.analysis.cost.node_work import Findings, work_of
from graphkit.analysis.inputs.bind import Binding, bind
from graphkit.analysis.inputs.spec import InputSpec
from graphkit.analysis.shapes.built_in import blame_built_in_size
from graphkit.analysis.shapes.data_dependent import DataSymbols
from graphkit.analysis.shapes.data_propagation import forget_elements, is_small, is_tracked, propagate
from graphkit.analysis.shapes.input_dims import Sizes
from graphkit.analysis.shapes.reuse import Answer, answer_of, has_pure_rules, question_of
from graphkit.analysis.shapes.trust import (
    Domain,
    Trust,
    doubts_about,
    forget_shape,
    has_size,
    loses_elements,
    open_axes,
)
from graphkit.errors import GraphkitError, ModelError, ShapeError, Unknown
from graphkit.ir import Array, Graph, Node, Shape, Value, format_shape
from graphkit.ir.from_proto import instantiate
from graphkit.ir.hidden_uses import trained
from graphkit.ir.value import is_unknown
from graphkit.ops import Operator, array, find
from graphkit.ops.advice import unknown_operator
from graphkit.ops.formula_arithmetic import may_round
from graphkit.ops.operator import RULE_FAILURES, OpenRank
from graphkit.ops.schema import check_signature
from graphkit.pause import collector_paused
from graphkit.symbolic import Dim, Expr, assume_at_least, maximum, symbols_of

__all__ = ["Inference", "Observations", "infer", "is_tracked"]

MAX_CALL_DEPTH = 64
MAX_EXPANDED_NODES = 2_000_000  # over all calls of functions and all followed trips


@dataclass
class Observations:
    """What one run on real inputs showed."""

    shapes: dict[Value, tuple[int, ...]] = field(default_factory=dict)
    elements: dict[Value, Array] = field(default_factory=dict)
    trips: dict[Node, list[Observations]] = field(default_factory=dict)  # what each trip of a Loop showed
    expansions: dict[Node, Graph] = field(default_factory=dict)  # the function bodies that were watched


def infer(
    graph: Graph,
    spec: InputSpec | None = None,
    *,
    for_costs: bool = False,
    trusts_declarations: bool = False,
    observed: Observations | None = None,
) -> Inference:
    """Bring the facts on every Value up to date, for `spec` or else the graph's own. It costs nothing if they are.

    By default the facts hold for every input and rest on no declared shape, as a rewrite needs.
    Trust says what the two flags add.
    """
    graph = graph.root
    model, binding = graph.model, bind(graph, spec)
    trust = Trust.ORDINARY_INPUTS if for_costs else Trust.DECLARATIONS if trusts_declarations else Trust.NOTHING
    latest: Inference | None = model.recall("inference", binding)
    if latest is not None and latest.observed is observed and latest.also_serves(trust):
        return latest
    latest = model.remember("inference", None, None)  # The facts on the Values are about to be overwritten.
    solved: dict[str, int] = {}
    try:
        with collector_paused(), np.errstate(all="ignore"):
            while forced := (inference := Inference(binding, trust, solved, observed)).run():
                solved = solved | forced
            has_open_rank = any(node.output.dims is None for node in inference.findings.open_ranks)
            if has_open_rank and for_costs and observed is None:
                inference = _with_likely_ranks(inference)
    except ShapeError as error:
        if explained := blame_built_in_size(error, binding):
            raise explained from error
        raise
    return model.remember("inference", binding, inference)


def _with_likely_ranks(cautious: Inference) -> Inference:
    """Infer again with the ranks that are likely, unless the rest of the model then needs other sizes or fails."""
    given = cautious.binding, cautious.trust, cautious.sizes.solved, cautious.observed
    with suppress(ShapeError):
        if not (inference := Inference(*given, assumes_ranks=True)).run():
            return inference
    (inference := Inference(*given)).run()  # The trial has overwritten the facts on the Values.
    return inference


class Inference:
    """The sweep, and the Context that operators with bodies are handed."""

    def __init__(
        self,
        binding: Binding,
        trust: Trust,
        solved: Mapping[str, int],
        observed: Observations | None,
        *,
        assumes_ranks: bool = False,
    ) -> None:
        self.graph, self.binding = binding.graph, binding
        self.trust, self.observed = trust, observed
        self.for_costs = trust == Trust.ORDINARY_INPUTS
        self.assumes_ranks = assumes_ranks
        self.has_doubts = False  # whether it has met a size or a declared shape that is not proved
        self._seeks_doubts = True
        self._domain = None if self.for_costs else Domain(self._fails_at)
        self.sizes = Sizes(binding, solved)
        self.findings = Findings()
        self._data_symbols = DataSymbols()
        self.is_certain = True  # whether the present node runs whenever the model does
        self._is_repeated = False  # whether the findings must hold for every trip of a loop
        self._is_in_loop = False
        self._calls: list[FunctionProto] = []
        self._answers: dict[int | None, dict[object, Answer]] = {}  # by opset and question
        self._gaps = 0  # how many shapes the rules have left open
        self.unfolded = 0

    def also_serves(self, trust: Trust) -> bool:
        """Whether an inference with that trust would find the same."""
        if trust == self.trust:
            return True
        differ_on_inputs = Trust.ORDINARY_INPUTS in (trust, self.trust) and self._assumes_about_inputs()
        return not (self.has_doubts or differ_on_inputs)

    def _assumes_about_inputs(self) -> bool:
        return bool(self.sizes.symbols or self.sizes.elements or self.graph.overridable or trained(self.graph))

    def run(self) -> dict[str, int]:
        """Returns the input sizes that the model turns out to force. With those, another sweep does better."""
        distrusted = set() if self.for_costs else set(self.graph.overridable)
        fed = [value for value in self.graph.inputs if value.tensor is None or value in distrusted]
        self.sizes.describe_inputs(fed, for_costs=self.for_costs)
        feeds = self.binding.feeds or {}
        for value in fed if self.observed is not None else ():
            if value.name in feeds and (is_tracked(value) or (self.observed and value in self.observed.elements)):
                value.data = feeds[value.name]
        for value in () if self.for_costs else set(trained(self.graph)) - distrusted:
            value.forget()
            distrusted.add(value)
        self._seeks_doubts = not (self.for_costs and self._assumes_about_inputs())  # Such a sweep serves no rewrite.
        self._sweep(self.graph, distrusted)
        self._domain = None  # It refers back to this object, which is to be freed without the cycle collector.
        return {name: symbol.forced for name, symbol in self.sizes.symbols.items() if symbol.forced is not None}

    # The Context

    def infer_body(self, body: Graph, *, is_certain: bool, repeats: bool = False, trip: int | None = None) -> None:
        before = self.is_certain, self._is_repeated, self._is_in_loop, self._data_symbols, self.observed
        forced = {symbol: symbol.forced for symbol in self.sizes.symbols.values()}
        self.is_certain &= is_certain
        self._is_repeated |= repeats
        if body.inputs:
            self._is_in_loop, self._data_symbols = True, DataSymbols()
            if self.observed is not None and body.parent is not None:
                seen = self.observed.trips.get(body.parent, [])
                self.observed = seen[trip] if trip is not None and trip < len(seen) else Observations()
        try:
            self._count(body)
            self._sweep(body)
        finally:
            if not self.is_certain:
                for symbol, number in forced.items():
                    symbol.forced = number
            self.is_certain, self._is_repeated, self._is_in_loop, self._data_symbols, self.observed = before

    def set_runs(self, body: Graph, runs: Dim) -> None:
        assert body.parent is not None
        self._data_symbols.adopt(body.parent, [runs], repeats=self._is_repeated)
        self.findings.runs[body] = runs

    def runs_of(self, body: Graph) -> Dim | None:
        return self.findings.runs.get(body)

    def add_trip(self, body: Graph, *, is_first: bool) -> None:
        works, peak = work_of(body, self.findings), peak_bytes(body, self.findings)
        if not is_first:
            earlier, earlier_peak = self.findings.sums[body]
            works = {node: earlier[node] + work for node, work in works.items()}
            peak = maximum(peak, earlier_peak)
        self.findings.sums[body] = works, peak

    def drop_trips(self, body: Graph) -> None:
        self.findings.sums.pop(body, None)

    def observed_trips(self, node: Node) -> int | None:
        return len(self.observed.trips[node]) if self.observed and node in self.observed.trips else None

    def declared(self, value: Value) -> None:
        self.sizes.trust_declaration(value)

    def expand(self, node: Node, function: FunctionProto) -> None:
        if any(function is caller for caller in self._calls) or len(self._calls) >= MAX_CALL_DEPTH:
            chain = " -> ".join(caller.name for caller in (*self._calls[-4:], function))
            raise ModelError(f"functions call themselves or nest more than {MAX_CALL_DEPTH} deep: {chain}")
        watched = self.observed.expansions.get(node) if self.observed else None
        body = self.findings.expansions[node] = watched or instantiate(function, node)
        for inner, outer in zip(body.inputs, filter(None, node.inputs), strict=False):
            inner.take_facts(outer)
            if outer.is_fixed and is_small(outer):
                with suppress(Unknown):
                    inner.data = array(outer)
        self._count(body)
        self._calls.append(function)
        try:
            self._sweep(body)
        finally:
            self._calls.pop()
        for outer, inner in zip(filter(None, node.outputs), body.outputs, strict=False):
            outer.take_facts(inner)

    # The sweep

    def _count(self, body: Graph) -> None:
        self.unfolded += len(body.nodes)
        if self.unfolded > MAX_EXPANDED_NODES:
            raise ModelError(f"its functions and loops unfold to over {MAX_EXPANDED_NODES:,} nodes, graphkit's limit")

    def _sweep(self, graph: Graph, distrusted: Container[Value] = ()) -> None:
        for value in graph.initializers:
            assert value.tensor is not None
            if value not in distrusted or value.dims is None:
                data = value.data if value.is_fixed and value not in distrusted else None
                value.forget()
                value.dtype, value.dims, value.data = value.tensor.dtype, value.tensor.shape, data
                value.is_fixed = value not in distrusted
            value.from_weights = True
        model = graph.model
        is_plain = self.is_certain and not self._is_in_loop and self.observed is None
        if not is_plain or any(not domain for domain, _, _ in model.functions):
            for node in graph.nodes:
                self._visit(node)
            return
        answers, findings = self._answers.setdefault(graph.opsets.get(""), {}), self.findings
        impure: set[str] = {"Constant"}  # The question would hold its whole tensor.
        for node in graph.nodes:
            question = None if node.domain or node.bodies or node.op in impure else question_of(node)
            answer = answers.get(question)
            if answer is not None:
                answer.give_to(node)
                findings.operators[node], findings.problems[node], findings.answers[node] = answer.operator, "", answer
                continue
            gaps = self._gaps
            self._visit(node)
            operator = findings.operators[node]
            if question is None or operator is None:
                continue
            if not has_pure_rules(type(operator)):
                impure.add(node.op)
            elif gaps == self._gaps and (answer := answer_of(node, operator, question)):
                answers[question] = findings.answers[node] = answer

    def _visit(self, node: Node) -> None:
        outputs, findings = node.outputs, self.findings
        for value in outputs:
            value.forget()
        for body in node.bodies.values():
            findings.runs.pop(body, None)
            findings.sums.pop(body, None)
        operator = findings.operators[node] = find(node)
        problem = findings.problems[node] = unknown_operator(node) if operator is None else self._apply(operator, node)
        if self._seeks_doubts and operator is not None and not problem:
            problem = findings.problems[node] = self._drop_unproved_sizes(operator, node)
        is_fixed = from_weights = not problem and not node.bodies
        for value in node.inputs:
            if value.name:
                is_fixed = is_fixed and value.is_fixed
                from_weights = from_weights and value.from_weights
        if (is_fixed or from_weights) and self._is_random(node):
            is_fixed = from_weights = False
        for value in outputs:
            value.is_fixed, value.from_weights = (
                is_fixed and value.items is None and not value.is_optional,
                from_weights,
            )
            if value.name and (problem or not value.is_static):
                self._settle_sizes(node, value, problem)
        if operator is not None and operator.is_carried and not problem and outputs[0].tensor is None:
            propagate(operator, node)
            if self._seeks_doubts and outputs[0].data is not None and may_round(node):
                self._note_doubt()
                if not self.for_costs:
                    forget_elements(outputs[0])
        if self.observed is not None:
            for value in outputs:
                if value in self.observed.elements and not value.is_fixed:
                    value.data = self.observed.elements[value]

    def _apply(self, operator: Operator, node: Node) -> str:
        """Run the shape rule. Returns why it gave no answer, or nothing."""
        if not node.graph.model.operators or operator not in node.graph.model.operators.values():
            check_signature(node)
        try:
            operator.infer(node, self)
            for value in node.outputs:
                for size in value.dims or ():
                    if type(size) is not Expr and (type(size) is not int or size < 0):
                        value.dims = _checked(value.shape)
        except Unknown as gap:
            if isinstance(gap, OpenRank):
                self._note_doubt()
                self.findings.open_ranks[node] = f"{node} {gap.assumption}"
                if self.assumes_ranks:
                    node.output.dims = gap.likely
                    return ""
            return next((value.why_unknown for value in node.inputs if value.why_unknown), f"{node}: {gap}")
        except ShapeError as error:
            is_from_body = node.bodies and error.__cause__
            message = str(error) if is_from_body else f"{node} cannot take {_input_shapes(node)}: {error}"
            if self.is_certain:
                raise ShapeError(message) from error
            for value in node.outputs:
                value.dims = None
            return message
        except GraphkitError:
            raise
        except RULE_FAILURES as error:
            for value in node.outputs:
                value.dims = None
            return f"the rule for {node} fails on {_input_shapes(node)} ({type(error).__name__}: {error})"
        return ""

    def _drop_unproved_sizes(self, operator: Operator, node: Node) -> str:
        """Replace the sizes that only costs may assume with symbols. Returns why not even the rank is proved."""
        axes, problem = doubts_about(operator, node, self._domain)
        if not (axes or problem):
            return ""
        self._note_doubt()
        if self.for_costs:
            return ""
        if node.output.is_static:
            self.findings.disputed.add(node)
        for value in node.outputs:
            if problem:
                forget_shape(value)
            open_axes(value, axes, self.trust)
        return problem

    def _fails_at(self, sizes: dict[str, int]) -> bool:
        """Whether the model's shapes contradict each other at these input sizes. A copy is inferred to find out."""
        try:
            binding = bind(self.graph.copy(), InputSpec.of(dims=sizes).over(self.binding.checked_spec))
            trial = Inference(binding, Trust.NOTHING, self.sizes.solved, None)
            trial._domain = None
            trial.run()
        except GraphkitError as error:
            return isinstance(error, ShapeError)
        return False

    def _note_doubt(self) -> None:
        self.has_doubts = True
        self._gaps += 1

    def _is_random(self, node: Node) -> bool:
        if node in self.findings.expansions:
            return any(map(self._is_random, self.findings.expansions[node].walk()))
        operator = self.findings.operators.get(node)
        return operator is None or operator.is_random(node)

    def _settle_sizes(self, node: Node, value: Value, problem: str) -> None:
        """Adopt an output's new symbols, and fill its gaps from what was observed or declared."""
        if self.observed is not None and value in self.observed.shapes:
            value.dims, value.why_unknown = self.observed.shapes[value], ""
            if not value.dtype:
                self.sizes.fill_from_declaration(value, problem)
            return
        if value.dims is None or problem or any(map(is_unknown, value.dims)):
            self._explain_gaps(node, value, problem)
        if value.items is not None:
            length, common, _, elements = value.items
            self._data_symbols.adopt(node, [length, elements or 0, *(common or ())], repeats=self._is_repeated)
        if value.dims is not None:
            value.dims = self._data_symbols.output_shape(node, value.dims, repeats=self._is_repeated)
            for size in value.dims if self.is_certain else ():
                assume_at_least(size, 0)

    def _explain_gaps(self, node: Node, value: Value, problem: str) -> None:
        self._gaps += 1
        inherited = next((source.why_unknown for source in node.inputs if source.why_unknown), "")
        reasons = (symbol.reason for symbol in symbols_of(value.dims or ()) if symbol.reason)
        if value.items is None or not has_size(value):
            value.why_unknown = value.why_unknown or problem or next(reasons, inherited)
            if value.items is None and not value.why_unknown:
                value.why_unknown = f"{node} has no rule for the shape of {value.name!r}"
        if not self._is_in_loop or self.findings.operators[node] is None:
            self._consult_declaration(node, value)
        if value.dims is not None and value.dtype and not any(map(is_unknown, value.dims)):
            value.why_unknown = ""

    def _consult_declaration(self, node: Node, value: Value) -> None:
        """A declared type is believed, since runtimes check it. They let a stale shape pass."""
        dims, items = value.dims, value.items
        self.sizes.fill_from_declaration(value, value.why_unknown)
        if value.dims == dims and value.items == items:
            return
        self.has_doubts = True
        if self.trust == Trust.NOTHING or loses_elements(node, value):
            value.dims, value.items = dims, items or (value.items and value.items._replace(common=None))
        else:
            self.findings.declared[value] = None


def _input_shapes(node: Node) -> str:
    return " and ".join(format_shape(value.dims) for value in node.inputs if value) or "no inputs"


def _checked(shape: Shape) -> Shape:
    sizes = tuple(size if isinstance(size, Expr) else int(size) for size in shape)
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise ShapeError(f"its output would be {format_shape(sizes)}")
    return sizes
