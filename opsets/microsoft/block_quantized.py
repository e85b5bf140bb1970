"""Weights of a few bits each, with a scale for every block: the matrices and embeddings of int4 LLMs.

MatMulNBits and GatherBlockQuantized decompose to a DequantizeLinear of the same bytes, so a table
that they share is still stored once.
"""

from collections.abc import Container, Sequence
from math import prod

import numpy as np
from onnx import FunctionProto

from graphkit.errors import ShapeError, Unknown, Unsupported
from graphkit.ir import Array, Node, Shape, Value, dtypes
from graphkit.ops import Cost, Operator, axis_of, check_rank, equate, integers, replaced
from graphkit.ops.builder import CAVEAT, Builder, Traced, decomposed, number, padded, plus, refuse
from graphkit.ops.zeros import Reader, count_zeros, unpack_codes
from graphkit.symbolic import Dim, total

from . import microsoft
from .packing import blocks_opset, midpoints, narrow_type, unpacked

_INT8_ACCURACY = 4
_ROUNDED_BEFORE = (
    "accuracy_level=4 let ONNX Runtime round activations to int8. The primitives do not, so they give the results "
    "of accuracy_level=0"
)


class PackedMatMul(Operator):
    """A MatMul with a packed weight. K and N are attributes, since the weight's shape only counts bytes."""

    settings: Container[int] = (2, 3, 4)
    bias = 5

    @property
    def multiplies(self) -> Sequence[int]:
        return (1,)

    def zero_weights(self, node: Node, index: int, read: Reader) -> int:
        if index == 1:
            raise Unknown(f"the weights of {node} are packed in a format whose zeros are not counted")
        return super().zero_weights(node, index, read)

    def sizes(self, node: Node) -> tuple[int, int]:
        """The inner size, and the output's width."""
        return node.attrs["K"], node.attrs["N"]

    def shape(self, node: Node) -> Shape:
        a, (inner, width) = node.inputs[0].shape, self.sizes(node)
        equate(a[-1], inner, "the inner sizes")
        weight = node.inputs[1]
        if weight.is_static and 0 < int(weight.nbytes) * 8 < inner * width * node.attrs.get("bits", 4):
            raise ShapeError(f"{weight.name!r} is too small for K = {inner} and N = {width}")
        return replaced(a, -1, width)

    def cost(self, node: Node) -> Cost:
        """Every output element is a dot product of length K, plus its bias."""
        outputs = node.output.size
        inner = self.sizes(node)[0] if 0 not in (node.inputs[1].dims or ()) else 0  # an empty weight means no product
        return Cost({"|Y|": outputs, "K": inner}, {"|Y|": outputs} if node.input(self.bias) else 0)

    def parameters(self, node: Node, index: int, stored: Value) -> Dim:
        if index == 1 and stored.size:
            return prod(self.sizes(node))
        return super().parameters(node, index, stored)


@microsoft("MatMulBnb4")
class MatMulBnb4(PackedMatMul):
    def sizes(self, node: Node) -> tuple[int, int]:
        inner, width = super().sizes(node)
        return (inner, width) if node.attrs.get("transB", 1) else (width, inner)


@microsoft("MatMulFpQ4")
class MatMulFpQ4(PackedMatMul):
    def sizes(self, node: Node) -> tuple[int, int]:
        inner, width = integers(node.inputs[2])
        return inner, width


@microsoft("MatMulBlockQuantizedFp4Weight")
class MatMulFp4(PackedMatMul):
    per_element = 2  # how many weights each element of the stored tensor holds

    def sizes(self, node: Node) -> tuple[int, int]:
        width, inner = _numbers(check_rank(node.inputs[1], 2))
        return inner * self.per_element, width


@microsoft("MatMulBlockQuantizedFp8Weight")
class MatMulFp8(MatMulFp4):
    settings = (2, 3)
    per_element, bias = 1, 4


