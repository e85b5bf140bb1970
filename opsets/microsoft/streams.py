"""Hyper-connections: a residual that is split into C streams, as [..., C, H] or flattened to [..., C * H]."""

from graphkit.ir import Node, Shape
from graphkit.ops import Cost, Factors, Operator, axis_of, replaced
from graphkit.symbolic import Dim

from . import microsoft
from .normalization import RMS_NORM_FLOPS, norm_cost


def _streams(node: Node) -> Dim:
    shape = node.inputs[0].shape
    return node.attrs.get("num_branches") or shape[axis_of(-2, len(shape))]


@microsoft("BranchwiseRMSNorm")
class BranchwiseRMSNorm(Operator):
    may_overwrite_input = True

    def shape(self, node: Node) -> Shape:
        return node.inputs[0].shape

    def cost(self, node: Node) -> Cost:
        """It costs as much as RMSNormalization."""
        return norm_cost(node.output.size, RMS_NORM_FLOPS)


@microsoft("HyperConnectionPreMix")
class PreMix(Operator):
    def shape(self, node: Node) -> Shape:
        shape = node.inputs[0].shape
        return (
            replaced(shape, -1, shape[-1] // _streams(node)) if node.attrs.get("num_branches") else replaced(shape, -2)
        )

    def cost(self, node: Node) -> Cost:
        """Each input element is gated and summed, as by Mul and ReduceSum. The sum is then scaled."""
        other: list[Factors] = [{"|X|": node.inputs[0].size, "FLOPs per element": 2}]
        return Cost(other=other if node.attrs.get("reduction_scale", 1) == 1 else [*other, {"|Y|": node.output.size}])


@microsoft("HyperConnectionPostMix")
class PostMix(Operator):
    def shape(self, node: Node) -> Shape:
        return node.inputs[0].shape

    def cost(self, node: Node) -> Cost:
        """The streams are multiplied by their mixing matrix, if any. The block's output is gated and added to each."""
        macs = {"|Y|": node.output.size, "streams": _streams(node)} if node.input(3) else 0
        return Cost(macs, {"|Y|": node.output.size, "FLOPs per element": 2})
