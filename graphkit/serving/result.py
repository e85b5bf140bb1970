"""What serving a model takes, as plain data. The fields are those of the JSON report."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Literal

from graphkit.analysis.cost.result import FORMAT

Bound = Literal["compute", "memory"]


@dataclass(frozen=True)
class Phase:
    macs: int
    flops: int
    traffic_bytes: int
    state_bytes: int  # the cache after it
    attention_macs: int  # the part of `macs` in which every query meets every key
    masked_attention_macs: int  # what causal masks and windows leave of that part


@dataclass(frozen=True)
class Time:
    """Lower bounds for one phase."""

    seconds_lower_bound: float  # for the graph as it stands, in which every tensor goes through memory
    bound_by: Bound
    fused_seconds_lower_bound: float  # if only the weights and the cache move, and only visible MACs are done
    fused_bound_by: Bound


@dataclass(frozen=True)
class Fit:
    name: str
    devices: int
    memory_bytes: int  # of all the devices together
    fits: bool
    total_bytes: int  # the sum of the next three, at the fullest moment
    weight_bytes: int
    state_bytes: int
    activation_bytes: int
    fullest_phase: Literal["prefill", "decode"]
    decode_bytes: int  # the total in the last pass alone
    max_prompt: int | None  # None if memory never runs out
    max_prompt_limited_by: str
    max_batch: int | None
    max_batch_limited_by: str
    prefill: Time  # to the first token
    decode: Time  # for the next one
    generate: Time


@dataclass(frozen=True)
class Serving:
    """The result of `graphkit.llm`. If `status` is not "exact", `warnings` says why."""

    model: str
    status: Literal["exact", "estimated", "incomplete"]
    prompt_tokens: int
    generated_tokens: int
    batch: int
    weight_type: str | None  # the what-ifs
    cache_type: str | None
    params: int
    active_params: int
    weight_bytes: int
    position_limit: int | None
    prefill: Phase
    decode: Phase
    generate: Phase
    device: Fit | None
    assumptions: tuple[str, ...]
    warnings: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """The JSON report."""
        lists = {"assumptions": list(self.assumptions), "warnings": list(self.warnings)}
        return {"format": FORMAT} | asdict(self) | lists
