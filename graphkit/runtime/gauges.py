"""Gauges: single numbers that a graph computes about itself as it runs, in any nest of bodies.

All gauges of a graph leave it as one vector. A gauge reads the largest number that it met, over all trips of the
loops around it, or `NEVER` if its body did not run.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np

from graphkit.ir import Array, Graph, Node, Tensor, Value, dtypes

NEVER = -1.0
_REDUCE_AXES_AS_INPUT = 18  # the opset
_HAS_WHERE = 9


class Gauges:
    """Edits the graph that it is given."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._own: dict[Graph, list[tuple[Hashable, Value]]] = {}
        self._keys: list[Hashable] = []

    def add_presence(self, key: Hashable, body: Graph) -> None:
        """A gauge that reads 1 if `body` runs."""
        self._own.setdefault(body, []).append((key, _constant(body, np.ones(1, np.float32))))

    def add_magnitude(self, peak_key: Hashable, overflow_key: Hashable, value: Value) -> None:
        """Two gauges: the largest finite magnitude in `value`, and 1 if any element is inf or NaN, else 0."""
        graph = value.graph
        assert graph is not None
        # The gauge follows its tensor at once, so that the runtime can free the tensor as early as ever.
        before = value.producer.next if value.producer else next(iter(graph.nodes), None)

        def add(op: str, *inputs: Value, **attrs: Any) -> Value:
            return graph.add(op, inputs, attrs, before=before).output

        zero, infinity = (_constant(graph, np.array([number], np.float32), before) for number in (0, np.inf))
        flat = add("Reshape", add("Cast", value, to=dtypes.FLOAT), _integers(graph, [-1], before))
        sizes = add("Abs", add("Concat", flat, zero, axis=0))  # An empty tensor has no maximum.
        is_finite = add("Less", sizes, infinity)
        if graph.opsets[""] >= _HAS_WHERE:
            sizes = add("Where", is_finite, sizes, zero)
        self._own.setdefault(graph, []).extend(
            [
                (peak_key, add("ReduceMax", sizes)),
                (overflow_key, add("ReduceMax", add("Cast", add("Not", is_finite), to=dtypes.FLOAT))),
            ]
        )

    def finish(self) -> Value | None:
        """The vector in the main graph, for the caller to make an output. None if there are no gauges."""
        self._keys, pieces = self._collect(self._graph)
        return _joined(self._graph, pieces) if pieces else None

    def read(self, vector: Array) -> dict[Any, float]:
        """By key. A gauge that cannot be led out of its body, as in a SequenceMap, is missing."""
        return dict(zip(self._keys, vector.tolist(), strict=True))

    def _collect(self, graph: Graph) -> tuple[list[Hashable], list[Value]]:
        keys = [key for key, _ in self._own.get(graph, ())]
        pieces = [value for _, value in self._own.get(graph, ())]
        for node in graph.nodes:
            if node.domain or node.op not in ("If", "Loop", "Scan"):
                continue
            inner = {body: self._collect(body) for body in node.bodies.values()}
            inner_keys = [key for body_keys, _ in inner.values() for key in body_keys]
            if inner_keys:
                keys += inner_keys
                pieces.append(_lead_out(node, inner, len(inner_keys)))
        return keys, pieces


def _lead_out(node: Node, inner: dict[Graph, tuple[list[Hashable], list[Value]]], count: int) -> Value:
    """Each body gives the whole vector, with NEVER for the other branch. A loop stacks one for each trip."""
    graph, following = node.graph, node.next
    for body in inner:
        parts = []
        for other, (keys, pieces) in inner.items():
            parts += pieces if other is body else [_constant(body, np.full(len(keys), NEVER, np.float32))]
        body.set_outputs([*body.outputs, body.declare(_joined(body, parts), dtypes.FLOAT, [count])])
    vector = Value(graph.fresh_name("gauges"))
    graph.set_node_outputs(node, [*node.outputs, vector])
    if node.op == "If":
        return vector
    for name in ("scan_output_axes", "scan_output_directions"):
        if name in node.attrs:
            node.set_attribute(name, [*node.attrs[name], 0])
    rows = graph.add("Reshape", [vector, _integers(graph, [-1, count], following)], before=following).output
    never = _constant(graph, np.full((1, count), NEVER, np.float32), following)
    inputs = [graph.add("Concat", [rows, never], {"axis": 0}, before=following).output]
    attrs: dict[str, object] = {"keepdims": 0}
    if graph.opsets[""] >= _REDUCE_AXES_AS_INPUT:
        inputs.append(_integers(graph, [0], following))
    else:
        attrs["axes"] = [0]
    return graph.add("ReduceMax", inputs, attrs, before=following).output


def _joined(graph: Graph, pieces: list[Value]) -> Value:
    return graph.add("Concat", pieces, {"axis": 0}).output


def _constant(graph: Graph, data: Array, before: Node | None = None) -> Value:
    return graph.add("Constant", [], {"value": Tensor.from_array(data)}, before=before).output


def _integers(graph: Graph, numbers: list[int], before: Node | None) -> Value:
    """Before opset 9 a Constant holds only floats."""
    floats = _constant(graph, np.array(numbers, np.float64), before)
    return graph.add("Cast", [floats], {"to": dtypes.INT64}, before=before).output
