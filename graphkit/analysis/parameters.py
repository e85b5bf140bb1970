"""Which stored tensors are parameters, and which node each one counts at."""

from __future__ import annotations

from collections.abc import Iterable

from graphkit.analysis.work import Findings
from graphkit.errors import Unknown
from graphkit.ir import Graph, Node, Value, dtypes
from graphkit.ops import Operator
from graphkit.ops.operator import RULE_FAILURES

_DEFAULT = Operator()
_MAX_FOLLOWED = 64  # nodes between a stored tensor and the setting that it turns out to be
_CONTROL_FLOW = ("If", "Loop", "Scan", "SequenceMap")
_SELECTING = ("Expand", "Gather", "GatherElements", "GatherND", "Pad", "Slice", "Split", "Tile")
_QUANTIZED_TYPES = dtypes.INTEGERS - {dtypes.INT64}
_INTEGER_PRODUCTS = ("MatMulInteger", "ConvInteger")


def stored_bytes(graph: Graph) -> int:
    stored = (value.tensor for each in graph.graphs() for value in each.values())
    return sum(tensor.nbytes for tensor in stored if tensor is not None)


def count_parameters(graph: Graph, findings: Findings) -> dict[Node, int]:
    """Each parameter, once, at the first node that computes with it. Branches that never run come last."""
    census = _Census(graph, findings)
    census.visit(graph, None)
    for body in census.idle:  # the list grows meanwhile
        census.visit(body, None)
    return census.counts


class _Census:
    def __init__(self, graph: Graph, findings: Findings) -> None:
        self.findings = findings
        self.declared = None if graph.model.modules is None else graph.model.modules.parameters
        self.counts: dict[Node, int] = {}
        self.idle: list[Graph] = []
        self._origins: dict[Value, dict[Value, None]] = {}  # the stored tensors whose elements a value holds
        self._counted: set[Value] = set()

    def visit(self, graph: Graph, call: Node | None) -> None:
        """Whatever lies in a function's body counts at its outermost `call`."""
        for node in graph.nodes:
            if node in self.findings.expansions:
                inner = self.findings.expansions[node]
                self._pass_on(filter(None, node.inputs), inner.inputs)
                self.visit(inner, call or node)
                self._pass_on(inner.outputs, filter(None, node.outputs))
            elif _operator_of(node, self.findings).forwards_weight:
                self._pass_on(node.inputs[:1], node.outputs)
            elif node.op in _CONTROL_FLOW and not node.domain:
                for body in node.bodies.values():  # their inputs and outputs line up from the end
                    self._pass_on(reversed(node.inputs), reversed(body.inputs))
                    self._visit_body(body, call)
                    self._pass_on(reversed(body.outputs), reversed(node.outputs))
            else:
                self._count_at(node, call or node)
                for body in node.bodies.values():
                    self._visit_body(body, call)

    def _visit_body(self, body: Graph, call: Node | None) -> None:
        if self.findings.runs.get(body) == 0 and call is None:
            self.idle.append(body)
        else:
            self.visit(body, call)

    def _count_at(self, node: Node, owner: Node) -> None:
        for index, value in enumerate(node.inputs):
            for stored in self._uncounted_in(value):
                if self.declared is not None:
                    count = int(stored.size) if stored in self.declared else 0
                else:
                    count = _parameters_in(stored, node, index, self.findings)
                if count:
                    self._counted.add(stored)
                    self.counts[owner] = self.counts.get(owner, 0) + count
                elif stored.dims and stored.dtype in _QUANTIZED_TYPES and _moves(node, index):
                    for output in node.outputs:  # only the node that takes integers says that they are a weight
                        self._origins.setdefault(output, {})[stored] = None

    def _uncounted_in(self, value: Value) -> list[Value]:
        origins = (value,) if value.tensor is not None else self._origins.get(value, ())
        return [stored for stored in origins if stored not in self._counted]

    def _pass_on(self, sources: Iterable[Value], targets: Iterable[Value]) -> None:
        for source, target in zip(sources, targets, strict=False):
            for stored in self._uncounted_in(source):
                self._origins.setdefault(target, {})[stored] = None


def _operator_of(node: Node, findings: Findings) -> Operator:
    return findings.operators.get(node) or _DEFAULT


def _moves(node: Node, index: int) -> bool:
    """Whether the outputs hold elements of this input, unchanged."""
    return not node.domain and (node.op == "Concat" or (node.op in _SELECTING and index == 0))


def _parameters_in(stored: Value, node: Node, index: int, findings: Findings) -> int:
    is_cast_to_index = stored.dtype in dtypes.FLOATS and node.inputs[index].dtype == dtypes.INT64
    if is_cast_to_index or _takes_as_setting(node, index, findings):
        return 0
    if node.op == "Add" and stored.dims and _is_integer_product(_other_operand(node, index)):
        return int(stored.size)  # its bias
    try:
        count = int(_operator_of(node, findings).parameters(node, index, stored))
    except (Unknown, *RULE_FAILURES):
        count = int(_DEFAULT.parameters(node, index, stored))
    return 0 if count and _only_makes_settings(node, findings) else count


def _other_operand(node: Node, index: int) -> Node | None:
    return node.inputs[1 - index].producer if len(node.inputs) == 2 else None


def _is_integer_product(node: Node | None) -> bool:
    return node is not None and node.op in _INTEGER_PRODUCTS


def _takes_as_setting(node: Node, index: int, findings: Findings) -> bool:
    cast = _other_operand(node, index) if node.op == "Mul" else None
    if cast is not None and cast.op == "Cast":  # dynamic quantization spells its rescaling out
        source = cast.input(0).producer
        biased = [value.producer for value in source.inputs] if source is not None and source.op == "Add" else []
        if any(map(_is_integer_product, (source, *biased))):
            return True
    return index in _operator_of(node, findings).settings


def _only_makes_settings(start: Node, findings: Findings) -> bool:
    """Whether all that `start` computes ends as scales, sizes or tables, without meeting an activation."""
    pending, has_ended = [start], False
    for _ in range(_MAX_FOLLOWED):
        node = pending.pop()
        is_tiny = node.op == "Mul" and all(value.is_fixed or value.dims in ((), (1,)) for value in node.inputs)
        only_moves = _moves(node, 0) or _operator_of(node, findings).forwards_weight
        for value in node.outputs:
            if value.exports or not (value.is_fixed or value.data is not None or is_tiny or only_moves):
                return False
            for user in value.users:
                places = (index for index, each in enumerate(user.inputs) if each is value)
                if value.dtype == dtypes.INT64 or all(_takes_as_setting(user, index, findings) for index in places):
                    has_ended = True
                else:
                    pending.append(user)
        if not pending:
            return has_ended
    return False
