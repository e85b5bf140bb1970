"""Makes ONNX Runtime's CPU kernels compute in true float16 and bfloat16.

Left alone, the runtime computes a chain of float16 nodes in float32 and rounds only at its end, which hides
overflow, and it has almost no bfloat16 kernels. So each node gets explicit Casts, which the runtime keeps:

    y = Op(x)    becomes    y = Cast<to=float16>(Op(Cast<to=float32>(x)))

That is what an accelerator does: it accumulates in float32 within a node, and stores 16 bits between nodes.
"""

from collections.abc import Callable

import numpy as np

from graphkit.analysis.shapes.inference import infer
from graphkit.ir import Graph, Node, Tensor, Value, dtypes
from graphkit.ir.from_proto import instantiate
from graphkit.ir.inline import splice
from graphkit.ir.model import opsets_of
from graphkit.ops import traits

HALF_TYPES = (dtypes.FLOAT16, dtypes.BFLOAT16)
_TYPE_ATTRIBUTES = ("dtype", "output_dtype", "output_datatype")
_STATE_THEIR_TYPE = ("Cast", "CastLike", "BitCast", "Constant")


def inline_functions(graph: Graph) -> None:
    """Replace every call of a local function with its body, since one function may be called with several types."""
    while calls := [(node, function) for node in graph.walk() if (function := graph.model.function_of(node))]:
        for call, function in calls:
            graph.opsets.update(opsets_of(function) | graph.opsets)
            for node in splice(call, instantiate(function, call), _inlined_name(call)):
                node.module = node.module or call.module
    graph.model.functions = {}


def _inlined_name(call: Node) -> Callable[[Node], str]:
    return lambda node: f"{call.label}/{node.name or node.op}"


def round_after_each_node(graph: Graph) -> None:
    """Edit `graph`, whose functions must be inlined. Every tensor keeps its name and its type."""
    infer(graph, trusts_declarations=True)
    for node in [node for node in graph.walk() if _computes_in_16_bits(node)]:
        _widen(node)


def _computes_in_16_bits(node: Node) -> bool:
    values = [value for value in (*node.inputs, *node.outputs) if value]
    if node.bodies or not any(value.dtype in HALF_TYPES for value in values):
        return False
    if any(not value.dtype or value.items is not None or value.is_optional for value in values):
        return False
    operator = traits(node)
    only_moves = operator.is_view or operator.is_lookup or not operator.reads_elements  # These run on any type.
    return bool(node.domain) or not (only_moves or node.op in _STATE_THEIR_TYPE)


def _widen(node: Node) -> None:
    graph, following = node.graph, node.next
    wide = {
        value: graph.add("Cast", [value], {"to": dtypes.FLOAT}, before=node).output
        for value in dict.fromkeys(node.inputs)
        if value.dtype in HALF_TYPES
    }
    graph.set_inputs(node, [wide.get(value, value) for value in node.inputs])
    unrounded = {
        value: Value(graph.fresh_name(f"{value.name}_unrounded"))
        for value in node.outputs
        if value and value.dtype in HALF_TYPES
    }
    graph.set_node_outputs(node, [unrounded.get(value, value) for value in node.outputs])
    for value, source in unrounded.items():
        graph.add("Cast", [source], {"to": value.dtype}, outputs=[value], before=following)
    for name, attribute in list(node.attrs.items()):
        if name in _TYPE_ATTRIBUTES and attribute in HALF_TYPES:
            node.set_attribute(name, dtypes.FLOAT)
        elif isinstance(attribute, Tensor) and attribute.dtype in HALF_TYPES:
            node.set_attribute(name, attribute.array().astype(np.float32))
