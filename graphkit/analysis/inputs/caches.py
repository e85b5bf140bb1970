"""Finds the state that a decoder keeps from one step to the next, such as its KV cache.

Nothing in an ONNX file marks state, so it is found by the names that exporters give it.
"""

import re
from typing import NamedTuple

from graphkit.ir import Graph, Value

_CACHE_WORDS = re.compile("past|cache|prev", re.IGNORECASE)
_PRESENT = re.compile(r"(?<![a-z])present(?!ation|er|ed)", re.IGNORECASE)
_CROSS_ATTENTION = re.compile("encoder|cross", re.IGNORECASE)
_DIRECTION = re.compile(r"presents?|past|prev(?:ious)?|key_values?|(?<![a-z])(?:new|next|updated|in|out)(?![a-z])")


class Cache(NamedTuple):
    """One tensor of state. A first step has no `past`, and state that never changes may have no `present`."""

    past: Value | None
    present: Value | None

    @property
    def is_cross_attention(self) -> bool:
        """Whether it holds the encoder's keys or values, which a step reads but does not extend."""
        return any(_CROSS_ATTENTION.search(value.name) for value in self if value is not None)


def is_cache_name(name: str) -> bool:
    """Whether the name of an input or a size says that it belongs to a cache."""
    return _CACHE_WORDS.search(name) is not None


def find_caches(graph: Graph) -> list[Cache]:
    """The graph's state, with each output paired with the input that it comes back as."""
    if graph.model.modules is not None:  # A PyTorch model's reader has seen its cache objects.
        inputs, held = {value.name: value for value in graph.inputs}, set(graph.model.modules.state)
        presents = (value for value in dict.fromkeys(graph.outputs) if value.name in held)
        return [Cache(inputs.get(value.name.removeprefix("present.")), value) for value in presents]
    pasts: dict[str, Value] = {}
    for value in sorted(graph.required_inputs, key=lambda each: not is_cache_name(each.name)):
        pasts.setdefault(_key(value.name), value)
    caches = []
    for value in dict.fromkeys(graph.outputs):
        past = pasts.get(_key(value.name))
        if past is not None and (_PRESENT.search(value.name) or is_cache_name(past.name)):
            caches.append(Cache(pasts.pop(_key(value.name)), value))
        elif _PRESENT.search(value.name) and _may_be_state(value):
            caches.append(Cache(None, value))
        elif (past := _extended_input(value)) is not None and pasts.get(_key(past.name)) is past:
            caches.append(Cache(pasts.pop(_key(past.name)), value))
    unpaired = (value for value in pasts.values() if is_cache_name(value.name) and _may_be_state(value))
    # Without any state among the outputs, a name such as `past_values` is just that of an input.
    return [*caches, *(Cache(value, None) for value in unpaired)] if caches else []


def _extended_input(output: Value) -> Value | None:
    """The keys or values that an output appends to. An exporter that is given no names makes up the output's."""
    node = output.producer
    if node is None or node.op != "Concat" or not node.inputs:
        return None
    first = node.inputs[0]
    return first if is_cache_name(first.name) and len(first.dims or ()) > 3 else None


def _key(name: str) -> str:
    """What the names of one tensor as an input and as an output have in common."""
    return re.sub(r"[\W_]", "", _DIRECTION.sub("", name.lower()))


def _may_be_state(value: Value) -> bool:
    """Lengths, positions and tables of indices have cache-like names too, but at most two axes."""
    return value.dims is None or len(value.dims) > 2 or value.items is not None
