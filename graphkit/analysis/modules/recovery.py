"""Recovers which module each node of an ONNX file came from.

In order of trust: a stored `graphkit.module`, torch.export's name scopes, the path in the node's name or in
its output's, the names of its weights, and the smallest module that holds its neighbours on both sides.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache, reduce
from itertools import islice
from operator import attrgetter

from graphkit.analysis.modules.names import (
    module_from_name,
    module_from_name_scopes,
    module_from_scope,
    module_from_weight,
    scope_of,
)
from graphkit.ir import Graph, Node, Value

__all__ = ["MODULE_KEY", "assign_modules", "keep_modules", "module_from_name"]

MODULE_KEY = "graphkit.module"
_NAME_SCOPES = "pkg.torch.onnx.name_scopes"
_NUMBERED = re.compile(r"(.+)_[1-9]\d*")
_ABSORB_BATCH_NORM = ("Conv", "ConvTranspose", "Gemm")
_name = attrgetter("name")


def assign_modules(graph: Graph) -> None:
    for node, module in _recovered(graph).items():
        node.module = module


def keep_modules(graph: Graph) -> None:
    """Before a save: store the paths that the next load would not find again, since a pass removed the clues."""
    for is_last_try in (False, True):  # A stored path can change what its neighbours are recovered as.
        recovered = _recovered(graph)
        lost = [node for node, module in recovered.items() if module != node.module]
        if not lost:
            return
        for node in recovered if is_last_try else lost:
            node.metadata[MODULE_KEY] = node.module


def _recovered(graph: Graph) -> dict[Node, str]:
    modules: dict[Node, str] = {}
    scopes: dict[str, list[Node]] = {}
    unnamed_calls: Counter[str] = Counter()
    nodes = list(graph.walk())
    tensor_names = "".join("".join(map(_name, each.values())) for each in graph.graphs())
    has_named_weights, has_scopes = "." in tensor_names, "/" in tensor_names or "/" in "".join(map(_name, nodes))
    for node in nodes:
        module = _from_metadata(node)
        if module is None and graph.model.functions and graph.model.function_of(node) is not None:
            module = _of_call(node, unnamed_calls)
        if module is None:
            scope = _scope(node) if has_scopes else None
            if scope is not None:
                scopes.setdefault(scope, []).append(node)
                continue
            module = _from_weights(node) if has_named_weights else None
        if module is not None:
            modules[node] = module
    stated = set(modules)
    for scope, members in scopes.items():
        modules.update(dict.fromkeys(members, module_from_scope(scope)))
    if not any(modules.values()):
        return dict.fromkeys(nodes, "")
    for each in graph.graphs():
        _fill_gaps(each, modules)
    repeats = _repeated_calls(scopes)  # This comes last, since the nodes between two calls of a module are not in it.
    return {node: module if node in stated else repeats.get(module, module) for node, module in modules.items()}


def _from_metadata(node: Node) -> str | None:
    metadata = node.opened_metadata
    if metadata is None:  # Reading `node.metadata` would make the writer encode it anew.
        entries = node.proto.metadata_props
        if not entries:
            return None
        metadata = {key: entry.value for entry in entries if (key := entry.key) in (MODULE_KEY, _NAME_SCOPES)}
    stored, name_scopes = metadata.get(MODULE_KEY), metadata.get(_NAME_SCOPES)
    if isinstance(stored, str):  # protobuf gives bytes for what is not UTF-8
        return stored
    if not isinstance(name_scopes, str):
        return None
    is_fused = node.op in _ABSORB_BATCH_NORM and "batch_norm" in name_scopes.rpartition(", ")[2]
    owner = module_from_weight(node.input(1).name) if is_fused else None  # The exporter gave it the BatchNorm's scopes.
    return owner or module_from_name_scopes(name_scopes)


def _of_call(node: Node, unnamed_calls: Counter[str]) -> str:
    """A call of a local function is a module. In `/layer1/Block` the path names it already."""
    if not node.name:
        unnamed_calls[node.op] += 1
        return node.op if unnamed_calls[node.op] == 1 else f"{node.op}_{unnamed_calls[node.op] - 1}"
    last = node.name.rpartition("/")[2]
    path = module_from_name(node.name) if node.op in (last, last.rpartition("_")[0]) else ""
    # PyTorch gives a call the path of the last node inside it, which may lie deeper than its weights allow.
    return _enclosing((path, _owner(node.inputs))) or path or module_from_scope(node.name)


def _scope(node: Node) -> str | None:
    """A fused node has a new name, but often the output of the last node that it replaced."""
    if "/" in node.name:
        return scope_of(node.name)
    for value in node.outputs:
        if "/" in value.name:
            return scope_of(value.name)
    return None


def _from_weights(node: Node) -> str | None:
    if node.op == "Identity":  # an exporter's way to share equal weights between modules
        return None
    owner = _owner(_own_weights(node))
    if not owner and node.op == "MatMul" and _is_stored(node.input(1)) and node.outputs:
        users = list(node.output.users)
        if len(users) == 1 and users[0].op == "Add":  # a Linear's weight is renamed, but its bias is not
            return _owner(_own_weights(users[0]))
    return owner


def _own_weights(node: Node) -> list[Value]:
    """Exporters store equal weights once, so one that has several users tells nothing of any of them."""
    return [value for value in node.inputs if _is_stored(value) and _has_one_user(value)]


def _has_one_user(value: Value) -> bool:
    return len(list(islice((user for user in value.users if user.op != "Identity"), 2))) == 1


def _is_stored(value: Value) -> bool:
    """An Identity gives a stored tensor the name that another module has for it."""
    if value.producer is not None and value.producer.op == "Identity":
        value = value.producer.input(0)
    return value.tensor is not None


def _owner(values: Iterable[Value]) -> str | None:
    return _enclosing(module_from_weight(value.name) for value in values if _is_stored(value))


def _repeated_calls(scopes: Mapping[str, list[Node]]) -> dict[str, str]:
    """PyTorch's older exporter writes the second call of `/a/relu` as `/a/relu_1`, in the last part only.

    A module that really has such a name shows by its children, by its weights, or by there being no `/a/relu`.
    """
    parents: set[str] = set()
    for scope in scopes:
        while (scope := scope.rpartition("/")[0]) and scope not in parents:
            parents.add(scope)
    weights = lru_cache(maxsize=None)(lambda scope: _weights(scopes.get(scope, ())))
    repeats = {}
    for scope in scopes:
        match = _NUMBERED.fullmatch(scope) if scope.startswith("/") and scope not in parents else None
        if match and (match[1] in scopes or match[1] in parents) and weights(scope) <= weights(match[1]):
            repeats[module_from_scope(scope)] = module_from_scope(match[1])
    return repeats


def _weights(nodes: Iterable[Node]) -> set[Value]:
    def is_weight(value: Value) -> bool:
        is_matrix = value.producer is None and value.tensor is not None and len(value.tensor.shape) > 1
        return is_matrix or (_is_stored(value) and module_from_weight(value.name) is not None)

    return {value for node in nodes for value in node.inputs if is_weight(value)}


def _fill_gaps(graph: Graph, modules: dict[Node, str]) -> None:
    """The graph's inputs and outputs belong to the module of its If or Loop, or else to the whole model."""
    outer = modules[graph.parent] if graph.parent else ""
    gaps = [node for node in graph.nodes if node not in modules]
    before: dict[Node, str | None] = {}
    after: dict[Node, str | None] = {}

    def source(value: Value) -> str | None:
        if _is_stored(value):
            return None
        if value.producer is None or value.graph is not graph:
            return outer
        return modules.get(value.producer, before.get(value.producer))

    for node in gaps:
        before[node] = _enclosing(map(source, node.reads()))
    for node in reversed(gaps):
        onward = {} if before[node] is None else after  # a constant belongs where it is used, and no further on
        sinks = [onward.get(user, modules.get(user)) for value in node.outputs for user in value.users]
        after[node] = _enclosing([*sinks, *(outer for value in node.outputs if value.exports)])
        modules[node] = _enclosing((before[node], after[node])) or outer
    if outer:
        modules.update({node: outer for node in graph.nodes if not modules[node]})


def _enclosing(modules: Iterable[str | None]) -> str | None:
    """The smallest module that contains all of these, leaving out the unknown ones."""
    known = [module for module in modules if module is not None]
    return reduce(_common_path, known) if known else None


def _common_path(a: str, b: str) -> str:
    while a != b and a and not b.startswith(f"{a}."):
        a = a.rpartition(".")[0]
    return a
