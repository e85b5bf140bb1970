"""Deformable attention, deformable convolution and grid sampling."""

from typing import ClassVar

from graphkit.ops import op

from ..common.deformable_attention import DeformableAttention, Layout
from ..common.deformable_conv import ModulatedDeformConv
from ..common.grid_sampler import GridSampler
from . import DOMAINS


@op("grid_sampler", domain=DOMAINS)
class PlainGridSampler(GridSampler):
    """Its grid is the standard one: [N,Ho,Wo,2], in -1..1."""


@op("MMCVModulatedDeformConv2d", domain=DOMAINS)
class ModulatedDeformConv2d(ModulatedDeformConv):
    """Inputs: x, offsets as (dy, dx), mask, weight and an optional bias."""


@op("MMCVDeformConv2d", domain=DOMAINS)
class DeformConv2d(ModulatedDeformConv):
    arity = (3, 3)
    order = (0, 2, 1, 3, 4)  # it has only three inputs, so no bias and no mask


@op("MMCVMultiScaleDeformableAttention", domain=DOMAINS)
class MultiScaleDeformableAttention(DeformableAttention):
    layouts: ClassVar = {(1, 6, 5): Layout("0..1", merges_heads=True, has_starts=True)}
