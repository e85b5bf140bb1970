"""Recurrent layers and cells: at each step, every sample meets each element of the weight matrices once."""

from math import prod

from graphkit.ir import Node, Value
from graphkit.ops import Cost, Factors
from graphkit.ops.aten import Aten, needed, tensor, tensors
from graphkit.ops.operator import amount
from graphkit.ops.standard.recurrent import CELLS, recurrent_cost
from graphkit.symbolic import Dim, total

from . import aten

_KINDS = {"lstm": "LSTM", "gru": "GRU", "rnn_tanh": "RNN", "rnn_relu": "RNN"}
_GPU_MODES = ("rnn_relu", "rnn_tanh", "lstm", "gru")  # as cuDNN and MIOpen number them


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
        macs = _gradient_macs(steps * batch, batch, {"|W|": (w, of_input + of_w), "|R|": (r, of_r)}, of_first_state)
        return _with_gate_gradients(macs, recurrent_cost("LSTM", steps, batch, 0, r.shape[1]))


def _gradient_macs(rows: Dim, batch: Dim, matrices: dict[str, tuple[Value, int]], of_first_state: int) -> list[Factors]:
    """One direction of one layer. Each matrix comes with its number of gradients, without that of the last state."""
    macs: list[Factors] = [
        {"steps of all samples": rows, name: matrix.size, "gradients": count}
        for name, (matrix, count) in matrices.items()
    ]
    states = rows if of_first_state else rows - batch
    return [*macs, {"states that need a gradient": states, "|R|": matrices["|R|"][0].size}]


def _with_gate_gradients(macs: list[Factors], forward: Cost) -> Cost:
    return Cost(macs, {"forward FLOPs of the gates": amount(forward.other), "operands": 2}, forward.activations)


@aten("_cudnn_rnn miopen_rnn")
class GpuLayers(Aten):
    def cost(self, node: Node) -> Cost:
        """At each step, every sample meets each element of each layer's matrices once."""
        weights, each = tensors(node, "weight"), node.attrs["weight_stride0"]
        return _cost(node, _GPU_MODES[node.attrs["mode"]], weights, layers=len(weights) // each, has_bias=each > 3)


@aten("_cudnn_rnn_backward miopen_rnn_backward")
class GpuLayersGradient(GpuLayers):
    needs_mask = True

    def cost(self, node: Node) -> Cost:
        """Each product of a step is repeated for each of its operands that needs a gradient."""
        weights, each = tensors(node, "weight"), node.attrs["weight_stride0"]
        of_input, *of_weights, of_hidden, of_cell = needed(node, len(weights) + 3)
        rows, batch = prod(node.inputs[0].shape[:-1]), tensor(node, "hx").shape[1]
        per_layer = each * (1 + node.attrs["bidirectional"])
        macs: list[Factors] = []
        for start in range(0, len(weights), each):
            own, of_own = weights[start : start + each], of_weights[start : start + each]
            of_below = max([of_input, *of_weights[: start - start % per_layer]])
            of_below = max(of_below, of_hidden, of_cell) if start >= per_layer else of_below
            matrices = {"|W|": (own[0], of_below + of_own[0]), "|R|": (own[1], of_own[1])}
            if each % 2:  # an LSTM's projection
                matrices["|P|"] = own[-1], 1 + of_own[-1]
            if any((of_below, of_hidden, of_cell, *of_own)):
                macs += _gradient_macs(rows, batch, matrices, of_hidden)
        return _with_gate_gradients(macs, super().cost(node))


@aten("_thnn_fused_lstm_cell _thnn_fused_gru_cell _thnn_fused_lstm_cell_backward_impl _thnn_fused_gru_cell_backward")
class GpuGates(Aten):
    def cost(self, node: Node) -> Cost:
        """The gates of one step. A GPU takes the products with the weights in calls of their own."""
        kind, is_backward = "LSTM" if "lstm" in node.op else "GRU", "backward" in node.op
        batch, hidden = (tensor(node, "cx") or tensor(node, "hx") or tensor(node, "grad_hy")).shape
        gates = recurrent_cost(kind, 1, batch, 0, hidden, has_bias=bool(tensor(node, "input_bias")))
        return _with_gate_gradients([], gates) if is_backward else Cost(0, gates.other, gates.activations)
