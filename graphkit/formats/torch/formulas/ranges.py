"""Turns the many decisions of a run into a short statement of the sizes for which its formulas hold."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import gcd
from random import Random
from typing import Any

import numpy as np

from graphkit.symbolic.conditions import Condition

_DENSE = 2048  # every size up to this is tried, and then two in each doubling
_LARGEST = 2**31
_LINE = np.array([*range(1, _DENSE), *(k * 2**n for n in range(10, 30) for k in (2, 3)), _LARGEST], dtype=object)
_SAMPLES = 3000

Points = Mapping[str, Any]  # an array of sizes for each name


def essential(conditions: Sequence[Condition], numbers: Mapping[str, int]) -> list[Condition]:
    """The conditions in their simplest forms, without those that follow from the others."""
    simple = dict.fromkeys(each for each in conditions if len(each.names) > 1 or _may_exclude_a_large_size(each))
    for name, number in numbers.items():
        simple |= dict.fromkeys(_on_one_size([each for each in conditions if each.names == [name]], name, number))
    points = _sample(list(simple), numbers)
    truths = {each: each.at(points) for each in simple}
    kept = sorted(simple, key=lambda each: (len(each.names), len(str(each))))
    for condition in kept[::-1]:
        others = [each for each in kept if each != condition]
        allowed = np.logical_and.reduce([np.ones(len(truths[condition]), bool), *(truths[each] for each in others)])
        fixed = {each.left for each in others if each.fixes_a_size}
        is_rare = (
            _may_exclude_a_large_size(condition) and truths[condition].all() and not fixed.issuperset(condition.names)
        )
        if truths[condition][allowed].all() and not is_rare:
            kept = others
    return sorted(kept, key=lambda each: (len(each.names), list(numbers).index(each.names[0]), each.relation != ">="))


def another_point(conditions: Sequence[Condition], numbers: Mapping[str, int]) -> dict[str, int]:
    """Sizes that meet the conditions, near these but different wherever they can be."""
    point = dict(numbers)
    for position, (name, number) in enumerate(numbers.items()):
        aim = number * (11 - position % 3) // 13 + 1  # not a round fraction, since round sizes hide padding
        nearby = sorted(range(2, 2 * number + 2), key=lambda size: abs(size - aim))
        sizes = np.array([size for size in nearby if size != number], dtype=object)
        point[name] = int(next(iter(sizes[_all_hold(conditions, {**point, name: sizes})]), number))
    return point


def _may_exclude_a_large_size(condition: Condition) -> bool:
    """As `2*length != 9000` does, which a sample of the sizes would miss."""
    return condition.relation == "!=" and abs(int(condition.right)) >= _DENSE


def _on_one_size(conditions: Sequence[Condition], name: str, number: int) -> list[Condition]:
    """All that the conditions say of one size, as its bounds and a remainder, if that is what they come to."""

    def hold_at(sizes: Any) -> Any:
        return _all_hold(conditions, {name: sizes})

    def edge(inside: int, outside: int) -> int:
        while abs(outside - inside) > 1:
            middle = (inside + outside) // 2
            inside, outside = (middle, outside) if hold_at(np.array([middle], dtype=object))[0] else (inside, middle)
        return inside

    line = np.array(sorted({*_LINE, *range(max(number - _DENSE, 1), number + _DENSE)}), dtype=object)
    truth = hold_at(line)
    hits, (first, last) = line[truth], np.flatnonzero(truth)[[0, -1]]
    period = gcd(*(hits - number)) or 1
    if (truth != ((line % period == number % period) & (line >= hits[0]) & (line <= hits[-1]))).any():
        return list(conditions)
    low, high = hits[0], hits[-1] if (line[last + 1 :] % period == number % period).any() else None
    if period == 1:
        low, high = edge(low, line[first - 1] if first else 0), high and edge(high, line[last + 1])
    elif high and hold_at(np.array([high + period], dtype=object))[0]:
        return list(conditions)
    if low == high:
        return [Condition(name, "==", str(low))]
    return [
        *([Condition(name, ">=", str(low))] if low > period else []),
        *([Condition(name, "<=", str(high))] if high else []),
        *([Condition(f"{name} % {period}", "==", str(number % period))] if period > 1 else []),
    ]


def _all_hold(conditions: Sequence[Condition], points: Points) -> Any:
    truth = np.ones(max(np.size(sizes) for sizes in points.values()), bool)
    for condition in conditions:
        truth &= condition.at(points)
    return truth


def _sample(conditions: Sequence[Condition], numbers: Mapping[str, int]) -> Points:
    """Sizes at which to compare conditions: the run's own with one size changed, and mixtures of telling sizes."""
    random = Random(0)
    limits = {int(each.right) + step for each in conditions if each.right.isdigit() for step in (-1, 0, 1)}
    limits = {size for size in limits if 0 < size <= _LARGEST}
    rows = []
    pools = {}
    for name, number in numbers.items():
        pools[name] = [*range(1, 9), *limits, *(number * k for k in range(1, 9)), *(2**n for n in range(4, 32, 3))]
        rows += [{**numbers, name: size} for size in (*range(1, 2 * min(number, 256) + 2), *pools[name])]
    rows += [{name: random.choice(pool) for name, pool in pools.items()} for _ in range(_SAMPLES)]
    return {name: np.array([row[name] for row in rows], dtype=object) for name in numbers}
