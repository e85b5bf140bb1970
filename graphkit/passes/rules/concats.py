"""Concats of nothing, of other Concats, or of what was just split.

before: Concat(Concat(a, b), c, []) and Concat(Split(x))
after:  Concat(a, b, c) and x
"""

from graphkit.ir import Node
from graphkit.passes.rules.editor import Editor
from graphkit.passes.rules.facts import axis_attribute
from graphkit.passes.rules.rule import rule

_MAX_INPUTS = 64  # beyond this, merging a long chain one link at a time would take quadratic time


@rule("Concat")
def remove_empty_parts(node: Node, edit: Editor) -> None:
    axis = axis_attribute(node)
    parts = [part for part in node.inputs if part.dims is None or part.dims[axis : axis + 1] != (0,)]
    if 0 < len(parts) < len(node.inputs):
        edit.set_inputs(node, parts)


@rule("Concat")
def merge_concats(node: Node, edit: Editor) -> None:
    if len(node.inputs) >= _MAX_INPUTS:
        return
    parts = []
    for part in node.inputs:
        inner = edit.sole_producer(part, node, "Concat")
        parts += inner.inputs if inner is not None and _same_axis(inner, node) else [part]
    if len(node.inputs) < len(parts) <= _MAX_INPUTS:
        edit.set_inputs(node, parts)


@rule("Concat")
def remove_split_concat(node: Node, edit: Editor) -> None:
    split = edit.producer(node.inputs[0], node, "Split")
    if split is not None and split.outputs == node.inputs and _same_axis(split, node):
        edit.bypass(node, split.inputs[0])


def _same_axis(a: Node, b: Node) -> bool:
    return a.attrs.get("axis", 0) == b.attrs.get("axis", 0) or axis_attribute(a) == axis_attribute(b)
