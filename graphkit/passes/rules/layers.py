"""Neighbours whose work a Conv, a pool or a Gemm can do as part of its own.

before: Conv(Pad(x, 1), w)     Add(MatMul(x, w), b)
after:  Conv(x, w, pads=1)     Gemm(x, w, b)
"""

from graphkit.ir import Node
from graphkit.ops.standard.joining import Pad
from graphkit.passes.rules.affine import FUSED_TYPES
from graphkit.passes.rules.editor import Editor
from graphkit.passes.rules.facts import either_order, is_filled_with, keeps_shape
from graphkit.passes.rules.rule import rule


@rule("Conv", "AveragePool")
def fuse_pad(node: Node, edit: Editor) -> None:
    pad = edit.producer(node.inputs[0], node, "Pad")
    if pad is None or not _pads_with_zeros(pad) or node.attrs.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
        return
    widths = Pad().widths(pad)
    added = [int(pair[side]) for side in (0, 1) for pair in widths[2:]]
    own = node.attrs.get("pads") or [0] * len(added)
    if widths[:2] != [(0, 0), (0, 0)] or len(own) != len(added) or any(width < 0 for width in added):
        return
    pads = [a + b for a, b in zip(own, added, strict=True)]
    attrs = node.attrs | {"auto_pad": None, "pads": pads}
    if node.op == "Conv":
        edit.replace(node, "Conv", [pad.inputs[0], *node.inputs[1:]], attrs)
    elif _can_average_over(node, pads):
        edit.replace(node, "AveragePool", pad.inputs[:1], attrs | {"count_include_pad": 1})


@rule("Add")
def fuse_matmul_add(node: Node, edit: Editor) -> None:
    """Gemm takes matrices only, and runtimes have it for floats only."""
    for product, bias in either_order(node):
        layer = edit.sole_producer(product, node, "MatMul", "Gemm")
        if layer is None or layer.input(2) or product.dtype not in FUSED_TYPES:
            continue
        if all(value.rank == 2 for value in layer.inputs[:2]) and keeps_shape(node, product, bias):
            edit.replace(node, "Gemm", [*layer.inputs[:2], bias], layer.attrs | {"beta": None}, like=layer)
            return


def _can_average_over(pool: Node, pads: list[int]) -> bool:
    """Whether the pool can take over the zeros: it must average over its padding, which must be less than a window."""
    counts_zeros = pool.attrs.get("count_include_pad") or not any(pool.attrs.get("pads", ()))
    fits = all(width < side for width, side in zip(pads, pool.attrs["kernel_shape"] * 2, strict=True))
    return bool(counts_zeros) and fits and not pool.attrs.get("ceil_mode")


def _pads_with_zeros(pad: Node) -> bool:
    is_zero = is_filled_with(pad.inputs[2], 0) if pad.input(2) else not pad.attrs.get("value")
    return is_zero and pad.attrs.get("mode", "constant") == "constant"
