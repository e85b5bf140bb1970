"""What graphkit must know of an operator: its shapes, values, cost and decomposition."""

from __future__ import annotations

from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from types import MappingProxyType
from typing import Any, Protocol, TypeAlias

from onnx import FunctionProto

from graphkit.errors import Unknown, Unsupported
from graphkit.ir import Array, Graph, Node, Shape, Value, dtypes
from graphkit.ops import schema
from graphkit.ops.kernel import Kernel
from graphkit.ops.zeros import Reader, count_zeros
from graphkit.symbolic import Dim, total

Shapes: TypeAlias = "Shape | Sequence[Shape | None]"
Factors: TypeAlias = Mapping[str, Dim]
Count: TypeAlias = "Dim | Factors | Sequence[Factors]"

EVERY_INPUT = range(2**31)
TRAITS = (
    "settings", "quantized", "observes", "forwards_weight", "takes_formulas", "reads_elements", "is_view",
    "is_elementwise", "is_commutative", "may_overwrite_input", "may_be_identity", "moves", "is_lookup", "dequantizes",
    "takes_seed", "is_control_flow", "has_macs",
)  # fmt: skip
RULE_FAILURES = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)  # from a malformed node


@dataclass(frozen=True, slots=True)
class Cost:
    """The arithmetic of one node. Its FLOPs are `2 * macs + other`, plus its activations.

    A count is a number or formula, or a product with named factors, `{"|Y|": y.size, "K": k}`, or a list
    of such products to add. `graphkit explain` shows the names.
    """

    macs: Count = 0
    other: Count = 0
    activations: Mapping[str, Dim] | None = None  # elements, by the activation's ONNX name


def amount(count: Count) -> Dim:
    """The number or formula that a count comes to."""
    if type(count) is int:
        return count
    if isinstance(count, Mapping):
        return prod(count.values())
    if isinstance(count, Sequence):
        return total(map(amount, count))
    return count


class OpenRank(Unknown):
    """The output's rank depends on an open size. Costs may take the `likely` shape, and state the `assumption`."""

    def __init__(self, problem: str, likely: Shape, assumption: str) -> None:
        super().__init__(problem)
        self.likely, self.assumption = likely, assumption


class Context(Protocol):
    """What an operator with a body may ask of the inference that is under way."""

    unfolded: int
    """How many nodes have been inferred in bodies so far, which limits how long loops are unrolled."""

    is_certain: bool
    """Whether the present node runs whenever the model does."""

    def infer_body(self, body: Graph, *, is_certain: bool, repeats: bool = False, trip: int | None = None) -> None:
        """Infer a body whose inputs are set: for one `trip` of a loop or, with `repeats`, for them all."""

    def set_runs(self, body: Graph, runs: Dim) -> None:
        """Record how often the body runs for one run of its node."""

    def runs_of(self, body: Graph) -> Dim | None:
        """The number that `set_runs` recorded for this body, if any."""

    def add_trip(self, body: Graph, *, is_first: bool) -> None:
        """Add the body's cost, as it was last inferred, to a sum that takes the place of `runs * cost`."""

    def drop_trips(self, body: Graph) -> None:
        """Discard the sum that `add_trip` has built."""

    def observed_trips(self, node: Node) -> int | None:
        """How often a Loop's body ran on real inputs."""

    def declared(self, value: Value) -> None:
        """Give `value` the type and shape of its declaration. A name that no input has is a data symbol."""

    def expand(self, node: Node, function: FunctionProto) -> None:
        """Give `node` the shapes and the cost of a function's body."""


