"""Matrix products: one MAC for each output element and step along the shared axis."""

from collections.abc import Iterator, Sequence
from types import MappingProxyType

from graphkit.errors import ShapeError, Unknown
from graphkit.ir import Node, Shape, dtypes
from graphkit.ops import Cost, Factors, Operator, axis_of, broadcast, check_rank, equate, op
from graphkit.ops.shapes import check_shape
from graphkit.symbolic import Dim


def matmul_shape(a: Shape, b: Shape) -> Shape:
    """NumPy's matmul."""
    if not a or not b:
        raise ShapeError(
            f"a matrix product needs inputs of rank 1 or more, but its {'second' if a else 'first'} is a scalar"
        )
    equate(a[-1], b[-2] if len(b) > 1 else b[0], "the inner sizes")
    return broadcast(a[:-2], b[:-2]) + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


@op("MatMul")
class MatMul(Operator):
    operands = (0, 1)

    @property
    def multiplies(self) -> Sequence[int]:
        return self.operands

    def shape(self, node: Node) -> Shape:
        a, b = node.inputs[self.operands[0]], node.inputs[self.operands[1]]
        if not a.shape or not b.shape:
            raise ShapeError(
                f"{node.op} needs inputs of rank 1 or more, but {(b if a.shape else a).name!r} is a scalar"
            )
        return matmul_shape(a.shape, b.shape)

    def cost(self, node: Node) -> Cost:
        """Every output element is a dot product of length K."""
        a, b = (node.inputs[index].shape for index in self.operands)
        return Cost(macs={"|Y|": node.output.size, "K": equate(a[-1], b[-2:][0])})


@op("MatMulInteger")
class MatMulInteger(MatMul):
    zero_points = MappingProxyType({0: (2, -2), 1: (3, -1)})
    quantized = (0, 1)
    settings = (2, 3)

    def dtype(self, node: Node) -> int:
        return dtypes.INT32


@op("QLinearMatMul")
class QLinearMatMul(MatMul):
    zero_points = MappingProxyType({0: (2, -2), 3: (5, -1)})
    operands = quantized = (0, 3)
    settings = (1, 2, 4, 5, 6, 7)

    def dtype(self, node: Node) -> int:
        return node.inputs[7].dtype


@op("Gemm")
class Gemm(Operator):
    operands = (0, 1)
    bias = 2

    @property
    def multiplies(self) -> Sequence[int]:
        return self.operands

    def is_batched(self, node: Node) -> bool:
        """Since opset 29, A may be a vector or a stack of matrices."""
        return not node.domain and node.opset >= 29

    def sizes(self, node: Node) -> tuple[Dim, Dim, Dim]:
        """M, K and N."""
        first, second = (node.inputs[index] for index in self.operands)
        a = first.shape if self.is_batched(node) and first.rank else check_rank(first, 2)
        b = check_rank(second, 2)
        rows, inner = a[:-3:-1] if node.attrs.get("transA") else (1, *a)[-2:]
        other_inner, columns = b[::-1] if node.attrs.get("transB") else b
        return rows, equate(inner, other_inner, "the inner sizes"), columns

    def shape(self, node: Node) -> Shape:
        rows, _, columns = self.sizes(node)
        a = node.inputs[self.operands[0]].shape
        shape = (*a[:-2], rows, columns) if len(a) > 1 else (columns,)
        check_shape(node.input(self.bias), shape, may_stretch=True)
        return shape

    def cost(self, node: Node) -> Cost:
        """Every output element is a dot product of length K, plus its bias."""
        outputs = node.output.size
        return Cost({"|Y|": outputs, "K": self.sizes(node)[1]}, {"|Y|": outputs} if node.input(self.bias) else 0)


class Contraction:
    """An Einstein summation, with each ellipsis spelled out as indices of its own."""

    def __init__(self, equation: str, shapes: list[Shape]) -> None:
        left, arrow, right = "".join(equation.split()).partition("->")
        terms = left.split(",")
        equate(len(terms), len(shapes), "the numbers of terms and of operands")
        self.terms = [self._indices(term, len(shape)) for term, shape in zip(terms, shapes, strict=True)]
        self.operands = list(map(self._sizes_of, self.terms, shapes))
        self.sizes = self._merged(*self.operands)
        leading = sorted((index for index in self.sizes if index.startswith("...")), key=len, reverse=True)
        if not arrow:
            right = "..." + "".join(sorted(index for index in left if index.isalpha() and left.count(index) == 1))
        before, ellipsis, after = right.partition("...")
        self.result = [*before, *(leading if ellipsis else ()), *after]
        if not self.sizes.keys() >= set(self.result):
            raise ShapeError(f"the result of {equation!r} has an index that no operand has")

    @property
    def shape(self) -> Shape:
        return tuple(self.sizes[index] for index in self.result)

    def cost(self) -> Cost:
        if len(self.operands) > 1:
            return Cost(macs=list(self._steps()))
        return Cost(other=self.sizes if len(self.sizes) > len(self.result) else 0)

    def _steps(self) -> Iterator[Factors]:
        current, *others = self.operands
        for position, operand in enumerate(others, 1):
            both = self._merged(current, operand)
            yield both
            needed = set(self.result).union(*others[position:])
            current = {index: size for index, size in both.items() if index in needed}

    @staticmethod
    def _indices(term: str, rank: int) -> list[str]:
        before, ellipsis, after = term.partition("...")
        hidden = rank - len(before) - len(after)
        if hidden < 0 or (hidden and not ellipsis):
            raise ShapeError(f"the term {term!r} does not fit an operand of rank {rank}")
        return [*before, *("..." + "'" * count for count in reversed(range(hidden))), *after]

    @staticmethod
    def _sizes_of(term: list[str], shape: Shape) -> dict[str, Dim]:
        sizes: dict[str, Dim] = {}
        for index, size in zip(term, shape, strict=True):
            sizes[index] = equate(sizes.get(index, size), size, "the sides of a diagonal")
        return sizes

    @staticmethod
    def _merged(*operands: dict[str, Dim]) -> dict[str, Dim]:
        sizes: dict[str, Dim] = {}
        for operand in operands:
            for index, size in operand.items():
                (sizes[index],) = broadcast((sizes.get(index, 1),), (size,))
        return sizes


@op("Einsum")
class Einsum(Operator):
    @property
    def multiplies(self) -> Sequence[int]:
        return (0, 1)

    def weight_macs(self, node: Node) -> Dim:
        if len(node.inputs) > 2:
            raise Unknown(f"the order of the products in {node} decides how often it uses each weight")
        return super().weight_macs(node)

    def contraction(self, node: Node) -> Contraction:
        return Contraction(node.attrs["equation"], [value.shape for value in node.inputs])

    def shape(self, node: Node) -> Shape:
        return self.contraction(node).shape

    def cost(self, node: Node) -> Cost:
        """The product of the sizes of all indices, for each pair of operands from left to right."""
        return self.contraction(node).cost()


@op("Det")
class Det(Operator):
    def shape(self, node: Node) -> Shape:
        shape = node.inputs[0].shape
        equate(shape[axis_of(-2, len(shape))], shape[-1], "the sides of a matrix")
        return shape[:-2]

    def cost(self, node: Node) -> Cost:
        """The LU factorization of each matrix."""
        return Cost(other={"matrices": node.output.size, "2 * n**3 // 3": 2 * node.inputs[0].shape[-1] ** 3 // 3})
