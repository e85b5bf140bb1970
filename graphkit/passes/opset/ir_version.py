"""The IR version, which says what the file format may hold. A toolchain refuses any that is newer than itself."""

from collections.abc import Iterator
from typing import NamedTuple

import onnx
from onnx import AttributeProto, TensorProto, TypeProto, helper

from graphkit.analysis.shapes.inference import infer
from graphkit.errors import Unsupported, UsageError
from graphkit.ir import Graph, dtypes
from graphkit.ir.model import opsets_of
from graphkit.ops.functions import nodes_within

OLDEST_IR_VERSION = 3  # the first with opsets
# ONNX numbers its element types in the order in which they came. This is the last one of each IR version.
_LAST_TYPE = {3: 15, 4: 16, 9: 20, 10: 22, 11: 23, 12: 24, 13: 26}


class Need(NamedTuple):
    version: int
    reason: str


def ir_version_of_opset(domain: str, version: int) -> int:
    """The IR version of the onnx release that brought this opset. Other vendors' domains need none."""
    releases = helper.OP_SET_ID_VERSION_MAP
    known = [ir for (name, opset), ir in releases.items() if name == (domain or "ai.onnx") and opset <= version]
    return max([OLDEST_IR_VERSION, *known])


def oldest_ir_version(graph: Graph) -> Need:
    """The oldest IR version that can hold the model, and what needs it. Metadata needs none: old readers skip it."""
    return max(_needs(graph), key=lambda need: need.version)


def convert_ir_version(graph: Graph, wanted: int | str) -> None:
    """`wanted` is a number or "oldest". Raises Unsupported to name what needs a newer version."""
    need = oldest_ir_version(graph)
    version = wanted if isinstance(wanted, int) else need.version
    if not OLDEST_IR_VERSION <= version <= onnx.IR_VERSION:
        raise UsageError(f"the IR version must be from {OLDEST_IR_VERSION} to {onnx.IR_VERSION}, not {version}")
    if version < need.version:
        raise Unsupported(
            f"cannot write IR version {version}: {need.reason} needs {need.version}",
            hint="Choose `oldest`, which an older opset may lower further",
        )
    opsets = graph.model.opsets
    for unused in [domain for domain in opsets if ir_version_of_opset(domain, opsets[domain]) > version]:
        del opsets[unused]  # An old runtime would refuse the import alone.
        graph.touch()
    if version != graph.model.ir_version:
        set_ir_version(graph, version)


def set_ir_version(graph: Graph, version: int) -> None:
    """Before IR 4 every initializer is listed as an input, yet is a constant. It must stay one."""
    if graph.model.ir_version < 4 <= version:
        for each in graph.graphs():
            each.set_graph_inputs(each.required_inputs)
    graph.model.set_ir_version(version)


def _needs(graph: Graph) -> Iterator[Need]:
    model = graph.model
    inference = infer(graph)
    inner = [node for function in model.functions.values() for node in nodes_within(function.node)]
    used = {"", *(node.domain for node in graph.walk()), *(node.domain for node in inner)}
    for opsets in (model.opsets, *map(opsets_of, model.functions.values())):
        for domain in sorted(used & opsets.keys()):
            of_domain = f" of {domain}" if domain else ""
            yield Need(ir_version_of_opset(domain, opsets[domain]), f"opset {opsets[domain]}{of_domain}")
    yield Need(OLDEST_IR_VERSION, "every model")
    for value in graph.overridable:
        yield Need(4, f"the default value of the input {value.name!r}")
    if model.proto.training_info:
        yield Need(7, "its training graph")
    if getattr(model.proto, "configuration", None):
        yield Need(11, "its device configuration")
    for function in model.functions.values():
        version = 10 if function.overload else 9 if function.attribute_proto else 8
        yield Need(version, f"the local function {function.name!r}")
    for body in (graph, *inference.findings.expansions.values()):
        for each in body.graphs():
            yield from _needs_of_graph(each)


def _needs_of_graph(graph: Graph) -> Iterator[Need]:
    if graph.parent is not None and graph.initializers:
        yield Need(4, f"an initializer within {graph.parent}")
    if graph.proto.quantization_annotation:
        yield Need(5, "its quantization annotation")
    for value in graph.values():
        declared = TypeProto() if value.proto is None else value.proto.type
        where = f"the tensor {value.name!r}" + (f" of {value.producer}" if value.producer else "")
        dtype = value.dtype or declared.tensor_type.elem_type
        if dtype > _LAST_TYPE[OLDEST_IR_VERSION]:
            yield Need(_version_of_type(dtype), f"{where}, which is {dtypes.NAMES.get(dtype, dtype)},")
        if value.tensor is not None and value.tensor.is_sparse:
            yield Need(6, f"{where}, which is sparse,")
        if value.is_optional or declared.WhichOneof("value") in ("optional_type", "sparse_tensor_type"):
            yield Need(8, f"the type of {where}")
    for node in graph:
        for attribute in node.proto.attribute:
            if attribute.type == AttributeProto.TENSOR and attribute.t.data_type >= TensorProto.BFLOAT16:
                yield Need(_version_of_type(attribute.t.data_type), f"the attribute {attribute.name} of {node}")


def _version_of_type(dtype: int) -> int:
    return next((version for version, last in _LAST_TYPE.items() if dtype <= last), onnx.IR_VERSION)
