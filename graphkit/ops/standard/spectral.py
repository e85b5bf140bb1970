"""Fourier transforms and their windows. A transform has no MACs, and costs what a fast one does."""

from math import prod

from graphkit.errors import ShapeError
from graphkit.ir import Node, Shape, dtypes
from graphkit.ops import Cost, Factors, Operator, axis_of, check_rank, op, replaced, scalar, setting
from graphkit.symbolic import Dim, bounds, maximum, minimum, total

_WINDOW_FLOPS = {"HannWindow": 4, "HammingWindow": 4, "BlackmanWindow": 8}
_MOST_STAGES = 31  # a formula is exact for lengths up to 2**31


def fft_flops(transforms: Dim, length: Dim) -> Factors:
    """`5 * n * ceil(log2(n))` for each transform, real or complex."""
    if isinstance(length, int):
        stages: Dim = max(length - 1, 0).bit_length()
    else:  # formulas have no logarithm, so count the powers of two below the length
        powers = (2**k for k in range(_MOST_STAGES) if 2**k < bounds(length)[1])
        stages = total(minimum(1, maximum(length - 1, 0) // power) for power in powers)
    return {"transforms": transforms, "5 * n": 5 * length, "log2(n)": stages}


@op("DFT")
class DFT(Operator):
    has_macs = False
    settings = (1, 2)

    def geometry(self, node: Node) -> tuple[int, Dim]:
        """The transformed axis, and the transform's length."""
        shape = node.inputs[0].shape
        (given,) = setting(node, "axis", 2) or [1 if node.opset < 20 else -2]
        axis = axis_of(int(given), len(shape))
        if axis == len(shape) - 1:
            raise ShapeError("the last axis holds the real and imaginary parts, and cannot be transformed")
        if node.input(1):
            return axis, scalar(node.inputs[1])
        is_half = node.attrs.get("onesided") and node.attrs.get("inverse")
        return axis, 2 * (shape[axis] - 1) if is_half else shape[axis]

    def shape(self, node: Node) -> Shape:
        (axis, length), signal = self.geometry(node), node.inputs[0].shape[:-1]
        if not node.attrs.get("onesided"):
            return (*replaced(signal, axis, length), 2)
        if node.attrs.get("inverse"):
            return (*replaced(signal, axis, length), 1)
        return (*replaced(signal, axis, length // 2 + 1), 2)

    def cost(self, node: Node) -> Cost:
        """A fast transform of length n takes 5 * n * log2(n) FLOPs."""
        axis, length = self.geometry(node)
        return Cost(other=fft_flops(prod(replaced(node.inputs[0].shape[:-1], axis)), length))


@op("STFT")
class STFT(Operator):
    has_macs = False
    settings = (1, 3)

    def frame_length(self, node: Node) -> Dim:
        if node.input(3):
            return scalar(node.inputs[3])
        return node.inputs[2].size if node.input(2) else node.inputs[0].shape[1]

    def shape(self, node: Node) -> Shape:
        batch, samples = check_rank(node.inputs[0], 2, 3)[:2]  # exporters leave out a real signal's last axis
        length = self.frame_length(node)
        frames = (samples - length) // scalar(node.inputs[1]) + 1
        return batch, frames, length // 2 + 1 if node.attrs.get("onesided", 1) else length, 2

    def cost(self, node: Node) -> Cost:
        """Each frame is multiplied by the window, and takes a fast transform of 5 * n * log2(n) FLOPs."""
        frames, length = prod(node.output.shape[:2]), self.frame_length(node)
        windowing: list[Factors] = [{"frames": frames, "n": length}] if node.input(2) else []
        return Cost(other=[fft_flops(frames, length), *windowing])


@op(*_WINDOW_FLOPS)
class CosineWindow(Operator):
    def dtype(self, node: Node) -> int:
        return node.attrs.get("output_datatype", dtypes.FLOAT)

    def shape(self, node: Node) -> Shape:
        return (scalar(node.inputs[0]),)

    def cost(self, node: Node) -> Cost:
        """An angle, a cosine, a product and a sum for each cosine term of each element."""
        return Cost(other={"|Y|": node.output.size, "FLOPs per element": _WINDOW_FLOPS[node.op]})


@op("MelWeightMatrix")
class MelWeightMatrix(CosineWindow):
    settings = (0, 1, 2, 3, 4)

    def shape(self, node: Node) -> Shape:
        return scalar(node.inputs[1]) // 2 + 1, scalar(node.inputs[0])

    def cost(self, node: Node) -> Cost:
        """One FLOP per output element."""
        return Cost(other={"|Y|": node.output.size})
