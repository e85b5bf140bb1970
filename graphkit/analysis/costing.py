"""Puts inference, work, parameters and memory together into Costs."""

from __future__ import annotations

from collections import Counter
from functools import cache
from inspect import getdoc

from graphkit.analysis.activations import ActivationCosts, activation_key, activation_weights
from graphkit.analysis.costs import Costs, NodeCost, Quantity, Status, SymbolInfo, TensorInfo
from graphkit.analysis.inference import Inference, Observations, infer
from graphkit.analysis.memory import Bind, highest, known_bytes, live_bytes, state_bytes, unchanged
from graphkit.analysis.parameters import count_parameters, stored_bytes
from graphkit.analysis.work import Work, work_of
from graphkit.errors import Unknown, UsageError, no_such
from graphkit.ir import Graph, Node, Value, dtypes
from graphkit.ir.value import is_unknown
from graphkit.ops import Operator
from graphkit.pause import collector_paused
from graphkit.symbolic import Dim, Expr, Symbol, bounds, parse, read_syntax, substituter, symbols_of, total, variable


def measure(graph: Graph, activation_costs: ActivationCosts = None, observed: Observations | None = None) -> Costs:
    """The costs of the graph as it stands. `Costs.nodes` is in the order of `graph.walk()`."""
    weights = activation_weights(activation_costs)
    with collector_paused():
        return _Costing(graph, infer(graph, trust_defaults=True, observed=observed), weights).costs()


