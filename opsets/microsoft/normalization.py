"""Layer, RMS and group normalization, with the additions that are fused in front of them."""

from onnx import FunctionProto

from graphkit.ir import Node, Shape, dtypes
from graphkit.ops import Cost, Operator, axis_of, broadcast, check_rank, equate, op, replaced
from graphkit.ops.builder import Builder, Traced, constant, converted, decomposed, mean_of, plus, type_of
from graphkit.symbolic import Dim

from . import microsoft

LAYER_NORM_FLOPS, RMS_NORM_FLOPS = 7, 4


def norm_cost(size: Dim, flops: int, additions: int = 0, activation: str = "") -> Cost:
    steps = [{"|X|": size, "FLOPs per element": flops}, {"|X|": size, "additions": additions}]
    return Cost(other=steps if additions else steps[0], activations={activation: size} if activation else None)


def rms_normalized(op: Builder, x: Traced, dtype: int, epsilon: float, axes: list[int]) -> tuple[Traced, Traced]:
    """`x` over its root mean square, and that factor, in at least float32."""
    wide = _widened(dtype)
    x = converted(op, x, dtype, wide)
    mean_square = mean_of(op, op.Mul(x, x), axes)
    factor = op.Reciprocal(op.Sqrt(op.Add(mean_square, constant(op, epsilon, wide))))
    return op.Mul(x, factor), factor


def _widened(dtype: int) -> int:
    """The type to compute statistics in, since squares overflow float16."""
    return dtype if dtype == dtypes.DOUBLE else dtypes.FLOAT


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
            y = op.Mul(converted(op, y, _widened(dtype), result_type), scale)
            return y, converted(op, factor, _widened(dtype), factor_type)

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
            total, epsilon = plus(op, x, skip, bias), node.attrs.get("epsilon", 1e-12)
            if any(node.outputs[1:3]):
                return *op.LayerNormalization(total, scale, shift, epsilon=epsilon, _outputs=3), total
            return op.LayerNormalization(total, scale, shift, epsilon=epsilon), None, None, total

        return decomposed(node, body, opset=17)


@microsoft("SkipSimplifiedLayerNormalization")
class SkipSimplifiedLayerNormalization(SkipLayerNormalization):
    flops, bias = RMS_NORM_FLOPS, 3

    def decompose(self, node: Node) -> FunctionProto:
        dtype = type_of(node.output)

        def body(op: Builder, x: Traced, skip: Traced, scale: Traced, bias: Traced = None) -> Traced:
            total = plus(op, x, skip, bias)
            y, factor = rms_normalized(op, total, dtype, node.attrs.get("epsilon", 1e-12), [-1])
            y = op.Mul(converted(op, y, _widened(dtype), dtype), scale)
            factor = converted(op, factor, _widened(dtype), dtypes.FLOAT)
            mean = op.ConstantOfShape(op.Shape(factor)) if any(node.outputs[1:2]) else None  # RMS norm has no mean
            return y, mean, factor, total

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
        attrs, dtype, scale_type = node.attrs, type_of(node.output), type_of(node.inputs[1])
        is_last = attrs.get("channels_last", 1)

        def body(
            op: Builder, x: Traced, scale: Traced, shift: Traced, skip: Traced = None, bias: Traced = None
        ) -> Traced:
            if skip is not None and node.inputs[3].rank == 2:
                skip = op.Unsqueeze(skip, [1, 2] if is_last else [2, 3])
            total = plus(op, x, skip, bias if is_last or bias is None else op.Unsqueeze(bias, [1, 2]))
            y = op.GroupNormalization(
                op.Transpose(total, perm=[0, 3, 1, 2]) if is_last else total,
                *(converted(op, each, scale_type, dtype) for each in (scale, shift)),
                num_groups=attrs["groups"],
                epsilon=attrs.get("epsilon", 1e-5),
            )
            y = op.Transpose(y, perm=[0, 2, 3, 1]) if is_last else y
            return op.Mul(y, op.Sigmoid(y)) if attrs.get("activation") else y, total

        return decomposed(node, body, opset=21)
