"""Padding to a window and then dividing by it nests floor divisions. Most such sizes come to just one."""

from math import lcm

import numpy as np

from graphkit.symbolic import Syntax, read_syntax
from graphkit.symbolic.conditions import computed

_MAX_PERIOD = 100_000


def as_staircase(formula: str) -> str | None:
    """A formula in one size as `rise*((size + shift)//run) + base`, or None if it is no such thing.

    Two formulas that rise periodically are equal if they are over one common period, so this is a proof.
    """
    tree = read_syntax(formula)
    names, period = tree.names(), _period(tree)
    if len(names) != 1 or not period or period > _MAX_PERIOD:
        return None
    sizes = np.arange(2 * period + 1)
    heights = computed(tree, lambda _: sizes, np.minimum, np.maximum)
    steps = np.flatnonzero(np.diff(heights)) + 1
    if len(steps) < 2:
        return None
    run, rise = int(steps[1] - steps[0]), int(heights[steps[0]] - heights[0])
    shift, base = (run - int(steps[0])) % run, int(heights[0])
    is_equal = period % run == 0 and (rise * ((sizes + shift) // run) + base == heights).all()
    return f"{rise}*(({names[0]} + {shift})//{run}) + {base}" if is_equal else None


def _period(tree: Syntax) -> int:
    """A step of the size with which the formula always rises by the same amount, or 0 if there may be none."""
    if tree.kind in ("number", "name", "sum", "negate"):
        return lcm(*map(_period, tree.parts))
    if tree.kind != "product" or sum(bool(part.names()) for part in tree.parts) > 1:
        return 0
    period = _period(tree.parts[0])
    for sign, part in zip(tree.text.split(), tree.parts[1:], strict=True):
        if sign != "*" and part.kind != "number":
            return 0
        period *= _period(part) if sign == "*" else int(part.text)
    return period
