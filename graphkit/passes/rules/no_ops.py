"""Nodes that hand on their input as it is.

before: Relu(Mul(Identity(x), 1))
after:  Relu(x)
"""

from graphkit.ir import Node
from graphkit.ops import find, setting
from graphkit.passes.rules.editor import Editor
from graphkit.passes.rules.facts import either_order, is_filled_with, keeps_shape, same_shape
from graphkit.passes.rules.rule import rule

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1, "And": 1, "Or": 0, "Xor": 0}
_NEUTRAL_ONLY_ON_THE_RIGHT = ("Sub", "Div", "Pow")
_OWN_INVERSES = ("Not", "Neg")


@rule("Identity")
def remove_identity(node: Node, edit: Editor) -> None:
    edit.bypass(node, node.inputs[0])


@rule("Dropout")
def remove_dropout(node: Node, edit: Editor) -> None:
    operator = find(node)
    if operator is not None and not operator.is_random(node) and not any(mask.is_used for mask in node.outputs[1:]):
        edit.bypass(node, node.inputs[0])


@rule("Reshape", "Flatten", "Squeeze", "Expand", "Tile")
def remove_reshape(node: Node, edit: Editor) -> None:
    if same_shape(node.inputs[0], node.output):
        edit.bypass(node, node.inputs[0])


@rule("Pad")
def remove_pad(node: Node, edit: Editor) -> None:
    pads = setting(node, "pads", 1)
    if pads is not None and all(width == 0 for width in pads):
        edit.bypass(node, node.inputs[0])


@rule("Concat", "Split", "Sum", "Mean", "Min", "Max")
def remove_single(node: Node, edit: Editor) -> None:
    """Remove a node that joins a single tensor, or splits one into a single part."""
    if len(node.outputs if node.op == "Split" else node.inputs) == 1:
        edit.bypass(node, node.inputs[0])


@rule(*_NEUTRAL)
def remove_arithmetic(node: Node, edit: Editor) -> None:
    for operand, other in either_order(node)[: 1 if node.op in _NEUTRAL_ONLY_ON_THE_RIGHT else 2]:
        if is_filled_with(other, _NEUTRAL[node.op]) and keeps_shape(node, operand, other):
            edit.bypass(node, operand)
            return


@rule("Where")
def remove_where(node: Node, edit: Editor) -> None:
    condition, when_true, when_false = node.inputs
    for truth, chosen in ((1, when_true), (0, when_false)):
        if same_shape(chosen, node.output) and is_filled_with(condition, truth):
            edit.bypass(node, chosen)
            return


@rule(*_OWN_INVERSES, "Relu", "Abs", "Floor", "Ceil", "Round", "Sign")
def remove_repeat(node: Node, edit: Editor) -> None:
    """Remove the second of two equal nodes, where it undoes the first or has nothing left to do."""
    if first := edit.producer(node.inputs[0], node, node.op):
        edit.bypass(node, first.inputs[0] if node.op in _OWN_INVERSES else first.output)
