"""Recurrent layers and cells: at each step, every sample meets each element of the weight matrices once."""

from math import prod

from graphkit.ir import Node, Value
from graphkit.ops import Cost, Factors
from graphkit.ops.aten import Aten, needed, tensor, tensors
from graphkit.ops.operator import amount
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


@aten("mkldnn_rnn_layer_backward")
class OneLayerGradient(Aten):
    needs_mask = True

    def cost(self, node: Node) -> Cost:
        """Each product of a step is repeated for each of its operands that needs a gradient."""
        x, w, r = node.inputs[:3]
        of_input, of_w, of_r, _, _, of_first_state = needed(node, 6)
        steps, batch = x.shape[:2]
        macs: list[Factors] = [
            {"steps": steps, "batch": batch, "|W|": w.size, "gradients": of_input + of_w},
            {"steps": steps, "batch": batch, "|R|": r.size, "gradients": of_r},
            {"states that need a gradient": steps - 1 + of_first_state, "batch": batch, "|R|": r.size},
        ]
        gates = recurrent_cost("LSTM", steps, batch, 0, r.shape[1])
        return Cost(macs, {"forward FLOPs of the gates": amount(gates.other), "operands": 2}, gates.activations)
