"""Takes one node of the standard domain to another opset, one change of its operator at a time."""

from functools import cache

import onnx
from onnx import NodeProto, defs, helper, version_converter

from graphkit.errors import Unknown, Unsupported
from graphkit.ir import Node, Value
from graphkit.ops.schema import node_proto
from graphkit.passes.opset.adapters import REVIEWED_OPSET
from graphkit.passes.opset.draft import ADAPTERS, Draft
from graphkit.passes.opset.schemas import check_nodes, first_opset, schema_at

OLDEST_TARGET = 7  # onnx.version_converter leads out of older opsets, and nothing leads back.
_NEGATIVE_AXES_SINCE = 11


@cache
def has_changed(op: str, source: int, target: int) -> bool:
    """Whether a node of this operator may have to change, or to be refused, between these opsets."""
    old, new = schema_at(op, source), schema_at(op, target)
    if old is None and new is None:  # It is a plugin, or an experimental operator that ONNX has dropped.
        return any((op, version) in ADAPTERS for version in range(source + 1, target + 1))
    return (old and old.since_version) != (new and new.since_version)


def converted(node: Node, target: int) -> list[NodeProto] | None:
    """The nodes that take the place of `node`, or None if it can stay. Raises Unsupported.

    Its shapes must have been inferred.
    """
    is_users = not node.graph.model.operators.keys().isdisjoint({("", node.op), (None, node.op)})
    if is_users and schema_at(node.op, node.opset) is None and schema_at(node.op, target) is None:
        return None  # It is a plugin that has the name of an experimental operator.
    draft = Draft(node, target)
    try:
        _adapt(draft)
    except Unknown as gap:
        raise Unsupported(f"it needs a shape, but {gap}") from None
    protos = draft.protos()
    check_nodes(protos, node, target)
    return None if node.bodies or protos == [node_proto(node)] else protos


def _adapt(draft: Draft) -> None:
    op, source, target = draft.node.op, draft.node.opset, draft.target
    up, old, new = source < target, schema_at(op, source), schema_at(op, target)
    if old is not None and new is None and (op, first_opset(op)) not in ADAPTERS:
        raise Unsupported(f"it came with opset {first_opset(op)}")
    if (newest := max(each.since_version if each else 0 for each in (old, new))) > REVIEWED_OPSET:
        raise Unsupported(f"it changed at opset {newest}, and graphkit knows the changes only up to {REVIEWED_OPSET}")
    is_ancient = old is not None and source < OLDEST_TARGET and has_changed(op, source, OLDEST_TARGET)
    if is_ancient and (op, OLDEST_TARGET) not in ADAPTERS:
        _modernize(draft, source)
    for version in range(max(source + 1, OLDEST_TARGET), target + 1) if up else range(source, target, -1):
        if adapt := ADAPTERS.get((draft.proto.op_type, version)):
            adapt(draft, up)
        if draft.is_finished:
            return
        new = schema_at(draft.proto.op_type, version if up else version - 1)
        if old is not None and new is not None and old.since_version != new.since_version:
            _drop_defaults(draft, old, new)
        old = new
    if target < _NEGATIVE_AXES_SINCE <= source:
        _count_axes_from_front(draft)


def _modernize(draft: Draft, source: int) -> None:
    """Take a node from before opset 7 to that opset, with onnx's own converter."""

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
        result = version_converter.convert_version(model, OLDEST_TARGET).graph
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
    is_one_hot = draft.node.op == "OneHot"  # Its axis is one of the output, and could always be -1.
    if (axis := draft.get("axis")) is not None and not (is_one_hot and axis == -1):
        draft.set("axis", draft.axis(axis, 1 if is_one_hot else 0))
    if axes := draft.get("axes"):
        draft.set("axes", [draft.axis(axis) for axis in axes])


def _drop_defaults(draft: Draft, old: defs.OpSchema, new: defs.OpSchema) -> None:
    """Remove the attributes that the next schema lacks, if they are at their defaults, and omitted last operands."""
    for attribute in list(draft.proto.attribute):
        name = attribute.name
        if name in old.attributes and name not in new.attributes:
            default = old.attributes[name].default_value
            if not default.type or helper.get_attribute_value(attribute) != helper.get_attribute_value(default):
                raise Unsupported(f"it sets {name}, which that opset does not have")
            draft.set(name, None)
    for names, most in ((draft.proto.input, new.max_input), (draft.proto.output, new.max_output)):
        while len(names) > most and not names[-1]:
            names.pop()
