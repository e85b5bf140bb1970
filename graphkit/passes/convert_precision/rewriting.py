"""Carries out a plan on a copy of its graph."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

import numpy as np
from onnx import TypeProto, ValueInfoProto, helper

from graphkit.errors import Unknown, Unsupported
from graphkit.ir import Array, Graph, Node, Value, dtypes
from graphkit.ir.hidden_uses import named_elsewhere
from graphkit.ops import array, traits
from graphkit.passes.convert_precision.formats import Weights, rounded
from graphkit.passes.convert_precision.plan import Plan
from graphkit.passes.convert_precision.sites import Slot, is_flexible, is_op, stored

_MOST_FOLDED = 1 << 20  # elements


def rewritten(plan: Plan, weights: Weights, masks: Collection[Value]) -> Graph:
    """`masks` are clipped on their way into 16 bits, or they would turn infinite."""
    return _Rewriter(plan, weights, masks).run()


class _Rewriter:
    """Facts are read from the plan's graph, and edits go to their twins in the copy."""

    def __init__(self, plan: Plan, weights: Weights, masks: Collection[Value]) -> None:
        self.plan, self.weights, self.masks, self.half = plan, weights, masks, plan.sites.half
        source = plan.sites.graph
        self.graph = source.copy()
        self.graphs = dict(zip(source.graphs(), self.graph.graphs(), strict=True))
        self.nodes = dict(zip(source.walk(), self.graph.walk(), strict=True))
        self.values = {
            value: twin
            for each, copy in self.graphs.items()
            for value, twin in zip(each.values(), copy.values(), strict=True)
        }
        self.narrowed: set[Value] = set()

    def run(self) -> Graph:
        plan, sites = self.plan, self.plan.sites
        wishes: dict[Value, dict[Slot, bool | None]] = defaultdict(dict)
        for slot in (*sites.owner, *sites.other_slots):
            wishes[slot.value][slot] = plan.wants_narrow(slot)
        for value in self.values:
            if is_flexible(value):
                wanted = set(wishes.get(value, {}).values())
                if True in wanted and False not in wanted:
                    self._remake(value, self.values[value])
                    self._retype(value)
            elif plan.is_narrow(value):
                self._retype(value)
        for value, slots in wishes.items():
            is_narrow = value in self.narrowed
            if others := [slot for slot, wish in slots.items() if wish is not None and wish != is_narrow]:
                self._redirect(others, value, self._in_other_type(value, others[0]))
        self._remove_idle_casts()
        with self.graph.keeping(named_elsewhere(self.graph)):
            self.graph.remove_dead_code()
        return self.graph

    def _retype(self, value: Value) -> None:
        twin = self.values[value]
        self.narrowed.add(value)
        twin.proto = _declared_as(twin.proto, self.half.dtype)
        if value.producer is None and value.tensor is not None and not stored(value):
            twin.tensor = self.weights.rounded(value.tensor)
        if twin.producer is not None and twin.producer.attrs.get("output_dtype") == dtypes.FLOAT:
            twin.producer.set_attribute("output_dtype", self.half.dtype)

    def _remake(self, value: Value, twin: Value) -> None:
        """Make `twin` the 16-bit form of a flexible value."""
        producer = twin.producer
        if tensor := stored(value):
            twin.tensor = self.weights.rounded(tensor)
            if producer is not None:
                for name in list(producer.attrs):
                    producer.set_attribute(name, None)
                producer.set_attribute("value", twin.tensor)
            return
        assert producer is not None
        if producer.op == "Cast":
            producer.set_attribute("to", self.half.dtype)
        else:
            filling = producer.attrs.get("value")
            producer.set_attribute("value", rounded(filling.array() if filling else np.zeros(1), self.half))

    def _in_other_type(self, value: Value, reader: Slot) -> Value:
        twin = self.values[value]
        graph, producer = twin.graph, twin.producer
        assert graph is not None
        to_narrow = value not in self.narrowed
        dtype = self.half.dtype if to_narrow else dtypes.FLOAT
        name = f"{value.name}_{dtypes.NAMES[dtype]}"
        if tensor := stored(value):
            return graph.add_initializer(name, self.weights.rounded(tensor))
        if to_narrow and (data := _folded(value)) is not None:
            return graph.add_initializer(name, rounded(data, self.half))
        other = Value(graph.fresh_name(name))
        before = producer.next if producer else next(iter(graph.nodes), None)
        like = producer or (self.nodes[reader.holder] if isinstance(reader.holder, Node) else None)
        if producer is not None and is_flexible(value):
            graph.add(producer.op, producer.inputs, producer.attrs, outputs=[other], before=before, like=like)
            self._remake(value, other)
            return other
        if to_narrow and value in self.masks:
            # Half the range leaves room for the scores that are added to the mask.
            floor = graph.add_initializer(f"{name}_floor", np.array(-self.half.largest / 2, np.float32))
            twin = graph.add("Max", [twin, floor], before=before, like=like).output
        return graph.add("Cast", [twin], {"to": dtype}, outputs=[other], before=before, like=like).output

    def _redirect(self, slots: list[Slot], value: Value, other: Value) -> None:
        twin, dtype = self.values[value], dtypes.FLOAT if value in self.narrowed else self.half.dtype
        for holder, position in slots:
            if isinstance(holder, Node):
                node = self.nodes[holder]
                node.graph.set_inputs(node, [*node.inputs[:position], other, *node.inputs[position + 1 :]])
                continue
            graph, result = self.graphs[holder], other
            if graph.parent is not None and (other.graph is not graph or other.producer is None):
                result = graph.add("Identity", [other]).output
            blank = helper.make_tensor_value_info(result.name, dtype, None)
            result.proto = _declared_as(twin.proto or blank, dtype)
            graph.set_outputs([*graph.outputs[:position], result, *graph.outputs[position + 1 :]])
            if graph.parent is None and result.name != value.name:  # The model's output keeps its name.
                graph.rename(result, value.name)
                graph.rename(twin, graph.fresh_name(f"{value.name}_inner"))

    def _remove_idle_casts(self) -> None:
        """The model's own Casts from or to the 16-bit type may now have that type on both sides."""
        half, originals = self.half.dtype, {twin: value for value, twin in self.values.items()}
        for node in [node for node in self.graph.walk() if is_op(node, "Cast") and node.attrs["to"] == half]:
            source = originals.get(node.inputs[0])
            if source is not None and (source in self.narrowed or source.dtype == half):
                bypass(node)


