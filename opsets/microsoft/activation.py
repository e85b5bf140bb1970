"""The Gelus, and the activations that other operators have fused into them."""

from math import pi, sqrt

from onnx import FunctionProto

from graphkit.errors import Unsupported
from graphkit.ir import Node, Shape
from graphkit.ops import Cost, Operator, broadcast, equate, replaced
from graphkit.ops.builder import Builder, Traced, constant, decomposed, plus, scaled, type_of
from graphkit.symbolic import Dim

from . import microsoft

# For each activation, the attributes that the entries of `activation_params` stand for.
_FUSED = {
    "Relu": (), "Sigmoid": (), "Tanh": (), "Softplus": (), "Softsign": (), "HardSwish": (), "Clip": (),
    "LeakyRelu": ("alpha",), "Elu": ("alpha",), "ThresholdedRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"), "Selu": ("alpha", "gamma"),
}  # fmt: skip
FUSED_OPSET = 14


def gelu(op: Builder, node: Node, x: Traced, *, is_tanh: bool = False) -> Traced:
    """Add a Gelu, made of primitives if the standard operator would raise the model's opset."""
    if op.version >= 20:
        return op.Gelu(x, approximate="tanh" if is_tanh else "none")
    dtype = type_of(node.output)
    if is_tanh:
        slope = op.Add(scaled(op, op.Mul(x, x), 0.044715 * sqrt(2 / pi), dtype), constant(op, sqrt(2 / pi), dtype))
        step = op.Tanh(op.Mul(x, slope))
    else:
        step = op.Erf(scaled(op, x, sqrt(0.5), dtype))
    return op.Mul(scaled(op, x, 0.5, dtype), op.Add(step, constant(op, 1, dtype)))


class Biased(Operator):
    """Input 1, if given, is a bias along the last axis."""

    def shape(self, node: Node) -> Shape:
        x, bias = node.inputs_padded(2)
        return replaced(x.shape, -1, equate(x.shape[-1], bias.dims[-1], "the widths")) if bias.dims else x.shape


@microsoft("Gelu", "BiasGelu", "FastGelu")
class Gelu(Biased):
    is_elementwise = may_overwrite_input = True

    def cost(self, node: Node) -> Cost:
        """One FLOP per element or the activation's weight, plus the bias."""
        size = node.output.size
        return Cost(other={"|Y|": size} if node.input(1) else 0, activations={"Gelu": size})

    def decompose(self, node: Node) -> FunctionProto:
        def body(op: Builder, x: Traced, bias: Traced = None) -> Traced:
            return gelu(op, node, plus(op, x, bias), is_tanh=node.op == "FastGelu")

        return decomposed(node, body)


@microsoft("QuickGelu")
class QuickGelu(Operator):
    is_elementwise = may_overwrite_input = True

    def shape(self, node: Node) -> Shape:
        return node.inputs[0].shape

    def cost(self, node: Node) -> Cost:
        """It counts as Swish: one FLOP per element, or that activation's weight."""
        return Cost(activations={"Swish": node.output.size})

    def decompose(self, node: Node) -> FunctionProto:
        def body(op: Builder, x: Traced) -> Traced:
            return op.Mul(x, op.Sigmoid(scaled(op, x, node.attrs.get("alpha", 1.702), type_of(node.output))))

        return decomposed(node, body)


@microsoft("BiasSplitGelu")
class BiasSplitGelu(Biased):
    def shape(self, node: Node) -> Shape:
        x = super().shape(node)
        return replaced(x, -1, x[-1] // 2)

    def cost(self, node: Node) -> Cost:
        """The bias, then the first half of each row times the Gelu of the second."""
        size = node.output.size
        return Cost(other=[{"|X|": node.inputs[0].size}, {"|Y|": size}], activations={"Gelu": size})

    def decompose(self, node: Node) -> FunctionProto:
        def body(op: Builder, x: Traced, bias: Traced) -> Traced:
            halves = {"num_outputs": 2} if op.version >= 18 else {}
            left, right = op.Split(op.Add(x, bias), axis=-1, _outputs=2, **halves)
            return op.Mul(left, gelu(op, node, right))

        return decomposed(node, body)


@microsoft("BiasAdd")
class BiasAdd(Biased):
    is_elementwise = may_overwrite_input = True

    def shape(self, node: Node) -> Shape:
        return broadcast(super().shape(node), node.inputs[2].shape)

    def cost(self, node: Node) -> Cost:
        """A bias and a residual per element."""
        return Cost(other={"|Y|": node.output.size, "additions": 2})

    def decompose(self, node: Node) -> FunctionProto:
        return decomposed(node, plus)


def fused_activation(node: Node) -> dict[str, Dim]:
    """The elements that go through the activation of a fused node, by its name."""
    name = node.attrs.get("activation")
    if name == "Clip" and node.attrs.get("activation_params") == [0, 6]:
        name = "Relu6"
    return {name: node.output.size} if name else {}


def activated(op: Builder, node: Node, x: Traced) -> Traced:
    """Add the node's fused activation. A Conv lists its parameters in one attribute, and a Gemm names each."""
    attrs, name = node.attrs, node.attrs.get("activation")
    if not name:
        return x
    if name not in _FUSED:
        raise Unsupported(f"the standard has no activation {name!r}")
    listed = attrs.get("activation_params", ())
    if name == "Clip":
        return op.Clip(x, *(constant(op, limit, type_of(node.inputs[0])) for limit in listed))
    named = {key: attrs[f"activation_{key}"] for key in _FUSED[name] if f"activation_{key}" in attrs}
    return getattr(op, name)(x, **named, **dict(zip(_FUSED[name], listed, strict=False)))
