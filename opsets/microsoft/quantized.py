"""Operators on 8-bit tensors. Each costs what its float form costs: the rescaling within it is not counted."""

from functools import reduce

from graphkit.ir import Node, Shape, Value
from graphkit.ops import Cost, Free, Operator, axis_of, broadcast, check_rank, equate, equate_shapes, replaced
from graphkit.ops.standard.recurrent import Recurrent
from graphkit.symbolic import Dim, total

from . import microsoft


@microsoft("QLinearAdd", "QLinearMul")
class QLinearBinary(Operator):
    is_elementwise = may_overwrite_input = True
    operands: tuple[int, ...] = (0, 3)
    quantized = operands
    settings = (1, 2, 4, 5, 6, 7)

    def shape(self, node: Node) -> Shape:
        return broadcast(*(node.inputs[index].shape for index in self.operands))

    def cost(self, node: Node) -> Cost:
        """One FLOP per output element."""
        return Cost(other={"|Y|": node.output.size})


@microsoft("QLinearWhere")
class QLinearWhere(QLinearBinary):
    operands, quantized = (0, 1, 4), (1, 4)
    settings = (2, 3, 5, 6, 7, 8)

    def dtype(self, node: Node) -> int:
        return node.inputs[1].dtype


@microsoft("QLinearSigmoid", "QLinearLeakyRelu")
class QLinearActivation(Operator):
    is_elementwise = may_overwrite_input = True
    settings = (1, 2, 3, 4)

    def shape(self, node: Node) -> Shape:
        return node.inputs[0].shape

    def cost(self, node: Node) -> Cost:
        """One FLOP per element, or the activation's weight."""
        return Cost(activations={node.op.removeprefix("QLinear"): node.output.size})


@microsoft("QLinearSoftmax")
class QLinearSoftmax(QLinearActivation):
    is_elementwise = False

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


@microsoft("DynamicQuantizeLSTM")
class DynamicQuantizeLSTM(Recurrent):
    """Its W and R are transposed from LSTM's."""

    quantized = (1, 2)
    settings = (4, 8, 9, 10, 11)  # type: ignore[assignment]

    def kind(self, node: Node) -> str:
        return "LSTM"

    def sizes(self, node: Node) -> tuple[Dim, Dim, int, Dim]:
        (steps, batch, width), w, r = (check_rank(value, 3) for value in node.inputs[:3])
        equate(width, w[1], "the input sizes of X and W")
        equate(w[2], 4 * r[1], "the gates' sizes")
        return steps, batch, 2 if node.attrs.get("direction") == "bidirectional" else 1, r[1]
