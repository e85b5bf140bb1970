"""Recurrent layers and cells: at each step, every sample meets each element of the weight matrices once."""

from math import prod

from graphkit.ir import Node, Value
from graphkit.ops import Cost
from graphkit.ops.aten import Aten, tensor, tensors
from graphkit.ops.standard.recurrent import CELLS, recurrent_cost
from graphkit.symbolic import total

from . import aten

_KINDS = {"lstm": "LSTM", "gru": "GRU", "rnn_tanh": "RNN", "rnn_relu": "RNN"}


def _cost(node: Node, name: str, weights: list[Value], *, layers: int, has_bias: bool) -> Cost:
    """`layers` counts each direction. A packed input has one row for each step that is really taken."""
    kind, leading = _KINDS[name], node.inputs[0].shape[:-1]
    steps, batch = (
        (leading[::-1] if node.attrs.get("batch_first") else leading) if len(leading) == 2 else (prod(leading), 1)
    )
    return recurrent_cost(
        kind,
        steps,
        batch,
        total(value.size for value in weights if value.rank == 2),
        weights[0].shape[0] // CELLS[kind].gates,
        directions=layers,
        has_bias=has_bias,
        activations=["Relu"] if name == "rnn_relu" else (),
    )


@aten(*_KINDS)
class Recurrent(Aten):
    def cost(self, node: Node) -> Cost:
        """At each step, every sample meets each element of each layer's matrices once."""
        layers = node.attrs["num_layers"] * (1 + node.attrs["bidirectional"])
        return _cost(node, node.op, tensors(node, "params"), layers=layers, has_bias=bool(node.attrs["has_biases"]))


@aten(*(f"{name}_cell" for name in _KINDS))
class Cell(Aten):
    def cost(self, node: Node) -> Cost:
        """Every sample meets each element of the two matrices once."""
        weights = [tensor(node, "w_ih"), tensor(node, "w_hh")]
        return _cost(node, node.op.removesuffix("_cell"), weights, layers=1, has_bias=bool(tensor(node, "b_ih")))


@aten("mkldnn_rnn_layer")
class OneLayer(Aten):
    def cost(self, node: Node) -> Cost:
        """One direction of one layer of an LSTM."""
        return _cost(node, "lstm", node.inputs[1:3], layers=1, has_bias=bool(node.attrs["has_biases"]))
