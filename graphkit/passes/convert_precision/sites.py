"""A graph as sites: the places that each take one precision.

A site is a node, or a junction: one result of an If, or one state of a Loop or Scan, whose type must be the same
inside and outside the bodies. Constants and Casts to float32 are no sites, since each reader can have its own.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from graphkit.ir import Graph, Node, Tensor, Value, dtypes
from graphkit.ops import traits
from graphkit.passes.convert_precision.formats import Format
from graphkit.passes.convert_precision.schemas import signature

_SELECTS = ("Where", "Dropout", "ScatterND", "ScatterElements", "GatherND", "TensorScatter")
SOFTMAX = ("Softmax", "LogSoftmax")
SHAPED_LIKE = ("EyeLike", "RandomNormalLike", "RandomUniformLike")
_TABLE = 4096  # elements


class Slot(NamedTuple):
    """Where a value is read: an input of a node, or an output of a graph."""

    holder: Node | Graph
    position: int

    @property
    def value(self) -> Value:
        holder = self.holder
        return holder.inputs[self.position] if isinstance(holder, Node) else holder.outputs[self.position]


@dataclass(eq=False)
class Site:
    node: Node
    kind: Literal["computes", "moves", "joins"]
    slots: list[Slot]
    writes: list[Value]
    obstacle: str = ""  # why it cannot have 16 bits
    macs: int = 0
    reads: list[Value] = field(init=False)

    def __post_init__(self) -> None:
        self.reads = [slot.value for slot in self.slots]

    @property
    def is_table_lookup(self) -> bool:
        table = stored(self.node.inputs[0]) if traits(self.node).is_lookup else None
        return table is not None and table.size > _TABLE

    @property
    def is_attention(self) -> bool:
        """Whether it is a fused attention operator, of ONNX or of a runtime."""
        return "Attention" in self.node.op

    @property
    def is_product(self) -> bool:
        """Whether it sums products. An outer product, as of positions and frequencies, does not."""
        node = self.node
        if not self.macs:
            return False
        if node.op == "Einsum":
            terms, arrow, result = node.attrs["equation"].partition("->")
            return not arrow or bool(set(terms) - set(result) - set(", "))
        return not (node.op == "MatMul" and (node.inputs[0].dims or ())[-1:] == (1,))


def stored(value: Value) -> Tensor | None:
    """The tensor of a constant. An initializer that a caller may override is none."""
    return value.tensor if value.is_fixed else None


def known_integer(value: Value) -> int | None:
    """The only element of a tensor, unless it is unknown or a formula."""
    number = value.data.item() if value and value.data is not None and value.data.size == 1 else None
    return number if isinstance(number, int) else None


def is_float32(value: Value) -> bool:
    return bool(value) and value.dtype == dtypes.FLOAT


def is_container(value: Value) -> bool:
    """No Cast can change the type of a sequence or an optional."""
    return value.items is not None or value.is_optional


def is_op(node: Node | None, *ops: str) -> bool:
    return node is not None and not node.domain and node.op in ops


def is_flexible(value: Value) -> bool:
    """Whether it can be had in either type without a further Cast."""
    return stored(value) is not None or is_op(value.producer, "Cast", "ConstantOfShape")


def reads_any_type(node: Node) -> bool:
    return is_op(node, "Cast", "Shape", "Size", *SHAPED_LIKE)


class Sites:
    """Of an inferred graph without local functions."""

    def __init__(self, graph: Graph, half: Format) -> None:
        self.graph, self.half = graph, half
        self.sweep = list(self._within(graph))  # A loop and its body come twice, so that facts can go round.
        self.all = list(dict.fromkeys(self.sweep))
        self.writer = {value: site for site in self.all for value in site.writes}
        self.owner = {slot: site for site in self.all for slot in site.slots}
        self.readers: dict[Value, list[Site]] = defaultdict(list)
        for site in self.all:
            for value in dict.fromkeys(site.reads):
                self.readers[value].append(site)
        self.other_slots = [slot for slot in _float_slots(graph) if slot not in self.owner]
        """These take float32 whatever is decided, or any type, or are the model's outputs."""

    def _within(self, graph: Graph) -> Iterator[Site]:
        for node in graph:
            inner = [site for body in node.bodies.values() for site in self._within(body)]
            if is_op(node, "If", "Loop", "Scan") and (node.op != "Scan" or node.opset > 8):
                junctions = list(self._junctions(node))
                yield from (*inner, *junctions) if node.op == "If" else (*junctions, *inner, *junctions) * 2
            else:
                yield from inner
                if site := self._site(node):
                    yield site

    def _site(self, node: Node) -> Site | None:
        if is_op(node, "Constant", "ConstantOfShape", "Cast", "Shape", "Size"):
            return None
        operator = traits(node)
        if not any(map(is_float32, node.outputs if reads_any_type(node) else (*node.inputs, *node.outputs))):
            return None
        inputs, outputs, obstacle = signature(node, self.half)
        if is_op(node, *SHAPED_LIKE) or (operator.takes_seed and operator.is_random(node)):
            obstacle = "a generator, which runtimes have in float32 only"
        if obstacle:
            inputs = () if reads_any_type(node) else tuple(i for i, v in enumerate(node.inputs) if is_float32(v))
            outputs = tuple(index for index, value in enumerate(node.outputs) if is_float32(value))
        selects = is_op(node, *_SELECTS) and node.attrs.get("reduction", "none") == "none"
        only_moves = operator.is_view or 0 in operator.moves or selects or not outputs  # A comparison rounds nothing.
        is_moving = only_moves and not any(map(is_container, (*node.inputs, *node.outputs)))
        slots, writes = [Slot(node, index) for index in inputs], [node.outputs[index] for index in outputs]
        return Site(node, "moves" if is_moving else "computes", slots, writes, obstacle)

    def _junctions(self, node: Node) -> Iterator[Site]:
        for slots, writes in _ends(node):
            ends = [*(slot.value for slot in slots), *writes]
            if any(map(is_float32, ends)):
                obstacle = "" if all(map(is_float32, filter(None, ends))) else "a tensor whose type is not known"
                if self.half.dtype == dtypes.BFLOAT16 and node.opset < 16:
                    obstacle = "an operator without bfloat16 at this opset"
                kind: Literal["computes", "joins"] = "computes" if any(map(is_container, ends)) else "joins"
                yield Site(node, kind, slots, list(filter(None, writes)), obstacle)


def _ends(node: Node) -> Iterator[tuple[list[Slot], list[Value]]]:
    """For each junction, where values enter it and the values that leave it."""
    if node.op == "If":
        for index, value in enumerate(node.outputs):
            yield [Slot(body, index) for body in node.bodies.values()], [value]
        return
    body = node.bodies["body"]
    first_input, first_output = (2, 1) if node.op == "Loop" else (0, 0)
    states = len(body.inputs) - first_input - node.attrs.get("num_scan_inputs", 0)
    for index in range(len(body.inputs) - first_input):
        slots, writes = [Slot(node, first_input + index)], [body.inputs[first_input + index]]
        if index < states:
            slots.append(Slot(body, first_output + index))
            writes += node.outputs[index : index + 1]
        yield slots, writes
    for index in range(states, len(body.outputs) - first_output):
        yield [Slot(body, first_output + index)], node.outputs[index : index + 1]


def _float_slots(graph: Graph) -> Iterator[Slot]:
    for each in graph.graphs():
        for node in each:
            yield from (Slot(node, index) for index, value in enumerate(node.inputs) if is_float32(value))
        yield from (Slot(each, index) for index, value in enumerate(each.outputs) if is_float32(value))
