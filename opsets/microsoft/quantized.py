"""Operators on 8-bit tensors. Each costs what its float form costs: the rescaling within it is not counted.

Each decomposes to its float form between DequantizeLinear and QuantizeLinear, which runtimes fuse again.
"""

from functools import reduce
from types import MappingProxyType

from onnx import FunctionProto

from graphkit.ir import Node, Shape, Value
from graphkit.ops import Cost, Free, Operator, axis_of, broadcast, check_rank, equate, equate_shapes, replaced
from graphkit.ops.builder import Builder, Traced, decomposed, mean_of, padded
from graphkit.ops.standard.recurrent import Recurrent
from graphkit.ops.standard.reduction import Reduction
from graphkit.symbolic import Dim, total

from . import microsoft
from .rescaling import dequantized, per_tensor, quantized, rounded


@microsoft("QLinearMul")
class QLinearBinary(Operator):
    zero_points = MappingProxyType({0: (2, 0), 3: (5, 0)})
    is_elementwise = may_overwrite_input = True
    operands: tuple[int, ...] = (0, 3)
    quantized = operands
    settings = (1, 2, 4, 5, 6, 7)

    def shape(self, node: Node) -> Shape:
        return broadcast(*(node.inputs[index].shape for index in self.operands))

    def cost(self, node: Node) -> Cost:
        """One FLOP per output element."""
        return Cost(other={"|Y|": node.output.size})

    def decompose(self, node: Node) -> FunctionProto:
        def body(op: Builder, *inputs: Traced) -> Traced:
            inputs = padded(inputs, 8)
            a, b = (dequantized(op, node, inputs, index) for index in self.operands)
            return quantized(op, node, inputs, 6, op.Mul(a, b))

        return decomposed(node, body)


@microsoft("QLinearAdd")
class QLinearAdd(QLinearBinary):
    def decompose(self, node: Node) -> FunctionProto:
        """Like the kernel, it adds in steps of the output's scale.

        That matters where every sum lies halfway between two codes, as in the `erf(x) + 1` of a quantized Gelu.
        """

        def body(op: Builder, *inputs: Traced) -> Traced:
            inputs = padded(inputs, 8)
            a_scale, a_zero, b_scale, b_zero, y_scale = (per_tensor(op, node, inputs, at) for at in (1, 2, 4, 5, 6))
            a = op.DequantizeLinear(inputs[0], op.Div(a_scale, y_scale), a_zero)
            b = op.DequantizeLinear(inputs[3], op.Div(b_scale, y_scale), b_zero)
            return rounded(op, node, inputs, 6, op.Add(a, b))

        return decomposed(node, body)


@microsoft("QLinearWhere")
class QLinearWhere(QLinearBinary):
    operands, quantized = (0, 1, 4), (1, 4)
    settings = (2, 3, 5, 6, 7, 8)

    def dtype(self, node: Node) -> int:
        return node.inputs[1].dtype

    def decompose(self, node: Node) -> FunctionProto:
        def body(op: Builder, *inputs: Traced) -> Traced:
            inputs = padded(inputs, 9)
            a, b = (dequantized(op, node, inputs, index) for index in self.quantized)
            return quantized(op, node, inputs, 7, op.Where(inputs[0], a, b))

        return decomposed(node, body)


class QLinearUnary(Operator):
    settings = (1, 2, 3, 4)

    def in_floats(self, op: Builder, node: Node, x: Traced) -> Traced:
        raise NotImplementedError

    def quantize(self, op: Builder, node: Node, inputs: tuple[Traced, ...], y: Traced) -> Traced:
        return quantized(op, node, inputs, 3, y)

    def decompose(self, node: Node) -> FunctionProto:
        def body(op: Builder, *inputs: Traced) -> Traced:
            inputs = padded(inputs, 5)
            return self.quantize(op, node, inputs, self.in_floats(op, node, dequantized(op, node, inputs, 0)))

        return decomposed(node, body)


