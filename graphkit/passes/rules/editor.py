"""The edits that rules are made of, and the nodes that they must leave alone."""

from collections.abc import Container, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from graphkit.ir import Array, Graph, Node, Value
from graphkit.passes.rules.facts import is_plain

QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")
_OUTSIDE_QUANTIZED_PATTERNS = ("Identity", "Shape", "Size")


class Editor:
    """An Editor lasts for one sweep over the model. What an edit leaves unused is removed at once."""

    def __init__(self, skipped_ops: Container[str], max_bytes: int, moved: set[Value | Node]) -> None:
        self.skipped_ops = skipped_ops  # in lower case
        self.max_bytes = max_bytes  # how much one rewrite may grow the model
        self.moved = moved  # what has left its graph, and yields if its name is taken in the new one
        self.added: list[Node] = []  # in running order; the sweep takes these next
        self.visited: set[Node] = set()  # every other node of a graph runs after the present one
        self.memory: dict[Hashable, Any] = {}  # for rules that compare a node with earlier ones

    # Looking

    def may_change(self, node: Node) -> bool:
        """Runtimes find their integer kernels by the pattern DequantizeLinear, operator, QuantizeLinear."""
        if node.op in QUANTIZERS or node.op.lower() in self.skipped_ops:
            return False
        makers = (value.producer for value in node.inputs)
        return node.op in _OUTSIDE_QUANTIZED_PATTERNS or not any(m and m.op == "DequantizeLinear" for m in makers)

    def producer(self, value: Value, user: Node, *ops: str) -> Node | None:
        """The node that makes `value`, if it is one of `ops` and `user` may take over its work."""
        maker = value.producer
        if maker is None or maker.op not in ops or maker.graph is not user.graph:
            return None
        return maker if is_plain(maker) and self.may_change(maker) else None

    def sole_producer(self, value: Value, user: Node, *ops: str) -> Node | None:
        """Like `producer`, but only if `user` is the one reader of `value`."""
        return self.producer(value, user, *ops) if is_only_for(value, user) else None

    # Editing

    def constant(self, node: Node, role: str, content: Array | Sequence[int]) -> Value:
        """A new initializer for `node`. A list is of int64."""
        data = content if isinstance(content, np.ndarray) else np.array(content, np.int64)
        return node.graph.add_initializer(f"{node.label}_{role}", data)

    def set_input(self, node: Node, index: int, value: Value) -> None:
        self.set_inputs(node, [*node.inputs[:index], value, *node.inputs[index + 1 :]])

    def set_inputs(self, node: Node, inputs: Sequence[Value]) -> None:
        before = node.inputs
        node.graph.set_inputs(node, inputs)
        self.release(before)

    def replace(
        self,
        node: Node,
        op: str,
        inputs: Sequence[Value],
        attrs: Mapping[str, object] | None = None,
        *,
        like: Node | None = None,
        outputs: Sequence[Value] | None = None,
    ) -> None:
        """Put a new node in the place of `node`. It has the module, metadata and doc string of `like`, or `node`'s."""
        like = like or node
        outputs = outputs or node.outputs
        replaced = dict.fromkeys(value.producer for value in outputs)
        self._add(op, inputs, attrs, outputs, node, like)
        for old in filter(None, replaced):
            self.remove(old)

    def insert_like(self, like: Node, inputs: Sequence[Value], *, before: Node, facts: Value) -> Value:
        """Add a copy of `like` that reads `inputs`, and return its new output, with the type and shape of `facts`."""
        output = Value(like.graph.fresh_name(like.output.name))
        output.dtype, output.dims = facts.dtype, facts.dims
        self._add(like.op, inputs, like.attrs, [output], before, like)
        return output

    def _add(
        self,
        op: str,
        inputs: Sequence[Value],
        attrs: Mapping[str, object] | None,
        outputs: Sequence[Value],
        before: Node,
        like: Node,
    ) -> None:
        name = like.name if like.op == op else ""
        new = before.graph.add(op, inputs, attrs, outputs=outputs, name=name, before=before, like=like)
        if like.proto.doc_string:
            new.proto.doc_string = like.proto.doc_string
        self.added.append(new)

    def replace_with_lists(
        self,
        node: Node,
        op: str,
        source: Value,
        lists: Mapping[str, Sequence[int]],
        *,
        inputs_since: int,
        attrs: Mapping[str, object] | None = None,
        outputs: Sequence[Value] | None = None,
    ) -> None:
        """`replace`, for an operator whose `lists` were attributes before the opset `inputs_since`."""
        if node.opset >= inputs_since:
            inputs = [source, *(self.constant(node, role, numbers) for role, numbers in lists.items())]
            self.replace(node, op, inputs, attrs, outputs=outputs)
        else:
            self.replace(node, op, [source], {**(attrs or {}), **lists}, outputs=outputs)

    def bypass(self, node: Node, *equals: Value) -> None:
        """Remove `node`, whose first outputs are the same tensors as `equals`."""
        graph, equals_now = node.graph, {value: value for value in equals}
        for old, given in zip(node.outputs, equals, strict=False):
            new = equals_now[given]
            if old.exports and new.producer is not None and new.graph is graph and not new.exports:
                _give_output(new.producer, new, old)
                equals_now[given] = old
                continue
            if old.users:
                graph.replace_uses(old, new)
            if old.exports:  # it keeps its name, and so does `new`
                if node.op == "Identity" and node.inputs[0] is new:
                    return
                graph.add("Identity", [new], outputs=[old], before=node, like=node)
        self.remove(node)

    def remove(self, node: Node) -> None:
        read = node.reads()
        node.graph.remove(node)
        self.release(read)

    def release(self, values: Sequence[Value]) -> list[Node]:
        """Remove the nodes that served only these values. Returns those that stay for their other outputs."""
        pending, spared = list(values), []
        while pending:
            value = pending.pop()
            maker = value.producer
            if maker is None or value.is_used or maker not in maker.graph:
                continue
            if _is_needed(maker):
                spared.append(maker)
            else:
                pending += maker.reads()
                maker.graph.remove(maker)
        return spared


def is_only_for(value: Value, user: Node) -> bool:
    return not value.exports and len(value.users) == 1 and user.inputs.count(value) == 1


def enclosing(graph: Graph) -> list[Graph]:
    """`graph` and the graphs whose values it sees, innermost first."""
    return [graph, *enclosing(graph.parent.graph)] if graph.parent else [graph]


def _is_needed(node: Node) -> bool:
    return any(value.is_used and value.producer is node for value in node.outputs)


def _give_output(node: Node, own: Value, other: Value) -> None:
    """Make `node` produce `other` where it produced `own`."""
    node.graph.set_node_outputs(node, [other if value is own else value for value in node.outputs])
    node.graph.replace_uses(own, other)
