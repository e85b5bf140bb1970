"""Work that is done twice, and tensors that are stored twice.

before: Add(MatMul(x, v), MatMul(x, w)), with v and w equal
after:  y = MatMul(x, v); Add(y, y)
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

from onnx import TensorProto

from graphkit.ir import Graph, Node, Tensor, Value, dtypes
from graphkit.ir.storage import LARGE, MissingWeights, Span
from graphkit.ops import find, lookup, schema, traits
from graphkit.passes.rules.editor import Editor, enclosing
from graphkit.passes.rules.facts import is_plain, is_stored
from graphkit.passes.rules.rule import rule

_STAND_INS = ("Constant", "Identity")  # These keep a graph output's name, so merging them would never end.


@rule()
def common_subexpressions(node: Node, edit: Editor) -> None:
    if node.bodies or node.op in _STAND_INS or any(value.exports and value.items for value in node.outputs):
        return
    inputs = frozenset(node.inputs) if is_plain(node) and traits(node).is_commutative else tuple(node.inputs)
    attributes = frozenset(attribute.SerializeToString() for attribute in node.proto.attribute)
    key = node.domain, node.op, inputs, attributes, tuple(map(bool, node.outputs))
    for graph in enclosing(node.graph):
        twin: Node = edit.memory.get((graph, key), node)
        if twin is not node and twin in graph and _is_repeatable(node):
            edit.bypass(node, *twin.outputs)
            return
    edit.memory[node.graph, key] = node


def _is_repeatable(node: Node) -> bool:
    """Whether equal inputs give equal outputs. Unknown operators, users' own and functions may be random."""
    operator = find(node)
    if operator is None or operator.is_random(node) or node.graph.model.function_of(node) is not None:
        return False
    if node.op == "Dropout" and not is_plain(node):  # Before opset 7 it trains by default.
        return False
    return schema.is_standard(node.domain, node.op) or operator is lookup(node.op, node.domain)


class Fingerprints:
    """Finds equal initializers. A large one is read to its end only if another begins alike, and only once."""

    def __init__(self) -> None:
        self._known: dict[tuple[Tensor, bool], Hashable] = {}

    def merge_duplicates(self, root: Graph) -> int:
        """Returns how many initializers have lost their users to an equal one."""
        groups = [[value for graph in root.graphs() for value in graph.initializers if _may_merge(value)]]
        for key in (self._kind, self._beginning, self._content):
            groups = [alike for group in groups for alike in _alike(group, key)]
        merged = 0
        for group in groups:
            first_in: dict[Graph | None, Value] = {}
            for value in group:  # outer graphs come first
                assert value.graph is not None
                twin = next((first_in[graph] for graph in enclosing(value.graph) if graph in first_in), None)
                if twin is None:
                    first_in[value.graph] = value
                else:
                    root.replace_uses(value, twin)
                    merged += 1
        return merged

    def _kind(self, tensor: Tensor) -> Hashable:
        return tensor.dtype, tensor.shape

    def _beginning(self, tensor: Tensor) -> Hashable:
        return self._fingerprint(tensor, whole=False)

    def _content(self, tensor: Tensor) -> Hashable:
        return self._fingerprint(tensor, whole=tensor.nbytes > LARGE)

    def _fingerprint(self, tensor: Tensor, whole: bool) -> Hashable:
        if (tensor, whole) not in self._known:
            try:
                self._known[tensor, whole] = _digest(tensor, whole)
            except MissingWeights:
                self._known[tensor, whole] = tensor
        return self._known[tensor, whole]


def _may_merge(value: Value) -> bool:
    return is_stored(value) and bool(value.users) and not value.exports and value.dtype != dtypes.STRING


def _alike(values: Iterable[Value], key: Callable[[Tensor], Hashable]) -> list[list[Value]]:
    groups: dict[Hashable, list[Value]] = defaultdict(list)
    for value in values:
        assert value.tensor is not None
        groups[key(value.tensor)].append(value)
    return [group for group in groups.values() if len(group) > 1]


def _digest(tensor: Tensor, whole: bool) -> Hashable:
    """Hash the stored bytes, so that 0.0 and -0.0 differ and a NaN equals itself."""
    assert isinstance(tensor.proto, TensorProto)
    span = Span.of(tensor.proto.raw_data)
    if span is None or tensor.nbytes <= LARGE:
        return hashlib.sha256(tensor.array().tobytes()).digest()
    digest = hashlib.sha256()
    for chunk in (span if whole else span._replace(length=min(span.length, LARGE))).chunks():
        digest.update(chunk)
    return span.field, digest.digest()
