"""Works out what each input of an ONNX decoder is, and how large it is in a pass."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from graphkit.analysis.inputs.caches import find_caches
from graphkit.analysis.inputs.spec import InputSpec, spec_of
from graphkit.analysis.shapes.inference import infer
from graphkit.errors import ModelError
from graphkit.ir import Graph, Value, dtypes

Axis = int | Literal["batch", "new", "past", "total", "source"]  # a fixed size, or the size of a pass that it follows
Shapes = Mapping[str, tuple[int, ...]]

# Small inputs whose value matters, by the pattern of their name.
_SETTINGS = {
    "use_cache|use_past|has_past": "has_past",
    "logits_to_keep": "one",
    "seqlens_k": "last",
    "total_seq": "total",
    "past_seq|past_len": "past",
}
_NOT_TOKENS = re.compile("mask|pos|type|segment")


class Lengths(NamedTuple):
    batch: int
    new: int  # the tokens that the pass computes
    past: int  # the tokens before them
    source: int  # the encoder's


class DecoderInputs:
    """Nothing in an ONNX file says what an input means, so types, shared sizes and exporters' names must tell."""

    def __init__(self, graph: Graph, name: str) -> None:
        self.name, self._given = name, spec_of(graph)
        infer(graph, for_costs=True)  # It settles the sizes that a file leaves open but its weights fix.
        self.caches = find_caches(graph)
        pasts = {cache.past: cache for cache in self.caches if cache.past is not None}
        others = [each for each in graph.required_inputs if each not in pasts and each.name not in self._given.values]
        for value in (*others, *pasts):
            if value.dims is None:
                raise ModelError(f"{name} does not declare the rank of its input {value.name!r}")
        self.tokens = self._find_tokens(others)
        self._batch, self._new = self.tokens.shape[:2]
        self._source = next((each for each in others if self._is_source(each)), None)
        self._source_length = self._source.shape[1] if self._source else None
        self.lacks_projections = self._source is None and any(each.is_cross_attention for each in pasts.values())
        self.has_source = self._source is not None or self.lacks_projections
        self.is_one_step = self._new == 1 and bool(pasts)
        self.runs_encoder = self._source is not None and self._source.dtype in dtypes.INTEGERS
        self.fixed_batch = self._batch if isinstance(self._batch, int) else None
        self.settings = {each.name: kind for each in others if (kind := _setting(each))}
        self.axes = {each.name: self._axes(each) for each in others}
        self.axes |= {each.name: self._cache_axes(each, cache.is_cross_attention) for each, cache in pasts.items()}

    def spec(self, lengths: Lengths, cache: Shapes) -> InputSpec:
        """`cache` has the shapes in which the pass before returned the state, and is empty in a first pass."""
        self._check(lengths)
        total = lengths.past + lengths.new
        sizes = lengths._asdict() | {"total": total}
        shapes = {name: [sizes.get(str(axis), axis) for axis in axes] for name, axes in self.axes.items()}
        for name, shape in cache.items():
            axes = zip(self.axes[name], shape, strict=True)
            shapes[name] = [axis if isinstance(axis, int) else size for axis, size in axes]
        known = sizes | {"has_past": lengths.past > 0, "one": 1, "last": total - 1}
        values = {name: np.full(shapes.pop(name), known[kind]) for name, kind in self.settings.items()}
        return InputSpec.of(shapes, None, {**self._given.values, **values})

    def _check(self, lengths: Lengths) -> None:
        for what, size, wanted in (
            ("batch size", self._batch, lengths.batch),
            ("number of tokens", self._new, lengths.new),
            ("encoder's length", self._source_length, lengths.source),
        ):
            if isinstance(size, int) and size != wanted:
                raise ModelError(
                    f"{self.name} has its {what} fixed at {size}, but this pass needs {wanted}",
                    hint="Use an export that leaves it open, such as a merged decoder",
                )

    def _find_tokens(self, inputs: list[Value]) -> Value:
        ids = [each for each in inputs if each.dtype in (dtypes.INT64, dtypes.INT32) and each.rank == 2]
        found = [each for each in ids if not _NOT_TOKENS.search(each.name.lower()) and not _setting(each)]
        found += [each for each in inputs if each.rank == 3 and re.search("inputs?_embed", each.name.lower())]
        if not found:
            raise no_language_model(self.name, "it takes no token ids of shape [batch, tokens]")
        return min(found, key=lambda each: ("decoder" not in each.name, "encoder" in each.name))

    def _is_source(self, value: Value) -> bool:
        if value is self.tokens or value.rank < 2 or _NOT_TOKENS.search(value.name.lower()):
            return False
        if value.dtype in dtypes.FLOATS:
            return value.rank == 3 and "encoder" in value.name.lower()
        return "decoder" in self.tokens.name and value.name.endswith("input_ids")

    def _axes(self, value: Value) -> list[Axis]:
        name, shape = value.name.lower(), value.shape
        wanted: list[Axis]
        if value is self.tokens or value is self._source:
            wanted = ["batch", "new" if value is self.tokens else "source", 0]
            del wanted[value.rank :]
        elif _setting(value):
            wanted = ["batch" if "seqlens" in name else 1] * value.rank
        elif "mask" in name and 2 <= value.rank <= 4:
            is_of_source = self.has_source and (
                "encoder" in name or ("decoder" not in name and (self.runs_encoder or shape[-1] == self._source_length))
            )
            middle: list[Axis] = [1, "new"]
            wanted = ["batch", *middle[4 - value.rank :], "source" if is_of_source else "total"]
        elif value.dtype in dtypes.INTEGERS and _NOT_TOKENS.search(name) and 1 <= value.rank <= 3:
            wanted = [0, "batch", "new"]
            del wanted[: -value.rank]
        else:
            wanted = ["batch" if size == self._batch else "new" if size == self._new else 0 for size in shape]
        return self._fitted(value, wanted)

    def _cache_axes(self, value: Value, is_cross_attention: bool) -> list[Axis]:
        """Of its open axes, one is the batch. One more may grow with the tokens, and recurrent state has none."""
        open_axes = [axis for axis, size in enumerate(value.shape) if not isinstance(size, int)]
        wanted: list[Axis] = [0] * value.rank
        if self.fixed_batch is None or len(open_axes) > 1 or open_axes[:1] == [0]:
            shared = [axis for axis in open_axes if value.shape[axis] == self._batch]
            for axis in (shared or open_axes)[:1]:
                wanted[axis] = "batch"
                open_axes.remove(axis)
        named = [axis for axis in open_axes if re.search("(?i)seq|len|past|token", str(value.shape[axis]))]
        for axis in (named or open_axes)[:1]:
            wanted[axis] = "source" if is_cross_attention else "past"
        return self._fitted(value, wanted)

    def _fitted(self, value: Value, wanted: list[Axis]) -> list[Axis]:
        """The sizes that are fixed, and the `wanted` ones elsewhere. In `wanted`, 0 stands for an unknown size."""
        for axis, size in zip(wanted, value.shape, strict=True):
            if axis == 0 and not isinstance(size, int):
                raise ModelError(
                    f"it is not clear how large the input {value!r} of {self.name} is in a generation",
                    hint=f"If the model is a language model, give --dim {size}=N",
                )
        return [size if isinstance(size, int) else axis for axis, size in zip(wanted, value.shape, strict=True)]


def _setting(value: Value) -> str | None:
    if value.rank > 2 or value.dtype in dtypes.FLOATS:
        return None
    return next((kind for pattern, kind in _SETTINGS.items() if re.search(pattern, value.name.lower())), None)


def no_language_model(name: str, reason: str) -> ModelError:
    return ModelError(f"{name} is no language model that generates text: {reason}", hint="`cost` takes any model")
