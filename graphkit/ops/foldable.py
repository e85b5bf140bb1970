"""The operators, attributes and types for which ONNX's reference implementation is known to agree with runtimes.

An operator's own `value` rule comes first. Whatever neither that nor this list covers is not computed ahead.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np

from graphkit.errors import Unknown, Unsupported
from graphkit.ir import Array, Node, dtypes

Inputs = Sequence[Any]  # a node's input arrays, with None for an omitted one
Condition = Callable[[Node, Inputs], object]

HALF_TYPES = frozenset((dtypes.FLOAT16, dtypes.BFLOAT16))
_REAL = HALF_TYPES | {dtypes.FLOAT, dtypes.DOUBLE}
_INTEGER = dtypes.INTEGERS & dtypes.PLAIN.keys()
_NUMBER = _REAL | _INTEGER
_ANY = frozenset(dtypes.NAMES)
_SLOW = 20_000  # elements in and out, for the operators that the reference computes in Python loops


class Allowed(NamedTuple):
    types: Container[int]  # of the first input
    attributes: Mapping[str, Container[object] | None]  # the values that each may have; None allows all
    condition: Condition | None
    inputs: float  # how many leading inputs may be given
    outputs: float  # how many leading outputs may be asked for
    size: float  # the most elements in and out
    takes_extremes: bool  # whether infinities, NaN and empty tensors are allowed
    widens: bool  # whether 16-bit floats are computed in float32, as runtimes accumulate them


ALLOWED: dict[str, Allowed] = {}


def _allow(
    ops: str,
    types: Container[int],
    attributes: str = "",
    *,
    only: Mapping[str, Container[object]] | None = None,
    when: Condition | None = None,
    inputs: float = inf,
    outputs: float = inf,
    size: float = inf,
    extremes: bool = False,
    widens: bool = True,
) -> None:
    """`attributes` may have any value, and those in `only` the listed ones."""
    values = {**dict.fromkeys(attributes.split()), **(only or {})}
    ALLOWED.update(dict.fromkeys(ops.split(), Allowed(types, values, when, inputs, outputs, size, extremes, widens)))


def allowance(node: Node, inputs: Inputs) -> Allowed:
    """The entry that covers `node` with these inputs. Raises Unknown to say what no entry covers."""
    allowed = None if node.domain else ALLOWED.get(node.op)
    if allowed is None:
        raise unverified(node, "")
    if node.inputs[0].dtype not in allowed.types:
        raise unverified(node, f"for {dtypes.NAMES.get(node.inputs[0].dtype, 'an unknown type')}")
    for name, given in node.attrs.items():
        values = allowed.attributes.get(name, ())
        if values is not None and given not in values:
            raise unverified(node, f"with {name}={given}")
    for kind, tensors, most in (("input", node.inputs, allowed.inputs), ("output", node.outputs, allowed.outputs)):
        if extra := [index for index, value in enumerate(tensors) if value and index >= most]:
            raise unverified(node, f"with its {kind} {extra[0]}")
    if sum(int(value.size) for value in (*node.inputs, *node.outputs) if value and value.is_static) > allowed.size:
        raise Unknown("it is too large to compute ahead")
    if not allowed.takes_extremes and not (inputs[0].size and all(map(is_finite, inputs))):
        raise unverified(node, "for empty tensors, infinities and NaN")
    if allowed.condition is not None and not allowed.condition(node, inputs):
        raise unverified(node, "with these inputs")
    return allowed


def unverified(node: Node, circumstance: str) -> Unknown:
    return Unknown(f"runtimes may give different results for {node.op} {circumstance}".rstrip())


def is_finite(data: Array | None) -> bool:
    return data is None or data.dtype.kind not in "fV" or bool(np.isfinite(data).all())


def refuse_nan(node: Node, *arrays: Array) -> None:
    """For an operator that compares numbers: whether a NaN wins depends on the kernel."""
    if any(data.dtype.kind in "fV" and np.isnan(data).any() for data in arrays):
        raise Unsupported(f"runtimes may give different results for {node.op} of NaN")


def fits_integer_type(data: Array, dtype: int) -> bool:
    """Whether every number, rounded toward zero, is in the type's range. Runtimes differ on the others."""
    bits, is_signed = dtypes.BITS[dtype], not dtypes.NAMES[dtype].startswith("u")
    low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1)) if is_signed else (0, 2**bits)
    whole = np.trunc(data.astype(np.float64))
    return bool(((whole >= low) & (whole < high)).all())


def _casts_alike(node: Node, inputs: Inputs) -> bool:
    data, target = inputs[0].astype(np.float64), node.output.dtype
    if target in dtypes.INTEGERS:  # Runtimes round, and do not truncate, into the packed integers.
        return fits_integer_type(data, target) and (target in dtypes.PLAIN or not (data % 1).any())
    return target in _REAL or target == dtypes.BOOL or (is_finite(data) and "e8m0" not in dtypes.NAMES[target])


