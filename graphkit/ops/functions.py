"""Lists the operators within function bodies, and finds the opset that they need."""

from collections.abc import Iterable, Iterator

from onnx import FunctionProto, NodeProto, defs

from graphkit.ir import Node
from graphkit.ir.model import FunctionKey, Model, opsets_of
from graphkit.ops.schema import schema_of


def operators_within(model: Model, nodes: Iterable[Node]) -> dict[FunctionKey, None]:
    """The operators of these nodes, and all those within the local functions that they call."""
    pending = [(node.domain, node.op, node.proto.overload) for node in nodes]
    reached: dict[FunctionKey, None] = {}
    while pending:
        key = pending.pop()
        if key not in reached and key in model.functions:
            pending += [(node.domain, node.op_type, node.overload) for node in nodes_within(model.functions[key].node)]
        reached[key] = None
    return reached


def nodes_within(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """These nodes, and those in their bodies."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for body in attribute.graphs or [attribute.g]:
                yield from nodes_within(body.node)


def opset_needed(function: FunctionProto) -> int:
    """The oldest opset in which each of the function's operators has the version that it was written for."""
    written_in = opsets_of(function).get("", 1)
    ops = {node.op_type for node in nodes_within(function.node) if not node.domain}
    return max((_since(op, written_in) for op in ops), default=1)


def _since(op: str, opset: int) -> int:
    """An operator may be newer than its function: onnxscript writes CastLike at any opset."""
    schemas = (schema_of("", op, version) for version in range(opset, defs.onnx_opset_version() + 1))
    return next((schema.since_version for schema in schemas if schema is not None), 1)
