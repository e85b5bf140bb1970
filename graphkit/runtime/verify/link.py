"""Carries feeds from one model to another and results back, where their inputs and outputs differ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphkit.ir import Array, Value, dtypes
from graphkit.runtime.verify.difference import is_float, plain
from graphkit.runtime.verify.draws import Feeds
from graphkit.runtime.verify.intent import Port
from graphkit.runtime.verify.opened import OpenedModel

BATCH = 3


def paired(old: Sequence[Value], new: Sequence[Value], declared: Mapping[str, Port] | None = None) -> dict[str, Port]:
    """By the old names: as declared, else by name, else by position. Those without a partner are left out."""
    ports = {value.name: (declared or {})[value.name] for value in old if value.name in (declared or {})}
    free = dict.fromkeys(value.name for value in new if value.name not in {port.name for port in ports.values()})
    for value in old:
        if value.name not in ports and value.name in free:
            ports[value.name] = Port(value.name)
            del free[value.name]
    rest = list(dict.fromkeys(value.name for value in old if value.name not in ports))
    if len(rest) == len(free):
        return ports | {name: Port(other) for name, other in zip(rest, free, strict=True)}
    return ports | {a.name: Port(b.name) for a, b in zip(old, new, strict=False) if a.name in rest and b.name in free}


def declared_sizes(value: Value) -> list[int | None]:
    """An input's sizes as declared, with None for the open ones. Inference also fills in those that a node forces."""
    if value.proto is None:
        return []
    return [dim.dim_value if dim.dim_value > 0 else None for dim in value.proto.type.tensor_type.shape.dim]


@dataclass
class Link:
    """`new`, seen through the interface of `old`. A name without a Port is the same in both."""

    old: OpenedModel
    new: OpenedModel
    inputs: Mapping[str, Port] = field(default_factory=dict)
    outputs: Mapping[str, Port] = field(default_factory=dict)

    def forward(self, feeds: Feeds) -> Feeds:
        if not self.inputs:
            return feeds
        taken = {value.name for value in self.new.graph.inputs}
        found = {name: data for name, data in feeds.items() if name in taken and name not in self.inputs}
        for name, port in self.inputs.items():
            if name in feeds:
                data = np.ascontiguousarray(port.convert(feeds[name])) if port.convert else feeds[name]
                found[port.name] = _cast(data, self._new_type(port))
        return found

    def representable(self, feeds: Feeds) -> Feeds:
        """Feeds that a retyped input can hold exactly, so that both models get the same numbers."""
        retyped = {name: self._new_type(port) for name, port in self.inputs.items() if self.is_retyped(name, port)}
        if not retyped:
            return feeds
        return feeds | {
            name: _cast(_cast(feeds[name], dtype), self.old.values[name].dtype)
            for name, dtype in retyped.items()
            if name in feeds
        }

    def is_retyped(self, name: str, port: Port) -> bool:
        return self._new_type(port) not in (dtypes.UNDEFINED, self.old.values[name].dtype)

    def new_names(self, names: Sequence[str]) -> list[str]:
        return [self.outputs[name].name if name in self.outputs else name for name in names]

    def back(self, results: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
        """The new model's results under the old names and in the old layout, but in their own types."""
        ports = {name: self.outputs.get(name, Port(name)) for name in names}
        return {
            name: port.convert(results[port.name]) if port.convert else results[port.name]
            for name, port in ports.items()
            if port.name in results
        }

    def _new_type(self, port: Port) -> int:
        return self.new.values[port.name].dtype if port.name in self.new.values else dtypes.UNDEFINED


def _cast(data: Any, dtype: int) -> Any:
    """A number that an integer type cannot hold becomes the nearest that it can."""
    if not isinstance(data, np.ndarray) or dtype in (dtypes.UNDEFINED, dtypes.STRING) or data.dtype.kind in "OUS":
        return data
    wanted = dtypes.to_numpy(dtype)
    if data.dtype == wanted:
        return data
    with np.errstate(all="ignore"):
        if wanted.kind in "iu" and data.dtype != bool:
            whole = np.rint(plain(data)).astype(np.float64) if is_float(data) else data.astype(np.int64)
            data = np.clip(whole, np.iinfo(wanted).min, min(np.iinfo(wanted).max, 2**62))
        return np.asarray(plain(np.asarray(data))).astype(wanted)


def stacked(samples: Sequence[Feeds], axes: Mapping[str, int]) -> Feeds:
    """One batch of these samples. The inputs without a batch axis are the first sample's."""
    batched = {name: axis for name, axis in axes.items() if name in samples[0]}
    return samples[0] | {name: np.concatenate([each[name] for each in samples], axis) for name, axis in batched.items()}


def shares_of(batch: Any, singles: Sequence[Any], baked: int) -> Sequence[Any]:
    """Each run's part of a batch's result, if a run had `baked` samples. The batch axis is the one that has grown."""
    if isinstance(batch, np.ndarray) and isinstance(singles[0], np.ndarray):
        shape = singles[0].shape
        for axis, size in enumerate(shape):
            if size and batch.shape == (*shape[:axis], BATCH * size, *shape[axis + 1 :]):
                return _split(batch, axis, singles, baked)
        for axis in range(len(shape) + 1):  # At batch 1 the axis was squeezed away.
            if batch.shape == (*shape[:axis], BATCH, *shape[axis:]):
                return [np.asarray(batch.take(index, axis)) for index in range(BATCH)]
    return [batch] * BATCH


def _split(batch: Array, axis: int, singles: Sequence[Array], baked: int) -> list[Array]:
    """With several samples in a run, the axis may be `[outer, samples, inner]`. The `outer` that fits best is taken."""
    shape = singles[0].shape

    def parts(outer: int) -> list[Array]:
        blocks = batch.reshape(*shape[:axis], outer, BATCH, shape[axis] // outer, *shape[axis + 1 :])
        return [blocks.take(index, axis + 1).reshape(shape) for index in range(BATCH)]

    def distance(outer: int) -> float:
        pairs = zip(parts(outer), singles, strict=True)
        with np.errstate(all="ignore"):
            return sum(np.nansum(abs(plain(a).astype(np.float64) - plain(b))) for a, b in pairs)

    own = shape[axis] // baked
    if baked == 1 or own < 2 or batch.dtype.kind in "OUSc" or any(single.shape != shape for single in singles):
        return parts(1)
    return parts(min((outer for outer in range(1, own + 1) if own % outer == 0), key=distance))
