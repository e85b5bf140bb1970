"""torch has no operator for Softsign and Tanhshrink, and spells them out. Here each becomes one activation."""

from onnx import NodeProto

from graphkit.ir import Graph, Node, Value
from graphkit.ir.node import encode_attribute
from graphkit.ops.aten import DOMAIN, TENSOR_NAMES


def join_activations(graph: Graph) -> None:
    for node in [each for each in graph.walk() if each.op in ("div", "sub")]:
        if node.domain != DOMAIN or len(node.inputs) != 2 or not _has_options(node):
            continue
        x, other = node.inputs
        if node.op == "sub":
            name, parts = "tanhshrink", [_part(node, other, "tanh")]
        else:
            added = _part(node, other, "add", other=1)
            name, parts = "softsign", [added, added and _part(node, added.inputs[0], "abs")]
        found = [part for part in parts if part]
        if len(found) == len(parts) and found[-1].inputs[0] is x:
            _replace(node, found, name)


def _has_options(node: Node, **options: object) -> bool:
    return {name: item for name, item in node.attrs.items() if name != TENSOR_NAMES} == options


def _part(last: Node, value: Value, op: str, /, **options: object) -> Node | None:
    """The producer of `value`, if it is a call of `op` in the same module that serves nothing else."""
    node = value.producer
    if node is None or node.op != op or len(node.inputs) != 1 or len(value.users) != 1 or value.exports:
        return None
    return node if (node.graph, node.callers) == (last.graph, last.callers) and _has_options(node, **options) else None


def _replace(last: Node, parts: list[Node], op: str) -> None:
    graph = last.graph
    node = Node(NodeProto(op_type=op, domain=DOMAIN, attribute=[encode_attribute(TENSOR_NAMES, ["self"])]), graph)
    node.name = graph.fresh_name(f"{last.module}/{op}" if last.module else op)
    node.module, node.callers = last.module, last.callers
    node.inputs, node.outputs = last.inputs[:1], list(last.outputs)
    node.output.name = f"{node.name}:0"
    graph.insert(node, before=last)
    for old in (last, *parts):
        graph.remove(old)
