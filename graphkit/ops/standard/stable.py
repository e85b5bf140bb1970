"""Decompositions for the standard composites whose function body in ONNX overflows, cancels, errs or is missing.

Statistics are taken in two passes, since `mean(x*x) - mean(x)**2` can be negative. 16-bit floats are widened first.
"""

from collections.abc import Callable
from math import prod

from onnx import FunctionProto, helper

from graphkit.errors import Unsupported
from graphkit.ir import Node, Value, dtypes
from graphkit.ops import axis_of, schema
from graphkit.ops.builder import Builder, Traced, constant, converted, decomposed, mean_of, type_of
from graphkit.ops.foldable import HALF_TYPES


def _working_type(node: Node) -> int:
    dtype = type_of(node.inputs[0])
    is_float_enough = dtype in dtypes.FLOATS and dtypes.DOUBLE not in (dtype, node.attrs.get("stash_type"))
    return dtypes.FLOAT if is_float_enough else dtypes.DOUBLE


def _widened(op: Builder, node: Node, x: Traced) -> Traced:
    return converted(op, x, type_of(node.inputs[0]), _working_type(node))


def _narrowed(op: Builder, node: Node, y: Traced, output: int = 0) -> Traced:
    return converted(op, y, _working_type(node), type_of(node.outputs[output]))


def _root_mean_square(op: Builder, node: Node, x: Traced, axes: list[int], epsilon: float) -> Traced:
    """Runtimes recognize a normalization by this spelling, with Pow, and fuse it back."""
    dtype = _working_type(node)
    variance = mean_of(op, op.Pow(x, constant(op, 2, dtype)), axes)
    return op.Sqrt(op.Add(variance, constant(op, epsilon, dtype)) if epsilon else variance)


def _standardized(op: Builder, node: Node, x: Traced, axes: list[int]) -> tuple[Traced, Traced, Traced]:
    """The normalized tensor in the output's type, and the mean and deviation in the working type."""
    x = _widened(op, node, x)
    mean = mean_of(op, x, axes)
    centered = op.Sub(x, mean)
    deviation = _root_mean_square(op, node, centered, axes, node.attrs.get("epsilon", 1e-5))
    return _narrowed(op, node, op.Div(centered, deviation)), mean, deviation


def _trailing_axes(node: Node) -> list[int]:
    axis = node.attrs.get("axis", -1)
    return list(range(axis if axis < 0 else axis_of(axis, node.inputs[0].rank) - node.inputs[0].rank, 0))


def _unflattened(op: Builder, node: Node, factor: Traced, value: Value) -> Traced:
    """ONNX Runtime also takes a scale or bias for several axes as one flat vector."""
    count = len(_trailing_axes(node))
    if count == 1 or value.rank != 1:
        return factor
    sizes = node.inputs[0].shape[-count:]
    if value.size in (1, sizes[-1]) or value.size != prod(sizes):
        return factor
    return op.Reshape(factor, [int(size) for size in sizes])


def layer_normalization(node: Node) -> FunctionProto:
    def body(op: Builder, x: Traced, scale: Traced, bias: Traced = None) -> list[Traced]:
        y, mean, deviation = _standardized(op, node, x, _trailing_axes(node))
        y = op.Mul(y, _unflattened(op, node, scale, node.inputs[1]))
        y = y if bias is None else op.Add(y, _unflattened(op, node, bias, node.inputs[2]))
        return [
            y,
            _narrowed(op, node, mean, 1) if any(node.outputs[1:2]) else None,
            _narrowed(op, node, op.Reciprocal(deviation), 2) if any(node.outputs[2:]) else None,
        ]

    return decomposed(node, body)


def rms_normalization(node: Node) -> FunctionProto:
    def body(op: Builder, x: Traced, scale: Traced) -> Traced:
        x = _widened(op, node, x)
        deviation = _root_mean_square(op, node, x, _trailing_axes(node), node.attrs.get("epsilon", 1e-5))
        return op.Mul(_narrowed(op, node, op.Div(x, deviation)), _unflattened(op, node, scale, node.inputs[1]))

    return decomposed(node, body)


def instance_normalization(node: Node) -> FunctionProto:
    rank = node.inputs[0].rank
    if rank < 3:
        raise Unsupported("its input has no spatial axis")

    def body(op: Builder, x: Traced, scale: Traced, bias: Traced) -> Traced:
        y, _, _ = _standardized(op, node, x, list(range(2, rank)))
        scale, bias = (op.Unsqueeze(each, list(range(1, rank - 1))) for each in (scale, bias))
        return op.Add(op.Mul(y, scale), bias)

    return decomposed(node, body)


def group_normalization(node: Node) -> FunctionProto:
    """It works on [batch, groups, channels of a group, pixels], which suits a scale per group or per channel."""
    groups = node.attrs["num_groups"]

    def body(op: Builder, x: Traced, scale: Traced, bias: Traced) -> Traced:
        members, pixels = op.Div(op.Shape(x, start=1, end=2), [groups]), op.ReduceProd(op.Shape(x, start=2))
        grouped = op.Reshape(x, op.Concat(op.Shape(x, end=1), [groups], members, pixels, axis=0), allowzero=1)
        y, _, _ = _standardized(op, node, grouped, [2, 3])
        scale, bias = (op.Reshape(each, [groups, -1, 1]) for each in (scale, bias))
        return op.Reshape(op.Add(op.Mul(y, scale), bias), op.Shape(x), allowzero=1)

    return decomposed(node, body, 15)


