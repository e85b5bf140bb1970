"""Which inputs and outputs of a node may have 16 bits, by its operator's schema at the model's opset."""

from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple

from graphkit.ir import Node, Value, dtypes
from graphkit.ops import traits
from graphkit.ops.schema import schema_of
from graphkit.passes.convert_precision.formats import Format
from graphkit.runtime.session import require_runtime

BFLOAT16_OPSET = 22  # It gave bfloat16 to the last of the common operators, such as Conv.


class Signature(NamedTuple):
    """The positions of the float32 inputs and outputs that change type together."""

    inputs: tuple[int, ...] = ()
    outputs: tuple[int, ...] = ()
    obstacle: str = ""  # why none can


class _Schema(NamedTuple):
    inputs: tuple[str, ...]  # the type variable of each
    outputs: tuple[str, ...]
    halves: frozenset[str]  # the variables that may be the 16-bit type


def signature(node: Node, half: Format, opset: int | None = None) -> Signature:
    schema = _schema(node.domain, node.op, opset or node.opset, half.name)
    if schema is None or node.bodies:
        return Signature(obstacle="an operator whose types are not known")
    if node.domain == "ai.onnx.ml":
        return Signature(obstacle="a classical model, whose parameters are attributes")
    if any(value and not value.dtype for value in (*node.inputs, *node.outputs)):
        return Signature(obstacle="a tensor whose type is not known")
    inputs, outputs = _variables(node.inputs, schema.inputs), _variables(node.outputs, schema.outputs)
    operator = traits(node)
    # A setting with a type of its own, such as Resize's region, is left exact. A scale must match what it scales.
    is_quantizer = node.op in ("QuantizeLinear", "DequantizeLinear")
    bound = {variable for index, variable in inputs.items() if is_quantizer or index not in operator.settings}
    if operator.dequantizes and is_quantizer:
        bound.update(outputs.values())
    free = bound & schema.halves
    if not free or any(each.get(0, next(iter(free))) not in free for each in (inputs, outputs)):
        return Signature(obstacle=f"an operator without {half.name} at this opset")
    reads, writes = (tuple(i for i, variable in each.items() if variable in free) for each in (inputs, outputs))
    return Signature(reads, writes)


def opset_needed(nodes: Iterable[Node], half: Format, newest: int | None) -> tuple[int, list[str]]:
    """The oldest opset in which these nodes take the type, as far as any does, and the operators that need it."""
    needs: dict[str, int] = {}
    for node in nodes:
        if not node.domain and node.op not in needs and signature(node, half).obstacle:
            later = range(node.opset + 1, min(newest or BFLOAT16_OPSET, BFLOAT16_OPSET) + 1)
            needs[node.op] = next((opset for opset in later if not signature(node, half, opset).obstacle), 0)
    needed = max(needs.values(), default=0)
    return needed, sorted(op for op, opset in needs.items() if opset == needed)


def _variables(values: list[Value], formals: tuple[str, ...]) -> dict[int, str]:
    """A variadic parameter is the last, and stands for all further positions."""
    floats = (index for index, value in enumerate(values) if value and value.dtype == dtypes.FLOAT)
    return {index: formals[min(index, len(formals) - 1)] if formals else "" for index in floats}


@cache
def _schema(domain: str, op: str, opset: int, half: str) -> _Schema | None:
    if standard := schema_of(domain, op, opset):
        found: Any = standard
        inputs, outputs = (tuple(each.type_str for each in formals) for formals in (found.inputs, found.outputs))
    elif found := _runtime_schemas().get((domain, op)):
        inputs, outputs = (tuple(each.typeStr for each in formals) for formals in (found.inputs, found.outputs))
    else:
        return None
    allowed = {each.type_param_str: each.allowed_type_strs for each in found.type_constraints}
    halves = {variable for variable, types in allowed.items() if any(f"tensor({half})" in each for each in types)}
    if any("seq(" in each or "optional(" in each for types in allowed.values() for each in types):
        # A container and its items have a variable each, and yet the same element type.
        holders = [types for types in allowed.values() if any("tensor(float)" in each for each in types)]
        is_allowed = all(each.replace("(float)", f"({half})") in types for types in holders for each in types)
        halves = halves if is_allowed or op == "Identity" else set()
        merged = dict.fromkeys(halves, "T")
        inputs, outputs = (tuple(merged.get(each, each) for each in formals) for formals in (inputs, outputs))
        halves = set(merged.values())
    return _Schema(inputs, outputs, frozenset(halves))


@cache
def _runtime_schemas() -> dict[tuple[str, str], Any]:
    """ONNX Runtime alone has the schemas of its own operators."""
    if find_spec("onnxruntime") is None:
        return {}
    schemas = require_runtime("reading schemas").capi.onnxruntime_pybind11_state.get_all_operator_schema()
    return {(each.domain, each.name): each for each in sorted(schemas, key=lambda each: each.since_version)}
