"""Which stored tensors are parameters, and which node each one counts at."""

from __future__ import annotations

from collections.abc import Iterable

from graphkit.analysis.work import Findings
from graphkit.errors import Unknown
from graphkit.ir import Graph, Node, Value
from graphkit.ops import Operator
from graphkit.ops.operator import RULE_FAILURES

_DEFAULT = Operator()
_MAX_FOLLOWED = 64  # nodes between a stored tensor and the setting that it turns out to be


def stored_bytes(graph: Graph) -> int:
    stored = (value.tensor for each in graph.graphs() for value in each.values())
    return sum(tensor.nbytes for tensor in stored if tensor is not None)


def count_parameters(graph: Graph, findings: Findings) -> dict[Node, int]:
    """Each parameter, once, at the first node that computes with it. Branches that never run come last."""
    table = graph.model.modules
    declared = None if table is None else table.parameters
    origins: dict[Value, Value] = {}
    counted: set[Value] = set()
    counts: dict[Node, int] = {}
    idle: list[Graph] = []

    def origin(value: Value) -> Value | None:
        return value if value.tensor is not None else origins.get(value)

    def pass_on(sources: Iterable[Value], targets: Iterable[Value]) -> None:
        for source, target in zip(sources, targets, strict=False):
            if (stored := origin(source)) is not None:
                origins[target] = stored

    def visit(body: Graph, call: Node | None) -> None:
        for node in body.nodes:
            operator = findings.operators.get(node) or _DEFAULT
            if node in findings.expansions:
                inner = findings.expansions[node]
                pass_on(filter(None, node.inputs), inner.inputs)
                visit(inner, call or node)
                pass_on(inner.outputs, filter(None, node.outputs))
                continue
            if operator.forwards_weight:
                pass_on(node.inputs[:1], node.outputs)
                continue
            for index, value in enumerate(node.inputs):
                stored = origin(value)
                if stored is None or stored in counted:
                    continue
                if declared is not None:
                    count = int(stored.size) if stored in declared else 0
                else:
                    count = _parameters_in(stored, node, index, operator, findings)
                if count:
                    counted.add(stored)
                    counts[call or node] = counts.get(call or node, 0) + count
            for inner in node.bodies.values():
                if findings.runs.get(inner) == 0 and call is None:
                    idle.append(inner)
                else:
                    visit(inner, call)

    visit(graph, None)
    while idle:
        visit(idle.pop(0), None)
    return counts


def _parameters_in(stored: Value, node: Node, index: int, operator: Operator, findings: Findings) -> int:
    if _takes_as_setting(node, index, findings):
        return 0
    try:
        count = int(operator.parameters(node, index, stored))
    except (Unknown, *RULE_FAILURES):
        count = int(_DEFAULT.parameters(node, index, stored))
    return 0 if count and _only_makes_settings(node, findings) else count


def _takes_as_setting(node: Node, index: int, findings: Findings) -> bool:
    if node.op == "Mul" and len(node.inputs) == 2:  # dynamic quantization spells its rescaling out
        cast = node.inputs[1 - index].producer
        product = cast.input(0).producer if cast is not None and cast.op == "Cast" else None
        if product is not None and product.op in ("MatMulInteger", "ConvInteger"):
            return True
    return index in (findings.operators.get(node) or _DEFAULT).settings


def _only_makes_settings(start: Node, findings: Findings) -> bool:
    """Whether all that `start` computes ends as scales, sizes or tables, without meeting an activation."""
    pending = [start]
    for _ in range(_MAX_FOLLOWED):
        node = pending.pop()
        is_tiny = node.op == "Mul" and all(value.is_fixed or value.dims in ((), (1,)) for value in node.inputs)
        for value in node.outputs:
            if value.exports or not (value.is_fixed or value.data is not None or is_tiny):
                return False
            for user in value.users:
                places = (index for index, each in enumerate(user.inputs) if each is value)
                if not all(_takes_as_setting(user, index, findings) for index in places):
                    pending.append(user)
        if not pending:
            return True
    return False
