"""Matrix products and other contractions: one MAC for each output element and step along the shared axes."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod

from graphkit.ir import Node, dtypes
from graphkit.ops import Cost, Factors, broadcast
from graphkit.ops.aten import Aten, Pointwise, numbers, tensor
from graphkit.ops.standard.matmul import Contraction
from graphkit.symbolic import Dim, minimum

from . import aten, family


def _bias(node: Node) -> Factors | int:
    return {"|Y|": node.output.size} if tensor(node, "bias") else 0


@aten("linear matmul linalg_matmul mm bmm mv dot vdot mkldnn_linear _int_mm _scaled_mm _scaled_mm_v2")
@aten("_weight_int8pack_mm _weight_int4pack_mm _weight_int4pack_mm_for_cpu")
class MatMul(Aten):
    def cost(self, node: Node) -> Cost:
        """Every output element is a dot product of length K, plus its bias."""
        return Cost({"|Y|": node.output.size, "K": node.inputs[0].shape[-1]}, _bias(node))


@aten("inner linalg_vecdot")
class Inner(Aten):
    def cost(self, node: Node) -> Cost:
        """Every output element is a dot product of length K."""
        a, b = (value.shape for value in node.inputs[:2])
        if not a or not b:
            return Pointwise().cost(node)
        length = a[-1] if node.op == "inner" else broadcast(a, b)[node.attrs.get("dim", -1)]
        return Cost({"|Y|": node.output.size, "K": length})


@aten("addmm addmv baddbmm addbmm _addmm_activation")
class AddMatMul(Aten):
    def cost(self, node: Node) -> Cost:
        """Every output element is a dot product of length K, added to an element of the first operand."""
        a, outputs = node.inputs[1].shape, node.output.size
        length = a[-1] * (a[0] if family(node) == "addbmm" else 1)
        applied = {"Gelu" if node.attrs.get("use_gelu") else "Relu": outputs} if "activation" in node.op else None
        return Cost({"|Y|": outputs, "K": length}, {"|Y|": outputs} if node.attrs.get("beta", 1) else 0, applied)


aten("outer ger kron")(Pointwise)  # they sum over nothing, and torch runs and exports them as a broadcast product


@aten("addr")
class AddOuter(Aten):
    def cost(self, node: Node) -> Cost:
        """A product and a sum per output element."""
        return Cost(other={"|Y|": node.output.size, "steps": 2})


@aten("_grouped_mm transformers::grouped_mm_fallback")
class GroupedMatMul(Aten):
    observes: Sequence[int] = (2,)  # the offsets at which the groups end
    needs_observation = False

    def cost(self, node: Node) -> Cost:
        """Each row meets the matrix of its own group only."""
        a, b = node.inputs[:2]
        # A matrix beside a stack, or beside another matrix, is what the offsets cut into groups.
        rows = prod(a.shape[-2 if b.rank == 2 else 0 : -1])
        return Cost({"rows": rows, "K": a.shape[-1], "N": b.shape[-1]}, _bias(node))

    def traffic(self, node: Node) -> Dim:
        """It reads the matrices of the groups that have rows. If that is not known, of as many as can have."""
        a, b = node.inputs[:2]
        if a.rank == b.rank:
            return super().traffic(node)
        stack, rows = (b, a.shape[0]) if b.rank == 3 else (a, b.shape[1])
        groups, ends = stack.shape[0], numbers(node, "offs_elements")
        used = sum(end > start for start, end in pairwise([0, *ends])) if ends else minimum(groups, rows)
        return super().traffic(node) - (groups - used) * dtypes.byte_size(stack.dtype, prod(stack.shape[1:]))


@aten("_scaled_grouped_mm")
class ScaledGroupedMatMul(GroupedMatMul):
    observes = (4,)


@aten("einsum")
class Einsum(Aten):
    def cost(self, node: Node) -> Cost:
        """The product of the sizes of all indices, for each pair of operands from left to right."""
        return Contraction(node.attrs["equation"], [value.shape for value in node.inputs]).cost()


@aten("tensordot")
class TensorDot(Aten):
    def cost(self, node: Node) -> Cost:
        """Every output element is a dot product over the contracted axes."""
        shape = node.inputs[0].shape
        return Cost({"|Y|": node.output.size, "K": prod(shape[axis] for axis in numbers(node, "dims_self"))})


@aten("linalg_multi_dot chain_matmul")
class MatMulChain(Aten):
    def cost(self, node: Node) -> Cost:
        """The products in the order that takes the fewest MACs, which is the one that torch picks."""
        shapes = [value.shape for value in node.inputs]
        # Matrix i has sides[i] rows and sides[i + 1] columns. A vector is a row at the start, and a column at the end.
        sides = [prod(shapes[0][:-1]), *(shape[0] for shape in shapes[1:]), prod(shapes[-1][1:])]
        fewest: dict[tuple[int, int], Dim] = {(start, start + 1): 0 for start in range(len(shapes))}
        for length in range(2, len(shapes) + 1):
            for start, end in enumerate(range(length, len(shapes) + 1)):
                cuts = range(start + 1, end)
                ends = sides[start] * sides[end]
                fewest[start, end] = minimum(
                    *(fewest[start, cut] + fewest[cut, end] + ends * sides[cut] for cut in cuts)
                )
        return Cost(fewest[0, len(shapes)])


@aten("bilinear")
class Bilinear(Aten):
    def cost(self, node: Node) -> Cost:
        """The first input is contracted with the weight, and the result with the second input."""
        outputs, (_, first, second) = node.output.size, tensor(node, "weight").shape
        return Cost([{"|Y|": outputs, "in1": first, "in2": second}, {"|Y|": outputs, "in2": second}], _bias(node))


@aten("_trilinear")
class Trilinear(Aten):
    def cost(self, node: Node) -> Cost:
        """A gradient of a bilinear layer: two operands are contracted, and the result with the third."""
        rank = node.inputs[0].rank + len(numbers(node, "expand1"))
        first, second, third = (
            dict(zip(sorted({*range(rank)} - {*numbers(node, f"expand{number}")}), value.shape, strict=True))
            for number, value in enumerate(node.inputs, 1)
        )
        kept = {axis: size for axis, size in (first | second).items() if axis not in numbers(node, "sumdim")}
        return Cost([{f"axis {axis}": size for axis, size in each.items()} for each in (first | second, kept | third)])


@aten("affine_grid_generator")
class AffineGrid(Aten):
    def cost(self, node: Node) -> Cost:
        """Each point's homogeneous coordinates are multiplied by theta."""
        return Cost({"|Y|": node.output.size, "K": node.inputs[0].shape[-1]})


@aten("linalg_solve_triangular triangular_solve")
class Substitution(Aten):
    def cost(self, node: Node) -> Cost:
        """A triangular system of size n takes n FLOPs per unknown. Like an inverse, it has no MACs."""
        unknowns = node.output
        return Cost(other={"unknowns": unknowns.size, "n": unknowns.shape[-2 if node.attrs.get("left", True) else -1]})


@aten("det linalg_det inverse linalg_inv linalg_inv_ex")
class Elimination(Aten):
    def cost(self, node: Node) -> Cost:
        """Inverting an n by n matrix takes 2 * n**3 FLOPs, and its determinant a third of that. Neither has MACs."""
        *batch, n, _ = node.inputs[0].shape
        return Cost(other={"matrices": prod(batch), "FLOPs per matrix": 2 * n**3 // (3 if "det" in node.op else 1)})
