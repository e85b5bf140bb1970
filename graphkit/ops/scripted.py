"""Decompositions that users write with onnxscript. The built-in ones use graphkit.ops.builder, which is lighter."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from onnx import AttributeProto, FunctionProto, GraphProto, TensorProto, ValueInfoProto, helper

from graphkit.errors import ModelError, ShapeError, Unsupported, UsageError
from graphkit.ir import Node, Tensor, Value
from graphkit.ir.model import opsets_of
from graphkit.ops.builder.recorder import CAVEAT
from graphkit.ops.functions import nodes_within
from graphkit.ops.operator import Composite, Context
from graphkit.ops.registry import register

__all__ = ["CAVEAT", "Script", "Scripted", "as_function", "decomposition", "stored", "traced"]

Script = TypeVar("Script")
_STORED = "graphkit.stored"


class Scripted(Composite):
    """An operator whose shapes, values, cost and decomposition all come from one function."""

    def __init__(self, function: FunctionProto) -> None:
        self.function = function

    def infer(self, node: Node, context: Context) -> None:
        try:
            super().infer(node, context)
        except ShapeError:
            raise
        except ModelError as error:  # the model is not to blame for a body that the user wrote
            problem = error.problem
            raise UsageError(f"the function {self.function.name} does not fit {node}: {problem}") from None

    def decompose(self, node: Node) -> FunctionProto:
        function = self.function
        if len(node.inputs) > len(function.input) or any(node.outputs[len(function.output) :]):
            raise Unsupported(
                f"its function {function.name} has {len(function.input)} inputs and {len(function.output)} outputs, "
                f"but the node has {len(node.inputs)} and {len(node.outputs)}"
            )
        if missing := [name for name in function.attribute if name not in node.attrs]:
            raise Unsupported(f"its function {function.name} needs the attribute {missing[0]!r}")
        fitted = FunctionProto()
        fitted.CopyFrom(function)
        _convert_numbers(fitted, node)
        _drop_unneeded(fitted, node)
        return function if fitted == function else fitted  # recursion is detected by object identity


def _drop_unneeded(function: FunctionProto, node: Node) -> None:
    """Remove the nodes that only serve outputs which the call omits, so that they cost nothing."""
    needed = {name for name, value in zip(function.output, node.outputs, strict=False) if value}
    for index in reversed(range(len(function.node))):
        if needed.isdisjoint(function.node[index].output):
            del function.node[index]
            continue
        for inner in nodes_within([function.node[index]]):
            needed.update(inner.input, (output.name for each in inner.attribute for output in each.g.output))


def _convert_numbers(function: FunctionProto, node: Node) -> None:
    """An exporter may write 2 where the function takes a float, or 2.0 where it takes an int."""
    for attribute in (each for inner in nodes_within(function.node) for each in inner.attribute):
        given = node.attrs.get(attribute.ref_attr_name)
        if attribute.type == AttributeProto.FLOAT and isinstance(given, int):
            attribute.CopyFrom(helper.make_attribute(attribute.name, float(given)))
        elif attribute.type == AttributeProto.INT and isinstance(given, float) and given.is_integer():
            attribute.CopyFrom(helper.make_attribute(attribute.name, int(given)))


def decomposition(*names: str, domain: str | Sequence[str] | None = None) -> Callable[[Script], Script]:
    """Give operators the shapes, costs, folding and decomposition of one onnxscript function."""
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError('name the operator, as in @graphkit.decomposition("BlockMix")')

    def decorate(function: Script) -> Script:
        register(Scripted(as_function(function)), names, domain)
        return function

    return decorate


def as_function(script: Any) -> FunctionProto:
    """Convert an onnxscript function, or a Python function that onnxscript can compile, to a FunctionProto."""
    if isinstance(script, FunctionProto):
        return script
    return _with_helpers_inlined(script if hasattr(script, "to_function_proto") else _scripted(script))


def _scripted(function: Any) -> Any:
    """Compile a Python function. One that has only `+`, `@` and the like names no opset, so it gets 18."""
    import onnxscript

    try:
        return onnxscript.script()(function)
    except RuntimeError:
        return onnxscript.script(default_opset=onnxscript.opset18)(function)


def _with_helpers_inlined(script: Any) -> FunctionProto:
    function: FunctionProto = script.to_function_proto()
    helpers = [each.to_function_proto() for each in script.function_ir.get_called_functions().values()]
    if not helpers:
        return function
    from onnx import inliner

    versions = {each.name: opsets_of(each)[""] for each in (function, *helpers) if "" in opsets_of(each)}
    if len(set(versions.values())) > 1:
        uses = ", ".join(f"{name} uses {version}" for name, version in versions.items())
        raise UsageError(f"a function and those that it calls must use one opset, but {uses}")
    _spell_out_defaults(function, helpers)
    opsets = {entry.domain: entry for each in (*helpers, function) for entry in each.opset_import}
    graph = GraphProto(
        node=function.node,
        input=[ValueInfoProto(name=name) for name in function.input],
        output=[ValueInfoProto(name=name) for name in function.output],
    )
    model = inliner.inline_local_functions(helper.make_model(graph, functions=helpers, opset_imports=opsets.values()))
    del function.node[:], function.opset_import[:]
    function.node.extend(model.graph.node)
    function.opset_import.extend(opsets.values())
    return function


def _spell_out_defaults(function: FunctionProto, helpers: Sequence[FunctionProto]) -> None:
    """ONNX's inliner drops an attribute that a call leaves to its default."""
    defaults = {(each.domain, each.name): each.attribute_proto for each in helpers}
    for node in nodes_within(node for each in (function, *helpers) for node in each.node):
        given = {attribute.name for attribute in node.attribute}
        node.attribute.extend(each for each in defaults.get((node.domain, node.op_type), ()) if each.name not in given)