def _sums_exactly(node: Node, inputs: Inputs) -> bool:
    """Runtimes reduce integers in various types, which agree while nothing overflows."""
    if node.output.dtype in _REAL:
        return True
    magnitudes = np.abs(inputs[0].astype(np.float64)) ** (2 if node.op == "ReduceSumSquare" else 1)
    return bool(magnitudes.sum() < min(2**53, 2 ** (dtypes.BITS[node.output.dtype] - 1)))


def _quantizes_in_range(node: Node, inputs: Inputs) -> bool:
    """The reference passes through int32, and wraps around where runtimes saturate."""
    x, scale = inputs[:2]
    return scale.dtype == np.float32 and bool(np.abs(x).max() < 2**30 * float(np.abs(scale).min()))


def _pads_within(node: Node, inputs: Inputs) -> bool:
    shape = inputs[0].shape
    pads = np.reshape(node.attrs["pads"] if "pads" in node.attrs else inputs[1], (2, -1))
    sizes = np.take(shape, inputs[3]) if node.input(3) else np.array(shape)
    return bool((pads >= 0).all() and (node.attrs.get("mode") == "edge" or (pads < sizes).all()))


def _resizes_by_true_ratio(node: Node, inputs: Inputs) -> bool:
    """If a size was rounded down, some implementations sample by the given scale and some by the sizes' ratio."""
    old, new = inputs[0].shape, node.output.shape
    if node.opset < 11 or any(after == 1 != before for before, after in zip(old, new, strict=True)):
        return False
    if node.input(3) and inputs[3].size:
        return True
    pairs = zip(node.attrs.get("axes", range(len(old))), inputs[2].tolist(), strict=True)
    return all(abs(old[axis] * scale - int(new[axis])) <= 1e-6 * old[axis] * scale for axis, scale in pairs)


def _samples_alike(node: Node, inputs: Inputs) -> bool:
    return "cubic" not in node.attrs.get("mode", "") or node.attrs.get("padding_mode", "zeros") == "zeros"


def _has_plain_windows(node: Node, inputs: Inputs) -> bool:
    return not any(node.attrs.get("pads", ())) and set(node.attrs.get("dilations", ())) <= {1}


def _has_valid_indices(node: Node, inputs: Inputs) -> bool:
    indices, depth = inputs[:2]
    is_whole = not (indices % 1).any() and depth.item() % 1 == 0
    return is_whole and (node.opset >= 11 or bool((indices >= 0).all()))


def _is_ascii(node: Node, inputs: Inputs) -> bool:
    """The case of other letters depends on the locale."""
    return all(text.isascii() for text in inputs[0].flat)


_WINDOW = "kernel_shape strides dilations pads"
_EXPLICIT_PADS = {"auto_pad": ("NOTSET", "VALID")}
_STATISTICS_IN_FLOAT = {"stash_type": (dtypes.FLOAT,)}

# Elementwise
_allow("Acos Acosh Asin Asinh Atan Atanh Cos Cosh Sin Sinh Tan Exp Expm1 Log Log1p Reciprocal", _REAL, extremes=True)
_allow("IsInf IsNaN", _ANY, "detect_negative detect_positive", extremes=True)
_allow("Erf Gelu GeGLU", _REAL, "approximate", size=2_000_000)
_allow("Sigmoid Tanh Softplus Softsign Mish HardSwish Mean", _REAL)
_allow("Celu Elu LeakyRelu Selu HardSigmoid Swish SwiGLU ThresholdedRelu Shrink", _REAL, "alpha beta gamma bias lambd")
_allow("PRelu", _REAL, when=lambda node, x: node.opset >= 7 and (x[1].ndim != 1 or x[1].size in (1, x[0].shape[-1])))
_allow("BitwiseAnd BitwiseNot BitwiseOr BitwiseXor", _INTEGER, extremes=True)
_allow("BitShift", _INTEGER, "direction", when=lambda node, x: ((x[1] >= 0) & (x[1] < 8 * x[0].itemsize)).all())
_allow("Cast CastLike", _ANY, "to saturate round_mode", when=_casts_alike, extremes=True, widens=False)
_allow("Dropout", _REAL, "ratio seed", when=lambda node, x: node.opset >= (12 if any(node.outputs[1:]) else 7))

