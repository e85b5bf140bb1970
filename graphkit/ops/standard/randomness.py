"""Operators that give something else on every run. Drawing a number counts as one FLOP."""

from onnx import FunctionProto

from graphkit.errors import Unknown
from graphkit.ir import Node, Shape, dtypes
from graphkit.ops import Cost, Operator, array, op
from graphkit.ops.standard.stable import stable_decomposition
from graphkit.symbolic import Dim


@op("Bernoulli")
class RandomDraw(Operator):
    has_macs = False
    takes_seed = True

    def dtype(self, node: Node) -> int:
        return node.attrs.get("dtype") or node.input(0).dtype or dtypes.FLOAT

    def shape(self, node: Node) -> Shape:
        return node.inputs[0].shape

    def cost(self, node: Node) -> Cost:
        """One FLOP per number drawn."""
        return Cost(other={"|Y|": node.output.size})

    def decompose(self, node: Node) -> FunctionProto:
        return stable_decomposition(node)


@op("RandomNormalLike", "RandomUniformLike")
class RandomLike(RandomDraw):
    """It looks at its input's shape, and reads none of its elements."""

    settings = (0,)

    def traffic(self, node: Node) -> Dim:
        return node.output.nbytes


@op("RandomNormal", "RandomUniform")
class Random(RandomDraw):
    def shape(self, node: Node) -> Shape:
        return tuple(node.attrs["shape"])


@op("Multinomial")
class Multinomial(RandomDraw):
    has_macs = False

    def dtype(self, node: Node) -> int:
        return node.attrs.get("dtype") or dtypes.INT32

    def shape(self, node: Node) -> Shape:
        return node.inputs[0].shape[0], node.attrs.get("sample_size", 1)

    def cost(self, node: Node) -> Cost:
        """A running total over the classes, and one FLOP per number drawn."""
        return Cost(other=[{"|X|": node.inputs[0].size}, {"|Y|": node.output.size}])


@op("Dropout")
class Dropout(Operator):
    has_macs = False
    takes_seed = True
    is_elementwise = may_overwrite_input = True
    settings = (1, 2)

    def is_random(self, node: Node) -> bool:
        try:
            return bool(node.input(2)) and array(node.inputs[2]).item() not in (0, False)
        except Unknown:
            return True

    def dtype(self, node: Node) -> list[int]:
        return [node.inputs[0].dtype, dtypes.BOOL if node.opset >= 10 else node.inputs[0].dtype]

    def shape(self, node: Node) -> list[Shape]:
        return [node.inputs[0].shape] * 2

    def cost(self, node: Node) -> Cost:
        """It is free in inference. In training, each element takes a random number and a product."""
        return Cost(other={"|X|": node.inputs[0].size, "FLOPs per element": 2 * self.is_random(node)})