def mean_variance_normalization(node: Node) -> FunctionProto:
    if node.opset < 9:
        raise Unsupported("before opset 9 it was another operator")
    axes = node.attrs.get("axes", [0, 2, 3]) or list(range(node.inputs[0].rank))

    def body(op: Builder, x: Traced) -> Traced:
        x = _widened(op, node, x)
        centered = op.Sub(x, mean_of(op, x, axes))
        epsilon = constant(op, node.attrs.get("epsilon", 1e-9), _working_type(node))
        return _narrowed(op, node, op.Div(centered, op.Add(_root_mean_square(op, node, centered, axes, 0), epsilon)))

    return decomposed(node, body)


def softplus(node: Node) -> FunctionProto:
    """`max(x, 0) + log1p(exp(-|x|))`. The last term of log1p puts back what `1 + t` has rounded off."""

    def body(op: Builder, x: Traced) -> Traced:
        x, one = _widened(op, node, x), constant(op, 1, _working_type(node))
        small = op.Exp(op.Neg(op.Abs(x)))
        rounded = op.Add(small, one)
        log1p = op.Add(op.Log(rounded), op.Div(op.Sub(small, op.Sub(rounded, one)), rounded))
        return _narrowed(op, node, op.Add(op.Relu(x), log1p))

    return decomposed(node, body)


def reduce_log_sum_exp(node: Node) -> FunctionProto:
    """The largest element is taken out before the exponential, unless it is infinite."""
    passes = {"noop_with_empty_axes": 1} if node.attrs.get("noop_with_empty_axes") else {}

    def body(op: Builder, x: Traced, axes: Traced = None) -> Traced:
        x, dtype, listed = _widened(op, node, x), _working_type(node), node.attrs.get("axes") or None
        axes = listed or axes
        largest = op.ReduceMax(x, axes, **passes) if op.version >= 18 else op.ReduceMax(x, axes=listed)
        is_finite = op.Less(op.Abs(largest), constant(op, float("inf"), dtype))
        shift = op.Where(is_finite, largest, constant(op, 0, dtype))
        y = op.Add(op.Log(op.ReduceSum(op.Exp(op.Sub(x, shift)), axes, **passes)), shift)
        if not node.attrs.get("keepdims", 1):
            y = op.ReduceSum(y, axes, keepdims=0, **passes)  # This only drops the axes, which have size 1 by now.
        return _narrowed(op, node, y)

    return decomposed(node, body)


def reduce_l2(node: Node) -> FunctionProto:
    """ONNX's body squares in the input's type, and takes even a float64 root in float32."""
    kept = {name: node.attrs[name] for name in ("keepdims", "noop_with_empty_axes") if name in node.attrs}

    def body(op: Builder, x: Traced, axes: Traced = None) -> Traced:
        x = _widened(op, node, x)
        return _narrowed(op, node, op.Sqrt(op.ReduceSum(op.Mul(x, x), node.attrs.get("axes") or axes, **kept)))

    return decomposed(node, body)


def bernoulli(node: Node) -> FunctionProto:
    """ONNX's body compares the wrong way round, and so draws 1 with probability `1 - p`."""

    def body(op: Builder, chance: Traced) -> Traced:
        chance = _widened(op, node, chance)
        drawn = op.RandomUniformLike(chance, seed=node.attrs.get("seed"))
        return op.Cast(op.Less(drawn, chance), to=type_of(node.output))

    return decomposed(node, body)


def in_float32(node: Node) -> FunctionProto:
    """ONNX's own body, between Casts if its sums could overflow a 16-bit type."""
    function, dtype = schema.function_body(node), node.inputs[0].dtype
    if dtype in HALF_TYPES:
        inner = list(function.node)
        widen = helper.make_node("Cast", ["narrow_input"], [function.input[0]], to=dtypes.FLOAT)
        narrow = helper.make_node("Cast", [function.output[0]], ["narrow_output"], to=dtype)
        del function.node[:]
        function.node.extend([widen, *inner, narrow])
        function.input[0], function.output[0] = "narrow_input", "narrow_output"
    return function


_DECOMPOSITIONS: dict[str, Callable[[Node], FunctionProto]] = {
    "LayerNormalization": layer_normalization,
    "RMSNormalization": rms_normalization,
    "InstanceNormalization": instance_normalization,
    "GroupNormalization": group_normalization,
    "MeanVarianceNormalization": mean_variance_normalization,
    "Bernoulli": bernoulli,
    "Softplus": softplus,
    "ReduceL2": reduce_l2,
    "ReduceLogSumExp": reduce_log_sum_exp,
}
_SUMMING = ("ReduceLogSum", "Softmax", "LogSoftmax")


def has_stable_decomposition(op: str) -> bool:
    return op in _DECOMPOSITIONS


def stable_decomposition(node: Node) -> FunctionProto:
    """The decomposition from this file, or else ONNX's function body."""
    op = "" if node.domain else node.op
    return _DECOMPOSITIONS.get(op, in_float32 if op in _SUMMING else schema.function_body)(node)