# Moving and selecting
_allow("BitCast", _NUMBER, "to", extremes=True, widens=False, when=lambda node, x: node.output.dtype in _NUMBER)
_allow("Trilu EyeLike", _ANY, "upper k dtype", extremes=True, widens=False)
_allow("DepthToSpace SpaceToDepth CenterCropPad", _ANY, "blocksize mode axes", extremes=True, widens=False)
_allow("ReverseSequence", _ANY, "batch_axis time_axis", when=lambda node, x: (x[1] > 0).all(), widens=False)
_allow("Compress GatherND", _ANY, "axis batch_dims", widens=False)
_allow("Pad", _NUMBER, "pads value", only={"mode": ("edge", "reflect", "wrap")}, when=_pads_within, widens=False)
_allow("OneHot", _NUMBER, "axis", when=_has_valid_indices, widens=False)
_allow("ScatterElements ScatterND", _NUMBER, "axis", only={"reduction": ("add", "mul", "max", "min")}, size=_SLOW)
_allow("TopK", _REAL | {dtypes.INT32, dtypes.INT64}, "axis k largest", only={"sorted": (1,)})
_allow("Unique", _NUMBER, "axis", only={"sorted": (1,)})
_allow("NonMaxSuppression", _REAL, "center_point_box", size=_SLOW)

# Reductions and normalizations
_allow("ArgMax ArgMin", _NUMBER, "axis keepdims select_last_index")
_allow("CumSum CumProd", _NUMBER, "exclusive reverse")
_allow("ReduceL2 ReduceLogSum ReduceLogSumExp", _REAL, "axes keepdims", only={"noop_with_empty_axes": (0,)})
_allow(
    "ReduceL1 ReduceMean ReduceSumSquare",
    _NUMBER,
    "axes keepdims",
    only={"noop_with_empty_axes": (0,)},
    when=_sums_exactly,
)
_allow("LayerNormalization RMSNormalization", _REAL, "axis epsilon", only=_STATISTICS_IN_FLOAT)
_allow("InstanceNormalization", _REAL, "epsilon")
_allow("LpNormalization", _REAL, "axis", only={"p": (1, 2)})
_allow("LRN", _REAL, "alpha beta bias size", size=_SLOW)
_allow("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", _REAL, "ignore_index reduction", size=_SLOW)

# Products, windows and sampling
_allow("MatMul Einsum", _NUMBER, "equation")
_allow("Gemm", _REAL, "alpha beta transA transB", when=lambda node, x: node.opset >= 7)
_allow("Det", _REAL)
_allow("MatMulInteger", _INTEGER, when=lambda node, x: not node.input(2) or x[2].size == 1)
_allow("Conv", _REAL, f"{_WINDOW} group", only=_EXPLICIT_PADS, size=200_000)
_allow("ConvTranspose", _REAL, f"{_WINDOW} output_padding", only={**_EXPLICIT_PADS, "group": (1,)}, size=_SLOW)
_allow("GlobalAveragePool GlobalMaxPool", _REAL)
_allow(
    "AveragePool LpPool MaxPool",
    _REAL,
    f"{_WINDOW} count_include_pad p",
    only={**_EXPLICIT_PADS, "ceil_mode": (0,), "storage_order": (0,)},
    when=_has_plain_windows,
    outputs=1,
    size=_SLOW,
)
_allow(
    "Resize",
    _REAL,
    "axes cubic_coeff_a exclude_outside extrapolation_value nearest_mode",
    only={
        "mode": ("linear", "cubic"),
        "antialias": (0,),
        "keep_aspect_ratio_policy": ("stretch",),
        "coordinate_transformation_mode": ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"),
    },
    when=_resizes_by_true_ratio,
    size=_SLOW,
)
_allow(
    "GridSample",
    _REAL,
    "align_corners padding_mode",
    only={"mode": ("linear", "bilinear", "cubic", "bicubic")},
    when=_samples_alike,
    size=_SLOW,
)
_allow("AffineGrid", _REAL, "align_corners", when=lambda node, x: (x[1][2:] > 1).all())
_allow("RotaryEmbedding", _REAL, "interleaved num_heads rotary_embedding_dim")
_allow("Attention", _REAL, "q_num_heads kv_num_heads scale", only={"is_causal": (0,)}, inputs=3, outputs=1)
_allow("RNN GRU LSTM", _REAL, "hidden_size", only={"direction": ("forward",), "layout": (0,)}, inputs=4, outputs=2)
_allow("BlackmanWindow HammingWindow HannWindow", _INTEGER, "periodic output_datatype", when=lambda node, x: x[0] > 1)

# Quantization
_allow("QuantizeLinear", {dtypes.FLOAT}, "axis block_size output_dtype saturate", when=_quantizes_in_range)
_allow("DynamicQuantizeLinear", {dtypes.FLOAT}, when=lambda node, x: x[0].any())
_allow("DequantizeLinear", _ANY, "axis block_size output_dtype", widens=False)

# Text
_allow("StringConcat StringSplit", {dtypes.STRING}, "delimiter maxsplit")
_allow("StringNormalizer", {dtypes.STRING}, "case_change_action is_case_sensitive stopwords", when=_is_ascii)
