"""The geometry that convolutions and pooling share."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from graphkit.errors import ShapeError
from graphkit.ir import Shape
from graphkit.symbolic import Dim, ceil_div, minimum


class Window(NamedTuple):
    """How a kernel slides along one axis."""

    span: Dim  # the kernel's size, with its dilation
    stride: int
    before: int
    after: int

    def covered(self, positions: Dim) -> Dim:
        """The input length, without padding, that the kernel covers in this many positions."""
        return self.stride * (positions - 1) + self.span - self.before - self.after


def windows(attrs: Mapping[str, Any], kernel: Sequence[Dim]) -> list[Window]:
    count = len(kernel)
    strides, dilations = (attrs.get(name) or [1] * count for name in ("strides", "dilations"))
    is_padded = attrs.get("auto_pad", "NOTSET") in ("NOTSET", "")
    pads = (is_padded and attrs.get("pads")) or [0] * 2 * count
    if not len(strides) == len(dilations) == len(pads) / 2 == count or min([1, *strides, *dilations]) < 1:
        raise ShapeError(f"its strides, dilations and pads do not suit a kernel with {count} axes")
    return [Window(dilations[i] * (kernel[i] - 1) + 1, strides[i], pads[i], pads[count + i]) for i in range(count)]


def keeps_size(attrs: Mapping[str, Any]) -> bool:
    return str(attrs.get("auto_pad", "")).startswith("SAME")


def positions(attrs: Mapping[str, Any], sizes: Shape, kernel: Sequence[Dim], *, is_pooling: bool = False) -> Shape:
    """How often the kernel fits along each spatial axis."""
    if len(sizes) != len(kernel):
        raise ShapeError(f"a kernel with {len(kernel)} axes cannot slide over {len(sizes)}")
    counts = []
    for size, (span, stride, before, after) in zip(sizes, windows(attrs, kernel), strict=True):
        room = size + before + after - span
        if keeps_size(attrs):
            counts.append(ceil_div(size, stride))
        elif attrs.get("ceil_mode"):  # the last window may overhang, but must not start in the padding
            counts.append(minimum(ceil_div(room, stride) + 1, ceil_div(size + before, stride)))
        elif is_pooling and isinstance(room, int) and room < 0:  # ONNX Runtime rounds toward zero
            counts.append(ceil_div(room, stride) + 1)
        else:
            counts.append(room // stride + 1)
    return tuple(counts)
