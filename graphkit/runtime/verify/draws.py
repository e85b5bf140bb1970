"""Seeded inputs that a model is likely to accept: ids within their tables, and masks, lengths and caches that fit."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from graphkit.analysis.inputs.caches import is_cache_name
from graphkit.ir import Array, Graph, Value, dtypes
from graphkit.ops import traits
from graphkit.runtime.session import CannotRun
from graphkit.symbolic import Symbol, as_symbol, substituter, symbols_of
from graphkit.symbolic.fitting import fitted

Feeds = dict[str, Any]
Sizes = dict[Symbol, int]

KNOB = 4  # The most elements of a setting such as a speed or a temperature.


@dataclass(frozen=True)
class Guess:
    """A size for each role that an axis may have, and a kind of values."""

    batch: int = 2
    length: int = 8
    past: int = 5
    height: int = 64
    width: int = 96
    head: int = 64
    channels: int = 3
    is_plain: bool = False  # positive numbers, integers of 1, no padding
    switch: bool = True


GUESSES = (
    Guess(),
    Guess(batch=1, height=224, width=224, is_plain=True),
    *(Guess(batch=1, head=head) for head in (64, 128, 32, 80, 96, 256, 16, 8)),
    Guess(batch=1, length=1, height=256, width=256),
    Guess(batch=1, past=0, length=128, height=640, width=640),
    Guess(batch=1, length=16000, height=32, width=32),  # a second of sound
    Guess(batch=1, length=512, height=48, width=320),  # a frame of sound, or a line of text
    *(Guess(size, size, size, size, size, size, is_plain=True) for size in (4, 1)),
)


class Drawer:
    """Draws inputs for an inferred graph. `roles` has its open sizes, each with the field of Guess that it takes."""

    def __init__(self, graph: Graph, fixed: Mapping[Symbol, int] | None = None) -> None:
        self.inputs, self.fixed = graph.required_inputs, dict(fixed or {})
        self._caches = [value for value in self.inputs if is_cache_name(value.name) and len(value.dims or ()) > 2]
        self.rows = {value: _table_rows(value) for value in self.inputs if value.dtype in dtypes.INTEGERS}
        self.deciding_sizes = _deciding_sizes(graph)
        roles: dict[Symbol, str] = {}
        for value in sorted(self.inputs, key=is_mask):  # A mask's own size comes last, as it may span the cache.
            for axis, size in enumerate(_dims(value)):
                for symbol in symbols_of([size]):
                    roles.setdefault(symbol, self._role(value, axis, symbol, is_whole=as_symbol(size) is not None))
        self._all_roles = roles
        self.roles = {symbol: role for symbol, role in roles.items() if role != "total" and symbol not in self.fixed}

    def sizes(self, guess: Guess) -> Sizes:
        """As guessed, except where the graph shows that it needs others."""
        sizes = {symbol: int(max(getattr(guess, role), symbol.low)) for symbol, role in self.roles.items()}
        return fitted(sizes, sizes)

    def all_sizes(self, sizes: Sizes) -> Sizes:
        """With the fixed sizes, and those that span the cache and the new tokens."""
        known = sizes | self.fixed
        by_role = {role: known[symbol] for symbol, role in reversed(self._all_roles.items()) if symbol in known}
        cached = (size for cache in self._caches for size in cache.shape[-2:-1] if isinstance(size, int))
        total = by_role.get("past", next(cached, 0)) + by_role.get("length", 1)
        return dict.fromkeys(self._all_roles, total) | known

    def shapes(self, sizes: Sizes) -> dict[Value, tuple[int, ...]]:
        bind = substituter(self.all_sizes(sizes))
        return {value: tuple(max(int(bind(size)), 0) for size in _dims(value)) for value in self.inputs}

    def feeds(self, shapes: Mapping[Value, tuple[int, ...]], guess: Guess, seed: int) -> Feeds:
        """Raises CannotRun for an input that is no tensor."""
        random = np.random.default_rng(seed)

        def draw(value: Value) -> Array:
            return self._array(value, shapes, guess, random)

        return {value.name: draw(value) if value.items is None else [draw(value), draw(value)] for value in self.inputs}

    def _role(self, value: Value, axis: int, symbol: Symbol, is_whole: bool) -> str:
        rank = len(_dims(value))
        if "batch" in symbol.name.lower() or (axis == 0 and not re.search("seq|len|past", symbol.name)):
            return "batch"
        if value in self._caches and axis == rank - 1 and not is_cache_name(symbol.name.replace("cache_dim", "")):
            return "head"
        if self._caches and is_whole and (is_mask(value) or "total" in symbol.name) and axis == rank - 1:
            return "total"
        if value in self._caches or is_cache_name(symbol.name):
            return "past"
        if rank >= 4 and not is_mask(value) and not re.search("seq|len", symbol.name):
            return "channels" if "chan" in symbol.name.lower() else "width" if axis == rank - 1 else "height"
        return "length"

    def _array(
        self, value: Value, shapes: Mapping[Value, tuple[int, ...]], guess: Guess, random: np.random.Generator
    ) -> Array:
        shape = shapes[value]
        if not value.dtype:
            raise CannotRun(f"the input {value.name!r} is no tensor")
        if value.dtype == dtypes.STRING:
            return np.asarray(random.choice(["a", "b", "the cat"], shape), object)
        if is_mask(value) and prod(shape) > 1:
            data: Any = np.ones(shape)
            if not guess.is_plain and (len(shape) != 2 or min(shape) > 1 or not self._caches):
                data.flat[-1] = 0  # Otherwise a rewrite that loses the mask would pass.
        elif value.dtype == dtypes.BOOL:
            data = np.full(shape, guess.switch) if prod(shape) == 1 else random.random(shape) < 0.5
        elif is_mask(value):
            data = np.ones(shape)
        elif value.dtype not in dtypes.FLOATS:
            data = self._integers(value, shapes, guess, random)
        elif self.is_knob(value):
            data = random.uniform(0.75, 1, shape)
        else:
            data = random.uniform(0.5, 1, shape) if guess.is_plain else random.standard_normal(shape)
        return np.asarray(data).astype(dtypes.to_numpy(value.dtype))

    def is_knob(self, value: Value) -> bool:
        """Whether a float input is a setting that decides sizes, such as a speed, and so is kept near 1."""
        return value.is_static and int(value.size) <= KNOB and value in self.deciding_sizes

    def _integers(
        self, value: Value, shapes: Mapping[Value, tuple[int, ...]], guess: Guess, random: np.random.Generator
    ) -> Any:
        name, rows, shape = value.name.lower(), self.rows[value], shapes[value]
        past = next((shapes[cache][-2] for cache in self._caches), 0)
        if "position" in name and shape:
            return np.broadcast_to(np.arange(shape[-1]) + past, shape) % (rows or 2**31)
        if rows:
            return random.integers(0, rows, shape)
        if "len" in name and len(shape) <= 1:
            return np.full(shape, min((sizes[1] for sizes in shapes.values() if len(sizes) > 1), default=guess.length))
        if guess.is_plain:
            return np.ones(shape)
        divides = any(user.op in ("Div", "Mod") and user.input(1) is value for user in value.users)
        if value.dtype in dtypes.NARROW_INTEGERS:
            return random.integers(int(divides), 256, shape)
        return random.integers(1 if prod(shape) <= KNOB or divides else 0, 8, shape)


def _deciding_sizes(graph: Graph) -> set[Value]:
    """The tensors whose elements may be a size, a scale or a number of trips, so that large ones take much memory."""
    found: set[Value] = set()
    for node in reversed(list(graph.walk())):
        if node.op == "Loop":
            found.add(node.input(0))
        elif not node.bodies and any(map(_has_size_from_data, node.outputs)):
            numbers = node.inputs if node.op in ("Range", "ConstantOfShape") else node.inputs[1:]
            found.update(value for value in numbers if value.is_static and int(value.size) <= 2 * KNOB)
        if traits(node).reads_elements and not node.bodies and not found.isdisjoint(node.outputs):
            found.update(value for value in node.inputs if value)
    return found


def _has_size_from_data(value: Value) -> bool:
    return bool(value) and (value.dims is None or any(each.origin != "input" for each in symbols_of(value.dims)))


def _dims(value: Value) -> tuple[Any, ...]:
    dims = value.dims if value.items is None else value.items.common
    return (2, 3) if dims is None else dims


def is_mask(value: Value) -> bool:
    return "mask" in value.name.lower()


def _table_rows(ids: Value) -> int | None:
    """The length of the shortest table that `ids` is looked up in."""
    rows, pending, seen = [], [ids], {ids}
    while pending:
        value = pending.pop()
        for node in value.users:
            operator = traits(node)
            if operator.is_lookup and node.input(1) is value and node.inputs[0].dims:
                rows.append(node.inputs[0].shape[node.attrs.get("axis", node.attrs.get("gather_axis", 0))])
            elif node.op == "EmbedLayerNormalization" and value in node.inputs[:2]:
                rows += (node.input(2 if node.inputs[0] is value else 4).dims or ())[:1]
            elif (
                (operator.forwards_weight or 0 in operator.moves)
                and node.inputs[0] is value
                and node.output not in seen
            ):
                seen.add(node.output)
                pending.append(node.output)
    return min((size for size in rows if isinstance(size, int)), default=None)
