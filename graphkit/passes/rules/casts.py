"""Casts that change nothing, or that only widen on the way to another.

before: Cast(Cast(x, int64), float), with x int32
after:  Cast(x, float)
"""

import numpy as np

from graphkit.ir import Node, dtypes
from graphkit.passes.rules.editor import Editor
from graphkit.passes.rules.rule import rule


@rule("Cast", "CastLike")
def remove_cast(node: Node, edit: Editor) -> None:
    if node.output.dtype and node.inputs[0].dtype == node.output.dtype:
        edit.bypass(node, node.inputs[0])


@rule("CastLike")
def resolve_cast_like(node: Node, edit: Editor) -> None:
    """As a Cast it no longer depends on its second input, so it can be folded or merged."""
    if node.output.dtype:
        edit.replace(node, "Cast", node.inputs[:1], {**node.attrs, "to": node.output.dtype})


@rule("Cast")
def merge_casts(node: Node, edit: Editor) -> None:
    first = edit.producer(node.inputs[0], node, "Cast")
    if first is not None and _is_needless(first.inputs[0].dtype, first.output.dtype, node.output.dtype):
        edit.set_input(node, 0, first.inputs[0])


def _is_needless(source: int, middle: int, target: int) -> bool:
    if not {source, middle, target} <= dtypes.PLAIN.keys():
        return False
    narrow, wide = dtypes.PLAIN[source], dtypes.PLAIN[middle]
    if (source in dtypes.FLOATS) == (middle in dtypes.FLOATS) or source == dtypes.BOOL:
        return bool(np.can_cast(narrow, wide, "safe"))
    # An integer that is out of the target's range wraps, and a float does not; so only there and back again.
    return source == target and middle in dtypes.FLOATS and narrow.itemsize < wide.itemsize
