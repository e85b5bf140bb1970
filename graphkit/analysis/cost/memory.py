"""Liveness: the memory that a graph needs, in its own node order and with nothing reused in place."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import permutations

from graphkit.analysis.cost.node_work import Findings
from graphkit.analysis.inputs.caches import Cache, find_caches
from graphkit.errors import Unknown
from graphkit.ir import Graph, Node, Shape, Value
from graphkit.ir.value import is_unknown
from graphkit.symbolic import Dim, Expr, Symbol, at_most, bounds, maximum, substituter, symbols_of, total
from graphkit.symbolic.expr import check_length

Bind = Callable[[Dim], Dim]
_TRIAL_SIZES = (1, 7, 224, 4097)
_MAX_BLENDED = 64
_PROOF_EFFORT = 40_000  # the sum, over failed proofs, of the squared number of terms


def unchanged(dim: Dim) -> Dim:
    return dim


def known_bytes(value: Value) -> Dim | None:
    try:
        size = value.nbytes
    except Unknown:
        return None
    return None if type(size) is not int and is_unknown(size) else size


class ByteCounts(dict[tuple[int, Shape | None], Dim | None]):
    """The bytes of tensors with given sizes bound, or None if unknown. Each type and shape is worked out once."""

    def __init__(self, bind: Bind) -> None:
        self.bind = bind

    def of(self, value: Value) -> Dim | None:
        key = value.dtype, value.dims
        if value.items is None and key in self:
            return self[key]
        size = known_bytes(value)
        size = None if size is None else self.bind(size)
        return size if value.items is not None else self.setdefault(key, size)


def live_bytes(
    graph: Graph,
    findings: Findings,
    bind: Bind = unchanged,
    *,
    borrowed: Iterable[Value] = (),
    order: Sequence[Node] = (),
) -> dict[Node, Dim]:
    """The bytes of activations alive while each node runs, in the graph's order or another.

    `borrowed` tensors are counted in the calling graph.
    """
    last_use: dict[Value, Node | None] = {}
    for node in order or graph.nodes:
        for value in node.reads() if node.bodies else node.inputs:
            last_use[value] = node
    last_use.update(dict.fromkeys(graph.outputs))
    skipped, bytes_of = set(borrowed), ByteCounts(bind).of
    freed: dict[Node | None, Dim] = {}
    alive: Dim = 0
    during: dict[Node, Dim] = {}
    for node in order or graph.nodes:
        for value in node.outputs if during else (*graph.inputs, *node.outputs):
            if value.name and not value.from_weights and value not in skipped:
                size, user = bytes_of(value) or 0, last_use.get(value, node)
                alive += size
                freed[user] = freed[user] + size if user in freed else size
        during[node] = (
            alive + inner_bytes(node, findings, bind) if node.bodies or node in findings.expansions else alive
        )
        if node in freed:
            alive -= freed.pop(node)
    return during


def peak_bytes(
    graph: Graph,
    findings: Findings,
    bind: Bind = unchanged,
    *,
    borrowed: Iterable[Value] = (),
    order: Sequence[Node] = (),
) -> Dim:
    return highest(live_bytes(graph, findings, bind, borrowed=borrowed, order=order).values())


def inner_bytes(node: Node, findings: Findings, bind: Bind) -> Dim:
    """The peak within a node's bodies or its function."""
    if node in findings.expansions:
        body = findings.expansions[node]
        is_local = node.graph.model.function_of(node) is not None
        return peak_bytes(body, findings, bind, borrowed=(*body.inputs, *body.outputs)) if is_local else 0
    return highest(
        bind(findings.sums[body][1]) if body in findings.sums else peak_bytes(body, findings, bind)
        for body in node.bodies.values()
        if body in findings.runs and bind(findings.runs[body]) != 0
    )


