"""A copy of a graph that reports its own sizes, conditions and trips as it runs.

Every probe appends a record to one vector, the log: `[probe, *shape, -1, *elements]`. A single vector is
easy to thread out of any nest of bodies: an If gives the log of the branch it took, a Loop carries one,
and a local function returns one.
"""

from collections.abc import Iterator
from math import prod
from typing import Literal, NamedTuple

import numpy as np
from onnx import FunctionProto, GraphProto, helper

from graphkit.analysis.shapes.inference import Inference, Observations, is_tracked
from graphkit.ir import Array, Graph, Node, Value, dtypes
from graphkit.ir.from_proto import instantiate
from graphkit.ir.to_proto import write_graph
from graphkit.ops import traits

_END_OF_SHAPE = -1
_EXACT = 2**53  # the log is of doubles, which hold integers up to this
_NEWEST_NEEDED = 9  # the opset for the probes of a model that has no standard node

_Kind = Literal["shape", "elements", "loop", "trip", "end"]  # the last three mark a Loop's course


class _Probe(NamedTuple):
    kind: _Kind
    subject: Value | Node
    dtype: int = dtypes.UNDEFINED


class ProbedGraph:
    """`copy` computes what the inferred graph does, and has the log as one more output."""

    def __init__(self, inference: Inference) -> None:
        self._findings = inference.findings
        self._probes: list[_Probe] = []
        self._watched = {value for node in self._findings.operators for value in self._watched_inputs(node)}
        self._expansions: dict[Node, Graph] = {}
        self.copy = inference.graph.copy()
        self.copy.opsets.setdefault("", _NEWEST_NEEDED)
        fix_seeds(self.copy)
        self.log_name = self._export(self.copy, self._records(inference.graph, self.copy)).name

    def read(self, log: Array) -> Observations:
        numbers, position = log.tolist(), 0
        scopes = [Observations(expansions=self._expansions)]  # the run's, then each open Loop's present trip
        while position < len(numbers):
            kind, subject, dtype = self._probes[int(numbers[position])]
            position += 1
            if isinstance(subject, Node):
                if kind != "loop":
                    scopes.pop()
                trips = scopes[-1].trips.setdefault(subject, [])
                if kind != "end":
                    scopes.append(Observations(expansions=self._expansions))
                if kind == "trip":
                    trips.append(scopes[-1])
                continue
            end = numbers.index(_END_OF_SHAPE, position)
            shape = scopes[-1].shapes[subject] = tuple(map(int, numbers[position:end]))
            position = end + 1
            if kind == "elements":
                data = log[position : position + prod(shape)].reshape(shape)
                position += data.size
                if dtype in dtypes.FLOATS or np.all(np.abs(data) < _EXACT):
                    scopes[-1].elements[subject] = data.astype(dtypes.to_numpy(dtype))
        return scopes[0]

    def _watched_inputs(self, node: Node) -> Iterator[Value]:
        operator = self._findings.operators.get(node)
        for index in operator.observes if operator is not None else ():
            if node.input(index) and not node.input(index).is_fixed:
                yield node.input(index)

    def _records(self, graph: Graph, copy: Graph) -> list[Value]:
        """The pieces of the log for one run of `graph`."""
        pieces: list[Value] = []
        pairs = list(zip(graph.nodes, copy.nodes, strict=True))  # before any probe is added
        for value, twin in zip(graph.inputs, copy.inputs, strict=False):
            if value in self._watched and graph.parent is None:
                pieces += self._probe(value, twin, copy)
        for node, twin_node in pairs:
            twins = list(twin_node.outputs)
            if node.op == "If" and not node.domain:
                pieces.append(self._through_branches(node, twin_node))
            elif node.op == "Loop" and not node.domain:
                trips = self._through_trips(node, twin_node)
                pieces += self._mark(copy, "loop", node), trips, self._mark(copy, "end", node)
            elif node in self._findings.expansions:
                pieces += self._through_call(node, twin_node)
            for value, twin in zip(node.outputs, twins, strict=True):
                pieces += self._probe(value, twin, copy)
        return pieces

    def _probe(self, value: Value, twin: Value, copy: Graph) -> list[Value]:
        is_open = is_tracked(value) and not value.is_fixed and (value.data is None or value.data.dtype == object)
        wants_elements = (is_open or value in self._watched) and value.dtype not in (dtypes.UNDEFINED, dtypes.STRING)
        if not value or not _is_tensor(value) or (value.is_static and not wants_elements):
            return []
        shape = _as_doubles(copy, copy.add("Shape", [twin]).output)
        minus_one = _constant(copy, [_END_OF_SHAPE])
        record = [self._mark(copy, "elements" if wants_elements else "shape", value), shape, minus_one]
        if wants_elements:
            flat = copy.add("Cast", [minus_one], {"to": dtypes.INT64}).output
            record.append(copy.add("Reshape", [_as_doubles(copy, twin), flat]).output)
        return record

    def _through_branches(self, node: Node, twin: Node) -> Value:
        for name, body in node.bodies.items():
            is_dead = self._findings.runs.get(body) == 0 and node.graph.parent is None
            self._export(twin.bodies[name], [] if is_dead else self._records(body, twin.bodies[name]))
        return _new_output(twin, len(twin.outputs))

    def _through_trips(self, node: Node, twin: Node) -> Value:
        body, states = twin.bodies["body"], max(len(twin.inputs) - 2, 0)
        pieces = self._records(node.bodies["body"], body)
        earlier = body.add_input("log", dtypes.DOUBLE, [None])
        self._export(body, [earlier, self._mark(body, "trip", node), *pieces], 1 + states)
        twin.graph.set_inputs(twin, [*twin.inputs_padded(2 + states), _constant(twin.graph, [], before=twin)])
        return _new_output(twin, states)

    def _through_call(self, node: Node, twin: Node) -> list[Value]:
        """Make `twin` call a probed function of its own."""
        function = twin.graph.model.function_of(twin)
        if function is None:
            return []
        body = instantiate(function, twin)
        pieces = self._records(self._findings.expansions[node], body)
        if not pieces:
            return []
        self._expansions[node] = self._findings.expansions[node]
        self._export(body, pieces)
        fix_seeds(body)
        twin.op = self.copy.fresh_name(f"{twin.op}_probed")
        twin.graph.model.functions[twin.domain, twin.op, twin.proto.overload] = _as_function(body, twin)
        for name in list(twin.attrs):
            twin.set_attribute(name, None)
        twin.graph.set_inputs(twin, filter(None, twin.inputs))
        twin.graph.set_node_outputs(twin, filter(None, twin.outputs))
        return [_new_output(twin, len(twin.outputs))]

    def _export(self, copy: Graph, pieces: list[Value], position: int | None = None) -> Value:
        log = copy.add("Concat", [_constant(copy, []), *pieces], {"axis": 0}).output
        copy.declare(log, dtypes.DOUBLE, [None])
        outputs = list(copy.outputs)
        outputs.insert(len(outputs) if position is None else position, log)
        copy.set_outputs(outputs)
        return log

    def _mark(self, copy: Graph, kind: _Kind, subject: Value | Node) -> Value:
        self._probes.append(_Probe(kind, subject, subject.dtype if isinstance(subject, Value) else dtypes.UNDEFINED))
        return _constant(copy, [len(self._probes) - 1])