@microsoft("QLinearReduceMean")
class QLinearReduceMean(QLinearUnary, Reduction):
    def axes(self, node: Node) -> tuple[int, ...]:
        rank = node.inputs[0].rank
        return tuple(axis_of(axis, rank) for axis in node.attrs.get("axes") or range(rank))

    def in_floats(self, op: Builder, node: Node, x: Traced) -> Traced:
        return mean_of(op, x, list(self.axes(node)), keepdims=node.attrs.get("keepdims", 1))


@microsoft("QLinearSigmoid", "QLinearLeakyRelu")
class QLinearActivation(QLinearUnary):
    is_elementwise = may_overwrite_input = True

    def in_floats(self, op: Builder, node: Node, x: Traced) -> Traced:
        return op.Sigmoid(x) if node.op == "QLinearSigmoid" else op.LeakyRelu(x, alpha=node.attrs.get("alpha", 0.01))

    def shape(self, node: Node) -> Shape:
        return node.inputs[0].shape

    def cost(self, node: Node) -> Cost:
        """One FLOP per element, or the activation's weight."""
        return Cost(activations={node.op.removeprefix("QLinear"): node.output.size})


@microsoft("QLinearSoftmax")
class QLinearSoftmax(QLinearActivation):
    is_elementwise = False

    def quantize(self, op: Builder, node: Node, inputs: tuple[Traced, ...], y: Traced) -> Traced:
        """The kernel rounds the number of steps between 0 and 1 down to a whole number."""
        scale = op.Reciprocal(op.Floor(op.Reciprocal(inputs[3])))
        return quantized(op, node, (*inputs[:3], scale, inputs[4]), 3, y)

    def in_floats(self, op: Builder, node: Node, x: Traced) -> Traced:
        """Its attribute `opset` says which Softmax it was: before 13, one over `axis` and all later axes."""
        rank = node.inputs[0].rank
        axis = axis_of(node.attrs.get("axis", -1), rank)
        if node.attrs.get("opset", 13) >= 13 or axis == rank - 1:
            return op.Softmax(x, axis=axis)
        return op.Reshape(op.Softmax(op.Flatten(x, axis=axis), axis=1), op.Shape(x))

    def cost(self, node: Node) -> Cost:
        """It costs as much as Softmax."""
        return Cost(other={"|X|": node.output.size, "FLOPs per element": 5})


@microsoft("QLinearConcat")
class QLinearConcat(Free):
    """The output's scale and zero point, then each tensor with its own."""

    quantized = range(2, 2**31, 3)

    def dtype(self, node: Node) -> int:
        return node.inputs[1].dtype

    def shape(self, node: Node) -> Shape:
        shapes = [value.shape for value in node.inputs[2::3]]
        axis = axis_of(node.attrs["axis"], len(shapes[0]))
        rest = reduce(equate_shapes, (replaced(shape, axis, 1) for shape in shapes))
        return replaced(rest, axis, total(shape[axis] for shape in shapes))

    def parameters(self, node: Node, index: int, stored: Value) -> Dim:
        return super().parameters(node, index, stored) if index in self.quantized else 0

    def decompose(self, node: Node) -> FunctionProto:
        def body(op: Builder, *inputs: Traced) -> Traced:
            parts = (dequantized(op, node, inputs, index) for index in range(2, len(inputs), 3))
            return quantized(op, node, inputs, 0, op.Concat(*parts, axis=node.attrs["axis"]))

        return decomposed(node, body)


@microsoft("DynamicQuantizeLSTM")
class DynamicQuantizeLSTM(Recurrent):
    """Its W and R are transposed from LSTM's."""

    zero_points = MappingProxyType({1: (9, 0), 2: (11, 0)})
    quantized = (1, 2)
    settings = (4, 8, 9, 10, 11)  # type: ignore[assignment]

    def kind(self, node: Node) -> str:
        return "LSTM"

    def sizes(self, node: Node) -> tuple[Dim, Dim, int, Dim]:
        (steps, batch, width), w, r = (check_rank(value, 3) for value in node.inputs[:3])
        equate(width, w[1], "the input sizes of X and W")
        equate(w[2], 4 * r[1], "the gates' sizes")
        return steps, batch, 2 if node.attrs.get("direction") == "bidirectional" else 1, r[1]
