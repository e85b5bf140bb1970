"""Reductions, running totals, searches and losses: a few FLOPs per input element."""

from math import prod

from graphkit.ir import Node
from graphkit.ops import Cost, Factors, broadcast
from graphkit.ops.aten import Aten, Pointwise, Reduction, operands, tensor

from . import aten

aten(
    "all any amax amin argmax argmin count_nonzero logsumexp special_logsumexp mean nanmean nansum prod sum",
    "sum_to_size norm frobenius_norm linalg_vector_norm linalg__powsum equal allclose trace _is_all_true _is_any_true",
    "cummax cummin cumprod cumsum logcumsumexp bincount histc",
    "sort argsort msort topk kthvalue median nanmedian mode quantile nonzero nonzero_numpy nonzero_static argwhere",
    "_unique _unique2 unique_dim unique_consecutive unique_dim_consecutive _nested_tensor_from_mask_left_aligned",
)(Reduction)

_FLOPS_PER_ELEMENT = {
    "aminmax": 2, "var": 4, "std": 4, "var_mean": 4, "std_mean": 4,  # a mean; then subtract, square and sum
    "l1_loss": 3, "mse_loss": 3, "smooth_l1_loss": 7, "huber_loss": 7, "kl_div": 4, "binary_cross_entropy": 8,
    "binary_cross_entropy_with_logits": 6, "soft_margin_loss": 5, "multi_margin_loss": 4,
    "multilabel_margin_loss": 4, "multilabel_margin_loss_forward": 4,
}  # fmt: skip


@aten(*_FLOPS_PER_ELEMENT)
class SeveralPasses(Aten):
    def cost(self, node: Node) -> Cost:
        """A fixed number of FLOPs per input element."""
        return Cost(other={"|X|": node.inputs[0].size, "FLOPs per element": _FLOPS_PER_ELEMENT[node.op]})


@aten("max min")
class Extreme(Aten):
    def cost(self, node: Node) -> Cost:
        """One FLOP per input element or, between two tensors, per output element."""
        return Pointwise().cost(node) if tensor(node, "other") else Reduction().cost(node)


@aten("where")
class Where(Aten):
    def cost(self, node: Node) -> Cost:
        """One FLOP per output element or, when it only finds where the condition holds, per input element."""
        chooses = tensor(node, "self") or "self" in node.attrs
        return Pointwise().cost(node) if chooses else Reduction().cost(node)


@aten("linalg_norm linalg_matrix_norm")
class Norm(Aten):
    def cost(self, node: Node) -> Cost:
        """One FLOP per input element, except for the norms that take singular values."""
        axes = node.attrs.get("dim", node.inputs[0].shape)
        is_matrix = node.op == "linalg_matrix_norm" or len(axes) == 2
        if is_matrix and node.attrs.get("ord") in ("nuc", 2, -2):
            return super().cost(node)
        return Reduction().cost(node)


@aten("cosine_similarity pairwise_distance")
class Distance(Aten):
    def cost(self, node: Node) -> Cost:
        """Three FLOPs per pair of elements; a cosine takes two norms, two divisions, a product and a sum."""
        pairs = prod(broadcast(*(value.shape for value in operands(node))))
        return Cost(other={"pairs": pairs, "FLOPs per pair": 6 if node.op == "cosine_similarity" else 3})


@aten("cdist _cdist_forward _euclidean_dist pdist _pdist_forward")
class AllDistances(Aten):
    def cost(self, node: Node) -> Cost:
        """A difference, a power and a sum for each coordinate of each pair of points."""
        return Cost(other={"|Y|": node.output.size, "K": node.inputs[0].shape[-1], "FLOPs per coordinate": 3})


@aten("nll_loss nll_loss_nd nll_loss2d nll_loss_forward nll_loss2d_forward cross_entropy_loss")
class Likelihood(Aten):
    def cost(self, node: Node) -> Cost:
        """A product and a sum per target, after the cross entropy's log-softmax."""
        work: list[Factors] = [{"|target|": tensor(node, "target").size, "FLOPs per target": 2}]
        if node.op == "cross_entropy_loss":
            work.append({"|X|": node.inputs[0].size, "FLOPs per element": 5})
        return Cost(other=work)


@aten("nll_loss_backward nll_loss2d_backward")
class LikelihoodGradient(Aten):
    def cost(self, node: Node) -> Cost:
        """A product and a quotient per target."""
        return Cost(other={"|target|": tensor(node, "target").size, "FLOPs per target": 2})


_GRADIENT_STEPS = {
    "mse_loss_backward": 3, "smooth_l1_loss_backward": 4, "huber_loss_backward": 4, "soft_margin_loss_backward": 6,
    "binary_cross_entropy_backward": 5, "multi_margin_loss_backward": 3, "multilabel_margin_loss_backward": 3,
}  # fmt: skip


@aten(*_GRADIENT_STEPS)
class LossGradient(Aten):
    def cost(self, node: Node) -> Cost:
        """A fixed number of FLOPs per prediction."""
        return Cost(other={"|dX|": node.output.size, "FLOPs per element": _GRADIENT_STEPS[node.op]})


@aten("ctc_loss _ctc_loss _ctc_loss_backward")
class Alignments(Aten):
    def cost(self, node: Node) -> Cost:
        """At each frame, each state of the padded target sums three paths in log space, and adds its own score."""
        scores, targets = tensor(node, "log_probs").shape, tensor(node, "targets")
        states = 2 * targets.size + prod(scores[1:-1])
        passes = 2 if node.op.endswith("backward") else 1
        return Cost(other={"frames": scores[0], "states": states, "FLOPs per state": 13 * passes})


@aten("_cdist_backward _pdist_backward")
class DistanceGradient(Aten):
    def cost(self, node: Node) -> Cost:
        """A difference, a quotient, a product and a sum for each coordinate of each pair of points."""
        return Cost(other={"|dY|": node.inputs[0].size, "K": node.output.shape[-1], "FLOPs per coordinate": 4})


@aten("nms")
class NonMaxSuppression(Aten):
    def cost(self, node: Node) -> Cost:
        """One comparison per score. The overlap tests depend on the boxes, and are left out."""
        return Cost(other={"|scores|": tensor(node, "scores").size})
