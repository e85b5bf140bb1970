"""Matrix products with a transposition, an activation or a quantization fused into them."""

from dataclasses import replace

from onnx import FunctionProto

from graphkit.ir import Node, Shape, Value, dtypes
from graphkit.ops import Cost, Operator, equate
from graphkit.ops.builder import Builder, Traced, converted, decomposed, padded, plus, scaled, type_of
from graphkit.ops.standard.matmul import Gemm, MatMul, matmul_shape

from . import microsoft
from .activation import FUSED_OPSET, activated, fused_activation, gelu


@microsoft("FusedMatMul", "TransposeMatMul", "FusedMatMulActivation")
class FusedMatMul(Operator):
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

    def decompose(self, node: Node) -> FunctionProto:
        def body(op: Builder, *operands: Traced) -> Traced:
            orders = [self.order(node, index) for index in (0, 1)]
            a, b = (
                x if order == sorted(order) else op.Transpose(x, perm=order)
                for x, order in zip(operands, orders, strict=True)
            )
            return activated(op, node, scaled(op, op.MatMul(a, b), node.attrs.get("alpha", 1), type_of(node.output)))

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

    def dtype(self, node: Node) -> int:
        return node.input(8).dtype or dtypes.FLOAT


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
    bias = 6
    quantized = (0, 1)
    settings = (2, 3, 4, 5)

    def dtype(self, node: Node) -> int:
        return node.inputs[2].dtype

    def decompose(self, node: Node) -> FunctionProto:
        return decomposed(node, lambda op, *inputs: _integer_product(op, node, padded(inputs, 7), node.inputs[3]))


@microsoft("DynamicQuantizeMatMul")
class DynamicQuantizeMatMul(BiasedMatMul):
    bias = 4
    quantized = (1,)
    settings = (2, 3)

    def decompose(self, node: Node) -> FunctionProto:
        def body(op: Builder, a: Traced, b: Traced, *others: Traced) -> Traced:
            b_scale, b_zero, bias = padded(others, 3)
            a, a_scale, a_zero = op.DynamicQuantizeLinear(a, _outputs=3)
            return _integer_product(op, node, (a, b, a_scale, b_scale, a_zero, b_zero, bias), node.inputs[2])

        return decomposed(node, body)


def _integer_product(op: Builder, node: Node, inputs: tuple[Traced, ...], weight_scale: Value) -> Traced:
    a, b, a_scale, b_scale, a_zero, b_zero, bias = inputs
    dtype, sums = type_of(node.output), op.MatMulInteger(a, b, a_zero, b_zero)
    # In the kernel's order: the next layer quantizes again, which magnifies any difference in rounding.
    scale = op.Mul(*(converted(op, each, dtype, dtypes.FLOAT) for each in (a_scale, b_scale)))
    if weight_scale.rank <= 1:
        y = op.DequantizeLinear(sums, scale, axis=-1)
    else:
        y = op.Mul(op.Cast(sums, to=dtypes.FLOAT), scale)
    return plus(op, converted(op, y, dtypes.FLOAT, dtype), bias)
