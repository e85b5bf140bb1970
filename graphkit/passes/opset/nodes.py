"""One node of the standard domain in another opset, checked against that opset's schema."""

from functools import cache

import onnx
from onnx import AttributeProto, NodeProto, defs, helper, version_converter

from graphkit.errors import Unknown, Unsupported
from graphkit.ir import Node, Value, dtypes
from graphkit.passes.opset import sampling, steps  # noqa: F401  (they fill STEPS)
from graphkit.passes.opset.draft import STEPS, Draft

MODERN = 7  # onnx.version_converter leads out of older opsets, and nothing leads back

_SETTINGS_SINCE = {  # choices that came later than their attribute
    ("Pad", "wrap"): 19,
    ("Resize", "half_pixel_symmetric"): 19,
    **{(op, choice): 18 for op in ("ScatterElements", "ScatterND") for choice in ("max", "min")},
    **{(op, "mean"): 29 for op in ("ScatterElements", "ScatterND")},
}
_NEGATIVE_AXES_SINCE = 11


@cache
def schema_at(op: str, version: int) -> defs.OpSchema | None:
    return defs.get_schema(op, version) if defs.has(op, version) else None


def has_changed(op: str, source: int, target: int) -> bool:
    old, new = schema_at(op, source), schema_at(op, target)
    return (old and old.since_version) != (new and new.since_version)


def converted(node: Node, target: int) -> list[NodeProto] | None:
    """What takes the place of `node`, whose shapes are inferred; None if it can stay. Raises Unsupported."""
    source = node.opset
    if schema_at(node.op, source) is None:  # a plugin; it is in the way only if the standard took its name
        _check(Draft(node, target))
        return None
    if schema_at(node.op, target) is None and node.op != "CastLike":  # which is a Cast, once types are known
        raise Unsupported(f"it came with opset {next(v for v in range(target, source + 1) if schema_at(node.op, v))}")
    if node.bodies:
        if node.op == "Scan" and min(source, target) < 9:
            raise Unsupported("Scan had a batch axis before opset 9")
        return None
    draft = Draft(node, target)
    original = draft.proto.SerializeToString()
    try:
        if source < MODERN and has_changed(node.op, source, MODERN) and (node.op, MODERN) not in STEPS:
            _modernize(draft, source)
        for version in range(source + 1, target + 1) if source < target else range(source, target, -1):
            if step := STEPS.get((draft.proto.op_type, version)):
                step(draft, source < target)
        if target < _NEGATIVE_AXES_SINCE <= source:
            _count_axes_from_front(draft)
    except Unknown as gap:
        raise Unsupported(f"it needs a shape, but {gap}") from None
    _drop_defaults(draft)
    _check(draft)
    return None if draft.proto.SerializeToString() == original else [*draft.before, draft.proto, *draft.after]


def _modernize(draft: Draft, source: int) -> None:
    def declared(value: Value) -> onnx.ValueInfoProto:
        sizes = None if value.dims is None else [size if isinstance(size, int) else str(size) for size in value.dims]
        return helper.make_tensor_value_info(value.name, value.dtype, sizes)

    node = draft.node
    if node.op == "Constant":
        return
    inputs, outputs = map(declared, dict.fromkeys(node.reads())), map(declared, filter(None, node.outputs))
    alone = helper.make_graph([draft.proto], "alone", list(inputs), list(outputs))
    try:
        model = helper.make_model(alone, opset_imports=[helper.make_opsetid("", source)])
        result = version_converter.convert_version(model, MODERN).graph
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise Unsupported(str(error).rpartition("failed: ")[2].strip()) from None
    *helpers, main = [*(helper.make_node("Constant", [], [t.name], value=t) for t in result.initializer), *result.node]
    names = {each.output[0]: draft.fresh(each.op_type) for each in helpers}
    for each in (*helpers, main):
        each.input[:] = [names.get(name, name) for name in each.input]
        each.output[:] = [names.get(name, name) for name in each.output]
    draft.before += helpers
    draft.proto.input[:] = main.input
    del draft.proto.attribute[:]
    draft.proto.attribute.extend(main.attribute)


def _count_axes_from_front(draft: Draft) -> None:
    if (axis := draft.get("axis")) is not None and draft.node.op != "OneHot":
        draft.set("axis", draft.axis(axis))
    if axes := draft.get("axes"):
        draft.set("axes", [draft.axis(axis, len(axes) * (draft.node.op == "Unsqueeze")) for axis in axes])


def _drop_defaults(draft: Draft) -> None:
    """An attribute that the target lacks may go if it says nothing."""
    old, new = schema_at(draft.node.op, draft.node.opset), schema_at(draft.proto.op_type, draft.target)
    assert old is not None
    assert new is not None
    for attribute in list(draft.proto.attribute):
        name = attribute.name
        if name not in new.attributes and name in old.attributes:
            default = old.attributes[name].default_value
            value = helper.get_attribute_value(attribute)
            is_default = bool(default.type) and value == helper.get_attribute_value(default)
            is_moot = name in ("saturate", "round_mode") and "float8" not in dtypes.NAMES.get(
                draft.node.output.dtype, ""
            )
            if not (is_default or is_moot or (name == "dilations" and set(value) == {1})):
                raise Unsupported(f"that opset has no attribute {name}")
            draft.set(name, None)
        elif attribute.type == AttributeProto.STRING:
            since = _SETTINGS_SINCE.get((draft.node.op, draft.get(name)), 0)
            if since > draft.target:
                raise Unsupported(f"{name}={draft.get(name)} came with opset {since}")
    while len(draft.proto.input) > new.max_input and not draft.proto.input[-1]:
        draft.proto.input.pop()


def _check(draft: Draft) -> None:
    proto, schema = draft.proto, schema_at(draft.proto.op_type, draft.target)
    if schema is None or proto.op_type == "Constant":
        return
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": draft.target}
    try:
        onnx.checker.check_node(proto, context)
    except onnx.checker.ValidationError as error:
        raise Unsupported(f"it does not fit that opset's schema ({str(error).splitlines()[0].strip()})") from None
    known = {value.name: value for value in (*draft.node.inputs, *draft.node.outputs) if value.dtype}
    for names, formals in ((proto.input, schema.inputs), (proto.output, schema.outputs)):
        for index, name in enumerate(names):
            value = known.get(name)
            if value is not None and _type_text(value) not in formals[min(index, len(formals) - 1)].types:
                raise Unsupported(f"it does not take {_type_text(value)} in that opset")


def _type_text(value: Value) -> str:
    text = f"tensor({onnx.TensorProto.DataType.Name(value.dtype).lower()})"
    text = text if value.items is None else f"seq({text})"
    return f"optional({text})" if value.is_optional else text
