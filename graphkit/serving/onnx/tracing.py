"""Turns an ONNX graph at the sizes of one pass into a trace."""

from __future__ import annotations

from graphkit.analysis.cost.measure import measure
from graphkit.analysis.cost.memory import known_bytes
from graphkit.analysis.cost.parameters import parameter_tensors
from graphkit.analysis.inputs.caches import find_caches
from graphkit.analysis.shapes.inference import infer
from graphkit.ir import Graph, Node, Value, dtypes
from graphkit.serving.trace import Call, Stored, Trace, Work, least, work_of
from graphkit.serving.windows import Window


class Tracer:
    """The graph must have the pass's sizes and values fixed in it. Of an If, only the branch that runs is traced."""

    def __init__(self, graph: Graph) -> None:
        inference = infer(graph, for_costs=True)
        self.costs, self.findings = measure(inference), inference.findings
        self.parameters = parameter_tensors(graph, self.findings)
        self.inactive_params = 0
        self.cache_shapes: dict[str, tuple[int, ...]] = {}  # by the input that each tensor comes back as
        self._node_costs = dict(zip(graph.walk(), self.costs.nodes, strict=True))
        self._buffers: dict[Value, int] = {}
        works = self._works = dict[int, Work]()
        self.trace = Trace(lambda: works)
        self._add(graph)
        self._add_state(graph)

    def _add(self, graph: Graph) -> None:
        for node in graph.nodes:
            operator = self.findings.operators.get(node)
            bodies = [body for body in node.bodies.values() if self.findings.runs.get(body) != 0]
            for body in bodies:
                self._add(body)
            if len(bodies) == 1 < len(node.bodies):
                self._buffers.update(zip(node.outputs, map(self._buffer, bodies[0].outputs), strict=False))
            elif operator and node.inputs and node.outputs:
                source = node.inputs[0]
                is_same_weight = operator.forwards_weight and source.from_weights and source.dtype == node.output.dtype
                if operator.is_view or is_same_weight:
                    self._buffers[node.output] = self._buffer(source)
            index = len(self._works)
            work = self._works[index] = work_of(node, self._node_costs[node], self.costs)
            inputs, outputs = (tuple(map(self._buffer, filter(None, each))) for each in (node.inputs, node.outputs))
            self.trace.calls.append(Call(index, inputs, outputs))
            if work.attention and (size := _window_size(node)):
                self.trace.windows[index] = Window(size)
            if operator and not work.uncounted:
                self.inactive_params += least(operator.inactive_parameters(node))

    def _buffer(self, value: Value) -> int:
        """What is computed from the weights alone takes no memory, as in a report's peak."""
        if value not in self._buffers:
            number = self._buffers[value] = len(self.trace.sizes)
            self.trace.sizes.append(0 if value.from_weights else least(known_bytes(value)))
            if value.tensor is not None:
                self.trace.weights[number] = Stored(value.tensor.nbytes, self.parameters.get(value, 0))
        return self._buffers[value]

    def _add_state(self, graph: Graph) -> None:
        trace, caches = self.trace, find_caches(graph)
        for cache in caches:
            past, present = cache
            if past is not None:
                trace.past[self._buffer(past)] = _stored(past)
            # A merged decoder returns an empty cross-attention cache on the steps that only read it.
            kept = past if present is None or (past and cache.is_cross_attention and _is_empty(present)) else present
            assert kept is not None
            trace.present[self._buffer(kept)] = _stored(kept)
            if past is not None and kept.is_static:
                self.cache_shapes[past.name] = tuple(map(least, kept.shape))
        trace.results = set(map(self._buffer, graph.outputs))


def _is_empty(value: Value) -> bool:
    return not least(known_bytes(value)) or value.is_fixed


def _stored(value: Value) -> Stored:
    nbytes = least(known_bytes(value))
    is_convertible = nbytes and value.dtype in dtypes.FLOATS | dtypes.NARROW_INTEGERS
    return Stored(nbytes, least(value.size) if is_convertible else 0)


def _window_size(node: Node) -> int:
    """The keys that a query sees, itself included, or 0. The runtime's operators and ONNX's count differently."""
    return max(node.attrs.get("local_window_size", 0), node.attrs.get("left_window_size", -1) + 1, 0)
