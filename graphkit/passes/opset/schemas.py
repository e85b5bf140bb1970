"""Checks nodes against the schemas of an opset: attributes, the numbers of inputs and outputs, and types."""

from collections.abc import Iterable, Sequence

from onnx import NodeProto, TensorProto, defs

from graphkit.errors import Unsupported
from graphkit.ir import Node, Value
from graphkit.ops.schema import schema_of

_CHOICES_SINCE = {  # These values came later than their attribute.
    ("Pad", b"wrap"): 19,
    ("Resize", b"half_pixel_symmetric"): 19,
    **{(op, choice): 18 for op in ("ScatterElements", "ScatterND") for choice in (b"max", b"min")},
    **{(op, b"mean"): 29 for op in ("ScatterElements", "ScatterND")},
}
INTEGER_CONSTANTS_SINCE = 9  # Before, Constant took only floats, and other tensors had to be initializers.


def schema_at(op: str, version: int) -> defs.OpSchema | None:
    return schema_of("", op, version)


def first_opset(op: str) -> int:
    return next(version for version in range(1, defs.onnx_opset_version() + 1) if schema_at(op, version))


def check_nodes(protos: Sequence[NodeProto], original: Node, version: int) -> None:
    """Raise Unsupported unless the nodes that stand in for `original` are valid in this opset."""
    types = {value.name: _type_of(value) for value in (*original.inputs, *original.outputs) if value and value.dtype}
    for proto in protos:
        subject = (
            "it" if proto.name == original.name and proto.op_type == original.op else f"it needs a {proto.op_type} that"
        )
        schema = schema_at(proto.op_type, version)
        if schema is None:
            raise Unsupported(f"{subject} came with opset {first_opset(proto.op_type)}")
        if problem := _wrong_attribute(proto, schema, version) or _wrong_count(proto, schema):
            raise Unsupported(f"{subject} {problem}")
        if problem := _wrong_type(proto, schema, types) or _wrong_body_type(original, schema):
            raise Unsupported(f"{subject} {problem} in that opset")


def _wrong_attribute(proto: NodeProto, schema: defs.OpSchema, version: int) -> str:
    formals = schema.attributes
    for attribute in proto.attribute:
        formal = formals.get(attribute.name)
        if formal is None or int(formal.type) != attribute.type:  # type: ignore[call-overload]
            return f"sets {attribute.name}, which that opset does not have"
        if (since := _CHOICES_SINCE.get((proto.op_type, attribute.s), 0)) > version:
            return f"sets {attribute.name}={attribute.s.decode()}, which came with opset {since}"
    missing = {name for name, formal in formals.items() if formal.required} - {each.name for each in proto.attribute}
    return f"lacks the attribute {min(missing)}, which that opset requires" if missing else ""


def _wrong_count(proto: NodeProto, schema: defs.OpSchema) -> str:
    for kind, names, formals, least, most in (
        ("input", proto.input, schema.inputs, schema.min_input, schema.max_input),
        ("output", proto.output, schema.outputs, schema.min_output, schema.max_output),
    ):
        if not least <= len(names) <= most:
            limit = f"at most {most}" if len(names) > most else f"at least {least}"
            return f"has {len(names)} {kind}s, but that opset takes {limit}"
        for name, formal in zip(names, formals, strict=False):
            if not name and formal.option == defs.OpSchema.FormalParameterOption.Single:
                return f"omits the {kind} {formal.name}, which that opset requires"
    return ""


def _wrong_type(proto: NodeProto, schema: defs.OpSchema, types: dict[str, str]) -> str:
    """Also adds to `types` the outputs' types that follow from the inputs'."""
    for attribute in proto.attribute:
        if (proto.op_type, attribute.name) in (("Constant", "value"), ("Cast", "to")):
            types[proto.output[0]] = _tensor_type(attribute.i or attribute.t.data_type)
    if proto.op_type == "Constant" and schema.since_version < INTEGER_CONSTANTS_SINCE:
        schema = schema_at("Constant", INTEGER_CONSTANTS_SINCE) or schema  # It will become an initializer.
    bound: dict[str, str] = {}  # by type variable
    for name, formal in (*_paired(proto.input, schema.inputs), *_paired(proto.output, schema.outputs)):
        allowed = formal.types
        shared = bound.get(formal.type_str) if formal.is_homogeneous else None
        found = types.get(name) or shared or (min(allowed) if len(allowed) == 1 else None)
        if found is None:
            continue
        if found not in allowed:
            return f"does not take {found}"
        if shared not in (None, found):
            return f"does not mix {shared} and {found}"
        types[name] = bound[formal.type_str] = found
    return ""


def _wrong_body_type(node: Node, schema: defs.OpSchema) -> str:
    """A body may declare a carried value as optional, though the node's own input is not."""
    for body in node.bodies.values():
        for value in (*body.inputs, *body.outputs):
            if value.dtype and _type_of(value) not in schema.outputs[0].types:
                return f"does not take {_type_of(value)}"
    return ""


def _paired(
    names: Iterable[str], formals: Sequence[defs.OpSchema.FormalParameter]
) -> list[tuple[str, defs.OpSchema.FormalParameter]]:
    """Each named input or output with its formal parameter. The last formal may be variadic."""
    return [(name, formals[min(index, len(formals) - 1)]) for index, name in enumerate(names) if name]


def _tensor_type(dtype: int) -> str:
    return f"tensor({TensorProto.DataType.Name(dtype).lower()})"


def _type_of(value: Value) -> str:
    text = _tensor_type(value.dtype) if value.items is None else f"seq({_tensor_type(value.dtype)})"
    return f"optional({text})" if value.is_optional else text
