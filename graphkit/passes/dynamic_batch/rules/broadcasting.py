"""Elementwise operators and matrix products."""

from collections.abc import Sequence
from string import ascii_letters

import numpy as np

from graphkit.ir import Node
from graphkit.ops import axis_of, broadcast
from graphkit.passes.dynamic_batch.editor import Editor
from graphkit.passes.dynamic_batch.rules.base import (
    MICROSOFT,
    Lane,
    Rule,
    Way,
    aligned,
    batches,
    is_constant_along,
    is_stacked,
    register,
)


class Elementwise(Rule):
    broadcasts = True

    def __init__(self, *operands: int) -> None:
        self._operands = operands  # The other inputs are settings or weights. Without any, all inputs are operands.

    def lanes(self, node: Node) -> list[Lane]:
        rank, operands = node.output.rank, self.stackable(node)
        others = [index for index in range(len(node.inputs)) if index not in operands and node.op != "CastLike"]
        backs = (back for back in range(rank, 0, -1) if is_constant_along(node, others, back))
        return [Lane(aligned(node, operands, back), [rank - back]) for back in backs]

    def stackable(self, node: Node) -> Sequence[int]:
        return self._operands or range(len(node.inputs))

    def rewrite(self, node: Node, way: Way, edit: Editor) -> None:
        for index, value in enumerate(node.inputs) if is_stacked(way) else ():
            if value in edit.layouts:
                edit.set_input(node, index, edit.padded(value, value.shape, node.output.rank))


register(Elementwise(0), "Clip", "Dropout", "CastLike", "PRelu", "Bernoulli", "RandomNormalLike", "RandomUniformLike")
register(Elementwise(0), "BiasGelu", "FastGelu", "QLinearSigmoid", "QLinearLeakyRelu", domain=MICROSOFT)
register(Elementwise(0, 2), "BiasAdd", domain=MICROSOFT)
register(Elementwise(0, 3), "QLinearAdd", "QLinearMul", domain=MICROSOFT)
register(Elementwise(0, 1, 4), "QLinearWhere", domain=MICROSOFT)


@batches("QuantizeLinear", "DequantizeLinear")
@batches("QuantizeLinear", "DequantizeLinear", domain=MICROSOFT)
class Quantizer(Rule):
    def lanes(self, node: Node) -> list[Lane]:
        rank, scaled = node.output.rank, self.scaled_axis(node)
        operands = (0, 1, 2) if node.attrs.get("block_size") else (0,)
        return [Lane(dict.fromkeys(operands, axis), [axis]) for axis in range(rank) if axis != scaled]

    def stackable(self, node: Node) -> Sequence[int]:
        return (0, 1, 2) if node.attrs.get("block_size") else (0,)

    def rewrite(self, node: Node, way: Way, edit: Editor) -> None:
        if is_stacked(way) and (axis := self.scaled_axis(node)) is not None:
            node.set_attribute("axis", axis + 1)

    def scaled_axis(self, node: Node) -> int | None:
        is_per_tensor = node.inputs[1].size == 1 and not node.attrs.get("block_size")
        return None if is_per_tensor else axis_of(node.attrs.get("axis", 1), node.output.rank)


class MatMul(Rule):
    mixes = "sums"
    multiplies = broadcasts = True

    def __init__(self, right: int, *addends: int) -> None:
        self.right, self.addends = right, addends

    def lanes(self, node: Node) -> list[Lane]:
        a, b, rank = node.inputs[0].rank, node.inputs[self.right].rank, node.output.rank
        stacks = max(a, b) - 2
        lanes = [Lane(aligned(node, (0, self.right), stacks + 2 - axis), [axis]) for axis in range(stacks)]
        if node.attrs.get("transBatchA") or node.attrs.get("transBatchB"):
            return []
        if a > 1:
            row = a - 1 if node.attrs.get("transA") else a - 2
            lanes.append(Lane({0: row} | aligned(node, self.addends, 2), [max(stacks, 0)]))
        if b > 1 and len(node.inputs) == 2 + len(self.addends):  # A scale or zero point may differ by column.
            column = b - 2 if node.attrs.get("transB") else b - 1
            lanes.append(Lane({self.right: column} | aligned(node, self.addends, 1), [rank - 1]))
        return lanes

    def stackable(self, node: Node) -> Sequence[int]:
        return (0, self.right) if self.lanes(node) or node.op == "MatMul" else ()

    def rewrite(self, node: Node, way: Way, edit: Editor) -> None:
        if not is_stacked(way):
            return
        a, b = node.inputs[0], node.inputs[self.right]
        left, right = (1, *a.shape) if a.rank == 1 else a.shape, (*b.shape, 1) if b.rank == 1 else b.shape
        rows = left[-2:-1] if a in edit.layouts or a.rank > 1 else ()
        columns = right[-1:] if b in edit.layouts or b.rank > 1 else ()
        has_vector = any(value.rank == 1 and value in edit.layouts for value in (a, b))
        for index, value, shape in ((0, a, left), (self.right, b, right)):
            if value in edit.layouts:
                edit.set_input(node, index, edit.padded(value, shape, max(len(left), len(right))))
        if has_vector:
            actual = (edit.batch.size, *broadcast(left[:-2], right[:-2]), *rows, *columns)
            edit.reshape_output(node, actual, edit.shape(node.output))


