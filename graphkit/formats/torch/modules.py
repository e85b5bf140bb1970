"""The table of a model's modules: their names, aliases and parameters."""

from collections.abc import Container, Hashable, Iterable, Mapping
from typing import NamedTuple

from graphkit.formats.torch.builder import GraphBuilder, Ref
from graphkit.ir import ModuleTable, Value


class Stored(NamedTuple):
    """A parameter or buffer, under one of its dotted names."""

    name: str
    ref: Ref
    is_parameter: bool
    elements: int | None = None  # how many it stands for, if it may be packed


def first_names(identities: Mapping[str, Hashable]) -> dict[str, str]:
    """Map each name to the first name that has the same identity."""
    first: dict[Hashable, str] = {}
    return {name: first.setdefault(identity, name) for name, identity in identities.items()}


def identities_by_weights(
    classes: Mapping[str, str], stored: Iterable[Stored], without_code: Container[str] = ()
) -> dict[str, Hashable]:
    """Guess which modules of a saved model were one object: those of one class that hold the same tensors.

    Two wrappers around one shared child stay apart, unless one is `without_code`: a trace keeps all the calls of a
    shared module under its first name. `classes` has parents first, and a class may be unknown ("").
    """
    within: dict[str, list[tuple[str, Hashable]]] = {}
    for each in stored:
        owner = each.name
        while owner := owner.rpartition(".")[0]:
            within.setdefault(owner, []).append((each.name[len(owner) + 1 :], each.ref.key))
    tensors = {name: frozenset(within[name]) for name in classes if name in within}
    first_class = {tensors[name]: classes[name] for name in reversed(tensors) if classes[name]}
    identities: dict[str, Hashable] = {}
    with_code: dict[Hashable, Hashable] = {}
    for name, kind in classes.items():
        parent, _, own = name.rpartition(".")
        identities[name] = identities.get(parent, parent), own  # the children of a shared module are shared
        if name in tensors:
            content = kind or first_class.get(tensors[name]), tensors[name]
            if not _is_wrapper([path for path, _ in tensors[name]]):
                identities[name] = content
            elif name in without_code:
                identities[name] = with_code.get(content, identities[name])
            else:
                with_code.setdefault(content, identities[name])
    return identities


def _is_wrapper(paths: list[str]) -> bool:
    """Whether all of a module's tensors lie in one child."""
    return "." in paths[0] and len({path.partition(".")[0] for path in paths}) == 1


def add_modules(builder: GraphBuilder, aliases: dict[str, str], stored: Iterable[Stored]) -> ModuleTable:
    """Add the weights to the graph, and give it a table of modules in which none is marked as called yet."""
    within: dict[str, set[Value]] = {name: set() for name in aliases.values()}
    elements: dict[Value, int] = {}
    for each in stored:
        value, owner = builder.add_stored(each.name, each.ref), each.name
        elements[value] = int(value.size) if each.elements is None else each.elements
        while owner and each.is_parameter:
            owner = owner.rpartition(".")[0]
            if owner in aliases:
                within[aliases[owner]].add(value)
    sizes = {name: sum(elements[value] for value in values) for name, values in within.items()}
    builder.graph.model.modules = ModuleTable(aliases, set(), within[""], sizes)
    return builder.graph.model.modules
