"""The inputs that a conversion is tuned on, and others that are held out to check it."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from graphkit.analysis.inputs.caches import is_cache_name
from graphkit.analysis.inputs.spec import spec_of
from graphkit.ir import Array, Graph, Value
from graphkit.runtime.verify.draws import KNOB, Drawer, Feeds, is_mask
from graphkit.runtime.verify.samples import valid_samples

_NOISE = 0.05
_SHORT = 32  # A shorter axis is stretched to about twice this.
_WAVEFORM = 16_000  # samples. The shortest sound that a model takes gives one frame, and so no attention to measure.
_VOCABULARY = 1000  # rows
_SPECIAL = 4  # So many ids at the start of a vocabulary may be special tokens.
_LARGE = 100_000  # elements of all inputs


class Inputs:
    """Of an inferred graph. `given` are real or seeded, and known to be valid; a variant may not be."""

    def __init__(self, graph: Graph) -> None:
        real = dict(spec_of(graph).feeds or {})
        self.is_real = bool(real)
        is_enough = real and not any(node.bodies for node in graph)  # A branch may need a switch flipped.
        self.given: list[Feeds] = [real] if is_enough else valid_samples(graph, real)
        self._values = {value.name: value for value in graph.required_inputs}
        tables = Drawer(graph).rows.items()
        self._vocabularies = {value.name: rows for value, rows in tables if rows and rows > _VOCABULARY}
        self._random = np.random.default_rng(16)

    @property
    def guesses_text(self) -> bool:
        """Whether seeded ids stand in for text, whose special tokens cause a language model's largest activations."""
        return bool(self._vocabularies) and not self.is_real

    def at_other_size(self) -> Feeds | None:
        """The first sample with its open axes longer or, if it is large, cut to half. None if it has none."""
        first = self.given[0]
        axes = {name: self._open_axes(name, data) for name, data in first.items()}
        sizes = [first[name].shape[axis] for name, each in axes.items() for axis in each]
        if not any(sizes):
            return None
        is_large = sum(np.size(data) for data in first.values()) > _LARGE or max(sizes) > 8 * _SHORT
        factor = 0.5 if is_large else max(2, 2 * _SHORT // max(sizes))
        if not self.is_real and any(_is_waveform(first[name], each) for name, each in axes.items()):
            factor = max(factor, _WAVEFORM // max(sizes))
        resized = dict(first)
        for name, each in axes.items():
            for axis in each:
                size = first[name].shape[axis]
                resized[name] = resized[name].take((np.arange(int(size * factor)) / factor).astype(int), axis)
        return self.varied(resized)

    def variants(self, samples: list[Feeds]) -> Iterator[Feeds]:
        return (self.varied(samples[number % len(samples)]) for number in count())

    def varied(self, feeds: Feeds) -> Feeds:
        """Other inputs of the same kind. Masks, settings and positions stay."""
        return {
            name: self._varied(name, data, feeds) if self._is_data(name, data) else data for name, data in feeds.items()
        }

    def _is_data(self, name: str, data: object) -> bool:
        value = self._values.get(name)
        if value is None or not isinstance(data, np.ndarray) or is_mask(value) or "position" in name.lower():
            return False
        return data.size > KNOB or (len(self._values) == 1 and data.ndim > 0 and data.size > 0)

    def _varied(self, name: str, data: Array, feeds: Feeds) -> Array:
        if not self.is_real and (rows := self._vocabularies.get(name)):
            return self._like_text(data, rows)
        if data.dtype.kind != "f" and not self.is_real:
            return self._random.permutation(data.ravel()).reshape(data.shape)
        if data.dtype.kind != "f" and data.ndim > 2:  # an image
            return np.roll(data, self._random.integers(max(data.shape)), int(np.argmax(data.shape)))
        if data.dtype.kind != "f":
            given, result = self.given[0], data.copy()
            tokens, places = given[name][self._ordinary(given[name], given)], self._ordinary(data, feeds)
            result[places] = np.resize(self._random.permutation(tokens), places.sum())
            return result
        if not self.is_real and _is_waveform(data, axes := self._open_axes(name, data)):
            return self._like_sound(data, axes[0])
        if not self.is_real:
            data = self._random.permutation(data.ravel()).reshape(data.shape)
        is_image = data.ndim == 4 and min(data.shape[1], data.shape[3]) <= 4 and not is_cache_name(name)
        if is_image:  # Another part of it comes to the middle, mirrored and in other colours.
            data = np.flip(data, tuple(axis for axis in (1, 2, 3) if self._random.random() < 0.5))
        for axis in (2, 3 if data.shape[1] <= 4 else 1) if is_image else self._open_axes(name, data):
            data = np.roll(data, self._random.integers(max(data.shape[axis], 1)), axis)
        if (data == np.rint(data)).all():
            return data
        noisy = data * self._random.normal(1, _NOISE, data.shape)
        return np.asarray(noisy.clip(data.min(), data.max()), data.dtype)

    def _like_text(self, data: Array, rows: int) -> Array:
        """Frequent tokens have low ids. Special ones have the first or last ids, and begin or end a row."""
        ids = np.exp(self._random.uniform(0, np.log(rows), data.shape)).astype(np.int64) % rows
        for end in (0, -1):
            ids[..., end] = self._random.integers(-1, _SPECIAL, data.shape[:-1]) % rows
        ids.flat[1 : _SPECIAL + 2] = (np.arange(-1, _SPECIAL) % rows)[: ids.size - 1]
        return ids.astype(data.dtype)

    def _like_sound(self, data: Array, axis: int) -> Array:
        """Bursts of tones between near silences, as loud as the noise that they replace."""
        steps = np.cumsum(np.ones(data.shape), axis)
        tones = sum(np.sin(steps * rate) for rate in self._random.uniform(0.03, 0.6, 6))
        bursts = np.sin(steps * self._random.uniform(5e-4, 2e-3)).clip(0) * tones
        sound = bursts / bursts.std() + self._random.normal(0, 0.01, data.shape)
        return np.asarray(sound * data.std(), data.dtype)

    def _ordinary(self, ids: Array, feeds: Feeds) -> Array:
        """Where ids are neither padding nor a row's first or last, which are special tokens."""
        masks = (data for name, data in feeds.items() if name in self._values and is_mask(self._values[name]))
        is_real = next((mask != 0 for mask in masks if np.shape(mask) == ids.shape), np.ones(ids.shape, bool))
        number = is_real.cumsum(-1)
        return np.asarray(is_real & (number > 1) & (number < number[..., -1:]))

    def _open_axes(self, name: str, data: object) -> list[int]:
        """Without the batch."""
        value: Value | None = self._values.get(name)
        if value is None or value.dims is None or not isinstance(data, np.ndarray) or data.ndim != len(value.dims):
            return []
        first = 0 if all(len(each.dims or ()) <= 1 for each in self._values.values()) else 1
        return [axis for axis, size in enumerate(value.dims) if not isinstance(size, int) and axis >= first]


def _is_waveform(data: Array, open_axes: list[int]) -> bool:
    """Whether each sample of the batch is one row of floats, so long that the model must downsample it."""
    if len(open_axes) != 1 or data.dtype.kind != "f":
        return False
    length = data.shape[open_axes[0]]
    return length > 2 * _SHORT and data.size in (length, length * len(data))
