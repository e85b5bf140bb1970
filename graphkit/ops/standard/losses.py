"""Classification losses."""

from graphkit.ir import Node, Shape
from graphkit.ops import Cost, Factors, Operator, equate_shapes, op, replaced


@op("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
class Loss(Operator):
    has_macs = False

    def reduces(self, node: Node) -> bool:
        return node.attrs.get("reduction", "mean") != "none"

    def shape(self, node: Node) -> list[Shape]:
        scores, targets = (value.shape for value in node.inputs[:2])
        each = equate_shapes(replaced(scores, 1), targets)
        return [() if self.reduces(node) else each, scores]

    def cost(self, node: Node) -> Cost:
        """Each target's score is negated, weighted and summed, after the softmax if there is one."""
        scores, targets, weights = node.inputs_padded(3)
        picking: Factors = {"|targets|": targets.size, "FLOPs per target": 1 + bool(weights) + self.reduces(node)}
        softmax: Factors = {"|scores|": scores.size, "FLOPs per element": 5}
        return Cost(other=[softmax, picking] if node.op == "SoftmaxCrossEntropyLoss" else picking)
