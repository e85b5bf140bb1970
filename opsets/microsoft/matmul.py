"""Matrix products with a transposition, an activation or a quantization fused into them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from math import prod
from types import MappingProxyType

from onnx import FunctionProto

from graphkit.ir import Node, Shape, dtypes
from graphkit.ops import Cost, Operator, equate, replaced
from graphkit.ops.builder import (
    Builder,
    Traced,
    decomposed,
    narrowed,
    padded,
    plus,
    scaled,
    type_of,
    widened,
)
from graphkit.ops.standard.matmul import Gemm, MatMul, matmul_shape
from graphkit.ops.zeros import Reader, count_zeros

from . import microsoft
from .activation import FUSED_OPSET, activated, fused_activation, gelu
from .rescaling import per_tensor, rounded


class TransposedMatMul(Operator):
    @property
    def multiplies(self) -> Sequence[int]:
        return (0, 1)

    def order(self, node: Node, index: int) -> list[int]:
        """An operand's axes, as the product sees them."""
        axes, side = list(range(node.inputs[index].rank)), "AB"[index]
        if node.attrs.get(f"transBatch{side}") and len(axes) > 2:
            axes.insert(len(axes) - 2, axes.pop(0))
        if node.attrs.get(f"trans{side}"):
            axes[-2:] = axes[-2:][::-1]
        return axes

    def operands(self, node: Node) -> list[Shape]:
        return [tuple(node.inputs[index].shape[axis] for axis in self.order(node, index)) for index in (0, 1)]

    def shape(self, node: Node) -> Shape:
        return matmul_shape(*self.operands(node))

    def cost(self, node: Node) -> Cost:
        """Every output element is a dot product of length K, times alpha."""
        (a, b), outputs = self.operands(node), node.output.size
        scaling = {"|Y|": outputs} if node.attrs.get("alpha", 1) != 1 else 0
        return Cost({"|Y|": outputs, "K": equate(a[-1], b[-2:][0])}, scaling, fused_activation(node))


@microsoft("SparseToDenseMatMul")
class SparseToDenseMatMul(TransposedMatMul):
    """Zeros do not reduce a count, so the sparse matrix counts at its dense size."""

    def dtype(self, node: Node) -> int:
        return node.inputs[1].dtype


@microsoft("FusedMatMul", "TransposeMatMul", "FusedMatMulActivation")
class FusedMatMul(TransposedMatMul):
    def decompose(self, node: Node) -> FunctionProto:
        def body(op: Builder, *operands: Traced) -> Traced:
            orders = [self.order(node, index) for index in (0, 1)]
            a, b = (
                x if order == sorted(order) else op.Transpose(x, perm=order)
                for x, order in zip(operands, orders, strict=True)
            )
            alpha, dtype = node.attrs.get("alpha", 1), type_of(node.output)
            if dtype == dtypes.FLOAT16 and abs(alpha) < 1:  # the product may overflow before it is scaled
                return activated(op, node, op.MatMul(scaled(op, a, alpha, dtype), b))
            return activated(op, node, scaled(op, op.MatMul(a, b), alpha, dtype))

        return decomposed(node, body, opset=FUSED_OPSET if "activation" in node.attrs else 13)


@microsoft("FusedGemm")
class FusedGemm(Gemm):
    def cost(self, node: Node) -> Cost:
        """A Gemm, then its activation."""
        return replace(super().cost(node), activations=fused_activation(node))

    def decompose(self, node: Node) -> FunctionProto:
        attrs = {name: node.attrs[name] for name in ("alpha", "beta", "transA", "transB") if name in node.attrs}
        return decomposed(node, lambda op, *inputs: activated(op, node, op.Gemm(*inputs, **attrs)), opset=FUSED_OPSET)


@microsoft("QGemm")
class QGemm(Gemm):
    operands, bias = (0, 3), 6
    quantized = (0, 3, 6)
    settings = (1, 2, 4, 5, 7, 8)

    def zero_weights(self, node: Node, index: int, read: Reader) -> int:
        zero_point = node.input(index + 2) if index != self.bias else None
        axis = 0 if node.attrs.get("transB") else 1
        return count_zeros(read(node.inputs[index]), read(zero_point) if zero_point else None, axis)

    def dtype(self, node: Node) -> int:
        return node.input(8).dtype or (node.inputs[0].dtype if node.input(7) else dtypes.FLOAT)

    def decompose(self, node: Node) -> FunctionProto:
        """The sums stay integers, and are rescaled in the kernel's order, so that the results round alike."""

        def body(op: Builder, *inputs: Traced) -> Traced:
            a, _, _, b, b_scale, b_zero, bias, y_scale, _ = inputs = padded(inputs, 9)
            a = op.Transpose(a, perm=[1, 0]) if node.attrs.get("transA") else a
            b = op.Transpose(b, perm=[1, 0]) if node.attrs.get("transB") else b
            if node.inputs[4].size == 1:
                b_scale, b_zero = (per_tensor(op, node, inputs, index) for index in (4, 5))
            sums = plus(op, op.MatMulInteger(a, b, per_tensor(op, node, inputs, 2), b_zero), bias)
            scale = op.Mul(
                scaled(op, per_tensor(op, node, inputs, 1), node.attrs.get("alpha", 1), dtypes.FLOAT), b_scale
            )
            if y_scale is None:
                return op.DequantizeLinear(sums, scale, axis=-1)
            y = op.DequantizeLinear(sums, op.Div(scale, per_tensor(op, node, inputs, 7)), axis=-1)
            return rounded(op, node, inputs, 7, y)

        return decomposed(node, body)


