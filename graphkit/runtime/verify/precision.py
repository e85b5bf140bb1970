"""How precise each tensor of a graph can be, which is settled by the coarsest type that feeds it."""

from collections.abc import Iterable
from typing import NamedTuple

from graphkit.ir import Graph, Node, Value, dtypes
from graphkit.ops import traits


class Precision(NamedTuple):
    """The coarser of two precisions is the greater."""

    tolerance: float
    name: str


# These allow about a thousand roundings in float32, and ten in the half types.
FLOAT32 = Precision(1e-4, "float32")
_OF_TYPE = {
    dtypes.DOUBLE: Precision(1e-6, "float64"),
    dtypes.FLOAT: FLOAT32,
    dtypes.FLOAT16: Precision(1e-2, "float16"),
    dtypes.BFLOAT16: Precision(8e-2, "bfloat16"),
}
_8_BITS, _4_BITS = Precision(1e-1, "8 bits"), Precision(3e-1, "4 bits")
_EXACT = Precision(0.0, "")


def coarsest(types: Iterable[int]) -> Precision:
    return max((_OF_TYPE.get(dtype, _EXACT) for dtype in types), default=_EXACT)


def precisions(graph: Graph, *, with_storage: bool = False) -> dict[str, Precision]:
    """By name, for the tensors of an inferred main graph.

    Two versions of one model have the same weights and inputs, so only the types that they compute in matter. Two
    different models may differ in how those are stored too, which `with_storage` counts, quantization included.
    """
    found: dict[Value, Precision] = {}
    for value in (*graph.inputs, *graph.initializers) if with_storage else ():
        found[value] = coarsest([value.dtype])
    for node in graph:
        inner = [each for body in node.bodies.values() for each in body.walk()]
        own = [_own(each, with_storage) for each in (node, *inner)]
        fed = [found.get(value, _EXACT) for value in node.reads()] if traits(node).reads_elements else []
        found.update(dict.fromkeys(node.outputs, max(own + fed)))
    return {value.name: found[value] if found.get(value, _EXACT).tolerance else FLOAT32 for value in graph.values()}


def _own(node: Node, with_storage: bool) -> Precision:
    if not with_storage:
        return coarsest(value.dtype for value in node.outputs if not value.from_weights)
    operator = traits(node)
    codes = (v for i, v in enumerate(node.inputs) if i in operator.quantized or (operator.dequantizes and i == 0))
    bits = min((dtypes.BITS.get(value.dtype, 32) for value in codes), default=32)
    if bits <= 8:
        return _4_BITS if min(bits, node.attrs.get("bits", bits)) <= 4 else _8_BITS
    return coarsest(value.dtype for value in (*node.inputs, *node.outputs))
