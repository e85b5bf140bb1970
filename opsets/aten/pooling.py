"""Pooling: one FLOP per window element of each output."""

import re
from math import gcd, prod

from graphkit.errors import Unknown
from graphkit.ir import Node
from graphkit.ops import Cost
from graphkit.ops.aten import Aten, numbers
from graphkit.symbolic import Dim, maximum, minimum, total

from . import aten


def spatial_axes(node: Node) -> int:
    """Read the number of spatial axes from the operator's name: 2 for `max_pool2d`."""
    return int(re.findall(r"(\d)d", node.op)[0])


@aten(*(f"avg_pool{n}d max_pool{n}d max_pool{n}d_with_indices" for n in (1, 2, 3)))
@aten("fractional_max_pool2d fractional_max_pool3d mkldnn_max_pool2d mkldnn_max_pool3d quantized_max_pool2d")
class Pool(Aten):
    def cost(self, node: Node) -> Cost:
        """One FLOP per window element of each output."""
        return Cost(other={"|Y|": node.output.size, "window": prod(numbers(node, "kernel_size", spatial_axes(node)))})


@aten(*(f"adaptive_avg_pool{n}d adaptive_max_pool{n}d" for n in (1, 2, 3)))
@aten("_adaptive_avg_pool2d _adaptive_avg_pool3d mkldnn_adaptive_avg_pool2d")
@aten("_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward")
class AdaptivePool(Aten):
    def cost(self, node: Node) -> Cost:
        """One FLOP per window element of each output. Windows overlap where the sizes do not divide."""
        x, y, axes = node.inputs[0].shape, node.output.shape, spatial_axes(node)
        x, y = (y, x) if node.op.endswith("backward") else (x, y)
        covered = prod(map(_covered, x[-axes:], y[-axes:]))
        return Cost(other={"planes": prod(x[:-axes]), "window elements": covered})


@aten(*(f"max_pool{n}d_with_indices_backward adaptive_max_pool{n}d_backward" for n in (2, 3)))
@aten("fractional_max_pool2d_backward fractional_max_pool3d_backward max_pool2d_backward _roi_pool_backward")
class MaxPoolGradient(Aten):
    def cost(self, node: Node) -> Cost:
        """Each output's gradient is added to that of the element that won."""
        return Cost(other={"|dY|": node.inputs[0].size})


@aten("avg_pool2d_backward avg_pool3d_backward")
class PoolGradient(Aten):
    def cost(self, node: Node) -> Cost:
        """Each output's gradient is added to that of each element of its window."""
        window = prod(numbers(node, "kernel_size", spatial_axes(node)))
        return Cost(other={"|dY|": node.inputs[0].size, "window": window})


def _covered(size: Dim, windows: Dim) -> Dim:
    """The windows' lengths along one axis, summed: two share an element unless their border falls between elements."""
    if isinstance(size, int) and isinstance(windows, int):
        return size + windows - gcd(size, windows) if windows else 0
    if isinstance(windows, int):
        return size + total(minimum(1, maximum(0, size * border % windows)) for border in range(1, windows))
    if size % windows == 0:
        return size
    raise Unknown("the windows of an adaptive pooling to a dynamic size have no formula; give the sizes with --shape")
