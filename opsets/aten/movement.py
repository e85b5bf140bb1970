"""Operators that make, view, move or select data. They take no arithmetic, but differ in their traffic."""

from math import prod

from graphkit.ir import Node, dtypes
from graphkit.ops import Cost
from graphkit.ops.aten import Aten, Inspection, Move, View, operands, results, tensor, tensors
from graphkit.symbolic import Dim, total

from . import aten

aten(
    "adjoint alias as_strided atleast_1d atleast_2d atleast_3d broadcast_to chunk conj data detach diagonal dsplit",
    "expand expand_as flatten hsplit imag lift lift_fresh lift_fresh_copy linalg_diagonal mH mT matrix_H moveaxis",
    "movedim narrow numpy_T permute positive ravel real reshape reshape_as resolve_conj resolve_neg select slice",
    "split split_with_sizes squeeze swapaxes swapdims t tensor_split transpose unbind unflatten unfold unsafe_chunk",
    "unsafe_split unsafe_split_with_sizes unsqueeze view view_as view_as_complex view_as_real vsplit",
    "_conj _neg_view _reshape_alias _unsafe_view",
)(View)
aten(
    "item _local_scalar_dense is_nonzero Int Float Bool IntImplicit FloatImplicit ScalarImplicit",
    "size dim numel stride sym_size sym_numel sym_stride sym_storage_offset is_same_size is_pinned _shape_as_tensor",
    "is_floating_point is_complex is_conj is_neg is_signed is_inference is_leaf is_contiguous sym_is_contiguous",
    "get_device storage_offset is_set_to is_coalesced result_type promote_types can_cast cudnn_is_acceptable",
    "q_scale q_zero_point qscheme",
    "empty empty_like empty_permuted empty_strided new_empty new_empty_strided resize resize_as set requires_grad",
    "broadcast_tensors meshgrid record_stream _fused_sdp_choice _has_compatible_shallow_copy_type _print",
    "_assert_async _assert_scalar _assert_tensor_metadata _linalg_check_errors",
    "sym_constrain_range sym_constrain_range_for_size",
)(Inspection)
aten(
    "cat concat concatenate stack hstack vstack dstack column_stack row_stack block_diag cartesian_prod complex",
    "repeat repeat_interleave tile roll rot90 flip fliplr flipud tril triu diag diag_embed diagflat one_hot",
    "pad constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d",
    "replication_pad3d _pad_circular pixel_shuffle pixel_unshuffle channel_shuffle native_channel_shuffle im2col",
    "slice_scatter select_scatter diagonal_scatter as_strided_scatter masked_scatter index_fill",
    "fill_diagonal pad_sequence _pack_padded_sequence _pad_packed_sequence",
    "max_unpool2d max_unpool3d to_dense to_mkldnn to_sparse",
    "alias_copy as_strided_copy detach_copy diagonal_copy expand_copy narrow_copy permute_copy select_copy slice_copy",
    "split_copy split_with_sizes_copy squeeze_copy t_copy transpose_copy unbind_copy unfold_copy unsqueeze_copy",
    "view_copy view_as_complex_copy view_as_real_copy int_repr chalf select_backward slice_backward",
    "diagonal_backward masked_scatter_backward _sparse_coo_tensor_with_dims_and_tensors",
)(Move)


@aten("clone _to_copy")
class Copy(Move):
    forwards_weight = True


@aten("contiguous pin_memory")
class Rearrangement(Copy):
    is_view = True


@aten("to type_as _autocast_to_full_precision _autocast_to_reduced_precision")
class Cast(View):
    def traffic(self, node: Node) -> Dim:
        """A tensor that has the type already is handed back."""
        x, y = node.inputs[0], node.output
        return 0 if x.dtype == y.dtype and not node.attrs.get("copy") else x.nbytes + y.nbytes


@aten("arange range linspace logspace eye full ones zeros scalar_tensor tril_indices triu_indices")
@aten("full_like ones_like zeros_like new_full new_ones new_zeros fill zero _efficientzerotensor")
@aten("bartlett_window blackman_window hamming_window hann_window kaiser_window")
class Fill(Move):
    def traffic(self, node: Node) -> Dim:
        """It only writes."""
        return node.output.nbytes


@aten("copy")
class Overwrite(Move):
    def traffic(self, node: Node) -> Dim:
        """It does not read what it replaces."""
        return tensor(node, "src").nbytes + node.output.nbytes


@aten("embedding gather index _unsafe_index index_select masked_select take take_along_dim")
class Gather(Move):
    def traffic(self, node: Node) -> Dim:
        """It reads only what it takes."""
        return 2 * node.output.nbytes + total(value.nbytes for value in operands(node)[1:])


@aten("embedding_bag _embedding_bag _embedding_bag_forward_only")
class EmbeddingBag(Aten):
    def taken(self, node: Node) -> Dim:
        return tensor(node, "indices").size * node.inputs[0].shape[1]

    def cost(self, node: Node) -> Cost:
        """One FLOP per element that it takes, and one more if it is weighted."""
        steps = 1 + bool(tensor(node, "per_sample_weights"))
        return Cost(other={"elements taken": self.taken(node), "FLOPs per element": steps})

    def traffic(self, node: Node) -> Dim:
        weight, *others = operands(node)
        width = weight.nbytes // weight.size
        return self.taken(node) * width + total(value.nbytes for value in (*others, *results(node)))


@aten("scatter scatter_add scatter_reduce index_add index_reduce")
@aten("index_copy put index_put _index_put_impl _unsafe_index_put")
class Scatter(Aten):
    def updates(self, node: Node) -> Dim:
        if node.op.startswith("scatter"):
            return tensor(node, "index").size
        if not (indices := tensors(node, "indices")):
            return tensor(node, "source").size
        # One value may be spread over all the places that the indices pick.
        values = tensor(node, "values")
        return values.size if values.rank else indices[0].size * prod(node.output.shape[len(indices) :])

    def cost(self, node: Node) -> Cost:
        """Free, or one FLOP per update if it reduces."""
        reduces = "_add" in node.op or node.attrs.get("reduce") or node.attrs.get("accumulate")
        return Cost(other={"|updates|": self.updates(node)} if reduces else 0)

    def traffic(self, node: Node) -> Dim:
        """In place, as when a static cache takes a token, it touches only the elements that it updates."""
        if not node.op.endswith("_") or _has_mask(node):
            return super().traffic(node)
        target, *others = operands(node)
        passes = 2 if self.cost(node).other else 1
        return passes * dtypes.byte_size(target.dtype, self.updates(node)) + total(value.nbytes for value in others)


def _has_mask(node: Node) -> bool:
    return any(index.dtype == dtypes.BOOL for index in tensors(node, "indices"))


@aten("_embedding_bag_backward _embedding_bag_dense_backward _embedding_bag_per_sample_weights_backward")
class EmbeddingBagGradient(Aten):
    def cost(self, node: Node) -> Cost:
        """One FLOP per element that was taken, and one more if it is weighted."""
        steps = 1 + bool(tensor(node, "per_sample_weights") or tensor(node, "weight"))
        taken = tensor(node, "indices").size * node.inputs[0].shape[1]
        return Cost(other={"elements taken": taken, "FLOPs per element": steps})


@aten("col2im unfold_backward embedding_dense_backward")
@aten(*(f"{kind}_pad{n}d_backward" for kind in ("reflection", "replication") for n in (1, 2, 3)))
class Fold(Aten):
    def cost(self, node: Node) -> Cost:
        """Each input element is added to its place in the result."""
        return Cost(other={"|X|": node.inputs[0].size})
