"""Transposes that follow one another, at most an activation apart, or that Gemm can do by itself.

before: Transpose(Transpose(x, [1, 0, 2]), [0, 2, 1])
after:  Transpose(x, [1, 2, 0])
"""

from graphkit.ir import Node
from graphkit.ops import axis_of, traits
from graphkit.passes.rules.editor import Editor
from graphkit.passes.rules.rule import rule


def order_of(transpose: Node) -> list[int]:
    order = transpose.attrs.get("perm")
    return [axis_of(axis, len(order)) for axis in order] if order else list(range(transpose.inputs[0].rank))[::-1]


@rule("Transpose")
def remove_transpose(node: Node, edit: Editor) -> None:
    """Remove a Transpose that moves no axis, or only swaps axes of size 1."""
    source = node.inputs[0]
    if all(old == new or source.shape[old] == source.shape[new] == 1 for new, old in enumerate(order_of(node))):
        edit.bypass(node, source)


@rule("Transpose")
def merge_transposes(node: Node, edit: Editor) -> None:
    if first := edit.producer(node.inputs[0], node, "Transpose"):
        edit.replace(node, "Transpose", first.inputs, {"perm": _both(first, node)})
    elif (between := _elementwise_producer(node, edit)) and (
        first := edit.sole_producer(between.inputs[0], between, "Transpose")
    ):
        order, source = _both(first, node), first.inputs[0]
        moved = edit.insert_like(between, [source, *between.inputs[1:]], before=node, facts=source)
        edit.replace(node, "Transpose", [moved], {"perm": order})


def _elementwise_producer(transpose: Node, edit: Editor) -> Node | None:
    """The node before `transpose`, if it maps each element by itself and keeps the type."""
    maker = transpose.inputs[0].producer
    if maker is None or not traits(maker).is_elementwise or traits(maker).takes_seed:
        return None
    if maker.output.dtype != maker.inputs[0].dtype or any(value and value.dims != () for value in maker.inputs[1:]):
        return None
    return edit.sole_producer(transpose.inputs[0], transpose, maker.op)


def _both(first: Node, second: Node) -> list[int]:
    earlier = order_of(first)
    return [earlier[axis_of(axis, len(earlier))] for axis in order_of(second)]


@rule("Gemm")
def fuse_transpose(node: Node, edit: Editor) -> None:
    for index, flag in enumerate(("transA", "transB")):
        transpose = edit.producer(node.inputs[index], node, "Transpose")
        if transpose is not None and order_of(transpose) == [1, 0]:
            node.set_attribute(flag, int(not node.attrs.get(flag)))
            edit.set_input(node, index, transpose.inputs[0])
