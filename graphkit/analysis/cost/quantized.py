"""How a QDQ model reads in a report. Its weights are counted at DequantizeLinear, where nobody looks for them."""

from dataclasses import replace

from graphkit.analysis.cost.result import Costs


def has_qdq_activations(costs: Costs) -> bool:
    """Whether some activation is quantized and at once dequantized, so that a runtime may never hold it as floats."""
    quantized = {name for node in costs.nodes if node.op == "QuantizeLinear" for name in node.outputs}
    restored = (node.inputs[0] for node in costs.nodes if node.op == "DequantizeLinear") if quantized else ()
    return any(name in quantized and costs.tensors[name].kind != "weight" for name in restored)


def with_weights_at_users(costs: Costs) -> Costs:
    """The costs with each dequantized weight's parameters at the first node that computes with it, if there are any."""
    waiting: dict[str, tuple[int, int]] = {}  # by tensor: the position where its parameters count, and how many
    nodes = list(costs.nodes)
    has_moved = False
    for position, node in enumerate(costs.nodes):
        arriving = [waiting.pop(name) for name in node.inputs if name in waiting] if waiting else []
        for source, count in arriving:
            nodes[source] = replace(nodes[source], params=nodes[source].params - count)
            nodes[position] = replace(nodes[position], params=nodes[position].params + count)
            has_moved = True
        is_source = arriving or node.op in ("QuantizeLinear", "DequantizeLinear")
        if is_source and nodes[position].params and costs.tensors[node.outputs[0]].kind == "weight":
            waiting[node.outputs[0]] = position, nodes[position].params
    return replace(costs, nodes=nodes) if has_moved else costs
