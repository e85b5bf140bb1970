"""Recurrent layers: at each step, every sample is multiplied by each element of W and R once."""

from collections.abc import Sequence
from typing import NamedTuple

from graphkit.errors import ShapeError
from graphkit.ir import Node, Shape
from graphkit.ops import Cost, Factors, Operator, check_rank, equate, op
from graphkit.ops.shapes import check_shape, check_size
from graphkit.symbolic import Dim


class Cell(NamedTuple):
    """The arithmetic of one hidden unit in one time step."""

    gates: int
    update: int  # the products and sums that combine the gates' values into the new state
    activations: tuple[str, ...]
    uses: tuple[int, ...]  # how often each activation is applied


CELLS = {
    "RNN": Cell(1, 0, ("Tanh",), (1,)),
    "GRU": Cell(3, 5, ("Sigmoid", "Tanh"), (2, 1)),
    "LSTM": Cell(4, 4, ("Sigmoid", "Tanh", "Tanh"), (3, 1, 1)),
}


def recurrent_cost(
    kind: str,
    steps: Dim,
    batch: Dim,
    weights: Dim,
    hidden: Dim,
    *,
    directions: int = 1,
    has_bias: bool = False,
    activations: Sequence[str] = (),
    extra_flops: int = 0,
) -> Cost:
    """One layer of a `kind` in CELLS. `weights` is `|W| + |R|` over all directions.

    Each gate adds its two products, and its two biases. `extra_flops` is per hidden unit and step.
    """
    cell, units = CELLS[kind], steps * batch * hidden
    per_unit = cell.gates * (3 if has_bias else 1) + cell.update + extra_flops
    applied: dict[str, Dim] = {}
    names = list(activations or cell.activations) * directions
    for name, uses in zip(names, cell.uses * directions, strict=False):
        applied[name] = applied.get(name, 0) + uses * units
    other: Factors = {"steps": steps, "batch": batch, "hidden units": directions * hidden, "FLOPs per unit": per_unit}
    return Cost({"steps": steps, "batch": batch, "|W| + |R|": weights}, other, applied)


@op(*CELLS)
class Recurrent(Operator):
    settings = (4,)

    @property
    def multiplies(self) -> Sequence[int]:
        return (1, 2)

    def kind(self, node: Node) -> str:
        return node.op

    def sizes(self, node: Node) -> tuple[Dim, Dim, int, Dim]:
        """Steps, batch, directions and hidden size."""
        x, w, r = (check_rank(value, 3) for value in node.inputs[:3])
        directions = 2 if node.attrs.get("direction") == "bidirectional" else 1
        hidden = equate(node.attrs.get("hidden_size", r[2]), r[2], "the hidden sizes")
        equate(x[2], w[2], "the input sizes of X and W")
        equate(w[0], directions, "the directions")
        equate(w[1], CELLS[self.kind(node)].gates * hidden, "the gates' sizes")
        if node.attrs.get("layout", 0) not in (0, 1):
            raise ShapeError("its layout must be 0 or 1")
        steps, batch = (x[1], x[0]) if node.attrs.get("layout") else x[:2]
        return steps, batch, directions, hidden

    def shape(self, node: Node) -> list[Shape]:
        steps, batch, directions, hidden = self.sizes(node)
        is_batch_first = node.attrs.get("layout")
        state = (batch, directions, hidden) if is_batch_first else (directions, batch, hidden)
        check_size(node.input(3), 2 * directions * CELLS[self.kind(node)].gates * hidden, "gate biases")
        for initial in node.inputs[5:7]:
            check_shape(initial, state)
        return [(batch, steps, directions, hidden) if is_batch_first else (steps, *state), state, state]

    def cost(self, node: Node) -> Cost:
        """At each step, every sample is multiplied by each element of W and R once. Padded steps count too."""
        steps, batch, directions, hidden = self.sizes(node)
        kind = self.kind(node)
        clipping, peepholes = CELLS[kind].gates * ("clip" in node.attrs), 6 * bool(node.input(7))
        return recurrent_cost(
            kind,
            steps,
            batch,
            node.inputs[1].size + node.inputs[2].size,
            hidden,
            directions=directions,
            has_bias=bool(node.input(3)),
            activations=node.attrs.get("activations", ()),
            extra_flops=clipping + peepholes,
        )