@microsoft("MatMulInteger16")
class MatMulInteger16(MatMul):
    quantized = (0, 1)

    def dtype(self, node: Node) -> int:
        is_unsigned = all(value.dtype == dtypes.BY_NAME["uint16"] for value in node.inputs)
        return dtypes.BY_NAME["uint32"] if is_unsigned else dtypes.INT32


class BiasedMatMul(MatMul):
    bias: int

    def cost(self, node: Node) -> Cost:
        """Every output element is a dot product of length K, plus its bias."""
        return replace(super().cost(node), other={"|Y|": node.output.size} if node.input(self.bias) else 0)


@microsoft("GemmFastGelu")
class GemmFastGelu(BiasedMatMul):
    bias = 2

    def cost(self, node: Node) -> Cost:
        """A MatMul, its bias and a Gelu."""
        return replace(super().cost(node), activations={"Gelu": node.output.size})

    def decompose(self, node: Node) -> FunctionProto:
        def body(op: Builder, x: Traced, weight: Traced, bias: Traced = None) -> Traced:
            return gelu(op, node, plus(op, op.MatMul(x, weight), bias), is_tanh=True)

        return decomposed(node, body)


@microsoft("MatMulIntegerToFloat")
class MatMulIntegerToFloat(BiasedMatMul):
    zero_points = MappingProxyType({0: (4, -2), 1: (5, -1)})
    bias = 6
    quantized = (0, 1)
    settings = (2, 3, 4, 5)

    def dtype(self, node: Node) -> int:
        return node.inputs[2].dtype

    def decompose(self, node: Node) -> FunctionProto:
        return decomposed(
            node,
            lambda op, *inputs: integer_product(
                op, node, padded(inputs, 7), *(each.shape for each in node.inputs[2:4])
            ),
        )


@microsoft("DynamicQuantizeMatMul")
class DynamicQuantizeMatMul(BiasedMatMul):
    zero_points = MappingProxyType({1: (3, -1)})
    bias = 4
    quantized = (1,)
    settings = (2, 3)

    def decompose(self, node: Node) -> FunctionProto:
        def body(op: Builder, a: Traced, b: Traced, *others: Traced) -> Traced:
            b_scale, b_zero, bias = padded(others, 3)
            a, a_scale, a_zero = op.DynamicQuantizeLinear(a, _outputs=3)
            return integer_product(op, node, (a, b, a_scale, b_scale, a_zero, b_zero, bias), (), node.inputs[2].shape)

        return decomposed(node, body)


def integer_product(op: Builder, node: Node, inputs: tuple[Traced, ...], *scale_shapes: Shape) -> Traced:
    """An integer MatMul that is rescaled to floats, from MatMulIntegerToFloat's inputs and its scales' shapes.

    The steps are in the kernel's order, since the next layer quantizes again and magnifies any difference in rounding.
    The kernel applies a scale for the whole tensor or for each column at once, and any other after the bias.
    """
    a, b, a_scale, b_scale, a_zero, b_zero, bias = inputs
    dtype, y = type_of(node.output), op.MatMulInteger(a, b, a_zero, b_zero)
    early: list[Traced] = []
    late: list[Traced] = []
    rank = 0  # of the scale for each column
    for scale, shape in zip((a_scale, b_scale), scale_shapes, strict=True):
        scale = widened(op, scale, dtype)
        if prod(shape) == 1:
            (early if len(shape) <= 1 else late).append(op.Squeeze(scale) if shape else scale)
        elif not rank and _is_per_column(shape, node.inputs[1].shape):
            early.append(scale)
            rank = len(shape)
        else:
            late.append(scale)
    if early and rank <= 1:
        y = op.DequantizeLinear(y, reduce(op.Mul, early), axis=-1)
    else:
        y = op.Cast(y, to=dtypes.FLOAT)
        y = op.Mul(y, reduce(op.Mul, early)) if early else y
    return narrowed(op, reduce(op.Mul, late, plus(op, y, widened(op, bias, dtype))), dtype)


def _is_per_column(scale: Shape, weight: Shape) -> bool:
    return len(weight) > 1 and scale in (replaced(weight, -2, 1), weight[1:] if len(weight) == 2 else None)
