"""An LSTM whose every step attends to a memory, as TensorFlow's AttentionWrapper with Bahdanau attention does."""

from collections.abc import Sequence

from graphkit.ir import Node
from graphkit.ops import Cost, Factors, check_rank
from graphkit.ops.operator import amount
from graphkit.ops.standard.recurrent import Recurrent
from graphkit.symbolic import Dim

from . import microsoft

_QUERY_WEIGHT, _MEMORY_WEIGHT, _SCORE_WEIGHT, _MEMORY, _MEMORY_LENGTHS, _OUTPUT_WEIGHT = range(8, 14)


@microsoft("AttnLSTM")
class AttnLSTM(Recurrent):
    settings = (4, _MEMORY_LENGTHS)  # type: ignore[assignment]

    @property
    def multiplies(self) -> Sequence[int]:
        return ()  # Its attention has MACs of its own.

    def kind(self, node: Node) -> str:
        return "LSTM"

    def sizes(self, node: Node) -> tuple[Dim, Dim, int, Dim]:
        """W is wider than X, since the last step's attention is fed back as input."""
        steps, batch, _ = check_rank(node.inputs[0], 3)
        return steps, batch, 2 if node.attrs.get("direction") == "bidirectional" else 1, node.inputs[2].shape[2]

    def cost(self, node: Node) -> Cost:
        """The memory is projected once. Each LSTM step then scores it, sums it up and projects the result."""
        lstm, (steps, batch, directions, _) = super().cost(node), self.sizes(node)
        (_, places, depth), width = check_rank(node.inputs[_MEMORY], 3), node.inputs[_SCORE_WEIGHT].shape[-1]
        projections = node.inputs[_QUERY_WEIGHT].size + (
            node.inputs[_OUTPUT_WEIGHT].size if node.input(_OUTPUT_WEIGHT) else 0
        )
        scores = steps * batch * directions * places
        macs: list[Factors] = [
            {"LSTM's MACs": amount(lstm.macs)},
            {"batch": batch, "memory length": places, "|MW|": node.inputs[_MEMORY_WEIGHT].size},
            {"steps": steps, "batch": batch, "|QW| + |AW|": projections},
            {"scores": scores, "attention size + memory depth": width + depth},
        ]
        other: list[Factors] = [{"LSTM's FLOPs": amount(lstm.other)}, {"scores": scores, "sums and softmax": width + 5}]
        activations = dict(lstm.activations or {})
        return Cost(macs, other, activations | {"Tanh": activations.get("Tanh", 0) + scores * width})
