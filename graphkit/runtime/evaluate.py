"""Runs a graph in true 16-bit arithmetic, and shows its inner tensors.

    with Evaluator(graph, watch=["hidden"], statistics=names) as evaluator:
        result = evaluator.run(feeds)  # as often as needed
        result.tensors["hidden"], result.statistics[name].peak

    for name, data in stream_tensors(graph, feeds, names):  # every tensor, a few at a time
        ...

The graph is left as it is, and its weights are never read into Python. bfloat16 arrays are those of ml_dtypes.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np
from onnx import ValueInfoProto, helper

from graphkit.analysis.inputs.spec import InputSpec
from graphkit.analysis.shapes.inference import infer
from graphkit.errors import GraphkitError, no_such
from graphkit.ir import Graph, Node, Value, dtypes
from graphkit.runtime.gauges import NEVER, Gauges
from graphkit.runtime.rounding import inline_functions, round_after_each_node
from graphkit.runtime.session import Session

STAGE_BYTES = 128 << 20
_UNKNOWN_BYTES = 4 << 20  # assumed for a tensor whose size depends on data
_OPSET_FOR_GAUGES = 13  # of a model that has no standard node


class Statistics(NamedTuple):
    """Of one tensor, over all trips of the loops around it."""

    peak: float  # the largest finite magnitude
    is_finite: bool  # whether it held neither inf nor NaN


class Evaluation(NamedTuple):
    tensors: dict[str, Any]  # the outputs and the watched tensors
    statistics: dict[str, Statistics]  # without the tensors of bodies that did not run
    bodies: dict[str, bool]  # whether each body ran, by `body_title`


def body_title(body: Graph) -> str:
    """Such as "the else_branch of If node 'a'"."""
    assert body.parent is not None
    name = next(name for name, each in body.parent.bodies.items() if each is body)
    return f"the {name} of {body.parent}"


class Evaluator:
    """One session for many runs. Raises CannotRun, as does `run`.

    `watch` names tensors of the main graph, which are returned whole. `statistics` names tensors anywhere, bodies
    included, and costs no memory. Local functions are inlined first; to name what lies within them, pass a graph
    on which you have called `inline_functions`.
    """

    def __init__(
        self,
        graph: Graph,
        watch: Iterable[str] = (),
        statistics: Iterable[str] = (),
        *,
        follows_bodies: bool = False,
        purpose: str = "running a model",
    ) -> None:
        graph = _working_copy(graph)
        graph.set_outputs(dict.fromkeys([*graph.outputs, *_named(graph, watch)]))
        round_after_each_node(graph)
        self._gauges = _attach_gauges(graph, set(statistics), follows_bodies)
        self._input_types = _widen_inputs(graph)
        self._outputs = _widen_outputs(graph)
        self._vector = self._gauges.finish()
        if self._vector is not None:
            graph.set_outputs([*graph.outputs, self._vector])
        self._session = Session(graph, purpose, in_file_order=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def restart(self) -> None:
        """Start seeded random nodes from their seeds again."""
        self._session.restart()

    def close(self) -> None:
        self._session.close()

    def run(self, feeds: Mapping[str, Any]) -> Evaluation:
        """A float feed is rounded to the type of its input. Feeds that the graph has no input for are left out."""
        with np.errstate(all="ignore"):
            results = self._session.run({name: self._fitted(name, data) for name, data in feeds.items()})
        tensors = {
            name: results[carrier].astype(dtypes.to_numpy(dtype)) if dtype else results[carrier]
            for name, (carrier, dtype) in self._outputs.items()
        }
        readings = {} if self._vector is None else self._gauges.read(results[self._vector.name])
        statistics: dict[str, Statistics] = {}
        bodies: dict[str, bool] = {}
        for (kind, name, number), reading in readings.items():
            if kind == "body":
                bodies[name] = bodies.get(name, True) and reading != NEVER
            elif kind == "peak" and reading != NEVER:
                peak, is_finite = statistics.get(name, (0.0, True))  # Two bodies may use one name.
                statistics[name] = Statistics(max(peak, reading), is_finite and not readings["overflow", name, number])
        return Evaluation(tensors, statistics, bodies)

    def _fitted(self, name: str, data: Any) -> Any:
        dtype = self._input_types.get(name)
        if dtype is None or not isinstance(data, np.ndarray | np.generic):
            return data
        data = np.asarray(data)
        if _needs_carrier(dtype):
            return data.astype(np.float32)
        is_float = dtype in dtypes.FLOATS and data.dtype.kind in "fV"
        return data.astype(dtypes.to_numpy(dtype), copy=False) if is_float else data


def stream_tensors(
    graph: Graph, feeds: Mapping[str, Any], names: Collection[str], *, stage_bytes: int | None = None
) -> Iterator[tuple[str, Any]]:
    """The named tensors of the main graph, in running order. Raises CannotRun.

    The graph runs once, in stages that each give about `stage_bytes`. A stage runs only when it is asked for.
    """
    graph = _working_copy(graph)
    wanted = set(_named(graph, names))
    graph.set_outputs(wanted)
    graph.remove_dead_code(keeps_named=False)
    _infer_at(graph, feeds)
    last_reader = {value.name: index for index, node in enumerate(graph) for value in node.reads()}
    known, done = dict(feeds), 0
    for nodes in _stages(graph, wanted, stage_bytes or STAGE_BYTES):
        done += len(nodes)
        made = [value for node in nodes for value in node.outputs if value]
        # What comes from weights alone is computed anew by each stage that needs it.
        carried = [v for v in made if last_reader.get(v.name, -1) >= done and not v.from_weights]
        shown = [value for value in made if value in wanted]
        if not shown and not carried:
            continue
        with Evaluator(part_of(graph, known, [value.name for value in (*shown, *carried)])) as evaluator:
            results = evaluator.run(known).tensors
        known |= {value.name: results[value.name] for value in carried}
        known = {name: data for name, data in known.items() if last_reader.get(name, -1) >= done}
        for value in shown:
            yield value.name, results.pop(value.name)


def part_of(graph: Graph, given: Mapping[str, Any], outputs: Sequence[str]) -> Graph:
    """A copy of an inferred graph that computes `outputs`, and has an input for each computed tensor in `given`."""
    part = graph.copy()
    facts = {value.name: value for value in graph.values()}
    fed = [value for value in part.values() if value.name in given and value.producer is not None]
    for value in fed:
        value.proto = declaration_for(facts[value.name], given[value.name])
    part.set_graph_inputs([*part.inputs, *fed])
    part.set_outputs(_named(part, outputs))
    part.remove_dead_code(keeps_named=False)
    part.set_graph_inputs(value for value in part.inputs if value.is_used or value.tensor is not None)
    return part


def declaration_for(value: Value, data: Any) -> ValueInfoProto:
    """For an input that takes `data`, at any sizes, in the place of the inferred `value`."""
    if isinstance(data, np.ndarray):
        kind = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(data.dtype), [None] * data.ndim)
    else:
        kind = helper.make_tensor_type_proto(value.dtype, None)
        is_sequence = isinstance(data, list) or value.items is not None
        kind = helper.make_sequence_type_proto(kind) if is_sequence else kind
    return ValueInfoProto(name=value.name, type=helper.make_optional_type_proto(kind) if value.is_optional else kind)


def _working_copy(graph: Graph) -> Graph:
    copy = graph.copy()
    copy.model.spec = None
    copy.opsets.setdefault("", _OPSET_FOR_GAUGES)
    inline_functions(copy)
    return copy


def _named(graph: Graph, names: Iterable[str]) -> list[Value]:
    values = {value.name: value for value in graph.values()}
    try:
        return [values[name] for name in dict.fromkeys(names)]
    except KeyError as error:
        raise no_such("tensor in the main graph named", error.args[0], values) from None


def _infer_at(graph: Graph, feeds: Mapping[str, Any]) -> None:
    arrays = {value.name: feeds.get(value.name) for value in graph.required_inputs if not value.is_static}
    with suppress(GraphkitError):
        infer(graph, InputSpec.of({name: each.shape for name, each in arrays.items() if isinstance(each, np.ndarray)}))
        return
    infer(graph)


def _stages(graph: Graph, wanted: set[Value], stage_bytes: int) -> Iterator[list[Node]]:
    nodes, size = [], 0
    for node in graph:
        nodes.append(node)
        for value in wanted.intersection(node.outputs):
            size += int(value.nbytes) if value.is_static and value.dtype else _UNKNOWN_BYTES
        if size >= stage_bytes:
            yield nodes
            nodes, size = [], 0
    yield nodes


def _attach_gauges(graph: Graph, names: set[str], follows_bodies: bool) -> Gauges:
    gauges = Gauges(graph)
    for number, each in enumerate(list(graph.graphs())):
        if follows_bodies and each.parent is not None:
            gauges.add_presence(("body", body_title(each), number), each)
        for value in [value for value in each.values() if value.name in names]:
            if value.dtype not in (dtypes.UNDEFINED, dtypes.STRING) and value.items is None and not value.is_optional:
                gauges.add_magnitude(("peak", value.name, number), ("overflow", value.name, number), value)
    return gauges


def _needs_carrier(dtype: int) -> bool:
    """The runtime's Python interface has only NumPy's own types. float32 holds the others' values exactly."""
    return dtype not in dtypes.PLAIN and dtype not in (dtypes.UNDEFINED, dtypes.STRING)


