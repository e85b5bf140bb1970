"""A graph, and the verbs that edit it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from operator import attrgetter
from typing import TYPE_CHECKING

from onnx import GraphProto, NodeProto, ValueInfoProto, helper

from graphkit.errors import GraphkitError
from graphkit.ir.copying import copy_graph
from graphkit.ir.hidden_uses import named_elsewhere
from graphkit.ir.model import Model
from graphkit.ir.node import Node, encode_attribute
from graphkit.ir.tensor import Array, Tensor
from graphkit.ir.validation import ensure_valid, fingerprint
from graphkit.ir.value import ABSENT, Value

if TYPE_CHECKING:
    import networkx

DeclaredShape = Sequence[int | str | None] | None

_has_bodies, _outputs, _name = map(attrgetter, ("bodies", "outputs", "name"))


class Graph:
    """Nodes in running order. The main graph has no `parent`; an If or Loop body has that node."""

    def __init__(self, model: Model | None = None, parent: Node | None = None, proto: GraphProto | None = None) -> None:
        self.model = model or Model()
        self.parent = parent
        self.proto = GraphProto(name="main") if proto is None else proto  # for its name, doc and metadata
        self.opsets: dict[str, int] = parent.graph.opsets if parent else self.model.opsets
        self.inputs: list[Value] = []
        self.initializers: dict[Value, None] = {}  # an ordered set
        self._outputs: tuple[Value, ...] = ()
        self._first: Node | None = None
        self._last: Node | None = None
        self._nodes: tuple[Node, ...] | None = None
        self._topology: networkx.DiGraph[Node] | None = None
        self._frozen_topology: tuple[int, networkx.DiGraph[Node]] | None = None

    # Reading

    @property
    def nodes(self) -> tuple[Node, ...]:
        """A snapshot, so it is safe to edit the graph while going through it."""
        if self._nodes is None:
            nodes, node = [], self._first
            while node is not None:
                nodes.append(node)
                node = node.next
            self._nodes = tuple(nodes)
        return self._nodes

    def __iter__(self) -> Iterator[Node]:
        return iter(self.nodes)

    def __contains__(self, node: Node) -> bool:
        return node.graph is self and (node.previous is not None or node is self._first)

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self._outputs

    @property
    def root(self) -> Graph:
        return self.parent.graph.root if self.parent else self

    @property
    def required_inputs(self) -> list[Value]:
        """The inputs that no initializer fills."""
        return [value for value in self.inputs if value.tensor is None]

    @property
    def overridable(self) -> list[Value]:
        """Initializers that a caller may replace. Before IR 4 all are listed as inputs, and none may be."""
        return [value for value in self.inputs if value.tensor is not None and self.model.ir_version >= 4]

    def graphs(self) -> Iterator[Graph]:
        """This graph and every body within it, outermost first."""
        yield self
        for node in filter(_has_bodies, self.nodes):
            for body in node.bodies.values():
                yield from body.graphs()

    def walk(self) -> Iterator[Node]:
        """Every node, each followed by those in its bodies."""
        return self._walk_bodies() if any(map(_has_bodies, self.nodes)) else iter(self.nodes)

    def _walk_bodies(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for body in node.bodies.values():
                yield from body.walk()

    def count_nodes(self) -> int:
        """The number of nodes, with those in bodies."""
        return sum(len(graph.nodes) for graph in self.graphs())

    def values(self) -> Iterator[Value]:
        """The values that this graph itself defines."""
        computed = chain.from_iterable(map(_outputs, self.nodes))
        return chain({**dict.fromkeys(self.inputs), **self.initializers}, filter(_name, computed))

    @property
    def topology(self) -> networkx.DiGraph[Node]:
        """A live, read-only view of the nodes. An edge holds the `values` that pass, and their names as `tensors`.

        What a body captures counts as read by the body's node.
        """
        from graphkit.ir.topology import live_view

        if self._topology is None:
            self._topology = live_view(self)
        return self._topology

    @property
    def nx(self) -> networkx.DiGraph[Node]:
        """A frozen copy of `topology`, so it is safe to edit the graph while going through it."""
        from graphkit.ir.topology import frozen_copy

        if self._frozen_topology is None or self._frozen_topology[0] != self.model.revision:
            self._frozen_topology = self.model.revision, frozen_copy(self)
        return self._frozen_topology[1]

    def copy(self) -> Graph:
        """An independent graph. The weights stay on disk, where both graphs read them."""
        if self.parent is not None:
            raise GraphkitError(f"a body of {self.parent} cannot be copied alone", hint="Copy `graph.root`")
        for node in self.walk():
            node.store_attributes()
        copy = copy_graph(self)
        if self.model.fingerprint is not None:
            copy.model.fingerprint = fingerprint(copy)
            if self.model.fingerprint != fingerprint(self):
                copy.touch()
        return copy

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> Graph:
        return self.copy()

    def validate(self) -> None:
        """Raise ModelError unless every tensor has one source and one name. Nodes that are out of order are sorted.

        Costing and writing call this, so a graph may be in any state between edits.
        """
        self.root.notice_edits()
        ensure_valid(self.root)

    # Editing

    def touch(self) -> None:
        """Declare an edit, so that shapes are inferred anew. Every verb does so."""
        self.model.revision += 1

    def notice_edits(self) -> None:
        """Declare the edits that a program has made by assigning to nodes, attributes or values."""
        if self.model.fingerprint is None:
            return
        for node in self.walk():
            node.store_attributes()
        found = fingerprint(self)
        if found != self.model.fingerprint:
            self.model.fingerprint, self.model.names = found, None
            self.touch()

    def fresh_name(self, wanted: str) -> str:
        """`wanted`, with a number added if a value or node anywhere in the model has that name."""
        model = self.model
        if model.names is None:
            model.names = {value.name for graph in self.root.graphs() for value in graph.values()}
            model.names.update(node.name for node in self.root.walk())
        name = wanted
        while not name or name in model.names:
            model.name_counts[wanted] = model.name_counts.get(wanted, 0) + 1
            name = f"{wanted}_{model.name_counts[wanted]}"
        model.names.add(name)
        return name

    def add(
        self,
        op: str,
        inputs: Sequence[Value],
        attrs: Mapping[str, object] | None = None,
        *,
        outputs: int | Sequence[Value] = 1,
        domain: str = "",
        name: str = "",
        before: Node | None = None,
        like: Node | None = None,
    ) -> Node:
        """A new node, at the end or `before` another.

        `outputs` is a number of new values, or existing ones to take over from their producers.
        `like` is the node that it stands in for, whose module and metadata it inherits.
        """
        attributes = [encode_attribute(key, value) for key, value in (attrs or {}).items() if value is not None]
        node = Node(NodeProto(op_type=op, domain=domain or None, attribute=attributes), self)
        node.name = name or self.fresh_name(f"{like.label}_{op}" if like else op)
        if like is not None:
            node.module, node.callers = like.module, like.callers
            node.metadata.update(like.metadata)
        if isinstance(outputs, int):
            outputs = [Value(self.fresh_name(f"{node.name}_output_{index}")) for index in range(outputs)]
        node.inputs, node.outputs = list(inputs), list(outputs)
        self.insert(node, before)
        return node

    def insert(self, node: Node, before: Node | None = None) -> None:
        """Link in a node whose inputs and outputs are set."""
        node.graph = self
        for value in node.inputs:
            if value is not ABSENT:
                value.users[node] = None
        for value in node.outputs:
            value.producer, value.graph = node, self
        self._link(node, before)

    def remove(self, node: Node) -> None:
        """Take out a node with its bodies. Outputs still in use must have a new producer."""
        for value in node.outputs:
            if value.producer is node and value.is_used:
                raise GraphkitError(f"cannot remove {node}: its output {value.name!r} is still in use")
        for body in node.bodies.values():
            body.set_outputs(())
            for inner in reversed(body.nodes):
                body.remove(inner)
        self.detach(node)

    def detach(self, node: Node) -> None:
        """Unlink a node and leave its outputs and bodies as they are, to `insert` it elsewhere."""
        for value in node.inputs:
            value.users.pop(node, None)
        self._unlink(node)

    def set_inputs(self, node: Node, inputs: Iterable[Value]) -> None:
        for value in node.inputs:
            value.users.pop(node, None)
        node.inputs = list(inputs)
        for value in node.inputs:
            if value is not ABSENT:
                value.users[node] = None
        self.touch()

    def set_node_outputs(self, node: Node, outputs: Iterable[Value]) -> None:
        """Make `node` the producer of these values. Those that it gives up are left without one."""
        for value in node.outputs:
            if value.producer is node:
                value.producer = None
        node.outputs = list(outputs)
        for value in node.outputs:
            value.producer, value.graph = node, node.graph
        self.touch()

    def replace_uses(self, old: Value, new: Value) -> None:
        """Make the nodes that read `old` read `new`, except the one that computes `new`. A graph's outputs stay."""
        for node in list(old.users):
            if node is not new.producer:
                node.inputs = [new if value is old else value for value in node.inputs]
                del old.users[node]
                new.users[node] = None
        self.touch()

    def set_graph_inputs(self, inputs: Iterable[Value]) -> None:
        """A computed value among them is cut off from its producer, which stays for its other outputs."""
        self.inputs = list(inputs)
        for value in self.inputs:
            if (producer := value.producer) is not None:
                unused = Value(self.fresh_name(f"{value.name}_unused"))
                self.set_node_outputs(producer, [unused if each is value else each for each in producer.outputs])
                value.tensor = None
            value.graph = self
        self.touch()

    def add_input(self, name: str, dtype: int, shape: DeclaredShape) -> Value:
        """A new last input, under a fresh name like `name`."""
        value = self.declare(Value(self.fresh_name(name)), dtype, shape)
        self.set_graph_inputs([*self.inputs, value])
        return value

    def declare(self, value: Value, dtype: int, shape: DeclaredShape) -> Value:
        """State a tensor's type and shape. A size is a number, a name or None; a shape of None has any rank."""
        declaration = ValueInfoProto(name=value.name)
        if value.proto is not None:
            declaration.CopyFrom(value.proto)
        declaration.type.CopyFrom(helper.make_tensor_type_proto(dtype, shape))
        value.proto = declaration
        self.touch()
        return value

    def rename(self, value: Value, name: str) -> None:
        """`validate` refuses a name that another tensor still has, so names can be swapped one by one."""
        value.name = name
        if self.model.names is not None:
            self.model.names.add(name)
        self.touch()

    @contextmanager
    def keeping(self, values: Sequence[Value]) -> Iterator[None]:
        """Within this block the values count as used, so that no removal of dead code takes them."""
        for value in values:
            value.exports += 1
        try:
            yield
        finally:
            for value in values:
                value.exports -= 1

    def set_outputs(self, outputs: Iterable[Value]) -> None:
        for value in self._outputs:
            value.exports -= 1
        self._outputs = tuple(outputs)
        for value in self._outputs:
            value.exports += 1
        self.touch()

    def add_initializer(self, name: str, content: Tensor | Array) -> Value:
        """A new stored tensor, under a fresh name like `name`."""
        return self.store(Value(self.fresh_name(name)), content)

    def store(self, value: Value, content: Tensor | Array) -> Value:
        """Make `value` an initializer. Its producer, if it had one, can then be removed."""
        tensor = content if isinstance(content, Tensor) else Tensor.from_array(content, self.model.scratch)
        home = self
        if self.parent is not None and 0 < self.model.ir_version < 4:  # Before IR 4, a body cannot have initializers.
            home, value.name = self.root, self.fresh_name(value.name)
        if value.producer is not None:
            producer = value.producer
            producer.outputs = [Value("") if output is value else output for output in producer.outputs]
        value.forget()
        value.graph, value.producer, value.tensor = home, None, tensor
        value.dtype, value.dims, value.is_fixed, value.from_weights = tensor.dtype, tensor.shape, True, True
        home.initializers[value] = None
        self.touch()
        return value

    def remove_initializer(self, value: Value) -> None:
        """Drop a stored tensor. If it is also an input, a caller must now feed it."""
        del self.initializers[value]
        value.tensor = None
        self.touch()

    def remove_dead_code(self, *, keeps_named: bool = True) -> int:
        """Remove the nodes and initializers that no output needs; returns how many.

        What a quantization annotation or a training graph names is needed too, unless `keeps_named` is false.
        """
        if keeps_named:
            with self.keeping(named_elsewhere(self.root)):
                return self.remove_dead_code(keeps_named=False)
        removed = 0
        for node in reversed(self.nodes):
            for value in node.outputs:
                if (value.users or value.exports) and value.producer is node:
                    for body in node.bodies.values():
                        removed += body.remove_dead_code(keeps_named=False)
                    break
            else:
                self.remove(node)
                removed += 1
        part_of_interface = set(self.overridable)
        unused = {value for value in self.initializers if not (value.users or value.exports)} - part_of_interface
        if unused:
            self.inputs = [value for value in self.inputs if value not in unused]
            self.initializers = {value: None for value in self.initializers if value not in unused}
            self.touch()
        return removed + len(unused)

    def sort(self) -> None:
        """Put the nodes in running order, as near to their present order as can be."""
        from graphkit.ir.topology import running_order

        self.reorder(running_order(self))

    def reorder(self, nodes: Iterable[Node]) -> None:
        """Put all the nodes in this order."""
        for node in nodes:
            self._unlink(node)
            self._link(node, None)

    def become(self, other: Graph) -> None:
        """Take over another main graph, as after a round trip through a library.

        The input specification and the user's operators stay, and so do the weight files.
        """
        mine, theirs = self.model, other.model
        theirs.files += mine.files
        theirs.path, theirs.operators, theirs.spec = mine.path, mine.operators, mine.spec
        theirs.revision += mine.revision + 1
        self.__dict__.update(other.__dict__, _topology=self._topology)
        for node in self.nodes:
            node.graph = self
        for value in self.values():
            value.graph = self

    def _link(self, node: Node, before: Node | None) -> None:
        previous = self._last if before is None else before.previous
        node.previous, node.next = previous, before
        if previous is None:
            self._first = node
        else:
            previous.next = node
        if before is None:
            self._last = node
        else:
            before.previous = node
        self._nodes = None
        self.model.revision += 1

    def _unlink(self, node: Node) -> None:
        if node not in self:
            raise GraphkitError(f"{node} is not in this graph")
        if node.previous is None:
            self._first = node.next
        else:
            node.previous.next = node.next
        if node.next is None:
            self._last = node.previous
        else:
            node.next.previous = node.previous
        node.previous = node.next = self._nodes = None
        self.model.revision += 1
