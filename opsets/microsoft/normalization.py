"""Layer, RMS and group normalization, with the additions that are fused in front of them."""

from collections.abc import Sequence

from onnx import FunctionProto

from graphkit.ir import Node, Shape, dtypes
from graphkit.ops import Cost, Operator, axis_of, broadcast, check_rank, equate, op, replaced
from graphkit.ops.builder import (
    Builder,
    Traced,
    constant,
    converted,
    decomposed,
    mean_of,
    narrowed,
    plus,
    type_of,
    wide_type,
    widened,
)
from graphkit.symbolic import Dim

from . import microsoft

LAYER_NORM_FLOPS, RMS_NORM_FLOPS = 7, 4


def norm_cost(size: Dim, flops: int, additions: int = 0, activation: str = "") -> Cost:
    steps = [{"|X|": size, "FLOPs per element": flops}, {"|X|": size, "additions": additions}]
    return Cost(other=steps if additions else steps[0], activations={activation: size} if activation else None)


def rms_normalized(op: Builder, x: Traced, dtype: int, epsilon: float, axes: list[int]) -> tuple[Traced, Traced]:
    """`x` over its root mean square, and that factor, in at least float32."""
    wide = wide_type(dtype)
    x = converted(op, x, dtype, wide)
    mean_square = mean_of(op, op.Mul(x, x), axes)
    factor = op.Reciprocal(op.Sqrt(op.Add(mean_square, constant(op, epsilon, wide))))
    return op.Mul(x, factor), factor


def layer_normalized(
    op: Builder, node: Node, terms: Sequence[Traced], scale: Traced, shift: Traced, *, has_statistics: bool = False
) -> tuple[Traced, ...]:
    """Normalize the sum of `terms`, in at least float32. Returns the result, its two statistics, and the sum."""
    dtype, epsilon = type_of(node.output), node.attrs.get("epsilon", 1e-12)
    total = plus(op, *(widened(op, term, dtype) for term in terms))
    inputs = total, widened(op, scale, dtype), widened(op, shift, dtype)
    if has_statistics:
        y, mean, factor = op.LayerNormalization(*inputs, epsilon=epsilon, _outputs=3)
    else:
        y, mean, factor = op.LayerNormalization(*inputs, epsilon=epsilon), None, None
    return narrowed(op, y, dtype), mean, factor, narrowed(op, total, dtype)


@op("SimplifiedLayerNormalization")  # exporters put it in the standard's domain
class SimplifiedLayerNormalization(Operator):
    may_overwrite_input = True

    def dtype(self, node: Node) -> list[int]:
        return [node.inputs[1].dtype, node.attrs.get("stash_type", dtypes.FLOAT)]

    def shape(self, node: Node) -> list[Shape]:
        shape = broadcast(node.inputs[0].shape, node.inputs[1].dims or ())
        axis = axis_of(node.attrs.get("axis", -1), len(shape))
        return [shape, shape[:axis] + (1,) * (len(shape) - axis)]

    def cost(self, node: Node) -> Cost:
        """It costs as much as RMSNormalization."""
        return norm_cost(node.output.size, RMS_NORM_FLOPS)

    def decompose(self, node: Node) -> FunctionProto:
        dtype, axis = type_of(node.inputs[0]), node.attrs.get("axis", -1)
        axes = list(range(axis, 0 if axis < 0 else node.inputs[0].rank))
        result_type, factor_type = self.dtype(node)

        def body(op: Builder, x: Traced, scale: Traced) -> Traced:
            y, factor = rms_normalized(op, x, dtype, node.attrs.get("epsilon", 1e-5), axes)
            y = op.Mul(converted(op, y, wide_type(dtype), result_type), scale)
            return y, converted(op, factor, wide_type(dtype), factor_type)

        return decomposed(node, body)


@microsoft("SkipLayerNormalization")
class SkipLayerNormalization(Operator):
    may_overwrite_input = True
    flops, bias = LAYER_NORM_FLOPS, 4

    def dtype(self, node: Node) -> list[int]:
        return [node.inputs[0].dtype, dtypes.FLOAT, dtypes.FLOAT, node.inputs[0].dtype]

    def shape(self, node: Node) -> list[Shape]:
        x, skip, scale = node.inputs[:3]
        broadcast(x.shape, skip.dims or ())
        shape = replaced(x.shape, -1, equate(x.shape[-1], scale.size, "the widths"))
        return [shape, replaced(shape, -1, 1), replaced(shape, -1, 1), shape]

    def cost(self, node: Node) -> Cost:
        """The residual and the bias, then the normalization."""
        return norm_cost(node.output.size, self.flops, 1 + bool(node.input(self.bias)))

    def decompose(self, node: Node) -> FunctionProto:
        def body(
            op: Builder, x: Traced, skip: Traced, scale: Traced, shift: Traced = None, bias: Traced = None
        ) -> Traced:
            return layer_normalized(op, node, (x, skip, bias), scale, shift, has_statistics=any(node.outputs[1:3]))

        return decomposed(node, body, opset=17)


