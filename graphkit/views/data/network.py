"""Costs as a networkx graph, and as GraphML."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator
from functools import cache
from math import prod
from typing import Any

import networkx

from graphkit.analysis.cost.result import Costs, NodeCost, Quantity, sum_known
from graphkit.errors import Unknown
from graphkit.ir import dtypes
from graphkit.pause import collector_paused
from graphkit.symbolic.formula import public
from graphkit.views.escape import printable


@collector_paused()
def to_networkx(costs: Costs) -> networkx.DiGraph[str]:
    """A vertex for each node, keyed by its path. Those in the bodies of an If or Loop are included."""
    costs.require_model("a graph needs each node's inputs")
    names = [metric.name for metric in costs.metrics("details")]
    as_public = cache(public)  # repeated layers have the same formulas, which are slow to write out

    def value(amount: Any) -> Any:
        return amount if isinstance(amount, int | float) else as_public(amount)

    totals = {name: value(amount) for name, amount in costs.totals.items()}
    graph: networkx.DiGraph[str] = networkx.DiGraph(name=costs.name, status=costs.status, **totals)
    for node in costs.nodes:
        amounts = {name: value(node.amount(name)) for name in names}
        graph.add_node(
            node.path, op=node.op, module=node.module, parent=node.parent, uncounted=node.uncounted, **amounts
        )
    edges: dict[tuple[str, str], dict[str, Quantity]] = {}
    for producer, consumer, tensor in _flows(costs):
        edges.setdefault((producer.path, consumer.path), {})[tensor] = _bytes_of(tensor, producer, costs)
    for (source, target), sizes in edges.items():
        size = None if None in sizes.values() else sum_known(sizes.values())
        graph.add_edge(source, target, tensors=list(sizes), bytes=value(size))
    return graph


def _flows(costs: Costs) -> Iterator[tuple[NodeCost, NodeCost, str]]:
    """Each tensor that passes between two nodes. An If or Loop also reads what its bodies capture and return."""
    by_path = {node.path: node for node in costs.nodes}
    producers = {tensor: node for node in costs.nodes for tensor in node.outputs}
    for node in costs.nodes:
        for tensor in (*node.inputs, *costs.body_outputs.get(node.path, ())):
            if (producer := producers.get(tensor)) is None:
                continue
            reader = node
            yield producer, reader, tensor
            while reader.parent and producer.parent not in (reader.parent, node.path):
                reader = by_path[reader.parent]
                yield producer, reader, tensor


def _bytes_of(tensor: str, producer: NodeCost, costs: Costs) -> Quantity:
    if len(producer.outputs) == 1:
        return producer.output_bytes  # it is also known for a sequence, which has no shape
    info = costs.tensors[tensor]
    if info.dtype is None or info.shape is None or None in info.shape:
        return None
    try:
        return dtypes.byte_size(dtypes.BY_NAME[info.dtype], prod(size for size in info.shape if size is not None))
    except Unknown:  # the formula would be too long
        return None


@collector_paused()
def to_graphml(costs: Costs) -> bytes:
    """GraphML has no lists and no null, so `tensors` is JSON text and an unknown is left out."""
    source = to_networkx(costs)
    ids = _xml_ids(list(source))

    def storable(attributes: dict[str, Any]) -> dict[str, Any]:
        known = {key: value for key, value in attributes.items() if value is not None}
        if "tensors" in known:
            known["tensors"] = json.dumps(known["tensors"])
        if known.get("parent"):
            known["parent"] = ids[known["parent"]]
        return {key: printable(str(value)) if isinstance(value, str) else value for key, value in known.items()}

    graph: networkx.DiGraph[str] = networkx.DiGraph(**storable(source.graph))
    graph.add_nodes_from((ids[path], storable(attributes)) for path, attributes in source.nodes(data=True))
    graph.add_edges_from((ids[a], ids[b], storable(attributes)) for a, b, attributes in source.edges(data=True))
    content = io.BytesIO()
    networkx.write_graphml_xml(graph, content)
    return content.getvalue()


def _xml_ids(paths: list[str]) -> dict[str, str]:
    """XML cannot hold control characters, so they are spelled out. That must not give two nodes one name."""
    ids, taken = {}, set(paths)
    for path in paths:
        name = printable(path)
        while name != path and name in taken:
            name += "'"
        taken.add(name)
        ids[path] = name
    return ids
