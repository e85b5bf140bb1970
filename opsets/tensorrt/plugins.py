"""Deformable attention and non-maximum suppression."""

from typing import ClassVar

from graphkit.ir import Node, Shape, dtypes
from graphkit.ops import op

from ..common.deformable_attention import WITH_REFERENCES, DeformableAttention, Layout
from ..common.plugin import required
from ..common.suppression import Suppression


@op("MultiscaleDeformableAttnPlugin_TRT")
class MultiscaleDeformableAttn(DeformableAttention):
    layouts: ClassVar = {
        (1, 6, 5): Layout("0..1", has_starts=True),
        **WITH_REFERENCES,  # one fork gives this name to BEVFormer's plugin
    }


@op("EfficientNMS_TRT")
class EfficientNMS(Suppression):
    """Outputs: the number of detections, and their boxes, scores and classes."""

    def dtype(self, node: Node) -> list[int]:
        return [dtypes.INT32, node.inputs[0].dtype, node.inputs[0].dtype, dtypes.INT32]

    def shape(self, node: Node) -> list[Shape]:
        batch, kept = node.inputs[0].shape[0], required(node, "max_output_boxes")
        return [(batch, 1), (batch, kept, 4), (batch, kept), (batch, kept)]
