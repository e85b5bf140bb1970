"""Tensors that a model names outside its nodes: in quantization annotations, and in its training graphs."""

from collections.abc import Iterable, Iterator

from onnx import GraphProto

from graphkit.ir.graph import Graph
from graphkit.ir.value import Value


def named_elsewhere(graph: Graph) -> list[Value]:
    """The tensors that must keep their names and contents although no node or output may need them."""
    found: list[Value] = []
    for each in graph.graphs():
        names = set(_annotated(each.proto))
        for info in graph.model.proto.training_info if each.parent is None else ():
            names.update(_read_in([info.algorithm, info.initialization]))
            for binding in (*info.initialization_binding, *info.update_binding):
                names.update((binding.key, binding.value))
        scope: Graph | None = each
        while names and scope is not None:
            found += (value for value in scope.values() if value.name in names)
            scope = scope.parent.graph if scope.parent else None
    return found


def trained(graph: Graph) -> list[Value]:
    """The initializers that the model's training graphs assign to, and which are therefore no constants."""
    infos = graph.model.proto.training_info
    names = {binding.key for info in infos for binding in (*info.initialization_binding, *info.update_binding)}
    return [value for value in graph.initializers if value.name in names] if names else []


def _annotated(proto: GraphProto) -> Iterator[str]:
    for annotation in proto.quantization_annotation:
        yield annotation.tensor_name
        yield from (entry.value for entry in annotation.quant_parameter_tensor_names)


def _read_in(graphs: Iterable[GraphProto]) -> Iterator[str]:
    for proto in graphs:
        yield from (output.name for output in proto.output)
        for node in proto.node:
            yield from node.input
            for attribute in node.attribute:
                yield from _read_in([attribute.g, *attribute.graphs])