class _Costing:
    def __init__(self, graph: Graph, inference: Inference, weights: dict[str, int]) -> None:
        self.graph, self.inference, self.weights = graph, inference, weights
        self.findings = inference.findings
        self.works = work_of(graph, self.findings)
        self.params = count_parameters(graph, self.findings)
        self.symbols = self._named_symbols()
        self.bind, self.bound = self._binder()
        self.live = live_bytes(graph, self.findings, self.bind)
        self.nodes: list[NodeCost] = []
        self.tensors: dict[str, TensorInfo] = {}
        self.keys: dict[Value, str] = {}
        self.paths: dict[Node, str] = {}
        self.path_uses: Counter[str] = Counter()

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
        status: Status = "symbolic" if Expr in map(type, totals.values()) else "exact"
        return Costs(
            name=model.path.name if model.path else graph.proto.name,
            status="incomplete" if any(node.uncounted for node in self.nodes) else status,
            symbols={s.name: self._describe(s) for s in self.symbols if s not in self.bound},
            totals=totals,
            nodes=self.nodes,
            tensors=self.tensors,
            inputs=[value.name for value in graph.required_inputs],
            outputs=[value.name for value in graph.outputs],
            solved=dict(self.inference.sizes.solved),
            activation_weights=self.weights,
            modules=model.modules,
        )

    def _peak(self) -> Dim:
        passing = total(self.bind(known_bytes(value) or 0) for value in self.graph.required_inputs)
        try:
            return highest(self.live.values() or [passing])
        except Unknown as gap:
            last = self.nodes[-1]
            last.uncounted = last.uncounted or f"the peak memory is unknown: {gap}"
            return passing

    def _named_symbols(self) -> list[Symbol]:
        """The symbols that the report needs. Those from data are numbered here, so there are no gaps."""
        formulas: list[Dim | None] = list(self.findings.runs.values())
        for node, work in self.works.items():
            counts = (work.macs, work.other, work.traffic, *work.activations.values())
            if Expr in map(type, counts):
                formulas += counts
                for symbol in symbols_of(counts):
                    if symbol.origin == "data" and symbol.is_size and symbol.node is None:
                        symbol.node = node
        for graph in self.graph.graphs():
            for value in graph.values():
                if not value.is_static:
                    formulas += (*(value.dims or ()), value.items and value.items.length)
        formulas += [peak for _, peak in self.findings.sums.values()]
        formulas += [symbol.limit for symbol in symbols_of(formulas)]
        symbols = [symbol for symbol in symbols_of(formulas) if symbol.origin != "unknown"]
        taken = {*self.inference.sizes.symbols, *self.inference.input_values}
        for symbol in symbols:
            if symbol.node is not None:
                stem = symbol.name.rstrip("0123456789").removesuffix("_")
                symbol.name = next(
                    name for n in range(1, len(symbols) + len(taken) + 2) if (name := f"{stem}_{n}") not in taken
                )
                taken.add(symbol.name)
        return symbols

    def _binder(self) -> tuple[Bind, set[Symbol]]:
        """Applies `--dim` to the symbols that are no input's size."""
        given = self.graph.model.dims
        if not given:
            return unchanged, set()
        by_name = {symbol.name: symbol for symbol in self.symbols}
        values: dict[Symbol, Dim] = {}

        def lookup(name: str, open_names: tuple[str, ...] = ()) -> Dim:
            if name in open_names:
                raise UsageError(f"the sizes {', '.join(open_names)} are defined by one another")
            if name in given:
                return parse(given[name], lambda inner: lookup(inner, (*open_names, name)))
            if name not in by_name:
                by_name[name] = Symbol(name)
                self.symbols.append(by_name[name])
            return variable(by_name[name])

        mentioned = {name for text in given.values() for name in read_syntax(text).names()}
        for name in given:
            symbol = by_name.get(name)
            if symbol is not None:
                values[symbol] = lookup(name)
                low, high = bounds(values[symbol])
                if high < symbol.low or low > symbol.high:
                    raise UsageError(
                        f"the size {name!r} cannot be {values[symbol]}: it lies in {symbol.low}..{symbol.high}"
                    )
            elif name not in mentioned and name not in self.graph.model.known_dims:
                raise no_such("size", name, [*by_name, *self.graph.model.known_dims])
        self.graph.model.known_dims.update(given)
        return substituter(values), set(values)

    def _describe(self, symbol: Symbol) -> SymbolInfo:
        if symbol.origin == "input":
            return SymbolInfo("input")
        source = symbol.node or next((n for v in self.graph.inputs for n in v.users if symbol in _symbols_in(v)), None)
        while isinstance(source, Node) and source not in self.paths:  # it lies in a function's body
            source = next((call for call, body in self.findings.expansions.items() if body is source.graph.root), None)
        low, high = (bound if isinstance(bound, int) else None for bound in (symbol.low, symbol.high))
        limit = high if symbol.limit is None or high is not None else self._quantity(symbol.limit)
        return SymbolInfo("data", self.paths.get(source), low, limit)  # type: ignore[arg-type]

    def _quantity(self, dim: Dim | None) -> Quantity:
        if type(dim) is int or dim is None:
            return dim
        return None if is_unknown(dim) else self.bind(dim)

    def _add(self, graph: Graph, prefix: str, parent: str, body: str, runs: Dim | None) -> None:
        for value in graph.values():
            key = self.keys[value] = prefix + value.name
            shape = value.dims if value.dims is None or value.is_static else tuple(map(self._quantity, value.dims))
            is_input = value.producer is None and value.tensor is None
            kind = "weight" if value.from_weights else "input" if is_input and not parent else "activation"
            self.tensors[key] = TensorInfo(dtypes.NAMES.get(value.dtype), shape, kind, value.why_unknown)  # type: ignore[arg-type]
        for node in graph.nodes:
            path = self.paths[node] = self._unique(prefix + node.label)
            self.nodes.append(self._node_cost(node, self.works[node], path, parent, body, runs))
            for name, inner in node.bodies.items():
                inner_runs = self.findings.runs.get(inner)
                self._add(
                    inner, f"{path}/{name}/", path, name, None if None in (runs, inner_runs) else runs * inner_runs
                )  # type: ignore[operator]

    def _unique(self, wanted: str) -> str:
        path = wanted
        while path in self.path_uses:
            self.path_uses[wanted] += 1
            path = f"{wanted}#{self.path_uses[wanted]}"
        self.path_uses[path] = 1
        return path

    def _node_cost(self, node: Node, work: Work, path: str, parent: str, body: str, runs: Dim | None) -> NodeCost:
        bind, keys, runs = self.bind, self.keys, self._quantity(runs)
        if runs == 0:
            work = work.times(0)
        flops = 2 * work.macs + work.other
        for name, count in work.activations.items():
            flops += count * self.weights.get(activation_key(name), 1) if self.weights else count
        sizes = [known_bytes(value) for value in node.outputs if value.name]
        return NodeCost(
            name=node.label,
            path=path,
            op=node.op,
            domain=node.domain,
            module=node.module,
            scopes=_scopes(node.module) if node.callers is None else node.callers,
            inputs=tuple([keys[value] for value in node.inputs if value.name]),
            outputs=tuple([keys[value] for value in node.outputs if value.name]),
            macs=bind(work.macs) if work.is_counted else None,
            flops=bind(flops) if work.is_counted else None,
            params=self.params.get(node, 0),
            output_bytes=None if None in sizes else bind(sum(sizes)),  # type: ignore[arg-type]
            traffic_bytes=bind(work.traffic),
            live_bytes=self.live.get(node),
            uncounted=work.reason,
            parent=parent,
            body=body,
            runs=runs,
            cost=work.cost,
            rule=_rule_in_words(type(self.findings.operators.get(node))),
        )


def _symbols_in(value: Value) -> list[Symbol]:
    return [] if value.data is None else symbols_of(value.data.flat)


@cache
def _rule_in_words(operator: type) -> str:
    has_rule = issubclass(operator, Operator) and operator.cost is not Operator.cost
    return (getdoc(operator.cost) or "") if has_rule else ""  # type: ignore[attr-defined]


def _scopes(module: str) -> tuple[str, ...]:
    parts = module.split(".") if module else []
    return tuple(".".join(parts[: depth + 1]) for depth in range(len(parts)))
