"""One batching rule for each kind of operator."""

from graphkit.ir import Node
from graphkit.ops import traits
from graphkit.passes.dynamic_batch.rules import axes, broadcasting, indexing, layers, sized, views
from graphkit.passes.dynamic_batch.rules.base import RULES, Rule

__all__ = ["NO_RULE", "axes", "indexing", "layers", "rule_for", "sized", "views"]

NO_RULE = Rule()
_ELEMENTWISE = broadcasting.Elementwise()


def rule_for(node: Node) -> Rule:
    if node.graph.model.function_of(node) is not None:
        return NO_RULE
    return RULES.get((node.domain, node.op)) or (_ELEMENTWISE if traits(node).is_elementwise else NO_RULE)
