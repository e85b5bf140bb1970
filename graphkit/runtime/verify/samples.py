"""Seeded inputs that a model accepts: ids within their tables, masks, lengths and caches that fit.

A file does not say which sizes and values are valid, so guesses are tried until one runs.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from graphkit.analysis.inputs.caches import is_cache_name
from graphkit.analysis.shapes.inference import infer
from graphkit.ir import Array, Graph, Value, dtypes
from graphkit.ops import traits
from graphkit.runtime.session import CannotRun, Session
from graphkit.runtime.verify.difference import is_informative
from graphkit.symbolic import Symbol, as_symbol, substituter, symbols_of

Feeds = dict[str, Any]

_FEW_ELEMENTS = 64  # one draw of so few may miss a whole sign or branch
_SMALL_MODEL = 100_000  # elements of its inputs and weights
_KNOB = 4  # elements of a setting such as a speed or a temperature


@dataclass(frozen=True)
class _Guess:
    """The sizes differ from each other and from 1, so that a rewrite that mixes them up shows."""

    batch: int = 2
    length: int = 8
    past: int = 5
    side: int = 64
    widening: int = 32  # of an image, over its height
    head: int = 64
    is_plain: bool = False  # positive numbers, integers of 1, no padding
    switch: bool = True


_GUESSES = (
    _Guess(),
    _Guess(batch=1, side=224, widening=0, is_plain=True),
    *(_Guess(batch=1, head=head) for head in (64, 128, 32, 80, 96, 256, 16, 8)),
    _Guess(batch=1, length=1, side=256, widening=0),
    _Guess(batch=1, past=0, length=128, side=640, widening=0),
    _Guess(batch=1, length=16000, side=32, widening=0),  # a second of sound
    *(_Guess(size, size, size, size, 0, size, is_plain=True) for size in (4, 1)),
)


def valid_samples(graph: Graph) -> list[Feeds]:
    """One set of inputs, or several if they are tiny, hold a switch or have open sizes. Raises CannotRun."""
    infer(graph)
    with Session(graph, "verify") as session:
        guess, first = _first_that_runs(graph, session)
        others = []
        if any(value.dtype == dtypes.BOOL and np.size(first[value.name]) == 1 for value in graph.required_inputs):
            others += [replace(each, switch=not guess.switch) for each in (guess, replace(guess, past=0))]
        others += [guess] * _more_draws(graph, first)
        if not all(value.is_static for value in graph.required_inputs):  # or a rewrite that fixes a size would pass
            others.append(replace(guess, batch=1, length=guess.length + 3, widening=0 if guess.widening else 32))
        samples = [first]
        for seed, other in enumerate(others, 1):
            with suppress(CannotRun):
                feeds = _Draw(graph, other, seed).feeds()
                session.run(feeds)
                samples.append(feeds)
    return samples


def _more_draws(graph: Graph, first: Feeds) -> int:
    """In a few rows a unit may never fire, which hides a fault in its weights. A small model is cheap to run again."""
    elements = sum(np.size(data) for data in first.values())
    stored = sum(value.tensor.size for each in graph.graphs() for value in each.values() if value.tensor)
    if elements and elements + stored < _SMALL_MODEL:
        return 7
    return 3 if 0 < elements < _FEW_ELEMENTS else 0


def first_guess(graph: Graph) -> Feeds:
    """For a graph that cannot be tried."""
    infer(graph)
    return _Draw(graph, _GUESSES[0], 0).feeds()


def _first_that_runs(graph: Graph, session: Session) -> tuple[_Guess, Feeds]:
    """Rather one whose outputs are finite and not empty, if that is the next."""
    errors, dull = [], []
    for guess in (*_GUESSES, *_other_switch(graph)):
        try:
            feeds = _Draw(graph, guess, 0).feeds()
            if all(map(is_informative, session.run(feeds).values())):
                return guess, feeds
            dull.append((guess, feeds))
        except CannotRun as error:
            errors.append(error)
        if len(dull) == 2:
            break
    if dull:
        return dull[0]
    raise CannotRun(f"no seeded input suits it, so give real ones with --inputs ({errors[0]})")


def _other_switch(graph: Graph) -> Iterator[_Guess]:
    if any(value.dtype == dtypes.BOOL for value in graph.required_inputs):
        yield from (replace(guess, switch=False) for guess in _GUESSES)


class _Draw:
    def __init__(self, graph: Graph, guess: _Guess, seed: int) -> None:
        self.inputs, self.guess = graph.required_inputs, guess
        self.random = np.random.default_rng(seed)
        self.caches = [value for value in self.inputs if is_cache_name(value.name) and len(value.dims or ()) > 2]
        sizes: dict[Symbol, int] = {}
        for value in sorted(self.inputs, key=_is_mask):  # a mask's own size comes last, as it may span the cache
            for axis, size in enumerate(_dims(value)):
                for symbol in symbols_of([size]):
                    sizes.setdefault(symbol, self._size(value, axis, symbol, is_whole=as_symbol(size) is not None))
        bind = substituter(sizes)
        self.shapes = {value: tuple(max(int(bind(size)), 0) for size in _dims(value)) for value in self.inputs}

    def _size(self, value: Value, axis: int, symbol: Symbol, is_whole: bool) -> int:
        guess, rank = self.guess, len(_dims(value))
        if "batch" in symbol.name.lower() or (axis == 0 and not re.search("seq|len|past", symbol.name)):
            return guess.batch
        if value in self.caches and axis == rank - 1 and not is_cache_name(symbol.name.replace("cache_dim", "")):
            return guess.head
        if self.caches and is_whole and (_is_mask(value) or "total" in symbol.name) and axis == rank - 1:
            return guess.past + guess.length
        if value in self.caches or is_cache_name(symbol.name):
            return guess.past
        if rank >= 4 and not _is_mask(value):
            return 3 if "chan" in symbol.name.lower() else guess.side + guess.widening * (axis == rank - 1)
        return guess.length

    def feeds(self) -> Feeds:
        return {
            value.name: self._array(value) if value.items is None else [self._array(value), self._array(value)]
            for value in self.inputs
        }

    def _array(self, value: Value) -> Array:
        shape = self.shapes[value]
        if not value.dtype:
            raise CannotRun(f"the input {value.name!r} is no tensor")
        if value.dtype == dtypes.STRING:
            return np.asarray(self.random.choice(["a", "b", "the cat"], shape), object)
        if _is_mask(value):
            data: Any = np.ones(shape)
            if len(shape) == 2 and min(shape) > 1 and not self.guess.is_plain:
                data[-1, -1] = 0  # or a rewrite that loses the mask would pass
        elif value.dtype == dtypes.BOOL:
            data = np.full(shape, self.guess.switch) if prod(shape) == 1 else self.random.random(shape) < 0.5
        elif value.dtype in dtypes.FLOATS:
            is_knob = prod(shape) <= _KNOB and any(other.dtype != value.dtype for other in self.inputs)
            is_positive = is_knob or self.guess.is_plain
            data = (
                self.random.uniform(0.75 if is_knob else 0.5, 1, shape)
                if is_positive
                else self.random.standard_normal(shape)
            )
        else:
            data = self._integers(value, shape)
        return np.asarray(data).astype(dtypes.to_numpy(value.dtype))

    def _integers(self, value: Value, shape: tuple[int, ...]) -> Any:
        name, rows = value.name.lower(), _table_rows(value)
        past = next((self.shapes[cache][-2] for cache in self.caches), 0)
        if "position" in name and shape:
            return np.broadcast_to(np.arange(shape[-1]) + past, shape) % (rows or 2**31)
        if rows:
            return self.random.integers(0, rows, shape)
        if "len" in name and len(shape) <= 1:
            lengths = [sizes[1] for sizes in self.shapes.values() if len(sizes) > 1]
            return np.full(shape, min(lengths, default=self.guess.length))
        if self.guess.is_plain:
            return np.ones(shape)
        if value.dtype in dtypes.NARROW_INTEGERS:
            return self.random.integers(0, 256, shape)
        return self.random.integers(1 if prod(shape) <= _KNOB else 0, 8, shape)


def _dims(value: Value) -> tuple[Any, ...]:
    dims = value.dims if value.items is None else value.items.common
    return (2, 3) if dims is None else dims


def _is_mask(value: Value) -> bool:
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