def _constant(graph: Graph, numbers: list[int], before: Node | None = None) -> Value:
    """A node, since a function can neither store a tensor nor capture one."""
    tensor = helper.make_tensor("", dtypes.DOUBLE, [len(numbers)], numbers)
    return graph.add("Constant", [], {"value": tensor}, before=before).output


def _is_tensor(value: Value) -> bool:
    declared = None if value.proto is None else value.proto.type.WhichOneof("value")
    return value.items is None and not value.is_optional and declared in (None, "tensor_type")


def _as_doubles(graph: Graph, value: Value) -> Value:
    return graph.add("Cast", [value], {"to": dtypes.DOUBLE}).output


def _new_output(node: Node, position: int) -> Value:
    value = Value(node.graph.fresh_name("log"))
    node.graph.set_node_outputs(node, [*node.outputs[:position], value, *node.outputs[position:]])
    return value


def _as_function(body: Graph, call: Node) -> FunctionProto:
    written = GraphProto()
    write_graph(body, written)
    inputs, outputs = ([value.name for value in values] for values in (body.inputs, body.outputs))
    opsets = [helper.make_opsetid(*entry) for entry in body.opsets.items()]
    return helper.make_function(
        call.domain, call.op, inputs, outputs, written.node, opsets, overload=call.proto.overload
    )


def fix_seeds(graph: Graph) -> None:
    """Noise may decide a size, as in a duration predictor. The same inputs should give the same report."""
    seeded = (node for node in graph.walk() if not node.domain and traits(node).takes_seed)
    for seed, node in enumerate(seeded, 1):
        if "seed" not in node.attrs and traits(node).is_random(node):
            node.set_attribute("seed", seed if node.op == "Dropout" else float(seed))