@microsoft("MatMulNBits")
class MatMulNBits(PackedMatMul):
    def zero_weights(self, node: Node, index: int, read: Reader) -> int:
        (inner, width), bits, block = self.sizes(node), node.attrs.get("bits", 4), node.attrs["block_size"]
        if index != 1 or node.input(4) or 8 % bits or node.attrs.get("weight_prepacked"):
            return super().zero_weights(node, index, read)
        codes = unpack_codes(read(node.inputs[1]).reshape(width, -1), bits)[:, :inner]
        return _zeros_in_blocks(codes, read(node.input(3)) if node.input(3) else None, bits, block)

    def decompose(self, node: Node) -> FunctionProto:
        refuse(node, attributes={"weight_prepacked": "a weight in one GPU's own layout"})
        (inner, width), bits, block = self.sizes(node), node.attrs.get("bits", 4), node.attrs["block_size"]
        grid = (width, -(-inner // block))

        def per_element(op: Builder, per_block: Traced, groups: Traced) -> Traced:
            if groups is None:
                return op.Gather(per_block, op.Div(op.Range(0, inner, 1), block), axis=1)
            return op.Gather(per_block, op.Slice(groups, [0], [inner]), axis=1)

        def body(op: Builder, *inputs: Traced) -> Traced:
            a, packed, scales, zeros, groups, bias = padded(inputs, 6)
            weight = unpacked(op, node.inputs[1], packed, bits, (width, inner))
            scales = scales if node.inputs[2].dims == grid else op.Reshape(scales, list(grid))
            offsets = None
            if zeros is None:
                zeros = midpoints(op, bits, grid if groups is None else (width, inner))
            elif node.inputs[3].dtype in dtypes.FLOATS:  # DequantizeLinear takes no fraction for a zero point
                zeros, offsets = None, op.Mul(op.Reshape(zeros, list(grid)), scales)
            else:
                zeros = unpacked(op, node.inputs[3], zeros, bits, grid)
                if groups is not None:
                    zeros = op.Cast(per_element(op, op.Cast(zeros, to=dtypes.UINT8), groups), to=narrow_type(bits))
            if groups is not None:
                scales = per_element(op, scales, groups)
            weight = op.DequantizeLinear(weight, scales, zeros, axis=1, block_size=block if groups is None else 1)
            if offsets is not None:
                weight = op.Sub(weight, per_element(op, offsets, groups))
            return plus(op, op.MatMul(a, op.Transpose(weight, perm=[1, 0])), bias)

        function = decomposed(node, body, opset=blocks_opset(bits))
        if node.attrs.get("accuracy_level") == _INT8_ACCURACY:
            function.metadata_props.add(key=CAVEAT, value=_ROUNDED_BEFORE)
        return function


class DequantizingGather(Operator):
    is_lookup = dequantizes = True
    settings = (1, 2, 3)

    def cost(self, node: Node) -> Cost:
        """A scale and a shift for each element that it takes."""
        return Cost(other={"|Y|": node.output.size, "FLOPs per element": 2})

    def traffic(self, node: Node) -> Dim:
        """It reads only the rows that it selects."""
        data, indices, *others = node.inputs
        rows = data.shape[node.attrs.get("gather_axis", 0)]
        table_bytes = total(value.nbytes for value in (data, *others) if value)
        return indices.nbytes + node.output.nbytes + indices.size * (table_bytes // rows)


@microsoft("GatherPacked")
class GatherPacked(DequantizingGather):
    """Each row of the table is a string of bytes that holds K weights and their scales."""

    def dtype(self, node: Node) -> int:
        return node.attrs.get("output_dtype", dtypes.BFLOAT16)

    def shape(self, node: Node) -> Shape:
        return (*node.inputs[1].shape, node.attrs["K"])

    def parameters(self, node: Node, index: int, stored: Value) -> Dim:
        return node.inputs[0].shape[0] * node.attrs["K"]


@microsoft("GatherBlockQuantized")
class GatherBlockQuantized(DequantizingGather):
    def zero_weights(self, node: Node, index: int, read: Reader) -> int:
        data, block = node.inputs[0], node.attrs.get("block_size", 128)
        axis, zero_points = node.attrs.get("quantize_axis", 1), read(node.input(3)) if node.input(3) else None
        if data.dtype != dtypes.UINT8:
            return count_zeros(read(data), zero_points, axis, block)
        if axis_of(axis, data.rank) != data.rank - 1:
            raise Unknown(f"the blocks of {node} run across its packed bytes")
        bits = node.attrs.get("bits", 4)
        return _zeros_in_blocks(
            unpack_codes(read(data).reshape(-1, int(data.shape[-1])), bits), zero_points, bits, block
        )

    def dtype(self, node: Node) -> int:
        return node.inputs[2].dtype

    def per_element(self, node: Node) -> int:
        """How many weights each element of the table holds."""
        return 8 // node.attrs.get("bits", 4) if node.inputs[0].dtype == dtypes.UINT8 else 1

    def table(self, node: Node) -> Shape:
        shape = node.inputs[0].shape
        return replaced(shape, -1, shape[-1] * self.per_element(node))

    def shape(self, node: Node) -> Shape:
        return replaced(self.table(node), node.attrs.get("gather_axis", 0), *node.inputs[1].shape)

    def parameters(self, node: Node, index: int, stored: Value) -> Dim:
        return stored.size * self.per_element(node)

    def decompose(self, node: Node) -> FunctionProto:
        """The whole table is dequantized, since the standard's Gather takes no type narrower than a byte."""
        data, attrs = node.inputs[0], node.attrs
        is_packed, axis = data.dtype == dtypes.UINT8, axis_of(attrs.get("quantize_axis", 1), data.rank)
        bits = attrs.get("bits", 4) if is_packed else 4
        if data.dtype not in dtypes.INTEGERS:
            raise Unsupported("there is no exact decomposition for a table of narrow floats")
        if is_packed and bits < 8 and node.input(3) and axis != data.rank - 1:
            raise Unsupported("there is no exact decomposition for zero points that are packed across blocks")

        def body(op: Builder, table: Traced, indices: Traced, scales: Traced, zeros: Traced = None) -> Traced:
            if is_packed:
                shape, grid = _numbers(self.table(node)), _numbers(node.inputs[2].shape)
                table = unpacked(op, data, table, bits, shape)
                zeros = midpoints(op, bits, grid) if zeros is None else unpacked(op, node.inputs[3], zeros, bits, grid)
            table = op.DequantizeLinear(table, scales, zeros, axis=axis, block_size=attrs.get("block_size", 128))
            return op.Gather(table, indices, axis=attrs.get("gather_axis", 0))

        return decomposed(node, body, opset=blocks_opset(bits))


def _zeros_in_blocks(codes: Array, zero_points: Array | None, bits: int, block: int) -> int:
    """The zeros in rows of unsigned codes. Zero points are packed as the codes are, and the midpoint is the default."""
    if zero_points is None:
        return count_zeros(codes, np.array(1 << bits - 1))
    by_row = zero_points.reshape(len(codes), -1)
    if by_row.dtype != np.uint8:
        return count_zeros(codes.astype(np.float32), by_row, 1, block)
    return count_zeros(codes, unpack_codes(by_row, bits), 1, block)


def _numbers(shape: Shape) -> tuple[int, ...]:
    return tuple(number(size, "a size of the weight") for size in shape)
