"""A scale and a shift for each channel, folded into the weights and the bias of the layer before them.

before: BatchNormalization(Conv(x, w, b))         Mul(Add(MatMul(x, w), b), scale)
after:  Conv(x, w * scale, b * scale + shift)     Add(MatMul(x, w * scale), b * scale)
"""

import numpy as np

from graphkit.errors import Unknown
from graphkit.ir import Array, Node, Value, dtypes
from graphkit.passes.rules.editor import Editor, is_only_for
from graphkit.passes.rules.facts import either_order, is_stored, stored
from graphkit.passes.rules.rule import rule

_LAYERS = ("Conv", "ConvTranspose", "Gemm")
_MAX_LOSS = 2e-3  # four times the rounding of a normal float16
FUSED_TYPES = (dtypes.FLOAT, dtypes.DOUBLE, dtypes.FLOAT16)


@rule("BatchNormalization")
def fuse_batch_norm(node: Node, edit: Editor) -> None:
    layer = edit.sole_producer(node.inputs[0], node, *_LAYERS)
    is_training = node.attrs.get("training_mode") or any(node.outputs[1:])
    if layer is None or is_training or any(value.shape != (_channels(layer),) for value in node.inputs[1:]):
        return
    gain, offset, mean, variance = (stored(value).astype(np.float64) for value in node.inputs[1:])
    scale = gain / np.sqrt(variance + node.attrs.get("epsilon", 1e-5))
    _fuse(layer, node, edit, scale, offset - mean * scale)


@rule("Mul", "Div")
def fuse_scale(node: Node, edit: Editor) -> None:
    result, factor = _with_constant(node)
    layer, bias = edit.sole_producer(result, node, *_LAYERS, "MatMul"), None
    if add := edit.sole_producer(result, node, "Add"):
        product, bias = _with_constant(add)
        layer = edit.sole_producer(product, add, "MatMul")
    if layer is None:
        return
    scale = 1 / _per_channel(factor, layer) if node.op == "Div" else _per_channel(factor, layer)
    if add is None or bias is None:
        _fuse(layer, node, edit, scale, None)
        return
    weight, new_bias = _new_weights(layer, edit, scale, _per_channel(bias, layer) * scale)
    product = edit.insert_like(layer, [layer.inputs[0], weight], before=node, facts=layer.output)
    edit.replace(node, "Add", [product, *filter(None, [new_bias])], like=add)


@rule("Add", "Sub")
def fuse_bias(node: Node, edit: Editor) -> None:
    result, term = _with_constant(node)
    if layer := edit.sole_producer(result, node, *_LAYERS):
        _fuse(layer, node, edit, None, _per_channel(term, layer) * (-1 if node.op == "Sub" else 1))


def _with_constant(node: Node) -> tuple[Value, Value]:
    """The node's two operands, with the constant one last."""
    for result, other in either_order(node)[: 1 if node.op in ("Sub", "Div") else 2]:
        if is_stored(other):
            return result, other
    raise Unknown(f"{node} has no constant operand")


def _channels(layer: Node) -> int:
    weight = layer.inputs[1]
    if layer.op == "ConvTranspose":
        return int(weight.shape[1]) * layer.attrs.get("group", 1)
    if layer.op == "Gemm" and layer.opset >= 29 and layer.inputs[0].rank != 2:
        raise Unknown(f"{layer} has its channels on another axis than 1")
    if layer.op == "MatMul" and weight.rank != 2:
        raise Unknown(f"{weight.name!r} is no matrix")
    return int(weight.shape[1 if _has_channels_last(layer) else 0])


def _has_channels_last(layer: Node) -> bool:
    """Whether the last axis of the layer's weights runs over its output channels."""
    return layer.op == "MatMul" or (layer.op == "Gemm" and not layer.attrs.get("transB"))


def _per_channel(value: Value, layer: Node) -> Array:
    """The constant as one number for each channel."""
    rank, axis = (layer.output.rank, -1) if layer.op == "MatMul" else (layer.inputs[1].rank, 1)
    channels, sizes = _channels(layer), (1,) * (rank - value.rank) + value.shape
    if value.rank > rank or value.size not in (1, channels) or value.size != sizes[axis]:
        raise Unknown(f"{value.name!r} varies along another axis than the channels")
    return np.broadcast_to(stored(value).astype(np.float64).ravel(), channels)


def _fuse(layer: Node, node: Node, edit: Editor, scale: Array | None, shift: Array | None) -> None:
    """Replace `layer` and `node` by one layer."""
    if bias := layer.input(2):
        if layer.attrs.get("beta") == 0:
            raise Unknown(f"{layer} ignores its bias")
        old = _per_channel(bias, layer) if layer.op == "Gemm" else stored(bias).astype(np.float64)
        shift = old * layer.attrs.get("beta", 1) * (1 if scale is None else scale) + (0 if shift is None else shift)
    inputs = [layer.inputs[0], *filter(None, _new_weights(layer, edit, scale, shift))]
    edit.replace(node, layer.op, inputs, layer.attrs | {"beta": None}, like=layer, outputs=node.outputs[:1])


def _new_weights(layer: Node, edit: Editor, scale: Array | None, bias: Array | None) -> tuple[Value, Value | None]:
    """Store the scaled weights and the bias. Weights that others use too are copied, within `max_bytes`."""
    weight = layer.inputs[1]
    is_copied = scale is not None and not is_only_for(weight, layer)
    if weight.dtype not in FUSED_TYPES or (is_copied and weight.nbytes > edit.max_bytes):
        raise Unknown(f"{weight.name!r} cannot be rewritten")
    scaled = None if scale is None else _scaled_weights(stored(weight), scale, layer)
    bias = None if bias is None else _as_type(bias, weight.dtype)
    return (
        weight if scaled is None else edit.constant(layer, "weight", scaled),
        None if bias is None else edit.constant(layer, "bias", bias),
    )


def _scaled_weights(weight: Array, scale: Array, layer: Node) -> Array:
    """Scale the weights, and refuse if any one channel would underflow in float16."""
    exact, dtype = _scaled(weight, scale, layer), layer.inputs[1].dtype
    rounded = _as_type(exact, dtype)
    if dtype == dtypes.FLOAT16:
        channel_axis = 1 if _has_channels_last(layer) or layer.op == "ConvTranspose" else 0
        others = tuple(axis for axis in range(weight.ndim) if axis != channel_axis)
        if (np.abs(rounded - exact).max(others, initial=0) > _MAX_LOSS * np.abs(exact).max(others, initial=0)).any():
            raise Unknown("the fused numbers are too small for their type")
    return rounded


def _as_type(data: Array, dtype: int) -> Array:
    limits, largest = np.finfo(dtypes.PLAIN[dtype]), max(data.max(initial=0), -data.min(initial=0))
    if not (largest == 0 or limits.tiny <= largest <= limits.max):
        raise Unknown("the fused numbers do not fit their type")
    return data.astype(limits.dtype, copy=False)


def _scaled(weight: Array, scale: Array, layer: Node) -> Array:
    scale = scale.astype(np.promote_types(weight.dtype, np.float32))
    if _has_channels_last(layer):
        return weight * scale
    if layer.op == "ConvTranspose":  # its weights are [groups * inputs, outputs, ...]
        groups, outputs = layer.attrs.get("group", 1), weight.shape[1]
        by_group = weight.reshape(groups, len(weight) // groups, outputs, -1)
        return (by_group * scale.reshape(groups, 1, outputs, 1)).reshape(weight.shape)
    return weight * scale.reshape(-1, *[1] * (weight.ndim - 1))
