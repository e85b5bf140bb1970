"""How a QDQ model reads in a report. Its weights are counted at DequantizeLinear, where nobody looks for them."""

from dataclasses import replace

from graphkit.analysis.cost.result import Costs, NodeCost


def has_qdq_activations(costs: Costs) -> bool:
    """Whether some activation is quantized and at once dequantized, so that a runtime may never hold it as floats."""
    quantized = {name for node in costs.nodes if node.op == "QuantizeLinear" for name in node.outputs}
    dequantizers = (node for node in costs.nodes if node.op == "DequantizeLinear") if quantized else ()
    restored = (node.inputs[0] for node in dequantizers if node.inputs)  # A saved report names no inputs.
    return any(name in quantized and costs.tensors[name].kind != "weight" for name in restored)


def with_weights_at_users(costs: Costs) -> Costs:
    """The costs with each dequantized weight's parameters at the first node that computes with it, if there are any."""
    waiting: dict[str, int] = {}  # by tensor: the position of the node at which its parameters count
    nodes = list(costs.nodes)
    has_moved = False
    for position, node in enumerate(costs.nodes):
        arriving = [waiting.pop(name) for name in node.inputs if name in waiting] if waiting else []
        for source in arriving:
            nodes[source], nodes[position] = _handed_over(nodes[source], nodes[position])
            has_moved = True
        is_source = arriving or node.op in ("QuantizeLinear", "DequantizeLinear")
        if is_source and nodes[position].params and costs.tensors[node.outputs[0]].kind == "weight":
            waiting[node.outputs[0]] = position
    return replace(costs, nodes=nodes) if has_moved else costs


def _handed_over(source: NodeCost, user: NodeCost) -> tuple[NodeCost, NodeCost]:
    """Both nodes, with all the parameters at the user, and the count of the nonzero ones too."""
    source, user = replace(source, params=0), replace(user, params=user.params + source.params)
    if not source.optional or not user.optional or "nonzero_params" not in source.optional:
        return source, user
    given, own = source.optional["nonzero_params"], user.optional["nonzero_params"]
    return (
        replace(source, optional={**source.optional, "nonzero_params": 0}),
        replace(
            user,
            optional={
                **user.optional,
                "nonzero_params": None if given is None or own is None else int(given) + int(own),
            },
        ),
    )
