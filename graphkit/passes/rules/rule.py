"""What a rule is: a function that looks at one node, and edits the graph if it sees its pattern.

A value stands for the same tensor for as long as it exists. A rule gives it another producer or lets
it go, and never changes its shape or elements. That is why one inference serves for many rewrites, why
no declaration goes stale, and why other consumers see no change.
"""

from collections.abc import Callable
from typing import NamedTuple

from graphkit.ir import Node
from graphkit.passes.rules.editor import Editor

Rewrite = Callable[[Node, Editor], None]


class Rule(NamedTuple):
    name: str  # the function's; `skip` takes it
    ops: tuple[str, ...]  # the standard operators that it starts from; none means every operator
    apply: Rewrite


def rule(*ops: str) -> Callable[[Rewrite], Rule]:
    """A rule gathers its facts before its first edit. Where one is missing, Unknown ends it harmlessly."""
    return lambda function: Rule(function.__name__, ops, function)