def traced(node: Node, body: Callable[..., Any], *, opset: int) -> FunctionProto:
    """The function that `body(op, *inputs)` builds for this node, with an onnxscript OpBuilder as `op`.

    An omitted input is None. `body` returns a value, or a tuple with a value or None for each output.
    """
    import onnx_ir
    from onnx_ir import serde
    from onnxscript import GraphBuilder

    inputs = [_formal(f"input_{index}", value) for index, value in enumerate(node.inputs)]
    graph = onnx_ir.Graph(inputs, [], nodes=[], opset_imports={"": opset})
    op = GraphBuilder(graph).op
    results = body(op, *(formal if value else None for formal, value in zip(inputs, node.inputs, strict=True)))
    results = list(results) if isinstance(results, list | tuple) else [results]
    results += [None] * (len(node.outputs) - len(results))
    if lacking := [
        value.name for value, result in zip(node.outputs, results, strict=False) if value and result is None
    ]:
        raise Unsupported(f"its decomposition does not give the output {lacking[0]!r}")
    constants = {
        name: serde.serialize_tensor(v.const_value)
        for name, v in graph.initializers.items()
        if v.const_value is not None
    }
    constants |= graph.meta.get(_STORED, {})
    return helper.make_function(
        node.domain,
        node.op,
        [formal.name for formal in inputs],
        ["" if result is None else result.name for result in results[: len(node.outputs)]],
        [helper.make_node("Constant", [], [name], value=tensor) for name, tensor in constants.items()]
        + [_bare(serde.serialize_node(inner)) for inner in graph],
        [helper.make_opsetid(domain, version) for domain, version in graph.opset_imports.items()],
    )


def stored(op: Any, tensor: Tensor) -> Any:
    """A stored tensor as a value within `traced`, without reading its elements."""
    import onnx_ir

    assert isinstance(tensor.proto, TensorProto)
    tensors = op.builder.graph.meta.setdefault(_STORED, {})
    name = f"stored_{len(tensors)}"
    tensors[name] = tensor.proto
    kind = onnx_ir.TensorType(onnx_ir.DataType(tensor.dtype))
    return onnx_ir.Value(name=name, type=kind, shape=onnx_ir.Shape(tensor.shape))


def _formal(name: str, value: Value) -> Any:
    import onnx_ir

    kind = onnx_ir.TensorType(onnx_ir.DataType(value.dtype)) if value.dtype else None
    sizes = None if value.dims is None else [size if isinstance(size, int) else None for size in value.dims]
    return onnx_ir.Value(name=name, type=kind, shape=None if sizes is None else onnx_ir.Shape(sizes))


def _bare(proto: Any) -> Any:
    """Clear onnxscript's name and scope, so that the node takes those of the node that it replaces."""
    proto.ClearField("name")
    proto.ClearField("metadata_props")
    return proto
