"""A reduction whose axes are then put back or taken out.

before: Unsqueeze(ReduceSum(x, [1], keepdims=0), [1])
after:  ReduceSum(x, [1], keepdims=1)
"""

from graphkit.ir import Node
from graphkit.ops import axis_of, setting
from graphkit.passes.rules.editor import Editor
from graphkit.passes.rules.facts import is_proven
from graphkit.passes.rules.rule import rule

_KINDS = ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSum", "LogSumExp", "SumSquare")
_REDUCTIONS = tuple(f"Reduce{kind}" for kind in _KINDS)


@rule("Squeeze", "Unsqueeze", "Reshape", "Flatten")
def fuse_keepdims(node: Node, edit: Editor) -> None:
    reduction = edit.sole_producer(node.inputs[0], node, *_REDUCTIONS)
    if reduction is None or not (given := setting(reduction, "axes", 1)):
        return
    shape, keeps = reduction.inputs[0].shape, not reduction.attrs.get("keepdims", 1)
    axes = {axis_of(int(axis), len(shape)) for axis in given}
    flipped = tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keeps or axis not in axes)
    if flipped == node.output.shape and is_proven(flipped):
        edit.replace(node, reduction.op, reduction.inputs, reduction.attrs | {"keepdims": int(keeps)}, like=reduction)