def _is_tensor(value: Value) -> bool:
    return value.items is None and not value.is_optional


def _widen_inputs(graph: Graph) -> dict[str, int]:
    """Returns each input's original type."""
    types = {value.name: value.dtype for value in graph.inputs if _is_tensor(value)}
    for value in graph.required_inputs:
        if _is_tensor(value) and _needs_carrier(value.dtype) and value.proto is not None:
            carrier = Value(value.name)
            carrier.proto = ValueInfoProto()
            carrier.proto.CopyFrom(value.proto)
            carrier.proto.type.tensor_type.elem_type = dtypes.FLOAT
            graph.set_graph_inputs([carrier if each is value else each for each in graph.inputs])
            graph.add("Cast", [carrier], {"to": value.dtype}, outputs=[value], before=next(iter(graph.nodes), None))
    return types


def _widen_outputs(graph: Graph) -> dict[str, tuple[str, int]]:
    """Returns, by each output's name, the output that carries it and the type to turn that back into, if any."""
    carriers = {
        value: graph.add("Cast", [value], {"to": dtypes.FLOAT}).output
        for value in graph.outputs
        if _is_tensor(value) and _needs_carrier(value.dtype)
    }
    found = {
        value.name: (carriers[value].name, value.dtype) if value in carriers else (value.name, dtypes.UNDEFINED)
        for value in graph.outputs
    }
    graph.set_outputs([carriers.get(value, value) for value in graph.outputs])
    taken = {value.name for value in graph.inputs}
    for value in graph.values():
        if value.producer is not None and value.name in taken:  # It has left its name to its carrier.
            graph.rename(value, graph.fresh_name(value.name))
    return found
