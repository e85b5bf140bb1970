"""Checks the rest of a model whose plugin nodes ONNX Runtime cannot run."""

from typing import Any

import numpy as np

from graphkit.analysis.inputs.spec import InputSpec
from graphkit.analysis.shapes.inference import infer
from graphkit.errors import GraphkitError
from graphkit.ir import Graph, Node, dtypes
from graphkit.runtime.session import known_to_runtime
from graphkit.runtime.verify.opened import OpenedModel


def plugin_nodes(graph: Graph) -> list[Node]:
    known = known_to_runtime()
    return [node for node in graph.walk() if (node.domain, node.op) not in known and not graph.model.function_of(node)]


def lacking_plugins(graph: Graph) -> str | None:
    """A sentence that names the graph's plugins, which is shorter than the runtime's own error about them."""
    names = sorted({node.op for node in plugin_nodes(graph)})
    return f"ONNX Runtime lacks {', '.join(names)}" if names else None


def around_plugins(opened: OpenedModel, feeds: dict[str, Any]) -> tuple[dict[str, Any], list[str]] | None:
    """Feeds with a seeded stand-in for each plugin's outputs, and the tensors that can then be compared.

    None if the shape of a stand-in is unknown.
    """
    graph = opened.graph.copy()
    try:
        shapes = {value.name: np.shape(feeds[value.name]) for value in graph.required_inputs}
        infer(graph, InputSpec.of(shapes), trusts_declarations=True)
    except (GraphkitError, KeyError):
        return None
    plugins, random = plugin_nodes(graph), np.random.default_rng(0)
    results = [value for node in plugins for value in node.outputs if value.is_used]
    if not plugins or not all(v.graph is graph and v.is_static and v.dtype in dtypes.PLAIN for v in results):
        return None
    stand_ins = {
        value.name: np.asarray(random.standard_normal(value.shape) * (value.dtype in dtypes.FLOATS)).astype(
            dtypes.PLAIN[value.dtype]
        )
        for value in results
    }
    watched = [*graph.outputs, *(value for node in plugins for value in node.reads())]
    names = [value.name for value in watched if value.producer is not None and value.name not in stand_ins]
    return feeds | stand_ins, list(dict.fromkeys(names))
