"""What the user says about a PyTorch model."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from graphkit.analysis.cost.device import Device
from graphkit.analysis.inputs.spec import ShapeSpec
from graphkit.analysis.training.optimizers import Optimizer, find_optimizer
from graphkit.errors import UsageError, no_such
from graphkit.formats.devices import DeviceSource, find_device
from graphkit.ir import Array

Given = TypeVar("Given")


class TrainingRequest(NamedTuple):
    optimizer: Optimizer
    device: Device | None = None  # on which to find the largest batch
    adds_labels: bool = False  # for a model that is built from a config

    @staticmethod
    def of(optimizer: str | None, device: DeviceSource | None) -> "TrainingRequest":
        return TrainingRequest(find_optimizer(optimizer), None if device is None else find_device(device))


class Request(NamedTuple):
    """The arguments of `graphkit.load`. In `shapes` and `dtypes`, the key "" means the only input."""

    args: Any = None
    kwargs: Mapping[str, Any] | None = None
    shapes: Mapping[str, ShapeSpec] | None = None
    dims: Mapping[str, int | str] | None = None
    values: Mapping[str, object] | None = None
    feeds: Mapping[str, Array] | None = None
    dtypes: Mapping[str, str] | None = None
    rules: Mapping[Any, Any] | None = None
    export: bool = False
    arguments: Mapping[str, Any] | None = None  # for the constructor of a model that is given by name
    usual_shapes: Mapping[str, Sequence[int]] | None = None  # at which the model is known to run
    training: TrainingRequest | None = None


def no_training(reason: str) -> UsageError:
    hint = "Give the PyTorch model: a module, package.module:name, file.py:name or a config.json"
    return UsageError(f"a training step is what autograd makes of a model's code, and {reason}", hint=hint)


def by_input(given: Mapping[str, Given] | None, names: Sequence[str], required: Sequence[str]) -> dict[str, Given]:
    """Key `given` by the inputs' names. An array that `np.savez` named `arr_1` is the second input."""
    named = {}
    for name, item in (given or {}).items():
        if not name:
            candidates = required or names[:1]
            if len(candidates) != 1:
                listed = ", ".join(map(repr, candidates)) or "none"
                raise UsageError(f"say which input is meant, as NAME=...; the model's inputs are {listed}")
            name = candidates[0]
        elif name not in names:
            unnamed = {f"arr_{position}": each for position, each in enumerate(names)}
            if name not in unnamed:
                raise no_such("input", name, names)
            name = unnamed[name]
        named[name] = item
    return named
