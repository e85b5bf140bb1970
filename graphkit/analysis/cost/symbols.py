"""The symbols of a report: their names, and the values that `--dim` gives them."""

from collections import Counter
from operator import attrgetter

from graphkit.analysis.cost.memory import Bind, ByteCounts, unchanged
from graphkit.analysis.cost.node_work import Work, work_of
from graphkit.analysis.inputs.steering import steering_of
from graphkit.analysis.shapes.inference import Inference
from graphkit.errors import UsageError, no_such
from graphkit.ir import Node
from graphkit.symbolic import (
    Dim,
    Expr,
    Symbol,
    as_symbol,
    bounds,
    equation_sides,
    parse,
    read_syntax,
    substituter,
    symbols_of,
    variable,
)
from graphkit.symbolic.fitting import expect_zero


def named_symbols(inference: Inference, works: dict[Node, Work]) -> list[Symbol]:
    """The symbols that a report needs. Those from data are numbered here, so that the numbers have no gaps."""
    findings = inference.findings
    formulas: list[Dim | None] = [*findings.runs.values(), *(peak for _, peak in findings.sums.values())]
    first_users = {id(work): (node, work) for node, work in reversed(works.items())}  # Equal nodes share a Work.
    for node, work in first_users.values():
        counts = (work.macs, work.other, work.traffic, *work.activations.values())
        if Expr in map(type, counts):
            formulas += counts
            for symbol in (symbol for count in counts if isinstance(count, Expr) for symbol in count.symbols):
                if symbol.node is None and symbol.origin == "data" and symbol.is_size:
                    symbol.node = node  # The node's cost rule has made this symbol.
    for graph in (inference.graph, *findings.expansions.values()):
        for each in graph.graphs():
            for dims, items in set(map(attrgetter("dims", "items"), each.values())):
                formulas += (items.length, items.elements) if items else dims or ()
    formulas += [symbol.limit for symbol in symbols_of(formulas)]
    symbols = [symbol for symbol in symbols_of(formulas) if symbol.origin != "unknown"]
    taken = {*inference.sizes.symbols, *inference.sizes.elements}
    numbers: Counter[str] = Counter()
    for symbol in symbols:
        stem = symbol.name.rstrip("0123456789").removesuffix("_")
        while symbol.node is not None and inference.sizes.elements.get(symbol.name) is not symbol:
            numbers[stem] += 1
            symbol.name = f"{stem}_{numbers[stem]}"
            if symbol.name not in taken:
                break
    if fed := set(symbols).intersection(inference.sizes.elements.values()):
        # An input such as a sample rate is best advised at a value that the graph compares it with.
        for difference in steering_of(inference.graph).differences:
            if difference.symbols <= fed:
                expect_zero(difference)
    return symbols


def built_in_sizes(inference: Inference, symbols: list[Symbol]) -> list[str]:
    """What the graph expects of its inputs' open sizes, as when an export declares one dynamic and has it built in."""
    sizes = set(symbols).intersection(inference.sizes.symbols.values())
    gaps = dict.fromkeys(gap for symbol in symbols for gap in symbol.conditions if sizes.issuperset(symbols_of([gap])))
    equations = dict.fromkeys(_sides(gap) for gap in gaps if isinstance(gap, Expr))
    telling = (sides for sides in equations if not all(map(as_symbol, sides)))  # Two equal sizes are no news.
    return [f"{left} == {right}, which the graph is made for" for left, right in telling]


def _sides(gap: Expr) -> tuple[Dim, Dim]:
    """With the longer formula on the left, and a number on the right."""
    left, right = sorted(equation_sides(gap), key=lambda each: (isinstance(each, int), -len(str(each))))
    return left, right


def byte_counts(inference: Inference) -> ByteCounts:
    """The sizes of tensors as a report has them, with `--dim` applied."""
    if not inference.binding.free_dims:
        return ByteCounts(unchanged)
    symbols = named_symbols(inference, work_of(inference.graph, inference.findings))
    return ByteCounts(bind_dims(inference, symbols)[0])


def bind_dims(inference: Inference, symbols: list[Symbol]) -> tuple[Bind, list[Symbol]]:
    """Applies `--dim` to the symbols that are no input's size. Also returns the symbols that are left."""
    given = inference.binding.free_dims
    if not given:
        return unchanged, symbols
    by_name = {symbol.name: symbol for symbol in symbols}

    def lookup(name: str, open_names: tuple[str, ...] = ()) -> Dim:
        if name in open_names:
            raise UsageError(f"the sizes {', '.join(open_names)} are defined by one another")
        if name in given:
            return parse(given[name], lambda inner: lookup(inner, (*open_names, name)))
        return variable(by_name.get(name) or by_name.setdefault(name, Symbol(name)))

    known = {*inference.binding.known_dims, *inference.sizes.elements}
    valid = {*by_name, *known, *(name for text in given.values() for name in read_syntax(text).names())}
    for name in given:
        if name not in valid:
            raise no_such("size", name, [*by_name, *sorted(known)])
    values = {symbol: lookup(symbol.name) for symbol in symbols if symbol.name in given}
    for symbol, value in values.items():
        low, high = bounds(value)
        if high < symbol.low or low > symbol.high:
            raise UsageError(f"the size {symbol.name!r} cannot be {value}: it lies in {symbol.low}..{symbol.high}")
    return substituter(values), [symbol for symbol in by_name.values() if symbol not in values]
