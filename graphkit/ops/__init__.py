"""Operators. What is exported here is all that a pack or a user's operator file needs."""

from graphkit.ops.operator import Composite, Context, Cost, Factors, Free, Operator, Shapes
from graphkit.ops.registry import find, lookup, op, traits
from graphkit.ops.shapes import (
    axis_of,
    broadcast,
    check_rank,
    data_size,
    equate,
    equate_shapes,
    replaced,
    unknown_size,
)
from graphkit.ops.values import array, elements, integers, scalar, setting

__all__ = [
    "Composite",
    "Context",
    "Cost",
    "Factors",
    "Free",
    "Operator",
    "Shapes",
    "array",
    "axis_of",
    "broadcast",
    "check_rank",
    "data_size",
    "elements",
    "equate",
    "equate_shapes",
    "find",
    "integers",
    "lookup",
    "op",
    "replaced",
    "scalar",
    "setting",
    "traits",
    "unknown_size",
]
