"""Tensors that a model names outside its nodes: in quantization annotations, and in its training graphs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from copy import deepcopy
from typing import TYPE_CHECKING

from onnx import GraphProto, TensorAnnotation

from graphkit.errors import ModelError

if TYPE_CHECKING:
    from graphkit.ir.graph import Graph
    from graphkit.ir.value import Value


def named_elsewhere(graph: Graph) -> list[Value]:
    """The tensors that must keep their names and contents although no node or output may need them."""
    found: list[Value] = []
    for each in graph.graphs():
        names = {name for annotation in each.proto.quantization_annotation for name in _names_in(annotation)}
        if each.parent is None:
            names.update(_named_by_training(each))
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


def quantization_parameters(graph: Graph, tensors: Collection[str]) -> list[Value]:
    """The initializers that the annotations of these tensors name as scales and zero points."""
    annotations = (each for each in graph.proto.quantization_annotation if each.tensor_name in tensors)
    names = {entry.value for each in annotations for entry in each.quant_parameter_tensor_names}
    return [value for value in graph.initializers if value.name in names]


def drop_training(graph: Graph) -> bool:
    """Remove the model's training graphs. Returns whether it had any."""
    if not graph.model.proto.training_info:
        return False
    graph.model.proto = deepcopy(graph.model.proto)  # Copies of the graph share the proto.
    del graph.model.proto.training_info[:]
    graph.touch()
    return True


def drop_stale_annotations(graph: Graph, named_before: Collection[str]) -> list[str]:
    """Remove the annotations of tensors that an edit has taken away, and return those tensors' names.

    Raises ModelError if a training graph needs such a tensor.
    """
    lost = set(named_before).difference(value.name for value in named_elsewhere(graph)) if named_before else set()
    if needed := lost and lost.intersection(_named_by_training(graph)):
        problem = f"the tensor {min(needed)!r} is gone, but the model's training graphs need it"
        raise ModelError(problem, hint="Leave that pass out, or remove the model's training_info first")
    dropped = []
    for each in graph.graphs() if lost else ():
        if stale := [one for one in each.proto.quantization_annotation if not lost.isdisjoint(_names_in(one))]:
            each.proto = deepcopy(each.proto)
            for annotation in stale:
                each.proto.quantization_annotation.remove(annotation)
                dropped.append(annotation.tensor_name)
    return dropped


def _names_in(annotation: TensorAnnotation) -> list[str]:
    return [annotation.tensor_name, *(entry.value for entry in annotation.quant_parameter_tensor_names)]


def _named_by_training(graph: Graph) -> Iterator[str]:
    for info in graph.model.proto.training_info:
        yield from _read_in([info.algorithm, info.initialization])
        for binding in (*info.initialization_binding, *info.update_binding):
            yield from (binding.key, binding.value)


def _read_in(graphs: Iterable[GraphProto]) -> Iterator[str]:
    for proto in graphs:
        yield from (output.name for output in proto.output)
        for node in proto.node:
            yield from node.input
            for attribute in node.attribute:
                yield from _read_in([attribute.g, *attribute.graphs])
