"""Moves guessed sizes to ones that a model accepts, as far as its symbols' `conditions` tell."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from graphkit.symbolic.expr import Dim, Expr, Symbol, substituter

_MOST_CONDITIONS = 12  # for each symbol
_MOST_SEARCHES = 6
_ROUND_SIZES = range(16, 2049, 16)
_OTHER_SIZES = (*range(1, 257), *range(266, 1037, 14))  # Vision transformers often have patches of 14.


def expect_zero(formula: Dim) -> None:
    """Record that the model is made for values at which `formula` is zero. Only guesses rest on this."""
    for symbol in formula.symbols if isinstance(formula, Expr) else ():
        if len(symbol.conditions) < _MOST_CONDITIONS and formula not in symbol.conditions:
            symbol.conditions += (formula,)


def unmet_conditions(sizes: Mapping[Symbol, int], symbols: Iterable[Symbol]) -> int:
    """How many conditions of these symbols fail at `sizes`. Those with other symbols in them do not count."""
    at = substituter(sizes)
    count = 0
    for condition in {condition for symbol in symbols for condition in symbol.conditions}:
        try:
            count += isinstance(result := at(condition), int) and result != 0
        except ZeroDivisionError:
            count += 1
    return count


def fitted(sizes: Mapping[Symbol, int], movable: Iterable[Symbol]) -> dict[Symbol, int]:
    """`sizes`, with some of the `movable` ones changed so that fewer conditions fail."""
    found = dict(sizes)
    unfit = (symbol for symbol in reversed(list(movable)) if unmet_conditions(found, [symbol]))
    for symbol in islice(unfit, _MOST_SEARCHES):
        # Sizes that are equal, such as an image's sides, may have to move as one.
        twins = [each for c in symbol.conditions for each in _symbols(c) if found.get(each) == found[symbol]]
        for group in (list(dict.fromkeys(twins)), [symbol]):
            found = _best(found, group)
    return found


def _best(sizes: dict[Symbol, int], group: list[Symbol]) -> dict[Symbol, int]:
    relevant = {each: sizes[each] for s in group for c in s.conditions for each in _symbols(c) if each in sizes}
    best, fewest = sizes[group[0]], unmet_conditions(relevant, group)
    if not fewest:
        return sizes
    for size in _candidates(relevant, group):
        is_in_range = all(symbol.low <= size <= symbol.high for symbol in group)
        if is_in_range and (unmet := unmet_conditions(relevant | dict.fromkeys(group, size), group)) < fewest:
            best, fewest = size, unmet
            if not unmet:
                break
    return sizes if best == sizes[group[0]] else sizes | dict.fromkeys(group, best)


def _candidates(sizes: dict[Symbol, int], group: list[Symbol]) -> Iterator[int]:
    """The roots of linear conditions, then round sizes, then others."""
    own = sizes[group[0]]
    for condition in group[0].conditions:
        if len(_symbols(condition)) == 1 and isinstance(condition, Expr) and (group[0],) in condition.terms:
            root = -condition.terms.get((), 0) // condition.terms[group[0],]
            yield from [root] if root > 0 else []
    # A stride leaves a range of sizes, and the model was made for its start. Under a mere cap, the nearest is best.
    has_cap = not unmet_conditions(sizes | dict.fromkeys(group, _ROUND_SIZES[0]), group)
    yield from sorted(_ROUND_SIZES, key=lambda size: abs(size - own) if has_cap else size)
    yield from sorted(_OTHER_SIZES, key=lambda size: abs(size - own))


def _symbols(formula: Dim) -> list[Symbol]:
    return sorted(formula.symbols, key=lambda symbol: symbol.serial) if isinstance(formula, Expr) else []
