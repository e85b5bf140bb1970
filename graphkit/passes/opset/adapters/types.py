"""Adapters for constants, casts and quantization."""

import numpy as np
from onnx import AttributeProto, numpy_helper

from graphkit.errors import Unsupported
from graphkit.ir import dtypes
from graphkit.ops.values import array
from graphkit.passes.opset.draft import Draft, adapter


def _output_type(draft: Draft) -> str:
    return dtypes.NAMES.get(draft.node.output.dtype, "")


@adapter(12, "Constant")
def _constant_as_tensor(draft: Draft, up: bool) -> None:
    if not up and draft.proto.attribute[0].type not in (AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR):
        del draft.proto.attribute[:]
        draft.set("value", numpy_helper.from_array(array(draft.node.output)))


@adapter(15, "CastLike")
def _cast_like(draft: Draft, up: bool) -> None:
    if not draft.node.output.dtype:
        raise Unsupported("the type that it casts to is unknown")
    draft.become("Cast", draft.input(0), to=draft.node.output.dtype)


@adapter(19, "Cast CastLike QuantizeLinear")
def _saturate(draft: Draft, up: bool) -> None:
    if not up and not _output_type(draft).startswith("float8"):
        draft.set("saturate", None)


@adapter(24, "Cast CastLike")
def _float8_rounding(draft: Draft, up: bool) -> None:
    if _output_type(draft).endswith("fnuz") and draft.get("saturate", 1):
        raise Unsupported(f"infinity becomes NaN in {_output_type(draft)} before opset 24, and saturates since")
    if _output_type(draft) != "float8e8m0":
        draft.set("round_mode", None)


@adapter(27, "Range")
def _range_stash_type(draft: Draft, up: bool) -> None:
    draft.set("stash_type", None)  # It applies only to 16-bit floats, which the older operator does not take.


@adapter(13, "QuantizeLinear DequantizeLinear")
def _quantization_axis(draft: Draft, up: bool) -> None:
    if not up:
        if draft.node.input(1).size != 1:
            raise Unsupported("it has a scale for each channel, which came with opset 13")
        draft.set("axis", None)


@adapter(21, "QuantizeLinear")
def _quantized_type(draft: Draft, up: bool) -> None:
    """Before 21 only the zero point could tell the output's type."""
    dtype = draft.pop("output_dtype")
    if dtype and dtype != dtypes.UINT8 and not draft.input(2):
        scale = draft.node.input(1)
        if not scale.is_static:
            raise Unsupported("it needs a zero point, but the size of its scale is not fixed")
        draft.set_input(2, draft.constant(np.zeros(scale.shape), dtype))


@adapter(23, "QuantizeLinear DequantizeLinear")
def _quantization_precision(draft: Draft, up: bool) -> None:
    """Before 23 the scale's type was the precision of the arithmetic, and the type of a dequantized tensor."""
    name = "precision" if draft.node.op == "QuantizeLinear" else "output_dtype"
    if draft.get(name) == draft.node.input(1).dtype:
        draft.set(name, None)