def bypass(cast: Node) -> None:
    """Remove a Cast that changes nothing. A graph's output keeps its name."""
    graph, source, result = cast.graph, cast.inputs[0], cast.output
    graph.replace_uses(result, source)
    if result.exports:
        graph.add("Identity", [source], outputs=[result], before=cast, like=cast)
    graph.remove(cast)


def _folded(value: Value) -> Array | None:
    """The elements of a small tensor that is computed from constants, so that no Cast of it has to run."""
    if not value.is_fixed or not value.is_static or int(value.size) > _MOST_FOLDED:
        return None
    pending, seen = [value], {value}
    while pending:
        producer = pending.pop().producer
        if producer is not None:
            if traits(producer).dequantizes:
                return None
            pending += (each for each in producer.inputs if each not in seen and each.dtype == dtypes.FLOAT)
            seen.update(producer.inputs)
    with suppress(Unknown, Unsupported):
        return np.asarray(array(value), np.float32)
    return None


def _declared_as(declaration: ValueInfoProto | None, dtype: int) -> ValueInfoProto | None:
    if declaration is None:
        return None
    copy = ValueInfoProto()
    copy.CopyFrom(declaration)
    kind: TypeProto = copy.type
    while (field := kind.WhichOneof("value")) in ("sequence_type", "optional_type"):
        kind = getattr(kind, field).elem_type
    if field == "tensor_type":
        kind.tensor_type.elem_type = dtype
    return copy
