"""Repeated layers ask the rules the same questions again and again, so each answer is kept and used again.

A rule is a pure function of a node's attributes, its inputs' types and shapes, and the elements that it reads.
An answer is kept only if the question holds all that the rule read, and if it brings no new symbol into being.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from graphkit.errors import GraphkitError
from graphkit.ir import Array, Node, Shape, Value, dtypes
from graphkit.ops import Operator, array
from graphkit.symbolic import Expr, Ratio

if TYPE_CHECKING:
    from graphkit.analysis.cost.node_work import Work

_MAX_INDICES = 16  # elements of a stored integer tensor that are part of a question
_FACTS_PER_INPUT = 5


@dataclass(slots=True, eq=False)
class Answer:
    """What the rules found for one node, and will find for every node with the same question."""

    operator: Operator
    outputs: list[tuple[int, Shape | None, Array | None, bool, bool]]  # dtype, dims, data, is_fixed, from_weights
    unread: list[int]  # the inputs whose elements are no part of the question
    work: Work | None = None  # once it has been costed

    def give_to(self, node: Node) -> None:
        for value, facts in zip(node.outputs, self.outputs):  # noqa: B905 (the question holds their number)
            value.dtype, value.dims, value.data, value.is_fixed, value.from_weights = facts
            value.items, value.is_optional, value.why_unknown = None, False, ""

    def holds_beyond(self, node: Node) -> bool:
        """Whether the rules that ran for `node` have read nothing but what the question holds."""
        return not any(node.inputs[index].was_read or node.inputs[index].data is not None for index in self.unread)


def question_of(node: Node) -> tuple[Any, ...] | None:
    """All that the rules may know about a node, or None if that is too much to compare."""
    outputs = node.outputs
    named = True if len(outputs) == 1 and outputs[0].name else tuple(map(bool, outputs))
    question: list[Hashable] = [node.op, node.attribute_key, named]
    for value in node.inputs:
        if value.why_unknown or value.items is not None or value.is_optional:
            return None
        elements = _elements(value) if value.data is not None or value.dtype == dtypes.INT64 else None
        question += (value.dtype, value.dims, value.is_fixed, value.from_weights, elements)
    return tuple(question)


def answer_of(node: Node, operator: Operator, question: tuple[Any, ...]) -> Answer | None:
    """What inference has just found for `node`, if that holds for the whole question."""
    for value in node.outputs:
        elements = value.data.flat if value.data is not None and value.data.dtype == object else ()
        if value.items is not None or value.is_optional or not depend_on_inputs_alone((*(value.dims or ()), *elements)):
            return None
    facts = [(value.dtype, value.dims, value.data, value.is_fixed, value.from_weights) for value in node.outputs]
    elements_by_input = question[2 + _FACTS_PER_INPUT :: _FACTS_PER_INPUT]
    answer = Answer(operator, facts, [index for index, each in enumerate(elements_by_input) if each is None])
    return answer if answer.holds_beyond(node) else None


def depend_on_inputs_alone(amounts: Iterable[object]) -> bool:
    """Whether these are numbers or formulas in the inputs' sizes. A symbol for data belongs to one node."""
    return not any(
        isinstance(amount, Ratio) or (isinstance(amount, Expr) and any(s.origin != "input" for s in amount.symbols))
        for amount in amounts
    )


def has_pure_rules(kind: type[Operator]) -> bool:
    """Only the standard families are known to look at nothing but the node."""
    is_standard = kind.__module__.startswith("graphkit.ops.standard.")
    return is_standard and kind.infer is Operator.infer and not kind.reads_neighbours


def _elements(value: Value) -> Hashable:
    if value.data is None and value.is_fixed and value.tensor is not None and value.tensor.size <= _MAX_INDICES:
        with suppress(GraphkitError):  # A rule that needs the elements of a damaged tensor will say so.
            array(value)
    if value.data is None:
        return None
    return tuple(value.data.flat) if value.data.dtype == object else value.data.tobytes()