@microsoft("SkipSimplifiedLayerNormalization")
class SkipSimplifiedLayerNormalization(SkipLayerNormalization):
    flops, bias = RMS_NORM_FLOPS, 3

    def decompose(self, node: Node) -> FunctionProto:
        dtype = type_of(node.output)

        def body(op: Builder, x: Traced, skip: Traced, scale: Traced, bias: Traced = None) -> Traced:
            total = plus(op, *(widened(op, term, dtype) for term in (x, skip, bias)))
            y, factor = rms_normalized(op, total, wide_type(dtype), node.attrs.get("epsilon", 1e-12), [-1])
            y = op.Mul(narrowed(op, y, dtype), scale)
            factor = converted(op, factor, wide_type(dtype), dtypes.FLOAT)
            mean = op.ConstantOfShape(op.Shape(factor)) if any(node.outputs[1:2]) else None  # RMS norm has no mean
            return y, mean, factor, narrowed(op, total, dtype)

        return decomposed(node, body)


@microsoft("GatedRMSNorm")
class GatedRMSNorm(Operator):
    may_overwrite_input = True

    def shape(self, node: Node) -> Shape:
        return node.inputs[0].shape

    def cost(self, node: Node) -> Cost:
        """An RMS normalization, the gate's activation, and one product per element."""
        activation = "Sigmoid" if node.attrs.get("activation") == "sigmoid" else "Swish"
        return norm_cost(node.output.size, RMS_NORM_FLOPS + 1, activation=activation)


@microsoft("GroupNorm", "SkipGroupNorm")
class GroupNorm(Operator):
    may_overwrite_input = True

    def shape(self, node: Node) -> list[Shape]:
        shape = check_rank(node.inputs[0], 4)
        equate(shape[-1 if node.attrs.get("channels_last", 1) else 1], node.inputs[1].size, "channels")
        return [shape, shape]

    def cost(self, node: Node) -> Cost:
        """The residual and the bias, then the normalization, then Swish if it is asked for."""
        activation = "Swish" if node.attrs.get("activation") else ""
        return norm_cost(node.output.size, LAYER_NORM_FLOPS, sum(map(bool, node.inputs[3:])), activation)

    def decompose(self, node: Node) -> FunctionProto:
        """It is spelled out, since GroupNormalization takes the variance in one pass, which a large mean ruins."""
        attrs, dtype, scale_type = node.attrs, type_of(node.output), type_of(node.inputs[1])
        is_last = attrs.get("channels_last", 1)

        def body(
            op: Builder, x: Traced, scale: Traced, shift: Traced, skip: Traced = None, bias: Traced = None
        ) -> Traced:
            if skip is not None and node.inputs[3].rank == 2:
                skip = op.Unsqueeze(skip, [1, 2] if is_last else [2, 3])
            bias = bias if is_last or bias is None else op.Unsqueeze(bias, [1, 2])
            total = plus(op, *(widened(op, term, dtype) for term in (x, skip, bias)))
            groups = op.Reshape(total, [0, 0, 0, attrs["groups"], -1] if is_last else [0, attrs["groups"], -1])
            axes = [1, 2, 4] if is_last else [2]
            centered = op.Sub(groups, mean_of(op, groups, axes))
            y, _ = rms_normalized(op, centered, wide_type(dtype), attrs.get("epsilon", 1e-5), axes)
            scale, shift = (converted(op, each, scale_type, wide_type(dtype)) for each in (scale, shift))
            if not is_last:
                scale, shift = op.Unsqueeze(scale, [1, 2]), op.Unsqueeze(shift, [1, 2])
            y = narrowed(op, op.Add(op.Mul(op.Reshape(y, op.Shape(total)), scale), shift), dtype)
            return op.Mul(y, op.Sigmoid(y)) if attrs.get("activation") else y, narrowed(op, total, dtype)

        return decomposed(node, body)
