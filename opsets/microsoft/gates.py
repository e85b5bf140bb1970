"""Gates: the small fused steps that scale a residual, a decay or a choice of experts."""

from math import prod

from onnx import FunctionProto

from graphkit.ir import Node, Shape, dtypes
from graphkit.ops import Cost, Factors, Operator, check_rank, equate_shapes
from graphkit.ops.builder import Builder, Traced, constant, converted, decomposed, type_of

from . import microsoft
from .normalization import RMS_NORM_FLOPS


@microsoft("GatedAdd")
class GatedAdd(Operator):
    """X + Y * gate. With input 3, the gate of each row is the sigmoid of a projection."""

    may_overwrite_input = True

    def shape(self, node: Node) -> Shape:
        return equate_shapes(node.inputs[0].shape, node.inputs[1].shape)

    def cost(self, node: Node) -> Cost:
        """A product and a sum per element, after the gate's projection and Sigmoid if it has them."""
        other, gate = {"|Y|": node.output.size, "FLOPs per element": 2}, node.inputs[2]
        if not node.input(3):
            return Cost(other=other)
        rows = prod(gate.shape[:-1])
        return Cost({"rows": rows, "K": gate.shape[-1]}, other, {"Sigmoid": rows})

    def decompose(self, node: Node) -> FunctionProto:
        def body(op: Builder, x: Traced, y: Traced, gate: Traced, weight: Traced = None) -> Traced:
            return op.Add(x, op.Mul(y, gate if weight is None else op.Sigmoid(op.MatMul(gate, weight))))

        return decomposed(node, body)


@microsoft("LinearAttentionGate")
class LinearAttentionGate(Operator):
    """The decay `scale * Softplus(a + bias)` and the update rate `Sigmoid(b)` of a gated delta rule."""

    def shape(self, node: Node) -> list[Shape]:
        return [node.inputs[0].shape] * 2

    def cost(self, node: Node) -> Cost:
        """A bias, a Softplus and a scale for each decay, and a Sigmoid for each update rate."""
        size = node.output.size
        activations = {"Softplus": size, "Sigmoid": size} if any(node.outputs[1:]) else {"Softplus": size}
        return Cost(other={"|a|": size, "FLOPs per element": 2}, activations=activations)

    def decompose(self, node: Node) -> FunctionProto:
        dtype = type_of(node.output)

        def body(op: Builder, a: Traced, bias: Traced, scale: Traced, b: Traced = None) -> Traced:
            decay = op.Mul(op.Softplus(op.Add(converted(op, a, dtype, dtypes.FLOAT), bias)), scale)
            return converted(op, decay, dtypes.FLOAT, dtype), op.Sigmoid(b) if any(node.outputs[1:]) else None

        return decomposed(node, body)


@microsoft("ScaledSiLU")
class ScaledSiLU(Operator):
    is_elementwise = may_overwrite_input = True
    settings = (1,)

    def shape(self, node: Node) -> Shape:
        return node.inputs[0].shape

    def cost(self, node: Node) -> Cost:
        """A scale and a Swish per element."""
        return Cost(other={"|Y|": node.output.size}, activations={"Swish": node.output.size})

    def decompose(self, node: Node) -> FunctionProto:
        dtype = type_of(node.output)

        def body(op: Builder, x: Traced, scale: Traced = None) -> Traced:
            if scale is None:
                scale = constant(op, node.attrs.get("alpha", 1.0), dtypes.FLOAT)
            else:
                scale = op.Squeeze(converted(op, scale, type_of(node.inputs[1]), dtypes.FLOAT))
            x = converted(op, op.Mul(converted(op, x, dtype, dtypes.FLOAT), scale), dtypes.FLOAT, dtype)
            return op.Mul(x, op.Sigmoid(x))

        return decomposed(node, body)


@microsoft("EngramGate")
class EngramGate(Operator):
    """Scales one value for each stream by how well that stream's query matches its key."""

    def shape(self, node: Node) -> list[Shape]:
        return [equate_shapes(check_rank(node.inputs[0], 4), node.inputs[1].shape)] * 2

    def cost(self, node: Node) -> Cost:
        """Keys and queries are normalized, then multiplied, summed and gated elementwise, which takes no MACs."""
        size, gates = node.output.size, prod(node.output.shape[:3])
        other: list[Factors] = [
            {"|Y|": size, "norms": 3 if any(node.outputs[1:]) else 2, "FLOPs per element": RMS_NORM_FLOPS},
            {"|Y|": size, "product, sum and gate": 3},
            {"gates": gates, "FLOPs of the signed root": 6},
        ]
        return Cost(other=other, activations={"Sigmoid": gates})


@microsoft("MoEGroupRouter")
class MoEGroupRouter(Operator):
    """Scores the experts for each token. With input 2, it holds the router's projection too."""

    def dtype(self, node: Node) -> list[int]:
        return [node.inputs[0].dtype, dtypes.FLOAT, dtypes.FLOAT]

    def scores(self, node: Node) -> Shape:
        return prod(node.inputs[0].shape[:-1]), node.inputs[1].size

    def shape(self, node: Node) -> list[Shape]:
        return [self.scores(node)] * 3

    def cost(self, node: Node) -> Cost:
        """Each score takes a Sigmoid and a bias, and one comparison each to choose groups and experts."""
        scores = prod(self.scores(node))
        macs = {"scores": scores, "K": node.inputs[0].shape[-1]} if node.input(2) else 0
        return Cost(macs, {"scores": scores, "FLOPs per score": 3 if node.outputs[0] else 1}, {"Sigmoid": scores})
