"""What the user says about a model's inputs: `--shape`, `--dim`, `--value` and `--inputs`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import index as as_integer
from types import MappingProxyType
from typing import Any

import numpy as np

from graphkit.errors import GraphkitError, UsageError
from graphkit.ir import Array, Graph
from graphkit.symbolic import Symbol, identifier, parse, read_syntax, variable

ShapeSpec = str | int | Sequence[int | str]
Setting = tuple[str, str] | tuple[str, str, int]  # ("dim", name), ("value", input) or ("axis", input, axis)

MAX_SIZE = 2**63 - 1


@dataclass(frozen=True, eq=False)
class InputSpec:
    """The sizes and values that a graph is asked about. It names inputs, so it fits any copy of the graph."""

    shapes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # formulas by input; "" is the only input
    dims: Mapping[str, str] = field(default_factory=dict)  # formulas by symbol
    values: Mapping[str, object] = field(default_factory=dict)
    feeds: Mapping[str, Array] | None = None  # real inputs
    defaults: InputSpec | None = None  # fills in what this one leaves open

    is_checked: bool = False  # It fitted the graph once, so an input that an edit has removed since is no error.
    known_dims: frozenset[str] = frozenset()  # These symbols may be named even if a rewrite has removed them.
    fixed: frozenset[Setting] | None = None  # What `fix_inputs` has written into the graph, if it has run.
    has_resized: bool = False  # Whether that changed an input.
    rules_out_empty: bool = False  # Even a rewrite may take it that no open size is 0, unless it is a cache's.

    @staticmethod
    def of(
        shapes: Mapping[str, ShapeSpec] | None = None,
        dims: Mapping[str, int | str] | None = None,
        values: Mapping[str, object] | None = None,
        feeds: Mapping[str, Array] | None = None,
    ) -> InputSpec:
        """From the options as a user writes them. Later changes to those mappings do not reach it."""
        return InputSpec(
            MappingProxyType({name: tuple(parse_shape(shape)) for name, shape in (shapes or {}).items()}),
            MappingProxyType({identifier(name.strip()): _formula(name, size) for name, size in (dims or {}).items()}),
            MappingProxyType(dict(values or {})),
            None if feeds is None else MappingProxyType(dict(feeds)),
        )

    @property
    def is_empty(self) -> bool:
        return not (self.shapes or self.dims or self.values or self.feeds is not None or self.fixed or self.defaults)

    def checked(self) -> InputSpec:
        """The same, for after it has been found to fit its graph."""
        return replace(self, is_checked=True, defaults=self.defaults and self.defaults.checked())

    def over(self, defaults: InputSpec) -> InputSpec:
        """This specification, with `defaults` for what it leaves open."""
        if self.is_empty or defaults.is_empty:
            return defaults if self.is_empty else self
        return replace(self, defaults=self.defaults.over(defaults) if self.defaults else defaults)


_NOTHING = InputSpec()


def spec_of(graph: Graph) -> InputSpec:
    """What applies to a graph where a question gives no sizes of its own: the options of `load`."""
    return graph.model.spec or _NOTHING


def update_spec(graph: Graph, **changes: Any) -> None:
    """Give the graph a new specification that differs in these fields."""
    graph.model.spec = replace(spec_of(graph), **changes)


def allow_removed_dims(graph: Graph) -> None:
    """Once a graph has been costed, its given symbols are known to be real, and a rewrite may remove them."""
    spec = spec_of(graph)
    if not spec.known_dims.issuperset(spec.dims):
        update_spec(graph, known_dims=spec.known_dims.union(spec.dims))


def parse_shape(spec: ShapeSpec) -> list[str]:
    """Read `1x3x8x8`, `1,3,8,8`, `[batch, 3]`, `[]` or a sequence, and return one formula for each size."""
    if isinstance(spec, str):
        text = spec.strip()
        if text[:1] + text[-1:] in ("[]", "()"):
            text = text[1:-1].strip()
        elif not text:
            raise UsageError("a shape is empty; write [] for a scalar")
        is_crossed = re.fullmatch(r"-?\d+(\s*[xX\u00d7]\s*-?\d+)+", text)
        sizes = re.split(r"[xX\u00d7]" if is_crossed else r",(?![^(]*\))", text.removesuffix(",")) if text else []
    else:
        sizes = [str(size) for size in (spec if isinstance(spec, Sequence | np.ndarray) else [spec])]
    for size in sizes:
        try:
            number = parse(size, lambda name: variable(Symbol(name)))
        except GraphkitError:
            number = -1
        if isinstance(number, int) and not 0 <= number <= MAX_SIZE:
            raise UsageError(f"cannot read the shape {spec!r}; write it like 1x3x224x224 or batch,3,224,224")
    return [size.strip() for size in sizes]


def _formula(name: str, formula: int | str) -> str:
    try:
        text = formula if isinstance(formula, str) else str(as_integer(formula))
    except TypeError:
        raise UsageError(f"the size {name!r} must be an integer or a formula, not {formula!r}") from None
    text = {"true": "1", "false": "0"}.get(text.strip().lower(), text)
    if name in read_syntax(text).names():
        raise UsageError(f"the size {name!r} cannot be a formula in itself")
    return text
