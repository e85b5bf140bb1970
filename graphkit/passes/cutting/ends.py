"""Finds the tensors at which `extract` cuts, from the names of tensors, nodes and modules. Shapes must be inferred."""

from collections.abc import Callable, Collection, Iterable, Sequence
from fnmatch import fnmatchcase

from graphkit.analysis.modules.names import module_from_scope
from graphkit.errors import GraphkitError, UsageError, no_such
from graphkit.ir import Graph, Node, Value


def is_known(value: Value) -> bool:
    """Whether inference has found its elements, as it does for the Shape of a tensor whose sizes are fixed."""
    return value.data is not None and (value.data.dtype != object or all(type(n) is int for n in value.data.flat))


def varies(value: Value) -> bool:
    """Whether it depends on what the model is fed."""
    return bool(value) and not (value.is_fixed or value.from_weights or is_known(value))


def inputs_of(nodes: Collection[Node]) -> list[Value]:
    """What these nodes read from others. Weights and constants are left out, since they go with the part."""
    read = (value for node in nodes for value in node.reads())
    return list(dict.fromkeys(value for value in read if value.producer not in nodes and varies(value)))


def outputs_of(nodes: Collection[Node]) -> list[Value]:
    """What the rest of the model reads from these nodes, without constants and sizes unless there is nothing else."""
    made = [value for node in nodes for value in node.outputs if value]
    leaving = [value for value in made if value.exports or any(_outermost(user) not in nodes for user in value.users)]
    return [value for value in leaving if (varies(value) and value.data is None) or value.exports] or leaving or made


def _outermost(node: Node) -> Node:
    return node if node.graph.parent is None else _outermost(node.graph.parent)


def tensors_named(
    graph: Graph, names: Iterable[str], of_nodes: Callable[[Collection[Node]], list[Value]]
) -> list[Value]:
    """Each name is tried as a tensor, a node, a glob of tensors, a glob of nodes, and a list with commas."""
    by_name = {value.name: value for value in graph.values()}
    found: list[Value] = []
    for name in names:
        if name in by_name:
            found.append(by_name[name])
        elif nodes := {node: None for node in graph if node.name == name and name}:
            found += of_nodes(nodes)
        elif tensors := [value for value in by_name.values() if fnmatchcase(value.name, name) and varies(value)]:
            found += tensors
        elif nodes := {node: None for node in graph if node.name and fnmatchcase(node.name, name)}:
            found += of_nodes(nodes)
        elif "," in name:
            found += tensors_named(graph, [part.strip() for part in name.split(",")], of_nodes)
        else:
            raise _not_found(graph, name)
    return list(dict.fromkeys(found))


def _not_found(graph: Graph, name: str) -> GraphkitError:
    for body in list(graph.graphs())[1:]:
        inner = (*(value.name for value in body.values()), *(node.name for node in body if node.name))
        if any(each == name or fnmatchcase(each, name) for each in inner):
            return UsageError(f"{name!r} is inside {body.parent}; only the main graph can be cut")
    if name and any(name in enclosing_modules(node) for node in graph):
        return UsageError(f"{name!r} is a module, not a tensor or node", hint="Give it as `module` (--module)")
    names = (*(value.name for value in graph.values()), *(node.name for node in graph if node.name))
    return no_such("tensor or node", name, names)


def nodes_of_modules(graph: Graph, names: Sequence[str]) -> Collection[Node]:
    """The main graph's nodes within these modules, in running order. A name may be a glob, or have slashes."""
    paths = {node: enclosing_modules(node) for node in graph.walk()}
    modules = dict.fromkeys(path for each in paths.values() for path in each)
    chosen: set[str] = set()
    for name in names:
        exact = [path for path in (name, module_from_scope(name)) if path in modules]
        matches = set(exact[:1]) or {path for path in modules if fnmatchcase(path, name)}
        if not matches:
            raise no_such("module", name, modules)
        chosen |= matches
    nodes = {node: None for node, enclosing in paths.items() if not chosen.isdisjoint(enclosing)}
    if nested := next((node for node in nodes if _outermost(node) not in nodes), None):
        raise UsageError(f"{nested} of that module is inside {nested.graph.parent}; only the main graph can be cut")
    return {node: None for node in nodes if node.graph is graph}


def enclosing_modules(node: Node) -> list[str]:
    """The path of a node's module, and those of the modules around it."""
    parts = node.module.split(".") if node.module else []
    return [".".join(parts[:depth]) for depth in range(1, len(parts) + 1)]
