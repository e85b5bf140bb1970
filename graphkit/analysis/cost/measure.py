"""Puts inference, work, parameters and memory together into Costs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from inspect import getdoc
from operator import attrgetter
from typing import Any, NamedTuple

from graphkit.analysis.cost.activations import ActivationCosts, activation_key, activation_weights
from graphkit.analysis.cost.memory import Bind, ByteCounts, highest, known_bytes, live_bytes, state_bytes, unchanged
from graphkit.analysis.cost.node_work import Work, work_of
from graphkit.analysis.cost.parameters import count_parameters, stored_bytes
from graphkit.analysis.cost.result import Costs, NodeCost, Quantity, Status, SymbolInfo, TensorInfo
from graphkit.analysis.cost.symbols import bind_dims, built_in_sizes, named_symbols
from graphkit.analysis.modules.names import scopes_of
from graphkit.analysis.shapes.inference import Inference, infer
from graphkit.analysis.shapes.reuse import Answer
from graphkit.analysis.training.metrics import with_training
from graphkit.errors import Unknown
from graphkit.ir import Graph, Node, Value, dtypes
from graphkit.ir.value import is_unknown
from graphkit.ops import Cost, Operator
from graphkit.ops.functions import operators_within
from graphkit.ops.kernel import Kernel
from graphkit.ops.operator import Count
from graphkit.pause import collector_paused
from graphkit.symbolic import Dim, Expr, Symbol, symbols_of, total

_name = attrgetter("name")


@collector_paused()
def measure(inference: Inference, activation_costs: ActivationCosts = None) -> Costs:
    """The costs of an inferred graph. `Costs.nodes` is in the order of `graph.walk()`."""
    costs = _Costing(inference.graph, inference, activation_weights(activation_costs)).costs()
    if (step := inference.graph.model.step) is None:
        return costs
    return with_training(costs, step, measure(infer(step.kernels, for_costs=True), activation_costs).nodes)


class _Figures(NamedTuple):
    """The fields of a NodeCost that nodes with the same Answer have in common."""

    macs: Quantity
    flops: Quantity
    output_bytes: Quantity
    traffic_bytes: Dim
    uncounted: str
    cost: Cost | None
    rule: str
    kernel: Kernel | None


class _Costing:
    def __init__(self, graph: Graph, inference: Inference, weights: dict[str, int]) -> None:
        self.graph, self.inference, self.weights = graph, inference, weights
        self.findings = inference.findings
        self.works = work_of(graph, self.findings)
        self.params = count_parameters(graph, self.findings)
        self.symbols = named_symbols(inference, self.works)
        self.bind, self.symbols = bind_dims(inference, self.symbols)
        try:
            self.live, self.memory_gap = live_bytes(graph, self.findings, self.bind), ""
        except Unknown as gap:  # The peak within a body is too long a formula.
            self.live, self.memory_gap = {}, gap.problem
        self.nodes: list[NodeCost] = []
        self.tensors: dict[str, TensorInfo] = {}
        self.keys: dict[Value, str] = {}  # of the tensors in bodies; the others go by their names
        self.paths: dict[str, Node] = {}
        self.body_outputs: dict[str, list[str]] = {}
        self.repeats: Counter[str] = Counter()
        self.bytes = ByteCounts(self.bind)

    def costs(self) -> Costs:
        graph, model = self.graph, self.graph.model
        self._add(graph, "", "", "", 1)
        params = sum(self.params.values())
        totals = {
            "macs": total(node.macs or 0 for node in self.nodes),
            "flops": total(node.flops or 0 for node in self.nodes),
            "params": params if model.modules is None else model.modules.module_params.get("", params),
            "weight_bytes": stored_bytes(graph),
            "peak_activation_bytes": self._peak(),
            "traffic_bytes": total(node.traffic_bytes for node in self.nodes),
            "state_bytes": self.bind(state_bytes(graph)),
        }
        ranks = dict.fromkeys(self.findings.open_ranks.values()) if self.inference.assumes_ranks else ()
        status: Status = "symbolic" if Expr in map(type, totals.values()) else "exact"
        return Costs(
            name=model.path.name if model.path else graph.proto.name,
            status="incomplete" if any(node.uncounted for node in self.nodes) else status,
            symbols={s.name: self._describe(s) for s in self.symbols},
            totals=totals,
            nodes=self.nodes,
            tensors=self.tensors,
            inputs=[value.name for value in graph.required_inputs],
            outputs=[value.name for value in graph.outputs],
            conditions=tuple(self.inference.binding.conditions),
            solved=dict(self.inference.sizes.solved),
            activation_weights=self.weights,
            modules=model.modules,
            functions=self._functions(),
            body_outputs=self.body_outputs,
            declared_shapes=self._declared_shapes(),
            assumptions=[*ranks, *built_in_sizes(self.inference, self.symbols)],
        )

    def _declared_shapes(self) -> list[str]:
        """A PyTorch graph's declarations were recorded as it ran, so they cannot be stale."""
        values = () if self.graph.model.modules is not None else self.findings.declared
        return [key for value in values if (key := self.keys.get(value, value.name)) in self.tensors]

    def _functions(self) -> dict[tuple[str, str], list[tuple[str, str]]]:
        model = self.graph.model
        calls = {
            (node.domain, node.op): node for node in self.paths.values() if model.functions and model.function_of(node)
        }
        return {
            name: [key[:2] for key in operators_within(model, [call]) if key not in model.functions]
            for name, call in calls.items()
        }

    def _peak(self) -> Dim:
        passing = total(self.bind(known_bytes(value) or 0) for value in self.graph.required_inputs)
        try:
            if self.memory_gap:
                raise Unknown(self.memory_gap)
            return highest(self.live.values() or [passing])
        except Unknown as gap:
            last = self.nodes[-1]
            last.uncounted = last.uncounted or f"the peak memory is unknown: {gap}"
            return passing

    @cached_property
    def _path_of(self) -> dict[Node, str]:
        return {node: path for path, node in self.paths.items()}

    def _describe(self, symbol: Symbol) -> SymbolInfo:
        if symbol.origin == "input":
            return SymbolInfo("input")
        readers = (node for value in self.graph.inputs if symbol in _symbols_in(value) for node in value.users)
        source = symbol.node if isinstance(symbol.node, Node) else next(readers, None)
        while source is not None and source not in self._path_of:  # it lies in a function's body
            body = source.graph.root
            source = next((call for call, each in self.findings.expansions.items() if each is body), None)
        low, high = (bound if isinstance(bound, int) else None for bound in (symbol.low, symbol.high))
        limit = high if symbol.limit is None or high is not None else self._quantity(symbol.limit)
        return SymbolInfo("data", None if source is None else self._path_of[source], low, limit)

    def _quantity(self, dim: Dim | None) -> Quantity:
        if type(dim) is int or dim is None:
            return dim
        return None if is_unknown(dim) else self.bind(dim)

    def _add(self, graph: Graph, prefix: str, parent: str, body: str, runs: Dim | None) -> None:
        """Add the tensors and nodes of the main graph, or of a body that runs `runs` times."""
        if prefix:
            self.keys.update((value, prefix + value.name) for value in graph.values())
        key_of: Callable[[Value], str] = (lambda value: self.keys.get(value) or value.name) if prefix else _name
        infos: dict[object, TensorInfo] = {}  # Equal tensors share one.
        for value in graph.values():
            is_input = value.producer is None and value.tensor is None and not parent
            facts = value.dtype, value.dims, value.from_weights, is_input, value.why_unknown
            self.tensors[key_of(value)] = infos.get(facts) or infos.setdefault(facts, self._info(value, is_input))
        shown_runs, answers, paths, params, live = (
            self._quantity(runs), self.findings.answers, self.paths, self.params, self.live
        )  # fmt: skip
        shared: dict[Answer, _Figures] = {}
        for node in graph.nodes:
            name, work, answer = node.name or node.label, self.works[node], answers.get(node)
            if answer is None or answer.work is not work:
                figures = self._figures(node, work, shown_runs)
            else:
                figures = shared.get(answer) or shared.setdefault(answer, self._figures(node, work, shown_runs))
            macs, flops, output_bytes, traffic, reason, cost, rule, kernel = figures
            path = prefix + name
            path = self._numbered(path) if path in paths else path
            paths[path] = node
            scopes = scopes_of(node.module) if node.callers is None else node.callers
            inputs, outputs = (
                tuple(filter(None, map(key_of, node.inputs))),
                tuple(filter(None, map(key_of, node.outputs))),
            )
            self.nodes.append(
                NodeCost(
                    name, path, node.op, node.domain, node.module, scopes, inputs, outputs, macs, flops,
                    params.get(node, 0), output_bytes, traffic, live.get(node), reason, parent, body, shown_runs,
                    cost, rule, kernel,
                )
            )  # fmt: skip
            for kind, inner in node.bodies.items() if node.bodies else ():
                times = self.findings.runs.get(inner)
                self._add(inner, f"{path}/{kind}/", path, kind, None if runs is None or times is None else runs * times)
                returned = (self.keys.get(value) or value.name for value in inner.outputs)
                self.body_outputs.setdefault(path, []).extend(returned)

    def _numbered(self, wanted: str) -> str:
        """A path for a node whose name an earlier one has."""
        path = wanted
        while path in self.paths:
            self.repeats[wanted] += 1
            path = f"{wanted}#{self.repeats[wanted] + 1}"
        return path

    def _info(self, value: Value, is_input: bool) -> TensorInfo:
        shape = value.dims if value.dims is None or value.is_static else tuple(map(self._quantity, value.dims))
        kind = "weight" if value.from_weights else "input" if is_input else "activation"
        return TensorInfo(dtypes.NAMES.get(value.dtype), shape, kind, value.why_unknown)  # type: ignore[arg-type]

    def _figures(self, node: Node, work: Work, runs: Quantity) -> _Figures:
        bind, operator = self.bind, self.findings.operators.get(node)
        if runs == 0:
            work = work.times(0)
        flops = 2 * work.macs + work.other
        for name, count in work.activations.items():
            flops += count * self.weights.get(activation_key(name), 1) if self.weights else count
        sizes = [self.bytes.of(value) for value in node.outputs if value.name]
        return _Figures(
            macs=bind(work.macs) if work.is_counted or (work.has_all_macs and work.macs == 0) else None,
            flops=bind(flops) if work.is_counted else None,
            output_bytes=None if None in sizes else sum(sizes),  # type: ignore[arg-type]
            traffic_bytes=bind(work.traffic),
            uncounted=work.reason,
            cost=work.cost if work.cost is None or bind is unchanged else _bound(work.cost, bind),
            rule=_rule_in_words(operator),
            kernel=operator.convolution(node) if operator and work.is_counted and work.macs != 0 else None,
        )


def _bound(cost: Cost, bind: Bind) -> Cost:
    def count(each: Count) -> Any:
        if isinstance(each, Mapping):
            return {name: bind(size) for name, size in each.items()}
        return [count(part) for part in each] if isinstance(each, Sequence) else bind(each)

    return Cost(count(cost.macs), count(cost.other), count(cost.activations or {}))


def _symbols_in(value: Value) -> list[Symbol]:
    return [] if value.data is None else symbols_of(value.data.flat)


@lru_cache(maxsize=1024)
def _rule_in_words(operator: Operator | None) -> str:
    has_rule = operator is not None and type(operator).cost is not Operator.cost
    return (getdoc(operator.cost) or "") if operator and has_rule else ""
