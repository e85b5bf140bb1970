"""Fourier transforms. They have no MACs, and cost what fast ones do."""

from math import prod

from graphkit.ir import Node
from graphkit.ops import Cost, replaced
from graphkit.ops.aten import Aten, Move, numbers, tensor
from graphkit.ops.standard.spectral import fft_flops

from . import aten

aten("fft_fftshift fft_ifftshift fft_fftfreq fft_rfftfreq")(Move)


@aten(*(f"fft_{kind}fft{axes}" for kind in ("", "i", "r", "ir", "h", "ih") for axes in ("", "2", "n")))
@aten("_fft_c2c _fft_c2r _fft_r2c")
class Fourier(Aten):
    def cost(self, node: Node) -> Cost:
        """Along each axis, a fast transform of length n takes 5 * n * log2(n) FLOPs."""
        x, shape = node.inputs[0], node.output.shape
        given = numbers(node, "n") or numbers(node, "s")
        count = len(given) or x.rank if node.op.endswith("n") else 2 if node.op.endswith("fft2") else 1
        axes = numbers(node, "dim") or range(-count, 0)
        lengths = [shape[axis] for axis in axes]
        if node.op.startswith(("fft_rfft", "fft_ihfft", "_fft_r2c")):  # the output holds half of the last axis
            lengths[-1] = given[-1] if given and given[-1] > 0 else x.shape[axes[-1]]
        return Cost(other=[fft_flops(prod(replaced(shape, axis)), n) for axis, n in zip(axes, lengths, strict=True)])


@aten("stft")
class ShortTimeFourier(Aten):
    def cost(self, node: Node) -> Cost:
        """Each frame is multiplied by the window, and transformed."""
        x, length = node.inputs[0], node.attrs["n_fft"]
        frames = prod(x.shape[:-1]) * node.output.shape[x.rank]
        windowing = {"frames": frames, "window": length if tensor(node, "window") else 0}
        return Cost(other=[fft_flops(frames, length), windowing])
