"""What ONNX's own schemas say about standard operators."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, defs, helper, numpy_helper

from graphkit.errors import ModelError, ShapeError, Unknown, Unsupported
from graphkit.ir import Node, Shape, Value
from graphkit.ir.to_proto import write_node
from graphkit.ops.shapes import unknown_size
from graphkit.symbolic import Dim

_MAX_SHOWN = 4096  # the most elements of a stored input that is passed to ONNX's inference
REVIEWED_OPSET = 29  # The rules for values and for `simplify` have been checked against the operators up to this one.


class _Signature(NamedTuple):
    inputs: range
    outputs: range
    required_inputs: tuple[int, ...]
    attribute_types: dict[str, int]
    required_attributes: frozenset[str]


@cache
def schema_of(domain: str, op: str, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(op, opset, domain)
    except (defs.SchemaError, TypeError):
        return None


@cache
def is_standard(domain: str, op: str) -> bool:
    return isinstance(op, str) and isinstance(domain, str) and defs.has(op, domain)


@cache
def is_reviewed(domain: str, op: str, opset: int) -> bool:
    """Whether this version of a standard operator is one that rewrites were written for. A later one may allow more."""
    if domain or opset <= REVIEWED_OPSET:
        return True
    schema = schema_of(domain, op, opset)
    return opset <= defs.onnx_opset_version() and schema is not None and schema.since_version <= REVIEWED_OPSET


@cache
def _signature(domain: str, op: str, opset: int) -> _Signature | None:
    schema = schema_of(domain, op, opset)
    if schema is None:
        return None
    single = defs.OpSchema.FormalParameterOption.Single
    attributes = schema.attributes
    return _Signature(
        range(schema.min_input, schema.max_input + 1),
        range(schema.min_output, schema.max_output + 1),
        # Exporters leave Resize's roi and scales unnamed even at opset 11, and runtimes accept that.
        tuple(i for i, formal in enumerate(schema.inputs) if formal.option == single and (op != "Resize" or not i)),
        {name: int(attribute.type) for name, attribute in attributes.items()},  # type: ignore[call-overload]
        frozenset(name for name, attribute in attributes.items() if attribute.required),
    )


def check_signature(node: Node) -> None:
    """Refuse a standard node with the wrong number of inputs or outputs, or with mistyped attributes."""
    signature = _signature(node.domain, node.op, node.opset)
    if signature is None:
        return
    if len(node.inputs) not in signature.inputs:
        raise _broken(node, f"has {len(node.inputs)} inputs, but takes {_in_words(signature.inputs)}")
    if len(node.outputs) not in signature.outputs:
        raise _broken(node, f"has {len(node.outputs)} outputs, but gives {_in_words(signature.outputs)}")
    for index in signature.required_inputs:
        if not node.input(index).name:
            raise _broken(node, f"lacks its input {index}, which is required")
    for attribute in node.proto.attribute:
        wanted = signature.attribute_types.get(attribute.name)
        if wanted is not None and attribute.type != wanted:
            kinds = [AttributeProto.AttributeType.Name(kind) for kind in (attribute.type, wanted)]
            raise _broken(node, f"has the attribute {attribute.name!r} as {kinds[0]}, but takes {kinds[1]}")
    if signature.required_attributes and (missing := signature.required_attributes - node.attrs.keys()):
        raise _broken(node, f"lacks the required attribute {min(missing)!r}")


def _broken(node: Node, problem: str) -> ModelError:
    return ModelError(f"{node} {problem} at opset {node.opset}", hint="Export the model again")


def _in_words(counts: range) -> str:
    if len(counts) == 1:
        return str(counts.start)
    return f"at least {counts.start}" if len(counts) > 1000 else f"{counts.start} to {counts[-1]}"


def node_proto(node: Node) -> NodeProto:
    proto = NodeProto()
    write_node(node, proto)
    proto.domain = node.domain
    return proto


def _type_proto(value: Value, formulas: list[Dim]) -> TypeProto:
    """A size that is a formula is added to `formulas`, and named by its position there."""
    if not value.dtype or value.items is not None:
        return value.proto.type if value.proto is not None else TypeProto()
    if value.dims is None:
        return helper.make_tensor_type_proto(value.dtype, None)
    formulas.extend(dim for dim in value.dims if not isinstance(dim, int) and dim not in formulas)
    dims = [dim if isinstance(dim, int) else f"#{formulas.index(dim)}" for dim in value.dims]
    return helper.make_tensor_type_proto(value.dtype, dims)


def infer_with_onnx(node: Node) -> list[tuple[int, Shape | None]]:
    """Each output's type and shape. It passes formulas through, but does no arithmetic on them."""
    schema = schema_of(node.domain, node.op, node.opset)
    if schema is None:
        raise Unknown(f"{node.op} has no rule for its shapes")
    for value in node.inputs:
        if value and not value.dtype and value.why_unknown:
            raise Unknown(value.why_unknown)
    formulas: list[Dim] = []
    types = {value.name: _type_proto(value, formulas) for value in node.inputs if value}
    arrays = {value.name: value.data for value in node.inputs if value.data is not None}
    for value in node.inputs:
        if value.tensor is not None and value.is_fixed and value.tensor.size <= _MAX_SHOWN:
            arrays[value.name], value.was_read = value.tensor.array(), True
    data = {name: numpy_helper.from_array(array, name) for name, array in arrays.items() if array.dtype != object}
    opsets = [helper.make_opsetid(*entry) for entry in node.graph.opsets.items()]
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, node_proto(node), types, data, opset_imports=opsets)
    except onnx.shape_inference.InferenceError as error:
        if all(value.is_static for value in node.inputs if value) and "ShapeInferenceError" in str(error):
            raise ShapeError(str(error).strip().splitlines()[0]) from None
        raise Unknown(f"ONNX cannot infer its shapes: {error}") from None
    except (onnx.checker.ValidationError, RuntimeError, ValueError) as error:
        raise Unknown(f"ONNX cannot infer its shapes: {error}") from None

    def size(dim: onnx.TensorShapeProto.Dimension) -> Dim:
        if dim.HasField("dim_value"):
            return dim.dim_value
        if dim.dim_param.startswith("#"):
            return formulas[int(dim.dim_param[1:])]
        return unknown_size(f"ONNX cannot infer the output sizes of {node}")

    results = [found.get(value.name, TypeProto()).tensor_type for value in node.outputs]
    return [(t.elem_type, tuple(map(size, t.shape.dim)) if t.HasField("shape") else None) for t in results]