register(MatMul(1), "MatMul", "MatMulInteger")
register(MatMul(3), "QLinearMatMul")
register(MatMul(1), "FusedMatMul", "TransposeMatMul", "MatMulIntegerToFloat", domain=MICROSOFT)


class Gemm(MatMul):
    """It takes only matrices, so it goes back to being a MatMul where each sample has both of its own."""

    def lanes(self, node: Node) -> list[Lane]:
        rows = Lane({0: 1 if node.attrs.get("transA") else 0} | aligned(node, self.addends, 2), [0])
        columns = Lane({1: 0 if node.attrs.get("transB") else 1} | aligned(node, self.addends, 1), [1])
        return [rows, columns] if node.op == "Gemm" else [rows]

    def stackable(self, node: Node) -> Sequence[int]:
        """A linear layer stays one, since runtimes and quantizers look for it."""
        is_linear = all(value.from_weights for value in node.inputs[1:] if value)
        return (0, 1, 2) if node.op == "Gemm" and not is_linear else ()

    def rewrite(self, node: Node, way: Way, edit: Editor) -> None:
        if not is_stacked(way):
            return
        shape, factors, addend = edit.shape(node.output), [], node.input(2)
        for value, flag in zip(node.inputs, ("transA", "transB"), strict=False):
            *stack, rows, columns = range(len(sizes := edit.shape(value)))
            order = [*stack, columns, rows]
            flipped = tuple(sizes[axis] for axis in order)
            factors.append(edit.add("Transpose", [value], flipped, perm=order) if node.attrs.get(flag) else value)
        terms = [("alpha", edit.add("MatMul", factors, shape))]
        if addend:
            terms.append(("beta", edit.padded(addend, addend.shape, 2) if addend in edit.layouts else addend))
        scaled = []
        for name, term in terms:
            if (factor := node.attrs.get(name, 1.0)) != 1:
                number = edit.add("Cast", [edit.sizes.constant(np.array(factor, np.float32))], (), to=term.dtype)
                term = edit.add("Mul", [term, number], shape)
            scaled.append(term)
        edit.replace(node, "Add" if addend else "Identity", scaled)


register(Gemm(1, 2), "Gemm")
register(Gemm(1, 2), "FusedGemm", domain=MICROSOFT)
register(Gemm(3, 6), "QGemm", domain=MICROSOFT)


@batches("Einsum")
class Einsum(Rule):
    mixes = "sums"
    multiplies = broadcasts = True

    def lanes(self, node: Node) -> list[Lane]:
        terms, result = self.spelled_out(node)
        letters = (letter for letter in result if all(term.count(letter) < 2 for term in terms))
        return [
            Lane(
                {index: term.index(letter) for index, term in enumerate(terms) if letter in term},
                [result.index(letter)],
            )
            for letter in letters
        ]

    def stackable(self, node: Node) -> Sequence[int]:
        return range(len(node.inputs))

    def rewrite(self, node: Node, way: Way, edit: Editor) -> None:
        if is_stacked(way):
            terms, result = self.spelled_out(node)
            new = next(letter for letter in ascii_letters if letter not in "".join(terms))
            terms = [
                new + term if value in edit.layouts else term for value, term in zip(node.inputs, terms, strict=True)
            ]
            node.set_attribute("equation", f"{','.join(terms)}->{new}{result}")

    def spelled_out(self, node: Node) -> tuple[list[str], str]:
        """The letters of each input and of the output, with letters in place of the ellipsis."""
        equation = node.attrs["equation"].replace(" ", "")
        given, arrow, result = equation.partition("->")
        if not arrow:
            result = "..." + "".join(
                sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1)
            )
        terms = given.split(",")
        hidden = [value.rank - len(term.replace("...", "")) for value, term in zip(node.inputs, terms, strict=True)]
        spare = "".join(letter for letter in ascii_letters if letter not in equation)[: max(hidden)]
        terms = [term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, hidden, strict=True)]
        return terms, result.replace("...", spare)
