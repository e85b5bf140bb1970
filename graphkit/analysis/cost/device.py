"""A device's peak rates and memory, and which of its rates a node runs at."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from graphkit.analysis.cost.result import Costs, NodeCost

COMPUTE_TYPES = ("float64", "float32", "tf32", "float16", "bfloat16", "float8", "int8", "int4")

# A type that a device lacks runs as the first of these that it has.
_STAND_INS = {
    "float64": ("float32",),
    "float16": ("bfloat16", "float32"),
    "bfloat16": ("float32",),
    "float8": ("float16", "bfloat16", "float32"),
    "int8": ("float16", "bfloat16", "float32"),
    "int4": ("int8", "float16", "bfloat16", "float32"),
}
_NARROW_PREFIXES = {"float8": ("float8", "float6", "float4"), "int8": ("int8", "uint8"), "int4": ("int4", "uint4")}


@dataclass(frozen=True)
class Device:
    name: str
    peak_flops: Mapping[str, int]  # dense operations a second, by compute type
    bandwidth: int  # bytes a second
    memory_bytes: int
    note: str = ""

    def runs_as(self, compute_type: str) -> str:
        """The type whose rate applies. If no wider type is listed, the fastest one keeps times lower bounds."""
        wanted = (compute_type, *_STAND_INS.get(compute_type, ()))
        fastest = max(self.peak_flops, key=self.peak_flops.__getitem__)
        return next((each for each in wanted if each in self.peak_flops), fastest)

    def rate(self, compute_type: str) -> int:
        return self.peak_flops[self.runs_as(compute_type)]

    def rates_in_words(self, types: Iterable[str]) -> list[str]:
        """Such as `65 TFLOP/s for float16`, with the type that stands in for one that the device lacks."""
        return [
            f"{self.rate(each) / 1e12:g} TFLOP/s for {each}"
            + ("" if each in self.peak_flops else f" (the rate of {self.runs_as(each)}, as it has none for {each})")
            for each in types
        ]

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"peak_flops": dict(self.peak_flops)}


def compute_type(costs: Costs, node: NodeCost) -> str:
    """The type of the node's first operand. Indices, masks and other wide integers are computed as float32 is.

    Weights come last, after the results too, since a runtime widens narrow weights to meet the activations.
    """
    tensors = (costs.tensors[name] for name in (*node.inputs, *node.outputs))
    for tensor in sorted(tensors, key=lambda tensor: tensor.kind == "weight"):
        dtype = tensor.dtype or ""
        if dtype in COMPUTE_TYPES:
            return dtype
        for narrow, prefixes in _NARROW_PREFIXES.items():
            if dtype.startswith(prefixes):
                return narrow
    return "float32"