def has_function_body(node: Node) -> bool:
    schema = schema_of(node.domain, node.op, node.opset)
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def function_body(node: Node) -> FunctionProto:
    """The function by which the standard defines a composite operator, with its attribute defaults."""
    schema = schema_of(node.domain, node.op, node.opset)
    if schema is None or not has_function_body(node):
        raise Unsupported(f"{node.op} has no decomposition")
    is_dependent = schema.has_context_dependent_function  # type: ignore[attr-defined]
    versions = schema.context_dependent_function_opset_versions if is_dependent else schema.function_opset_versions  # type: ignore[attr-defined]
    version = max((v for v in versions if v <= node.opset), default=min(versions))
    try:
        if is_dependent:
            types = [_type_proto(value, []).SerializeToString() for value in node.inputs]
            proto = node_proto(node).SerializeToString()
            data = schema.get_context_dependent_function_with_opset_version(version, proto, types)  # type: ignore[attr-defined]
        else:
            data = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    except (RuntimeError, ValueError, IndexError, onnx.checker.ValidationError) as error:
        raise Unsupported(f"ONNX gives no function body for this {node.op}: {error}") from None
    function = FunctionProto.FromString(data)
    if not function.node:
        raise Unsupported(f"ONNX gives no function body for this {node.op}")
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.name)
    return function
