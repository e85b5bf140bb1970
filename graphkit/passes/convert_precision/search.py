"""Finds few sites whose float32 brings the accumulated error within a target, in few runs.

Rounding errors are about independent, so their squares add up, and a range of sites can be judged as one and halved.
The runs are limited by count, not by time, so that every machine gives the same file.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from graphkit.passes.convert_precision.sites import Site

Measure = Callable[[Collection[Site]], float]  # the error with these sites in float32

_SATURATED = 0.3  # Errors this large no longer add up.


class Found(NamedTuple):
    sites: list[Site]
    error: float


class _Group(NamedTuple):
    sites: Sequence[Site]
    variance: float  # that they add to the result

    @property
    def macs(self) -> int:
        return sum(site.macs for site in self.sites)


def with_products(start: Found, heavy: list[Site], measure: Measure, target: float, macs: float, runs: int) -> Found:
    """Split the group that adds the most error, until groups that fit into `macs` account for enough of it."""

    def group_of(sites: Sequence[Site]) -> _Group:
        own = set(sites)
        error = measure([*start.sites, *(site for site in heavy if site not in own)])
        return _Group(sites, min(error, 1.0) ** 2)

    best, tried = start, set[frozenset[Site]]([frozenset()])
    groups = [_Group(heavy, min(start.error, 1.0) ** 2)]
    for runs_left in reversed(range(runs)):
        divisible = [group for group in groups if len(group.sites) > 1]
        chosen, remaining = _densest(groups, macs, target)
        is_last = not divisible or not runs_left
        if (remaining <= target**2 or is_last) and frozenset(chosen) not in tried:
            tried.add(frozenset(chosen))
            sites = [*start.sites, *chosen]
            best = min(best, Found(sites, measure(sites)), key=lambda found: found.error)
        if best.error <= target or is_last:
            break
        worst = max(divisible, key=lambda group: group.variance)
        middle = len(worst.sites) // 2
        first = group_of(worst.sites[:middle])
        if worst.variance < _SATURATED**2 and first.variance < 0.8 * worst.variance:
            second = _Group(worst.sites[middle:], worst.variance - first.variance)
        else:
            second = group_of(worst.sites[middle:])
        groups = [*(group for group in groups if group is not worst), first, second]
        if _is_hopeless(groups, macs, target):
            break
    return best


def _densest(groups: list[_Group], macs: float, target: float) -> tuple[list[Site], float]:
    """The groups with the most error for their MACs, as far as they fit and are needed, and the variance left."""
    chosen: list[Site] = []
    remaining = sum(group.variance for group in groups)
    for group in sorted(groups, key=lambda group: -group.variance / group.macs):
        if group.macs <= macs and remaining > 0.8 * target**2:
            chosen += group.sites
            macs, remaining = macs - group.macs, remaining - group.variance
    return chosen, remaining


def _is_hopeless(groups: list[_Group], macs: float, target: float) -> bool:
    """Whether more MACs than can be spared lie in groups that are each far over the target, and evenly so."""
    far_over = [group for group in groups if group.variance > (1.5 * target) ** 2]
    return len(far_over) >= 4 and sum(group.macs for group in far_over) > 4 * macs


def fewest(sites: list[Site], suffices: Callable[[Collection[Site]], bool], runs: int) -> list[Site]:
    """Give back ranges of sites, the longest first, as long as the rest suffices."""
    needed = [sites]  # None of these ranges can be given back whole.
    while runs > 0 and (divisible := [each for each in needed if len(each) > 1]):
        longest = max(divisible, key=len)
        needed.remove(longest)
        middle = len(longest) // 2
        for part, other in ((longest[middle:], longest[:middle]), (longest[:middle], [])):
            gone, runs = set(part), runs - 1
            if suffices(rest := [site for site in sites if site not in gone]):
                sites = rest
                needed.append(other)
                break
            needed.append(part)
    return sites
