"""Normalizations, at a fixed number of FLOPs per element."""

from graphkit.ir import Node
from graphkit.ops import Cost
from graphkit.ops.aten import Aten, tensor

from . import aten, family

SOFTMAX_GRADIENT = 4  # FLOPs per element: a product, its sum, a difference and a product

_FLOPS_PER_ELEMENT = {
    name: flops
    for names, flops in {
        "softmax _softmax _safe_softmax special_softmax log_softmax _log_softmax special_log_softmax": 5,
        "_masked_softmax": 6,
        "layer_norm native_layer_norm group_norm native_group_norm": 7,
        "rms_norm _fused_rms_norm": 4,
        "_weight_norm _weight_norm_interface renorm": 3,
        "_softmax_backward_data _log_softmax_backward_data _masked_softmax_backward": SOFTMAX_GRADIENT,
        "_weight_norm_interface_backward": 6,
    }.items()
    for name in names.split()
}


@aten(*_FLOPS_PER_ELEMENT)
class Normalization(Aten):
    may_overwrite_input = True

    def cost(self, node: Node) -> Cost:
        """A fixed number of FLOPs per element."""
        return Cost(other={"|X|": node.inputs[0].size, "FLOPs per element": _FLOPS_PER_ELEMENT[family(node)]})


@aten("batch_norm native_batch_norm cudnn_batch_norm miopen_batch_norm _batch_norm_impl_index instance_norm")
@aten("_native_batch_norm_legit _native_batch_norm_legit_functional _native_batch_norm_legit_no_training")
@aten("_batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional")
class BatchNorm(Aten):
    may_overwrite_input = True

    def cost(self, node: Node) -> Cost:
        """A scale and a shift per element; when it takes the statistics itself, it is like a layer norm."""
        measures = node.attrs.get("training") or node.attrs.get("use_input_stats") or "with_update" in node.op
        return Cost(other={"|X|": node.inputs[0].size, "FLOPs per element": 7 if measures else 2})


@aten("native_layer_norm_backward native_group_norm_backward _fused_rms_norm_backward")
@aten("native_batch_norm_backward batch_norm_backward cudnn_batch_norm_backward miopen_batch_norm_backward")
class NormGradient(Aten):
    def cost(self, node: Node) -> Cost:
        """Per element, 8 FLOPs for the input's gradient (1 with fixed statistics), 2 for the scale's and 1 for the
        shift's."""
        measures = node.attrs.get("train", node.attrs.get("update", True))
        steps = zip(node.attrs.get("output_mask", (1, 1, 1)), (8 if measures else 1, 2, 1), strict=False)
        per_element = sum(flops for is_needed, flops in steps if is_needed)
        return Cost(other={"|X|": tensor(node, "input").size, "FLOPs per element": per_element})


@aten("embedding_renorm")
class EmbeddingRenorm(Aten):
    def cost(self, node: Node) -> Cost:
        """The rows that the indices pick are normalized."""
        weight, indices = node.inputs[:2]
        return Cost(other={"|indices|": indices.size, "row": weight.shape[1], "FLOPs per element": 3})
