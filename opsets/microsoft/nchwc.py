"""The blocked layout that ONNX Runtime gives a CNN on the CPU, which a model saved after optimization keeps.

Shapes stay [N, C, H, W], with C padded to a multiple of the processor's block size. A Conv's MACs and parameters leave
that padding out, so that they are those of the source model on every processor. Bytes and other FLOPs include it.
"""

import warnings
from collections.abc import Iterator
from functools import partial
from math import prod

import numpy as np

from graphkit.errors import GraphkitWarning
from graphkit.ir import Array, Graph, Node, Shape, Value
from graphkit.ir.storage import MissingWeights
from graphkit.ops import Cost, Free, Operator, check_rank, equate, op, replaced, traits
from graphkit.ops.standard import pooling
from graphkit.ops.standard.sampling import flops_per_sample
from graphkit.ops.zeros import Reader
from graphkit.symbolic import Dim

from .activation import fused_activation
from .conv import Convolution, channels_first, channels_last

DOMAIN = "com.microsoft.nchwc"
_BLOCK_SIZES = (16, 8)  # with AVX-512 or NEON, and with AVX2; the file does not say which
_CHANNEL_STEP = 4  # The optimizer blocks a Conv only if its input's channels are a multiple of this.
_FROM_SCALE = ("_bn_nchwc", "_mul_nchwc")  # how the optimizer names a Conv that it made of a per-channel scale
_PADDING_COUNTED = "without the weights, channels that only pad a block between two nchwc Convs are counted too"
_PADDING_UNCLEAR = "its last filters are pruned and look like padding, so too few may be counted. Cost the source model"

_ByBlockSize = dict[int, int]  # a number of channels for each block size that the file may have

nchwc = partial(op, domain=DOMAIN)


@nchwc("MaxPool", "AveragePool")
class Pool(pooling.Pool):
    pass


@nchwc("GlobalMaxPool", "GlobalAveragePool")
class GlobalPool(pooling.GlobalPool):
    pass


@nchwc("ReorderInput")
class ReorderInput(Free):
    def shape(self, node: Node) -> Shape:
        """Only a Conv takes padded channels, and its weight says how many."""
        shape = _source_shape(node)
        for user in node.output.users:
            if _is(user, "Conv") and user.inputs[0] is node.output and (weight := _weight_shape(user)):
                return replaced(shape, 1, weight[1] * user.attrs.get("group", 1))
        return shape


@nchwc("ReorderOutput")
class ReorderOutput(Free):
    def shape(self, node: Node) -> Shape:
        shape = replaced(check_rank(node.inputs[0], 4), 1, node.attrs["channels"])
        return channels_last(shape, bool(node.attrs.get("channels_last")))


@nchwc("Upsample")
class Upsample(Operator):
    def shape(self, node: Node) -> Shape:
        shape, scales = node.inputs[0].shape, node.attrs["scales"]
        equate(len(scales), len(shape), "the numbers of scales and of axes")
        return tuple(size * scale for size, scale in zip(shape, scales, strict=True))

    def cost(self, node: Node) -> Cost:
        """Each output is one sample, interpolated over the axes whose size changes."""
        axes = sum(scale != 1 for scale in node.attrs["scales"])
        per_sample = flops_per_sample(node.attrs.get("mode", "nearest"), axes)
        return Cost(other={"|Y|": node.output.size, "FLOPs per sample": per_sample})


@nchwc("Conv")
class Conv(Convolution):
    pads_weights = True

    def source_filters(self, node: Node) -> Shape:
        """The weight's shape before it was padded."""
        _, per_group, *kernel = node.inputs[1].shape
        inputs = per_group if node.attrs.get("group", 1) > 1 else _source_channels(node.inputs[0])
        return (_source_channels(node.output), inputs, *kernel)

    def cost(self, node: Node) -> Cost:
        """A Conv without the channels that pad its blocks, then its bias, residual and activation."""
        additions = [{"|Y|": node.output.size} for value in node.inputs[2:] if value]
        if any(suffix in node.name for suffix in _FROM_SCALE) and node.inputs[1].shape[1:] == (1, 1, 1):
            return Cost(0, [{"|Y|": node.output.size}, *additions], fused_activation(node))
        outputs, inputs, *kernel = self.source_filters(node)
        positions = prod(replaced(node.output.shape, 1))
        macs = {"positions": positions, "Cout": outputs, "Cin/group": inputs, "kernel": prod(kernel)}
        return Cost(macs, additions, fused_activation(node))

    def parameters(self, node: Node, index: int, stored: Value) -> Dim:
        if index == 1:
            return prod(self.source_filters(node))
        return _source_channels(node.output) if index == 2 else super().parameters(node, index, stored)

    def zero_weights(self, node: Node, index: int, read: Reader) -> int:
        stored = node.inputs[index]
        return super().zero_weights(node, index, read) - int(stored.size - self.parameters(node, index, stored))


def _is(node: Node, name: str) -> bool:
    return (node.domain, node.op) == (DOMAIN, name)


def _source_shape(reorder: Node) -> Shape:
    return channels_first(check_rank(reorder.inputs[0], 4), bool(reorder.attrs.get("channels_last")))


def _weight_shape(conv: Node) -> Shape | None:
    """The Conv has not been inferred yet, so the shape comes from the stored tensor."""
    weight = conv.input(1)
    return weight.dims if weight.tensor is None else weight.tensor.shape


