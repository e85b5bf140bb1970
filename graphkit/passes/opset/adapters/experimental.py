"""Adapters for the experimental operators that left ONNX at opsets 9 and 10. They become standard ones.

onnx no longer has their schemas, so their attributes and defaults are those with which ONNX Runtime runs them.
"""

import numpy as np

from graphkit.errors import Unsupported
from graphkit.passes.opset.draft import TO_THE_END, Draft, adapter


def _require(draft: Draft, *attributes: str) -> None:
    """A plugin may have taken such a name, so refuse any node that the experimental operator would not take."""
    if len(draft.proto.input) != 1 or any(each.name not in attributes for each in draft.proto.attribute):
        raise Unsupported("it has other inputs or attributes than ONNX's experimental operator of that name")


def _scaled(draft: Draft, name: str, default: float | None = None) -> str:
    return draft.prepend("Mul", draft.input(0), _attribute(draft, name, default))


def _attribute(draft: Draft, name: str, default: float | None = None) -> str:
    if draft.get(name, default) is None:
        raise Unsupported(f"it lacks the attribute {name}")
    return draft.like_input(draft.get(name, default))


@adapter(10, "Affine")
def _affine(draft: Draft, up: bool) -> None:
    _require(draft, "alpha", "beta")
    draft.become("Add", _scaled(draft, "alpha", 1), _attribute(draft, "beta", 0))


@adapter(10, "Scale")
def _scale(draft: Draft, up: bool) -> None:
    _require(draft, "scale")
    draft.become("Mul", draft.input(0), _attribute(draft, "scale", 1))


@adapter(10, "ImageScaler")
def _image_scaler(draft: Draft, up: bool) -> None:
    _require(draft, "scale", "bias")
    bias = np.reshape(draft.get("bias") or [0], (-1, 1, 1))
    draft.become("Add", _scaled(draft, "scale", 1), draft.like_input(bias))


@adapter(10, "ScaledTanh ParametricSoftplus")
def _scaled_activation(draft: Draft, up: bool) -> None:
    _require(draft, "alpha", "beta")
    activation = "Tanh" if draft.node.op == "ScaledTanh" else "Softplus"
    draft.become("Mul", draft.prepend(activation, _scaled(draft, "beta")), _attribute(draft, "alpha"))


@adapter(10, "Crop")
def _crop(draft: Draft, up: bool) -> None:
    _require(draft, "border", "scale")
    if len(draft.get("border", ())) != 4:
        raise Unsupported("its border does not have four sides")
    left, top, right, bottom = draft.get("border")
    size = draft.get("scale")
    ends = [top + size[0], left + size[1]] if size else [-bottom or TO_THE_END, -right or TO_THE_END]
    draft.become("Slice", draft.input(0), *map(draft.constant, ([top, left], ends, [2, 3])))


@adapter(10, "DynamicSlice")
def _dynamic_slice(draft: Draft, up: bool) -> None:
    draft.become("Slice", *draft.proto.input)


@adapter(10, "ConstantFill GivenTensorFill GRUUnit")
def _without_successor(draft: Draft, up: bool) -> None:
    raise Unsupported("it was dropped at opset 10, and graphkit has no replacement for it")


@adapter(9, "MeanVarianceNormalization")
def _mean_variance_axes(draft: Draft, up: bool) -> None:
    if not up:
        raise Unsupported("it came with opset 9")
    _require(draft, "across_channels", "normalize_variance")
    axes = [0, 1, 2, 3] if draft.get("across_channels") else [0, 2, 3]
    source = draft.input(0)
    if draft.get("normalize_variance", 1):
        draft.become("MeanVarianceNormalization", source, axes=axes)
    elif draft.target >= 18:
        draft.become("Sub", source, draft.prepend("ReduceMean", source, draft.constant(axes)))
    else:
        draft.become("Sub", source, draft.prepend("ReduceMean", source, axes=axes))
