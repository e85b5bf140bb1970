"""What a recording of a training step holds beside the forward graph, and what a report says about it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from graphkit.analysis.cost.result import NodeCost
    from graphkit.ir import Graph


class Fit(NamedTuple):
    """Whether a step fits into a device's memory."""

    name: str
    memory_bytes: int
    total_bytes: int
    max_batch: int | None  # 0 if not even one sample fits
    why_unknown: str = ""  # if there is no `max_batch`

    @property
    def fits(self) -> bool:
        return self.total_bytes <= self.memory_bytes

    def to_dict(self) -> dict[str, Any]:
        return {key: item for key, item in self._asdict().items() if item != ""} | {"fits": self.fits}


class Setting(NamedTuple):
    """How the step was run."""

    optimizer: str
    mode: Literal["train", "eval", "mixed"]
    loss: Literal["model", "sum of outputs"]
    fit: Fit | None = None

    def to_dict(self) -> dict[str, Any]:
        """Its fields in the JSON report."""
        training = {"optimizer": self.optimizer, "mode": self.mode, "loss": self.loss}
        return {"training": training, **({"device": self.fit.to_dict()} if self.fit else {})}


class Caused(NamedTuple):
    """Equal calls that a forward node causes in the backward pass."""

    kernel: int  # an index into the nodes of `RecordedStep.kernels`
    is_recomputed: bool
    times: int


class RecordedStep(NamedTuple):
    setting: Setting
    totals: Mapping[str, int]  # of the metrics that belong to the whole model
    kernels: Graph  # one node for each distinct call that computes in the backward pass
    caused: Mapping[str, list[Caused]]  # by the name of the forward node
    saved_bytes: Mapping[str, int]  # likewise


class Backward(NamedTuple):
    """`Caused`, with the cost of one call."""

    call: NodeCost
    is_recomputed: bool
    times: int


class Training(NamedTuple):
    setting: Setting
    backward: Mapping[str, list[Backward]]  # by the path of the forward node

    def uncounted_ops(self, node: NodeCost) -> list[str]:
        """The operators that leave a node uncounted: its own, or those of its backward pass."""
        calls = (each.call for each in self.backward.get(node.path, ()))
        backward = [call.op for call in calls if call.uncounted]
        return list(dict.fromkeys([node.op, *backward] if node.flops is None or not backward else backward))
