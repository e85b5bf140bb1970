"""Which stored tensors are parameters, and which node each one counts at."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from onnx import FunctionProto

from graphkit.analysis.cost.node_work import Findings
from graphkit.analysis.cost.settings import (
    adds_to_integer_product,
    operator_of,
    setting_makers,
    takes_as_setting,
)
from graphkit.errors import Unknown
from graphkit.ir import Graph, Node, Tensor, Value, dtypes
from graphkit.ops import Operator
from graphkit.ops.operator import RULE_FAILURES
from graphkit.ops.standard.creation import constant_tensor

_QUANTIZED_TYPES = dtypes.INTEGERS - {dtypes.INT64}


class ParameterUse(NamedTuple):
    stored: Value
    count: int  # type: ignore[assignment]
    node: Node  # the first that computes with it
    index: int  # type: ignore[assignment]
    owner: Node  # that node or, within a function, the outermost call


def stored_bytes(graph: Graph) -> int:
    stored = (filter(None, map(attrgetter("tensor"), each.values())) for each in graph.graphs())
    in_functions = (tensor for each in graph.model.functions.values() for _, tensor in _stored_in(each))
    return sum(tensor.nbytes for tensor in chain(*stored, in_functions))


def _stored_in(function: FunctionProto) -> Iterator[tuple[str, Tensor]]:
    nodes = list(function.node)
    for node in nodes:  # the list grows meanwhile
        tensor = constant_tensor(node) if node.op_type == "Constant" and node.output else None
        if tensor is not None:
            yield node.output[0], tensor
        for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            yield from ((each.name, Tensor(each)) for each in body.initializer)
            nodes += body.node


def count_parameters(graph: Graph, findings: Findings) -> dict[Node, int]:
    """Count each parameter once, at the first node that computes with it. Branches that never run come last."""
    return _counter_after(graph, findings).counts


def parameter_tensors(graph: Graph, findings: Findings) -> dict[Value, int]:
    """The stored tensors that hold parameters, with how many each one holds."""
    return _counter_after(graph, findings).counted


def parameter_uses(graph: Graph, findings: Findings) -> list[ParameterUse]:
    """Each parameter tensor, with the use at which it is counted."""
    return _counter_after(graph, findings, []).uses or []


def _counter_after(graph: Graph, findings: Findings, uses: list[ParameterUse] | None = None) -> _ParameterCounter:
    counter = _ParameterCounter(graph, findings)
    counter.uses = uses
    counter.visit(graph, None)
    for body in counter.idle:  # the list grows meanwhile
        counter.visit(body, None)
    return counter


class _ParameterCounter:
    def __init__(self, graph: Graph, findings: Findings) -> None:
        self.findings = findings
        self.declared = None if graph.model.modules is None else graph.model.modules.parameters
        self.counts: dict[Node, int] = {}
        self.uses: list[ParameterUse] | None = None  # They are listed only on request.
        self.idle: list[Graph] = []
        self._origins: dict[Value, dict[Value, None]] = {}  # the stored tensors whose elements a value holds
        self.counted: dict[Value, int] = {}
        self._in_functions: dict[tuple[int, int], Value] = {}
        self._originals: dict[Value, Value] = {}  # for a function's tensor, the one of its first call
        self._setting_makers = setting_makers(graph, findings)

    def visit(self, graph: Graph, call: Node | None) -> None:
        """Whatever lies in a function's body counts at its outermost `call`."""
        expansions, origins, counted = self.findings.expansions, self._origins, self.counted
        for node in graph.nodes:
            for value in node.inputs:
                if value in origins or (value.tensor is not None and value not in counted):
                    break
            else:
                if not node.bodies and node not in expansions:
                    continue  # No weight that is still to be counted arrives here.
            if node in expansions:
                inner = self.findings.expansions[node]
                self._share_stored(node, inner)
                self._pass_on(filter(None, node.inputs), inner.inputs)
                self.visit(inner, call or node)
                self._pass_on(inner.outputs, filter(None, node.outputs))
            elif (operator := operator_of(node, self.findings)).forwards_weight:
                self._pass_on(node.inputs[:1], node.outputs)
            elif operator.is_control_flow:
                for body in node.bodies.values():  # their inputs and outputs line up from the end
                    self._pass_on(reversed(node.inputs), reversed(body.inputs))
                    self._visit_body(body, call)
                    self._pass_on(reversed(body.outputs), reversed(node.outputs))
            else:
                self._count_at(node, operator, call or node)
                for body in node.bodies.values() if node.bodies else ():
                    self._visit_body(body, call)

    def _share_stored(self, call: Node, body: Graph) -> None:
        """A tensor that a local function holds is stored once, though each call has its own copy of the body."""
        function = call.graph.model.function_of(call)
        if function is None:
            return
        own = {name for name, _ in _stored_in(function)}
        values = (value for each in body.graphs() for value in each.values())
        for position, value in enumerate(each for each in values if each.tensor is not None and each.name in own):
            self._originals[value] = self._in_functions.setdefault((id(function), position), value)

    def _visit_body(self, body: Graph, call: Node | None) -> None:
        if self.findings.runs.get(body) == 0 and call is None:
            self.idle.append(body)
        else:
            self.visit(body, call)

    def _count_at(self, node: Node, operator: Operator, owner: Node) -> None:
        for index, value in enumerate(node.inputs):
            for stored in self._uncounted_in(value) if value.tensor is not None or value in self._origins else ():
                if count := self._parameters_in(stored, node, operator, index):
                    self.counted[stored] = count
                    if self.uses is not None:
                        self.uses.append(ParameterUse(stored, count, node, index, owner))
                    self.counts[owner] = self.counts.get(owner, 0) + count
                elif stored.dims and stored.dtype in _QUANTIZED_TYPES and index in operator.moves:
                    for output in node.outputs:  # only the node that takes integers says that they are a weight
                        self._origins.setdefault(output, {})[stored] = None

    def _uncounted_in(self, value: Value) -> list[Value]:
        if value.tensor is None:
            return [stored for stored in self._origins.get(value, ()) if stored not in self.counted]
        stored = self._originals.get(value, value)
        return [] if stored in self.counted else [stored]

    def _pass_on(self, sources: Iterable[Value], targets: Iterable[Value]) -> None:
        for source, target in zip(sources, targets, strict=False):
            for stored in self._uncounted_in(source):
                self._origins.setdefault(target, {})[stored] = None

    def _parameters_in(self, stored: Value, node: Node, operator: Operator, index: int) -> int:
        if self.declared is not None:
            return int(stored.size) if stored in self.declared else 0
        is_cast_to_index = stored.dtype in dtypes.FLOATS and node.inputs[index].dtype == dtypes.INT64
        if is_cast_to_index or node in self._setting_makers or takes_as_setting(node, index, self.findings):
            return 0
        if stored.dims and adds_to_integer_product(node):
            return int(stored.size)  # It is the bias of an integer product.
        try:
            return int(operator.parameters(node, index, stored))
        except (Unknown, *RULE_FAILURES):
            return int(Operator().parameters(node, index, stored))
