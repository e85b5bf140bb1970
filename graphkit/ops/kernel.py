"""How a convolution's kernel slides, for the views that describe it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from graphkit.symbolic import Dim


class Kernel(NamedTuple):
    sizes: tuple[Dim, ...]
    strides: tuple[Dim, ...]
    dilations: tuple[Dim, ...]
    groups: Dim

    @staticmethod
    def of(sizes: Sequence[Dim], attrs: Mapping[str, Any]) -> "Kernel":
        """It reads the attributes under the names that ONNX gives them, or else under those of PyTorch."""

        def per_axis(name: str) -> tuple[Dim, ...]:
            given = attrs.get(f"{name}s") or attrs.get(name) or 1
            steps = tuple(given) if isinstance(given, Sequence) else (given,)
            return steps * len(sizes) if len(steps) == 1 else steps

        groups = attrs.get("group") or attrs.get("groups") or 1
        return Kernel(tuple(sizes), per_axis("stride"), per_axis("dilation"), groups)