class Operator:
    """Rules are pure functions of a node's input shapes, small values and attributes.

    A rule that lacks a fact raises Unknown; reading an unknown `.shape` does so by itself.
    """

    settings: Container[int] = ()
    """Inputs that are never parameters: shapes, quantization scales, zero points, rotary tables."""

    quantized: Container[int] = ()
    """Inputs whose stored integers are weights or biases."""

    zero_points: Mapping[int, tuple[int, int]] = MappingProxyType({})
    """For each quantized weight, the input with its zero point, and the axis that several zero points run along."""

    pads_weights = False
    """Its stored weights are padded with zeros, which `parameters` and `zero_weights` leave out."""

    observes: Sequence[int] = ()
    """Inputs whose elements decide its cost. A run on real inputs records them."""

    forwards_weight = False
    """A weight in input 0 is followed through to the nodes that compute with it."""

    takes_formulas = False
    """`value` also works on arrays of dtype object, whose elements may be formulas."""

    is_carried = True
    """False if no shape ever depends on its outputs' elements, so that inference need not look for them."""

    reads_elements = True
    """False if its results depend on its inputs' shapes alone, as those of Shape and Size do."""

    reads_neighbours = False
    """A rule of it looks at other nodes or at declarations, so its answers are not used again for a similar node."""

    is_view = False
    """Its output is the memory of its first input under another shape, so no byte is copied."""

    is_elementwise = False
    """Each output element depends only on the input elements at the same position, after broadcasting."""

    is_clamp = False
    """It limits its input to a range, which the saturation of an integer operator before it can do instead."""

    is_commutative = False
    """The order of its two inputs does not matter."""

    may_overwrite_input = False
    """Its first output may be written over an input of the same shape and element size."""

    may_be_identity = False
    """Its output equals its first input whenever the two have the same type and shape."""

    moves: Container[int] = ()
    """Inputs whose elements it selects, repeats or rearranges into its outputs, without changing them."""

    is_lookup = False
    """Input 1 holds positions along one axis of the table in input 0."""

    dequantizes = False
    """It turns narrow codes into floats, so folding it would undo a model's quantization."""

    takes_seed = False
    """It can draw random numbers, which its attribute `seed` fixes. `is_random` says whether one node does."""

    is_control_flow = False
    """It only runs its bodies. Its inputs and outputs line up with theirs, counted from the end."""

    has_macs = True
    """False if its cost never has MACs, so that a model's MACs are whole even where such a node is uncounted."""

    def __init_subclass__(cls) -> None:
        """A new cost rule may have MACs, unless its own class says otherwise."""
        if "cost" in vars(cls) and "has_macs" not in vars(cls):
            cls.has_macs = True

    @property
    def lacks(self) -> Sequence[str]:
        """Names of methods that it overrides only to refuse, so that `graphkit ops` does not list them as known."""
        return ()

    def shape(self, node: Node) -> Shapes:
        """The first output's shape as a tuple, or a list with each output's shape. The default asks ONNX."""
        return [shape for _, shape in schema.infer_with_onnx(node)]

    def unproved_axes(self, node: Node) -> Collection[int]:
        """The output axes whose inferred sizes may not be the real ones. Costs use those sizes, and rewrites do not.

        Raise Unknown if even the rank is in doubt.
        """
        return ()

    def dtype(self, node: Node) -> int | Sequence[int]:
        """One element type for all outputs, or a list with one for each. The default is the first input's."""
        return node.input(0).dtype

    def value(self, node: Node, inputs: Sequence[Any]) -> Array | Sequence[Array]:
        """The outputs' elements from the inputs' arrays (None if omitted).

        Raise Unknown to leave it to ONNX's reference or the decomposition, and Unsupported to forbid that too.
        """
        raise Unknown(f"{node.op} has no rule for its values")

    def cost(self, node: Node) -> Cost:
        """There is no default, so that an operator without a cost rule is never taken to be free."""
        raise Unknown(f"{node.op} has no rule for its cost")

    def decompose(self, node: Node) -> FunctionProto:
        """A function of standard operators that does what `node` does. Raise Unsupported to say why not."""
        return schema.function_body(node)

    def traffic(self, node: Node) -> Dim:
        """The bytes that it reads and writes."""
        return total(value.nbytes for value in (*node.inputs, *node.outputs) if value.name)

    def parameters(self, node: Node, index: int, stored: Value) -> Dim:
        """How many parameters the `stored` tensor has that arrives at input `index`."""
        assert stored.tensor is not None
        was_narrow = stored.dtype in dtypes.NARROW_INTEGERS and node.inputs[index].dtype in dtypes.FLOATS
        is_weight = stored.dtype in dtypes.FLOATS or was_narrow or index in self.quantized
        return stored.tensor.stored_size if is_weight and stored.dims else 0

    @property
    def multiplies(self) -> Sequence[int]:
        """The inputs that may be the weights of its MACs. Each of their elements takes part in equally many."""
        return ()

    def convolution(self, node: Node) -> Kernel | None:
        """The kernel of a convolution, which a drawing shows."""
        return None

    def weight_macs(self, node: Node) -> Dim:
        """The MACs that involve a weight."""
        return amount(self.cost(node).macs)

    def zero_weights(self, node: Node, index: int, read: Reader) -> int:
        """How many of the weights at an input are zero, or equal their zero point. `read` gives an input's elements."""
        codes = read(node.inputs[index])
        if node.inputs[index].tensor and self.parameters(node, index, node.inputs[index]) > codes.size:
            raise Unknown(f"the weights of {node} are packed in a format whose zeros are not counted")
        position, axis = self.zero_points.get(index, (len(node.inputs), 0))
        return count_zeros(codes, read(node.input(position)) if node.input(position) else None, axis)

    def inactive_parameters(self, node: Node) -> Dim:
        """How many of the node's parameters one token leaves unused, as in a mixture of experts."""
        return 0

    def is_random(self, node: Node) -> bool:
        """A random node is never folded or merged with an equal node."""
        return self.takes_seed

    def infer(self, node: Node, context: Context) -> None:
        """Set the outputs' types and shapes. Only operators with bodies or sequences need to override this."""
        outputs = node.outputs
        types = self.dtype(node)
        if isinstance(types, int):
            for value in outputs:
                value.dtype = types
        else:
            for value, dtype in zip(outputs, types, strict=False):
                value.dtype = dtype
        shapes: Any = self.shape(node)
        if not shapes or not (shapes[0] is None or isinstance(shapes[0], tuple | list)):
            outputs[0].dims = tuple(shapes)
        else:
            for value, shape in zip(outputs, shapes, strict=False):
                value.dims = None if shape is None else tuple(shape)


class Free(Operator):
    """An operator that moves, selects or casts data."""

    has_macs = False

    def cost(self, node: Node) -> Cost:
        """Moving, selecting and casting data takes no arithmetic."""
        return Cost()


class Composite(Operator):
    """An operator with the shapes, values and cost of its decomposition."""

    def infer(self, node: Node, context: Context) -> None:
        try:
            function = self.decompose(node)
        except Unsupported as refusal:
            raise Unknown(str(refusal)) from None
        context.expand(node, function)


class InferredByOnnx(Operator):
    """A standard operator whose types and shapes come from ONNX's own inference."""

    def dtype(self, node: Node) -> list[int]:
        return [dtype for dtype, _ in schema.infer_with_onnx(node)]
