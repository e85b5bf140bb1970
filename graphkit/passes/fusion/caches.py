"""Lets an Attention node append to its own cache.

before: k = Concat(past_k, new_k); v = Concat(past_v, new_v); y = Attention(q, k, v)
after:  y, k, v = Attention(q, new_k, new_v, past_key=past_k, past_value=past_v)
"""

from graphkit.ir import Node, Value
from graphkit.ir.value import ABSENT
from graphkit.passes.fusion.draft import Draft, new_value
from graphkit.passes.fusion.facts import depends_on, maker, measurers, origin
from graphkit.passes.fusion.sizes import rerouted
from graphkit.passes.rules.facts import axis_attribute

_SEQUENCE_AXIS = 2


def match_cache(attention: Node) -> Draft | None:
    """`attention` is a new node, so it has no cache yet, and no attribute that counts positions."""
    if attention.outputs[1:]:  # With a cache, ONNX would infer the wrong shape for the probabilities.
        return None
    joins = [join for value in attention.inputs[1:3] if (join := _join(origin(value), attention))]
    if len(joins) != 2 or joins[0] is joins[1] or joins[0].inputs[0].shape[2] != joins[1].inputs[0].shape[2]:
        return None
    (past_key, key), (past_value, value) = (join.inputs for join in joins)
    inputs = [attention.inputs[0], key, value, attention.input(3) or ABSENT, past_key, past_value]
    presents = [join.output for join in joins]
    if depends_on([each for each in inputs if each], presents, except_shapes=True):
        return None
    draft = Draft(attention, attention)
    for join in joins:
        draft.preparations += [rerouted(node, join.output.shape, join.inputs) for node in measurers(join.output)]
    old = [attention.output, *presents]
    new = draft.add_outputs("Attention", inputs, [new_value(each.dims, each.dtype) for each in old], attention.attrs)
    for pair in zip(old, new, strict=True):
        draft.replace(*pair)
    return draft


def _join(present: Value, attention: Node) -> Node | None:
    node = maker(present, "Concat")
    if node is None or node.graph is not attention.graph or len(node.inputs) != 2 or present.rank != 4:
        return None
    return node if axis_attribute(node) == _SEQUENCE_AXIS and all(each.dims for each in node.inputs) else None
