"""Chains of nodes that give the same elements, in the same order, another shape.

before: Unsqueeze(Reshape(x, Concat(Gather(Shape(x), [0]), [16])), [1]), with x [N, 4, 4]
after:  Reshape(x, [0, 1, 16])
"""

from graphkit.ir import Node, Shape, Value
from graphkit.ops import elements
from graphkit.passes.rules.editor import Editor, is_only_for
from graphkit.passes.rules.facts import axis_attribute, is_proven, is_stored, same_shape, same_size, stored
from graphkit.passes.rules.rule import rule
from graphkit.passes.rules.transposes import order_of
from graphkit.symbolic import Dim, at_most

_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")


@rule("Reshape")
def constant_reshape(node: Node, edit: Editor) -> None:
    """A computed target becomes a constant, in which 0 and -1 stand for the dynamic sizes."""
    source, computed = node.inputs
    if not computed.is_fixed and (target := _target(source, node)) is not None:
        edit.replace(node, "Reshape", [source, edit.constant(node, "shape", target)])


@rule(*_RESHAPES)
def merge_reshapes(node: Node, edit: Editor) -> None:
    first = edit.producer(node.inputs[0], node, *_RESHAPES)
    if first is None or not _keeps_order(first) or not _keeps_order(node):
        return
    source = first.inputs[0]
    if same_shape(source, node.output):
        edit.bypass(node, source)
    elif node.op == "Reshape" and _applies_to(source, node):
        edit.set_input(node, 0, source)
    elif node.op == "Reshape" or is_only_for(first.output, node):
        _reshape(source, node, edit)


@rule("Squeeze", "Unsqueeze", "Reshape")
def merge_gather_reshape(node: Node, edit: Editor) -> None:
    """The shape of a single index decides whether Gather keeps the axis."""
    gather = edit.sole_producer(node.inputs[0], node, "Gather")
    if gather is None or not is_stored(gather.inputs[1]) or gather.inputs[1].size != 1:
        return
    (source, index), axis = gather.inputs, axis_attribute(gather)
    ones = (1,) * (node.output.rank - source.rank + 1)
    if node.output.shape == (*source.shape[:axis], *ones, *source.shape[axis + 1 :]) and is_proven(source.shape):
        reshaped = edit.constant(gather, "index", stored(index).reshape(ones))
        edit.replace(node, "Gather", [source, reshaped], gather.attrs, like=gather)


def _keeps_order(node: Node) -> bool:
    """Whether the elements stay in their order, which for a Transpose means that it moves only axes of size 1."""
    if node.op != "Transpose":
        return True
    long_axes = [axis for axis in order_of(node) if node.inputs[0].shape[axis] != 1]
    return long_axes == sorted(long_axes)


def _applies_to(source: Value, reshape: Node) -> bool:
    """Whether the target means the same for `source`. Only a 0 in it, which copies a size, can differ."""
    own, target = reshape.inputs
    alike = dict(enumerate(map(same_size, source.dims or (), own.dims or ())))
    return bool(reshape.attrs.get("allowzero")) or all(
        size == -1 or at_most(1, size) or alike.get(axis) for axis, size in enumerate(elements(target))
    )


def _reshape(source: Value, node: Node, edit: Editor) -> None:
    """Make the output of `node` from `source` in one step, if one will do."""
    if axes := _inserted_ones(source.shape, node.output.shape):
        edit.replace_with_lists(node, "Unsqueeze", source, {"axes": axes}, inputs_since=13)
    elif axes := _inserted_ones(node.output.shape, source.shape):
        edit.replace_with_lists(node, "Squeeze", source, {"axes": axes}, inputs_since=13)
    elif (target := _target(source, node)) is not None:
        edit.replace(node, "Reshape", [source, edit.constant(node, "shape", target)])


def _inserted_ones(short: Shape, long: Shape) -> list[int]:
    """The axes of `long` that `short` lacks, if all have size 1 and that is the only difference."""
    axes: list[int] = []
    for axis, size in enumerate(long):
        kept = axis - len(axes)
        if kept < len(short) and same_size(size, short[kept]):
            continue
        if size != 1:
            return []
        axes.append(axis)
    return axes if len(short) + len(axes) == len(long) else []


def _target(source: Value, node: Node) -> list[int] | None:
    """The constant that reshapes `source` to the output of `node` at every size, if there is one."""
    wanted, own = node.output.shape, source.dims or ()

    def entry(axis: int, size: Dim) -> int:
        if isinstance(size, int) and size > 0:
            return size
        return 0 if axis < len(own) and same_size(size, own[axis]) else -1

    target = [entry(axis, size) for axis, size in enumerate(wanted)]
    if -1 not in target:
        return target
    if target.count(-1) > 1:
        return None
    # A -1 has no answer if another size is 0. That is no loss where the node has its -1 already.
    open_axis = target.index(-1)
    others = (size for axis, size in enumerate(wanted) if axis != open_axis)
    if all(at_most(1, size) for size in others) or (node.op == "Reshape" and elements(node.inputs[1])[open_axis] == -1):
        return target
    return None