def _source_channels(value: Value) -> Dim:
    """A tensor's channels without padding.

    A Reorder node states them for every tensor that it reaches through channel-wise nodes. Between two Convs there
    is none. There the padding is the trailing channels for which both Convs have only zeros, since a filter that was
    merely pruned still has weights in the Conv that reads it.
    """
    stored, zeros, readers = value.shape[1], {}, []
    for each in _with_same_channels(value):
        maker = each.producer
        if maker is not None and _is(maker, "ReorderInput"):
            return _source_shape(maker)[1]
        for user in each.users:
            if _is(user, "ReorderOutput"):
                return user.attrs["channels"]
            if user.op == "Concat":  # The optimizer joins only whole blocks.
                return stored
            if _is(user, "Conv") and user.inputs[0] is each and user.attrs.get("group", 1) == 1:
                readers.append(user)
        if maker is not None and _is(maker, "Conv"):
            zeros[maker] = _zero_filters(maker)
            if not any(zeros[maker].values()):
                return stored
    return stored - _padding(zeros, readers) if zeros else stored


def _padding(zeros: dict[Node, _ByBlockSize], readers: list[Node]) -> int:
    """All Convs must be read with one block size, since the wrong one takes pruned filters for unread channels."""
    maker, narrow = next(iter(zeros)), min(_BLOCK_SIZES)
    paddings = {block: min(each[block] for each in zeros.values()) for block in _block_sizes(maker.graph)}
    if any(paddings.values()):
        for unread in map(_unread_channels, readers):
            for block, padding in paddings.items():
                paddings[block] = min(padding, unread[block]) // _CHANNEL_STEP * _CHANNEL_STEP
    # The wrong block size finds too much padding only where pruning has emptied the last filters.
    if len(set(paddings.values())) > 1 and any(each[narrow] == narrow - 1 for each in zeros.values()):
        warnings.warn(f"{maker.label}: {_PADDING_UNCLEAR}", GraphkitWarning, stacklevel=1)
    return max(paddings.values(), default=0)


def _block_sizes(graph: Graph) -> list[int]:
    """Those that the graph may have been written for: every Conv has whole blocks of filters."""
    filters = [weight[0] for node in graph.nodes if _is(node, "Conv") and (weight := _weight_shape(node))]
    return [block for block in _BLOCK_SIZES if all(count % block == 0 for count in filters)]


def _with_same_channels(start: Value) -> Iterator[Value]:
    """`start`, and the tensors that channel-wise nodes connect it to."""
    pending, seen = [start], {start}
    for value in pending:  # the list grows meanwhile
        yield value
        for node in filter(None, (value.producer, *value.users)):
            linked = _linked_by(node)
            if value in linked:
                pending += [each for each in linked if each not in seen]
                seen.update(linked)


def _linked_by(node: Node) -> list[Value]:
    """The tensors of this node that have the same channels as its output."""
    if _is(node, "Conv"):
        is_depthwise = node.attrs.get("group", 1) > 1 and (_weight_shape(node) or ())[1:2] == (1,)
        sources = [node.input(3), node.inputs[0]] if is_depthwise else [node.input(3)]
    elif node.domain == DOMAIN:
        sources = [] if node.op.startswith("Reorder") else node.inputs
    else:  # to broadcast, the optimizer reshapes both operands so that the block is an axis of its own
        sources = node.inputs if traits(node).is_elementwise or traits(node).is_view else []
    return [node.output, *(value for value in sources if value and not value.is_fixed)]


def _zero_filters(conv: Node) -> _ByBlockSize:
    """How many of the last block's output channels have nothing but zeros in their filter and bias."""
    weight, bias, counts = conv.inputs[1].tensor, conv.input(2).tensor, dict.fromkeys(_BLOCK_SIZES, 0)
    if weight is None:
        return counts
    try:
        biases = None if bias is None else bias.array().ravel()
        if biases is not None and biases[-1]:
            return counts
        filters = weight.array()
    except MissingWeights:
        warnings.warn(_PADDING_COUNTED, GraphkitWarning, stacklevel=1)
        return counts
    for block in (size for size in _BLOCK_SIZES if len(filters) % size == 0):
        is_used = filters[-block:].reshape(-1, block).any(axis=0)  # within a block, the output channel varies fastest
        if biases is not None:
            is_used |= biases[-block:] != 0
        counts[block] = _trailing_unused(is_used)
    return counts


def _unread_channels(conv: Node) -> _ByBlockSize:
    """How many of the last block's input channels are multiplied by nothing but zeros."""
    weight, counts = conv.inputs[1].tensor, dict.fromkeys(_BLOCK_SIZES, 0)
    if weight is None:
        return counts
    filters = weight.array()
    outputs, inputs = filters.shape[:2]
    for block in (size for size in _BLOCK_SIZES if outputs % size == inputs % size == 0):
        blocks = filters.reshape(outputs // block, inputs // block, -1, block, block)  # ends in input, output channel
        counts[block] = _trailing_unused(blocks[:, -1].any(axis=(0, 1, 3)))
    return counts


def _trailing_unused(is_used: Array | np.bool_) -> int:
    """The first channel never counts, since no block is all padding."""
    return is_used.size - 1 - int(np.flatnonzero(is_used).max(initial=0))
