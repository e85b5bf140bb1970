"""How a call of a PyTorch operator is laid out in a Node, and the commonest kinds of operator.

A node's inputs are the call's tensors, and its attribute `tensors` names the argument that each one came in.
The other arguments are attributes under their names in torch's schema; one left at its default may be absent.
"""

from typing import Any

from graphkit.errors import Unknown
from graphkit.ir import Node, Value
from graphkit.ir.value import ABSENT
from graphkit.ops.operator import Context, Cost, Operator
from graphkit.ops.registry import lookup
from graphkit.symbolic import Dim, total

DOMAIN = "aten"
TENSOR_NAMES = "tensors"
NEEDED = "needed"  # the attribute that says which inputs of the forward operator need a gradient
VIEWED = "<viewed>"  # in the place of an argument's name: the tensor that the call changes by writing to a view of it


def tensors(node: Node, name: str) -> list[Value]:
    """The tensors in the argument `name`."""
    return [value for value, own in zip(node.inputs, node.attrs[TENSOR_NAMES], strict=True) if own == name]


def tensor(node: Node, name: str) -> Value:
    """The argument `name`. It is false if the call left it out."""
    return next(iter(tensors(node, name)), ABSENT)


def operands(node: Node) -> list[Value]:
    """The tensors that the call was given."""
    return [value for value, name in zip(node.inputs, node.attrs[TENSOR_NAMES], strict=True) if name != VIEWED]


def results(node: Node) -> list[Value]:
    """The tensors that the call returned."""
    return node.outputs[: len(node.outputs) - node.attrs[TENSOR_NAMES].count(VIEWED)]


def numbers(node: Node, name: str, count: int = 1) -> list[Any]:
    """Read an argument as a list of numbers. A single number is repeated `count` times."""
    given = node.attrs.get(name, [])
    items = given if isinstance(given, list) else [given]
    if any(isinstance(item, str) for item in items):
        raise Unknown(f"the {name} of {node} is not known until the model runs")
    return items * count if len(items) == 1 else items


def needed(node: Node, count: int) -> list[int]:
    """For the first `count` inputs of a backward operator's forward one, 1 if its gradient is needed, and else 0."""
    return [int(each) for each in node.attrs.get(NEEDED, [1] * count)[:count]]


def plain_name(name: str) -> str:
    """Return the name of an in-place operator's plain form: `relu` for `relu_`, and `__and__` for `__iand__`."""
    if name.startswith("__"):
        return "__" + name[3:] if name.startswith("__i") else name
    return name.removesuffix("_")


def rule_for(name: str) -> Operator | None:
    """Look up the rule in the aten pack. An operator that works in place shares that of its plain form."""
    return lookup(plain_name(name), DOMAIN)


class Aten(Operator):
    """An operator of torch's. It needs no shape rule, since its outputs have the shapes that were recorded."""

    is_carried = False

    is_view = False
    """Its outputs may share the memory of its first input."""

    needs_observation = True
    """False if it can give a bound without the elements of the inputs that it `observes`."""

    needs_mask = False
    """It is a backward operator without an `output_mask`, so the recording gives it the attribute NEEDED."""

    def infer(self, node: Node, context: Context) -> None:
        for value in node.outputs:
            context.declared(value)

    def traffic(self, node: Node) -> Dim:
        return total(value.nbytes for value in (*operands(node), *results(node)))


class Move(Aten):
    def cost(self, node: Node) -> Cost:
        """Moving, selecting and casting data takes no arithmetic."""
        return Cost()


class Inspection(Move):
    """It looks at a tensor, or sets one up, without touching its elements."""

    def traffic(self, node: Node) -> Dim:
        return 0


class View(Inspection):
    is_view = forwards_weight = True


class Pointwise(Aten):
    may_overwrite_input = True

    def cost(self, node: Node) -> Cost:
        """One FLOP per output element."""
        return Cost(other={"|Y|": node.output.size})


class Reduction(Aten):
    def cost(self, node: Node) -> Cost:
        """One FLOP per input element."""
        return Cost(other={"|X|": node.inputs[0].size})
