"""Gives every open size a second value, unlike any other size's where the model allows that."""

from collections.abc import Callable, Iterable
from itertools import count, islice

from graphkit.runtime.verify.draws import Drawer, Sizes
from graphkit.symbolic import Symbol
from graphkit.symbolic.fitting import unmet_conditions

_STEPS = {"batch": 1, "height": 32, "width": 32, "head": 32}  # Networks with strides need multiples of 32.
_MOST_GROWTH = 8  # With many unnamed sizes, distinct values would grow without bound.


def vary_sizes(drawer: Drawer, first: Sizes, runs: Callable[[Sizes], bool], *, is_small: bool) -> list[Symbol]:
    """Try other sizes than `first` with `runs`. Returns the symbols that the model has refused to change."""
    if not first:
        return []
    taken = {size for shape in drawer.shapes(first).values() for size in shape}
    apart = _distinct(([symbol] for symbol in first), first, drawer, taken)
    is_modest = max(apart.values()) <= _MOST_GROWTH * max(*first.values(), 8)
    varied = set(first) if is_modest and runs(apart) else _vary_in_groups(drawer, first, runs, taken, is_small)
    others = [first | _with_role(drawer, "batch", 1)]
    if is_small:  # A size of 1 broadcasts or is squeezed away, and an odd one shows how a stride rounds.
        odd = {symbol: size + 1 + 2 * index for index, (symbol, size) in enumerate(first.items())}
        others += [dict.fromkeys(first, 1), odd, *(first | {symbol: 1} for symbol in islice(first, 6))]
    for sizes in {tuple(sizes.values()): sizes for sizes in others if sizes != first}.values():
        if runs(sizes):
            varied.update(symbol for symbol in first if sizes[symbol] != first[symbol])
    return [symbol for symbol in first if symbol not in varied]


def _vary_in_groups(
    drawer: Drawer, first: Sizes, runs: Callable[[Sizes], bool], taken: set[int], is_small: bool
) -> set[Symbol]:
    """Some sizes must be equal, or cannot change. Those that are alike move together, and then one by one."""
    retries = 40 if is_small else 8
    groups = [list(_with_role(drawer, role, 0)) for role in dict.fromkeys(drawer.roles.values())]
    together = _distinct(groups, first, drawer, taken)
    varied = set(first) if len(groups) < len(first) and runs(together) else set()
    equal = [[symbol for symbol in first if first[symbol] == size] for size in dict.fromkeys(first.values())]
    lone = [[symbol] for group in groups if 1 < len(group) <= retries for symbol in group]
    for group in (*groups, *equal, list(first), *lone):
        if varied.issuperset(group) and group not in lone:
            continue
        size, usual = first[group[0]], together[group[0]]
        values = [each for each in dict.fromkeys([usual, 2 * size, size + 1, 3 * size, size // 2, 1]) if each]
        choices = [first | dict.fromkeys(group, each) for each in values if each != size]
        # A decoder with a cache may take a larger batch only one token at a time.
        choices.insert(1, first | _with_role(drawer, "length", 1) | dict.fromkeys(group, usual))
        choices = sorted({tuple(c.values()): c for c in choices}.values(), key=lambda c: unmet_conditions(c, c))
        for sizes in choices[: 1 if varied.issuperset(group) else None if is_small else 3]:
            if retries > 0 and runs(sizes):
                varied.update(symbol for symbol in first if sizes[symbol] != first[symbol])
                break
            retries -= 1
    return varied


def _with_role(drawer: Drawer, role: str, size: int) -> Sizes:
    return {symbol: size for symbol, own in drawer.roles.items() if own == role}


def _distinct(groups: Iterable[list[Symbol]], sizes: Sizes, drawer: Drawer, taken: set[int]) -> Sizes:
    """`sizes` with a new value for each group of symbols, which is none of `taken` and no other group's."""
    taken, found = set(taken), dict(sizes)
    for group in groups:
        step = _STEPS.get(drawer.roles[group[0]], 3)
        size = next(size for size in count(sizes[group[0]] + step, step) if size not in taken)
        taken.add(size)
        found |= dict.fromkeys(group, size)
    return found
