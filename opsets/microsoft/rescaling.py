"""The steps between 8-bit tensors and floats, for operators that take a scale and a zero point for each tensor."""

from graphkit.ir import Node, dtypes
from graphkit.ops.builder import Builder, Traced, constant, type_of


def dequantized(op: Builder, node: Node, inputs: tuple[Traced, ...], index: int) -> Traced:
    """Input `index` as floats. The next two inputs are its scale and zero point."""
    return op.DequantizeLinear(inputs[index], *(per_tensor(op, node, inputs, index + step) for step in (1, 2)))


def quantized(op: Builder, node: Node, inputs: tuple[Traced, ...], index: int, y: Traced) -> Traced:
    """`y` in the type of the node's output. Input `index` is its scale, and the next its zero point."""
    return op.QuantizeLinear(y, per_tensor(op, node, inputs, index), _result_zero(op, node, inputs, index + 1))


def rounded(op: Builder, node: Node, inputs: tuple[Traced, ...], index: int, steps: Traced) -> Traced:
    """Like `quantized`, for a result that has been divided by its scale already."""
    return op.QuantizeLinear(steps, constant(op, 1, dtypes.FLOAT), _result_zero(op, node, inputs, index + 1))


def _result_zero(op: Builder, node: Node, inputs: tuple[Traced, ...], index: int) -> Traced:
    return per_tensor(op, node, inputs, index) or constant(op, 0, type_of(node.output))


def per_tensor(op: Builder, node: Node, inputs: tuple[Traced, ...], index: int) -> Traced:
    """A scale or zero point as a scalar, since the standard reads a vector as one entry for each channel."""
    return op.Squeeze(inputs[index]) if node.input(index).dims else inputs[index]
