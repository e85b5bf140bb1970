"""A scale and a shift for each channel, folded into the Conv, ConvTranspose or Gemm before them.

before: BatchNormalization(Conv(x, w, b))
after:  Conv(x, w * scale, b * scale + shift)
"""

import numpy as np

from graphkit.errors import Unknown
from graphkit.ir import Array, Node, Value, dtypes
from graphkit.passes.rules.editor import Editor, is_only_for
from graphkit.passes.rules.facts import either_order, is_stored, stored
from graphkit.passes.rules.rule import rule

_LAYERS = ("Conv", "ConvTranspose", "Gemm")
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
    for result, other in either_order(node)[: 1 if node.op == "Div" else 2]:
        if is_stored(other) and (layer := edit.sole_producer(result, node, *_LAYERS)):
            factor = _per_channel(other, layer)
            _fuse(layer, node, edit, 1 / factor if node.op == "Div" else factor, None)
            return


@rule("Add", "Sub")
def fuse_bias(node: Node, edit: Editor) -> None:
    for result, other in either_order(node)[: 1 if node.op == "Sub" else 2]:
        if is_stored(other) and (layer := edit.sole_producer(result, node, *_LAYERS)):
            term = _per_channel(other, layer)
            _fuse(layer, node, edit, None, -term if node.op == "Sub" else term)
            return


def _channels(layer: Node) -> int:
    sizes = layer.inputs[1].shape
    if layer.op == "ConvTranspose":
        return int(sizes[1]) * layer.attrs.get("group", 1)
    return int(sizes[1 if layer.op == "Gemm" and not layer.attrs.get("transB") else 0])


def _per_channel(value: Value, layer: Node) -> Array:
    """The constant as one number for each channel. The layer's output has the rank of its weights."""
    missing, channels = layer.inputs[1].rank - value.rank, _channels(layer)
    sizes = (1,) * missing + value.shape
    if missing < 0 or value.size not in (1, channels) or value.size != sizes[1]:
        raise Unknown(f"{value.name!r} varies along another axis than the channels")
    return np.broadcast_to(stored(value).astype(np.float64).ravel(), channels)


def _fuse(layer: Node, node: Node, edit: Editor, scale: Array | None, shift: Array | None) -> None:
    """Replace `layer` and `node` by one layer. Weights that others use too are copied, within `max_bytes`."""
    source, weight, bias = layer.inputs_padded(3)
    is_copied = scale is not None and not is_only_for(weight, layer)
    if weight.dtype not in FUSED_TYPES or (is_copied and weight.nbytes > edit.max_bytes):
        return
    new_bias = shift
    if bias:
        old_bias = stored(bias).astype(np.float64) * layer.attrs.get("beta", 1)
        new_bias = old_bias * (1 if scale is None else scale) + (0 if shift is None else shift)
    arrays = {"weight": None if scale is None else _scaled(stored(weight), scale, layer), "bias": new_bias}
    dtype = dtypes.PLAIN[weight.dtype]
    changed = {role: data.astype(dtype, copy=False) for role, data in arrays.items() if data is not None}
    if all(np.isfinite(data).all() for data in changed.values()):
        inputs = {"weight": weight} | {role: edit.constant(layer, role, data) for role, data in changed.items()}
        attrs = layer.attrs | {"beta": None}
        edit.replace(node, layer.op, [source, *inputs.values()], attrs, like=layer, outputs=node.outputs[:1])


def _scaled(weight: Array, scale: Array, layer: Node) -> Array:
    scale = scale.astype(np.promote_types(weight.dtype, np.float32))
    if layer.op == "Gemm" and not layer.attrs.get("transB"):
        return weight * scale
    if layer.op == "ConvTranspose":  # its weights are [groups * inputs, outputs, ...]
        groups, outputs = layer.attrs.get("group", 1), weight.shape[1]
        by_group = weight.reshape(groups, len(weight) // groups, outputs, -1)
        return (by_group * scale.reshape(groups, 1, outputs, 1)).reshape(weight.shape)
    return weight * scale.reshape(-1, *[1] * (weight.ndim - 1))
