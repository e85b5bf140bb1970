"""Seeks the inputs on which a rewritten model is most likely to differ from its original.

A file does not say which sizes and values are valid, so each candidate is tried, and kept if the original runs.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, combinations, islice, permutations
from math import prod
from typing import Any, NamedTuple

import numpy as np

from graphkit.analysis.inputs.steering import steering_of
from graphkit.analysis.shapes.inference import infer
from graphkit.ir import Graph, dtypes
from graphkit.runtime.evaluate import Evaluation
from graphkit.runtime.session import CannotLoad, CannotRun
from graphkit.runtime.verify import variations
from graphkit.runtime.verify.coverage import dull_outputs, unreached
from graphkit.runtime.verify.difference import is_float, is_informative, plain
from graphkit.runtime.verify.draws import GUESSES, KNOB, Drawer, Feeds, Guess, Sizes, is_mask
from graphkit.runtime.verify.opened import OpenedModel
from graphkit.runtime.verify.sizes import vary_sizes
from graphkit.symbolic import Symbol

_SMALL_MODEL = 300_000  # elements of its inputs and weights
_MOST_ELEMENTS = 1 << 22  # of the inputs that a steering size may lead to
_LARGEST_SETTING = 200_000  # of an input that may be a size or a number of trips
_LONGEST = 4100  # Attention takes memory by the square of a length, so a large model gets no longer one.


class _Budget(NamedTuple):
    """Counts, not seconds, so that a check gives the same answer on every machine."""

    draws: int  # further draws at the first sizes, since in a few rows a unit may never fire
    steered: int  # tries of steering values, and as many of steering sizes
    scales: tuple[float, ...]
    last_resorts: int


_FOR_SMALL = _Budget(7, 48, (100, 0.01, 10, 1e4), 32)
_FOR_LARGE = _Budget(0, 4, (100, 0.01), 6)


class Sample(NamedTuple):
    feeds: Feeds
    remark: str = ""  # how it was varied, such as "scaled by 100"
    is_extreme: bool = False  # Whether its magnitudes or weights are far from those that the model was made for.
    steered: tuple[str, ...] = ()  # the small inputs that were set on purpose


@dataclass
class Samples:
    """The first sample is the plainest."""

    all: list[Sample]
    is_real: bool = False
    is_small: bool = True  # Whether the model is cheap to run.
    unvaried: list[str] = field(default_factory=list)  # what could be tried at only one value, in words

    def title(self, sample: Sample) -> str:
        remark = f", {sample.remark}" if sample.remark else ""
        if self.is_real:
            return f"the given inputs{remark}"
        shapes = [f"{name} {list(data.shape)}" for name, data in sample.feeds.items() if isinstance(data, np.ndarray)]
        more = ", ..." if len(shapes) > 2 else ""
        return f"seeded inputs ({', '.join(shapes[:2])}{more}){remark}" if shapes else "seeded inputs"


def valid_samples(graph: Graph, real: Feeds | None = None) -> list[Feeds]:
    """Seeded inputs of ordinary magnitude at several sizes, or `real` ones, for each branch. Raises CannotRun."""
    search = Search(OpenedModel(graph, graph.model.operators), extremes=False)
    return [sample.feeds for sample in search.samples(real).all]


def first_guess(graph: Graph) -> Feeds:
    """For a graph that cannot be tried."""
    infer(graph)
    drawer = Drawer(graph)
    return drawer.feeds(drawer.shapes(drawer.sizes(GUESSES[0])), GUESSES[0], 0)


class Search:
    """Finds samples for `opened`. The graphs in `others` have the same inputs, and are read for what steers them."""

    def __init__(
        self,
        opened: OpenedModel,
        others: Iterable[Graph] = (),
        *,
        extremes: bool = True,
        sizes: Mapping[Symbol, int] | None = None,
        values: Mapping[str, Any] | None = None,
        frozen: Collection[str] = (),
    ) -> None:
        """`sizes`, `values` and the initializers in `frozen` are not varied."""
        self._opened, self._extremes, self._values = opened, extremes, dict(values or {})
        self._drawer = Drawer(opened.graph, sizes)
        self._steerings = variations.with_changed_caps([steering_of(graph) for graph in (opened.graph, *others)])
        self._random = np.random.default_rng(0)
        self._found = Samples([])
        self._runs: list[Evaluation] = []
        self._budget = _FOR_SMALL
        self._guess, self._sizes = GUESSES[0], self._drawer.sizes(GUESSES[0])
        self._given = {*self._values, *frozen}
        self._seed = 0

    def samples(self, real: Feeds | None = None) -> Samples:
        """Seeded ones, or else the `real` inputs. Raises CannotRun if the model runs on none."""
        try:
            return self._around(real) if real else self._seeded()
        finally:
            self._opened.close()

    def _seeded(self) -> Samples:
        self._start(self._first_that_runs())
        self._vary_sizes()
        resized = self._found.all[1:]
        for _ in range(self._budget.draws if self._first else 0):
            self._try(self._draw(self._sizes))
        if len(self._runs) == 1 and self._first:  # It takes two draws to see that an output depends on its inputs.
            self._try(self._draw(self._sizes))
        self._try_each(self._switched(), self._budget.steered)
        self._try_each(self._steered_values(), self._budget.steered)
        self._try_each(self._steered_sizes(), self._budget.steered)
        if self._extremes:
            self._try_each(self._scaled(self._found.all[0], self._scales()))
            self._override()
        self._close_gaps(chain(self._steered_values(), self._steered_sizes(may_be_empty=True), self._last_resorts()))
        self._explore_branches(resized)
        return self._found

    def _around(self, real: Feeds) -> Samples:
        """The real inputs, and variants of them where a branch or an initializer needs that."""
        self._found.is_real = True
        self._start(Sample(real))
        if self._extremes:
            self._override()
        self._close_gaps(chain(self._switched(), self._steered_values()))
        return self._found

    # Trying candidates

    @property
    def _first(self) -> Feeds:
        return self._found.all[0].feeds

    def _run(self, sample: Sample) -> Evaluation:
        return self._opened.observe(sample.feeds, self._opened.outputs)

    def _start(self, first: Sample) -> None:
        self._runs.append(self._run(first))
        self._found.all.append(first)
        stored = (value.tensor.size for each in self._opened.graph.graphs() for value in each.values() if value.tensor)
        fed = (data.size for data in first.feeds.values() if isinstance(data, np.ndarray))
        self._found.is_small = sum(stored) + sum(fed) < _SMALL_MODEL
        self._budget = _FOR_SMALL if self._found.is_small else _FOR_LARGE

    def _try(self, sample: Sample) -> bool:
        if sample.is_extreme and not self._extremes:
            return False
        try:
            self._runs.append(self._run(sample))
        except CannotRun:
            return False
        self._found.all.append(sample)
        return True

    def _try_each(self, samples: Iterable[Sample], most: int | None = None) -> None:
        for sample in islice(samples, most):
            self._try(sample)

    def _close_gaps(self, candidates: Iterable[Sample]) -> None:
        """Keep only the candidates that reach something new."""
        tried = {sample.remark for sample in self._found.all}
        gaps = self._gaps()
        for sample in islice((each for each in candidates if each.remark not in tried), self._budget.last_resorts):
            if not gaps:
                return
            if self._try(sample):
                before, gaps = gaps, self._gaps()
                if gaps >= before:
                    self._opened.forget(self._found.all.pop().feeds)
                    self._runs.pop()
                    gaps = before

    def _gaps(self) -> set[str]:
        dull = {} if self._found.is_real else dull_outputs(self._opened, self._runs, has_new_draws=True)
        return {*unreached(self._opened, self._runs), *dull}

    def _draw(self, sizes: Sizes, remark: str = "", guess: Guess | None = None) -> Sample:
        feeds = self._drawer.feeds(self._drawer.shapes(sizes), guess or self._guess, self._seed)
        self._seed += 1
        return Sample(feeds | self._values, remark)

    def _first_that_runs(self) -> Sample:
        """Prefer inputs that give finite, non-empty outputs; give up on that after two tries."""
        errors: list[CannotRun] = []
        dull: list[tuple[Guess, dict[str, Any], Sample]] = []
        given = self._values
        for guess, values in self._guesses():
            self._seed, self._values = 0, values | given
            sample = self._draw(self._drawer.sizes(guess), guess=guess)
            try:
                results = self._run(sample).tensors.values()
            except CannotLoad:
                raise
            except CannotRun as error:
                errors.append(error)
                continue
            dull.append((guess, self._values, sample))
            if (is_good := all(map(is_informative, results))) or len(dull) == 2:
                dull = dull[-1:] if is_good else dull
                break
        if not dull:
            raise CannotRun(f"no seeded input suits it, so give real ones with --inputs ({errors[0]})")
        self._guess, self._values, sample = dull[0]
        self._sizes = self._drawer.sizes(self._guess)
        return sample

    def _guesses(self) -> Iterator[tuple[Guess, dict[str, Any]]]:
        """A model may refuse every value of a small input but the ones that it is compared with."""
        yield from ((guess, {}) for guess in GUESSES)
        if any(value.dtype == dtypes.BOOL for value in self._drawer.inputs):
            yield from ((replace(guess, switch=False), {}) for guess in GUESSES)
        for value, numbers in self._steerings[0].numbers.items():
            if value.is_static and value.size == 1 and value.dtype in dtypes.PLAIN:
                for number in numbers[:2]:
                    data = np.full([1] * value.rank, number).astype(dtypes.PLAIN[value.dtype])
                    yield from ((guess, {value.name: data}) for guess in GUESSES)

    # Sizes

    def _vary_sizes(self) -> None:
        first, is_small = self._sizes, self._found.is_small
        for symbol in vary_sizes(self._drawer, first, lambda sizes: self._try(self._draw(sizes)), is_small=is_small):
            self._found.unvaried.append(f"the size {symbol.name!r} at any value but {first[symbol]}")

    def _steered_sizes(self, *, may_be_empty: bool = False) -> Iterator[Sample]:
        seen = set()
        for steering in self._steerings:
            for sizes in variations.steering_sizes(steering, self._sizes, self._drawer.all_sizes):
                changed = {symbol.name: size for symbol, size in sizes.items() if size != self._sizes[symbol]}
                remark = "with " + ", ".join(f"{name}={size}" for name, size in changed.items())
                if not changed or remark in seen or (0 in changed.values() and not may_be_empty):
                    continue
                seen.add(remark)
                is_short = self._found.is_small or max(changed.values()) <= _LONGEST
                if is_short and sum(map(prod, self._drawer.shapes(sizes).values())) <= _MOST_ELEMENTS:
                    yield self._draw(sizes, remark)

    # Values

    def _free_arrays(self) -> dict[str, Any]:
        return {n: data for n, data in self._first.items() if isinstance(data, np.ndarray) and n not in self._given}

    def _switched(self) -> Iterator[Sample]:
        """Each switch alone, then in all other combinations."""
        switches = [name for name, data in self._free_arrays().items() if data.dtype == bool and data.size == 1]
        for chosen in chain.from_iterable(combinations(switches, n + 1) for n in range(len(switches))):
            flipped = {name: np.asarray(~self._first[name]) for name in chosen}
            remark = "with " + ", ".join(f"{name}={data.item()}" for name, data in flipped.items())
            yield Sample(self._first | flipped, remark, steered=chosen)
            pasts = {symbol: 0 for symbol, role in self._drawer.roles.items() if role == "past"}
            if pasts and not self._found.is_real:  # A decoder's first step has an empty cache.
                feeds = self._draw(self._sizes | pasts).feeds | flipped
                yield Sample(feeds, f"{remark} and an empty cache", steered=chosen)

    def _steered_values(self) -> Iterator[Sample]:
        arrays = {name: data for name, data in self._free_arrays().items() if data.dtype.kind not in "bOU"}
        seen = set()
        for name, data in sorted(arrays.items(), key=lambda item: item[1].size):
            if data.size > 1 and is_mask(self._opened.values[name]):
                continue  # A mask that hides everything gives NaNs in one runtime and zeros in another.
            for steering in self._steerings:
                for other in variations.steering_values(steering, name, data, np.random.default_rng(0)):
                    may_grow = self._opened.values[name] in self._drawer.deciding_sizes and data.size <= KNOB
                    if may_grow and np.abs(plain(other)).max(initial=0) > _LARGEST_SETTING:
                        continue
                    if other.size and (key := (name, other.tobytes())) not in seen:
                        seen.add(key)
                        low, high = plain(other).min(), plain(other).max()
                        remark = f"with {name}={low:g}" if low == high else f"with {name} in {low:.3g}..{high:.3g}"
                        is_extreme, steered = is_float(other) and other.size > 1, (name,) if other.size == 1 else ()
                        yield Sample(self._first | {name: other}, remark, is_extreme, steered)

    def _scales(self) -> Sequence[float]:
        farthest = max(steering.farthest for steering in self._steerings)
        is_beyond = self._found.is_small and farthest > max(self._budget.scales)
        return (*self._budget.scales, 10 * farthest) if is_beyond else self._budget.scales

    def _scaled(self, base: Sample, factors: Iterable[float], sign: int = 0) -> Iterator[Sample]:
        """With `sign`, all elements get that sign. The small inputs that have steered `base` stay as they are."""
        values, drawer = self._opened.values, self._drawer
        kept = self._given | self._steering_inputs(base).keys()
        floats = {
            name: data
            for name, data in base.feeds.items()
            if is_float(data) and name not in kept and not is_mask(values[name]) and not drawer.is_knob(values[name])
        }
        may_grow = any(values[name] in drawer.deciding_sizes for name in floats)
        for factor in factors if floats else ():
            with np.errstate(all="ignore"):
                scaled = {n: (sign * np.abs(plain(x)) if sign else plain(x)) * factor for n, x in floats.items()}
                scaled = {name: np.asarray(data).astype(floats[name].dtype) for name, data in scaled.items()}
            if all(np.isfinite(plain(data)).all() for data in scaled.values()) and not (may_grow and factor > 100):
                signs = {0: "", 1: "made positive and ", -1: "made negative and "}
                remark = ", ".join(filter(None, [base.remark, f"{signs[sign]}scaled by {factor:g}"]))
                yield Sample(base.feeds | scaled, remark, is_extreme=base.is_extreme or factor != -1)

    def _steering_inputs(self, sample: Sample) -> Feeds:
        return {name: sample.feeds[name] for name in sample.steered}

    def _explore_branches(self, resized: Sequence[Sample]) -> None:
        """The sample that first reaches a branch gets variants too, or one draw would decide on all that lies there."""
        reached: set[str] = set()
        openers = []
        for sample, run in zip(self._found.all, self._runs, strict=True):
            if new := {title for title, has_run in run.bodies.items() if has_run} - reached:
                reached |= new
                openers.append(sample)
        most = 6 if self._found.is_small else 1
        for opener in [each for each in openers if each.remark and "scaled" not in each.remark][: 2 * most]:
            self._try_each(self._scaled(opener, (-1, *self._budget.scales[:2])))
            if steering := self._steering_inputs(opener):
                self._try_each((opener._replace(feeds=each.feeds | steering) for each in resized), most)

    def _last_resorts(self) -> Iterator[Sample]:
        first = self._found.all[0]
        for factor in (1, 100, 1e4, 1e-4):
            yield from chain(self._scaled(first, [factor], 1), self._scaled(first, [factor], -1))
        yield from self._scaled(first, [0])
        # Nested branches need two inputs, or an input and a size, to be steered at once.
        for one, other in permutations([each for each in self._found.all if each.remark.startswith("with ")], 2):
            if other.steered and not set(one.steered) & set(other.steered):
                feeds, remark = one.feeds | self._steering_inputs(other), f"{one.remark} and {other.remark}"
                yield Sample(feeds, remark, one.is_extreme, one.steered + other.steered)

    def _override(self) -> None:
        """An initializer that is also an input is no constant. The floats change at once, and the others singly."""
        kept = self._given.union(self._first)
        used = [value for value in self._opened.graph.overridable if value.is_used and value.name not in kept]
        floats = [value for value in used if value.dtype in dtypes.FLOATS]
        groups = [floats] if floats else []
        groups += [[value] for value in used if value.dtype not in dtypes.FLOATS]
        if untried := groups[self._budget.steered :]:
            self._found.unvaried.append(f"other values of the initializer {untried[0][0].name!r} and those after it")
        for group in groups[: self._budget.steered]:
            more = f" and {len(group) - 1:,} more" if len(group) > 1 else ""
            remark = f"with the initializer {group[0].name!r}{more} overridden"
            choices = zip(*(variations.overriding_values(value, self._random) for value in group), strict=False)
            samples = (self._first | {v.name: x for v, x in zip(group, each, strict=True)} for each in choices)
            if not any(self._try(Sample(feeds, remark, is_extreme=True)) for feeds in samples):
                self._found.unvaried.append(f"the initializer {group[0].name!r}{more} at any value but its default")
