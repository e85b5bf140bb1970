"""What a pass was meant to change, which `verify` then allows and checks. See `Pass.intent`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from graphkit.ir import Array


class Port(NamedTuple):
    """What became of one input or output. A change of its type needs no function."""

    name: str  # after the pass
    convert: Callable[[Array], Array] | None = None  # an input from old to new; an output from new back to old


@dataclass(frozen=True)
class Intent:
    inputs: Mapping[str, Port] = field(default_factory=dict)
    """The inputs that were renamed, retyped or transposed, by their names before the pass."""

    outputs: Mapping[str, Port] = field(default_factory=dict)
    """The same for outputs."""

    batch_axes: Mapping[str, int] = field(default_factory=dict)
    """The axis that was opened, by the input's name before the pass. Other inputs are shared by all samples.

    An output's batch axis is the one that grows. An output that does not grow must be the same for every sample.
    """

    was_for_one_sample: bool = False
    """The old model declares an open batch, but has a batch of 1 built in, so its other results mean nothing."""

    tolerance: float | None = None
    """The relative error, `norm(new - old) / norm(old)`, that each output may have after a change of precision."""

    may_replace_nan: bool = False
    """An element that was NaN may now be anything."""

    freezes_initializers: bool = False
    """Initializers that were also inputs have become constants."""

    is_cut: bool = False
    """The new inputs and outputs are tensors of the old graph, under the same names."""
