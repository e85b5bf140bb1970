"""The values of a nearest-neighbor Resize.

Where a sample falls on the border between two elements, rounding decides which is taken. So the samples are placed
twice, in float32 as runtimes do and exactly as the standard says, and the result counts only if both ways agree.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphkit.errors import Unsupported
from graphkit.ir import Array, Node

_DISAGREEMENT = "runtimes may take different neighbors for this Resize"
_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
}


def resize_nearest(node: Node, data: Array, scales: Sequence[float] | None) -> Array:
    """`scales` has one for each axis, or is None if the node gives sizes."""
    if node.attrs.get("antialias") or node.attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Unsupported(_DISAGREEMENT)
    for axis, (old, new) in enumerate(zip(data.shape, map(int, node.output.shape), strict=True)):
        scale = None if scales is None else scales[axis]
        if old == new and scale in (None, 1):
            continue
        if old == new or not old * new:  # A runtime may copy an axis that keeps its size, whatever its scale.
            raise Unsupported(_DISAGREEMENT)
        rounded, exact = (_neighbors(node, old, new, scale, kind) for kind in (np.float32, np.float64))
        differing = rounded != exact
        if not np.array_equal(data.take(rounded[differing], axis), data.take(exact[differing], axis)):
            raise Unsupported(_DISAGREEMENT)
        data = data.take(exact, axis)
    return data


def _neighbors(node: Node, old: int, new: int, given: float | None, kind: Any) -> Array:
    """For each output position along one axis, the input position that it takes."""
    is_modern = node.op == "Resize" and node.opset >= 11
    mode = node.attrs.get("coordinate_transformation_mode", "half_pixel") if is_modern else "asymmetric"
    steps, scale = np.arange(new, dtype=kind), kind(new) / kind(old) if given is None else kind(given)
    if mode == "asymmetric":
        places = steps / scale
    elif mode == "half_pixel" or (mode == "pytorch_half_pixel" and new > 1):
        places = (steps + 0.5) / scale - 0.5
    elif mode == "align_corners" and new > 1 and (given is None or old * given == new):
        places = steps * (old - 1) / (new - 1)
    else:
        raise Unsupported(_DISAGREEMENT)
    if not is_modern and scale < 1:  # Before opset 11 the standard names no rounding, and runtimes differ.
        raise Unsupported(_DISAGREEMENT)
    rounding = _ROUNDINGS[node.attrs.get("nearest_mode", "round_prefer_floor") if is_modern else "floor"]
    indices: Array = rounding(places.round(9) if kind is np.float64 else places).clip(0, old - 1).astype(np.int64)
    return indices
