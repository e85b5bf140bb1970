"""The rules of `simplify`, one file a family. To add one, write it under `@rule` beside its kin."""

from graphkit.passes.rules import (
    affine,
    branches,
    casts,
    concats,
    duplicates,
    layers,
    no_ops,
    reductions,
    reshapes,
    sizes,
    slices,
    transposes,
)
from graphkit.passes.rules.rule import Rule

# A node meets the rules in this order: removing it is better than fusing it.
_REMOVALS = (no_ops, casts, branches, sizes, duplicates)
_FAMILIES = (*_REMOVALS, transposes, reshapes, slices, concats, reductions, layers, affine)

RULES = tuple(each for family in _FAMILIES for each in vars(family).values() if isinstance(each, Rule))