def highest(amounts: Iterable[Dim]) -> Dim:
    """The maximum, as a formula without the options that provably never win."""
    options = list(dict.fromkeys(amounts)) or [0]
    if Expr not in map(type, options):
        return max(options)
    trials = _trials(symbols_of(options))
    samples = {option: tuple(_sampled(trial, option) for trial in trials) for option in options}
    kept: list[Dim] = []
    prove = _Prover().at_most
    for option in sorted(options, key=lambda each: sum(samples[each]), reverse=True):
        rivals = [other for other in kept if all(map(int.__le__, samples[option], samples[other]))]
        if not any(_is_below_by_terms(option, other) for other in rivals) and not any(
            prove(option, other) for other in rivals[:4]
        ):
            kept.append(option)
            # The step below removes none of the later options, so a hopeless length shows early.
            check_length(sum(each.length for each in kept[_MAX_BLENDED + len(trials) :] if isinstance(each, Expr)))
    leaders = list(dict.fromkeys(max(kept, key=lambda each: samples[each][turn]) for turn in range(len(trials))))
    for option in [each for each in kept if each not in leaders][:_MAX_BLENDED]:
        if any(_is_below_blend(option, a, b, samples, prove) for a, b in permutations(leaders, 2)):
            kept.remove(option)
    return maximum(*kept, prune=False)


class _Prover:
    """Gives up once failed proofs about long formulas have taken their share of time. The peak is then only longer."""

    def __init__(self) -> None:
        self.effort_left = _PROOF_EFFORT

    def at_most(self, a: Dim, b: Dim) -> bool:
        effort = max(len(each.terms) if isinstance(each, Expr) else 0 for each in (a, b)) ** 2
        if effort > self.effort_left:
            return False
        is_proved = at_most(a, b)
        self.effort_left -= 0 if is_proved else effort
        return is_proved


def _is_below_blend(
    option: Dim, a: Dim, b: Dim, samples: Mapping[Dim, tuple[int, ...]], prove: Callable[[Dim, Dim], bool]
) -> bool:
    """Whether `option` is below a weighted mean of `a` and `b`, which proves that it never exceeds both."""
    points = list(zip(samples[option], samples[a], samples[b], strict=True))
    plausible = (n for n in (2, 8, 1024) if all(n * own <= first + (n - 1) * second for own, first, second in points))
    return any(prove(n * option, a + (n - 1) * b) for n in plausible)


def _is_below_by_terms(a: Dim, b: Dim) -> bool:
    """The quick proof that settles most cases: no term of `a` is larger than that of `b`."""
    if not isinstance(a, Expr) or not isinstance(b, Expr):
        return False
    return all(
        a.terms.get(monomial, 0) <= b.terms.get(monomial, 0) and all(atom.low >= 0 for atom in monomial)
        for monomial in a.terms.keys() | b.terms.keys()
    )


def _trials(symbols: list[Symbol]) -> list[Bind]:
    """Sample sizes at which to compare formulas, so that slow proofs are tried only where they can succeed."""
    trials = []
    for turn, size in enumerate((*_TRIAL_SIZES, *_TRIAL_SIZES)):
        point: dict[Symbol, Dim] = {}
        for position, symbol in enumerate(symbols):
            wanted = size if turn < len(_TRIAL_SIZES) else _TRIAL_SIZES[(turn + position) % len(_TRIAL_SIZES)]
            limit = symbol.high if symbol.limit is None else bounds(substituter(point)(symbol.limit))[1]
            point[symbol] = int(max(symbol.low, min(wanted, limit)))
        trials.append(substituter(point))
    return trials


def _sampled(trial: Bind, option: Dim) -> int:
    try:
        return int(trial(option))
    except ZeroDivisionError:
        return 0


def state_bytes(graph: Graph) -> Dim:
    """The size of the caches once the graph has run."""

    def held(cache: Cache) -> Dim:
        past, present = (0 if value is None else known_bytes(value) or 0 for value in cache)
        # A merged decoder returns an empty cross-attention cache on the steps that only read it.
        return maximum(past, present) if cache.present is None or cache.is_cross_attention else present

    return total(map(held, find_caches(graph)))
