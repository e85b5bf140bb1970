"""Reads a MatMul or an Einsum as a batch of matrix products."""

from collections.abc import Sequence
from typing import NamedTuple

from graphkit.ir import Node
from graphkit.passes.fusion.draft import Lookalike

PRODUCTS = ("MatMul", "Einsum")


class Product(NamedTuple):
    """The node computes `Transpose(Transpose(a, orders[0]) @ Transpose(b, orders[1]), result_order)`."""

    node: Node
    orders: tuple[Sequence[int], Sequence[int]]
    result_order: Sequence[int]


def product_of(node: Node, leader: int | None = None) -> Product:
    """The batch axes are in the order that the input `leader` has them or, without one, the output."""
    if any(value.producer is not None and value.producer.op == "DequantizeLinear" for value in node.inputs):
        raise Lookalike("it is quantized, and Attention takes floats only")
    if len(node.inputs) != 2 or min(value.rank for value in node.inputs) < 2:
        raise Lookalike(f"its {node.op} is no product of matrices")
    if node.op == "MatMul":
        return Product(node, (range(node.inputs[0].rank), range(node.inputs[1].rank)), range(node.output.rank))
    operands, _, result = node.attrs["equation"].replace(" ", "").partition("->")
    a, b, out = map(_letters, [*operands.split(","), result], (each.rank for each in (*node.inputs, node.output)))
    batch = [letter for letter in (out if leader is None else (a, b)[leader]) if all(letter in s for s in (a, b, out))]
    rows, columns = ([letter for letter in own if letter not in other] for own, other in ((a, b), (b, a)))
    summed = [letter for letter in a if letter in b and letter not in out]
    forms = [*batch, *rows, *summed], [*batch, *summed, *columns], [*batch, *rows, *columns]
    is_product = all(
        sorted(form) == sorted(set(own)) == sorted(own) for form, own in zip(forms, (a, b, out), strict=True)
    )
    if not is_product or not len(rows) == len(columns) == len(summed) == 1:
        raise Lookalike("its Einsum is no product of matrices")
    orders = [a.index(letter) for letter in forms[0]], [b.index(letter) for letter in forms[1]]
    return Product(node, orders, [forms[2].index(letter) for letter in out])


def _letters(subscripts: str, rank: int) -> list[str]:
    """A name for each axis. Those under an ellipsis are numbered from its end."""
    before, dots, behind = subscripts.partition("...")
    hidden = rank - len(before) - len(behind) if dots else 0
    return [*before, *map(str, range(-hidden, 0)), *behind]


def swaps_matrix(order: Sequence[int]) -> bool:
    """Whether this order of axes transposes each matrix. It must leave the batch axes alone."""
    if list(order[:-2]) != list(range(len(order) - 2)):
        raise Lookalike("its scores are transposed across the heads or the batch")
    return order[-1] != len(order) - 1
