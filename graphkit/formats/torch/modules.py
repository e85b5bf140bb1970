"""The table of a model's modules: their names, aliases and parameters."""

from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from graphkit.formats.torch.builder import GraphBuilder, Ref
from graphkit.ir import ModuleTable, Value


class Stored(NamedTuple):
    """A parameter or buffer, under one of its dotted names."""

    name: str
    ref: Ref
    is_parameter: bool


def first_names(identities: Mapping[str, Hashable]) -> dict[str, str]:
    """Each name, to the first that has the same identity."""
    first: dict[Hashable, str] = {}
    return {name: first.setdefault(identity, name) for name, identity in identities.items()}


def identities_by_weights(classes: Mapping[str, str], stored: Iterable[Stored]) -> dict[str, Hashable]:
    """A saved model forgets which modules were one. Those of one class that hold the same tensors are taken to be.

    Only a module's own tensors count: two parents of a shared child stay apart. A class may be unknown ("").
    """
    owned: dict[str, list[tuple[str, Hashable]]] = {}
    for each in stored:
        owner, _, attribute = each.name.rpartition(".")
        owned.setdefault(owner, []).append((attribute, each.ref.key))
    tensors = {name: frozenset(owned[name]) for name in classes if name and name in owned}
    first_class = {tensors[name]: classes[name] for name in reversed(tensors) if classes[name]}
    return {
        name: (kind or first_class.get(tensors[name]), tensors[name]) if name in tensors else name
        for name, kind in classes.items()
    }


def add_modules(builder: GraphBuilder, aliases: dict[str, str], stored: Iterable[Stored]) -> ModuleTable:
    """Give the graph its weights and its table, in which nothing is called yet."""
    within: dict[str, set[Value]] = {name: set() for name in aliases.values()}
    for each in stored:
        value, owner = builder.add_stored(each.name, each.ref), each.name
        while owner and each.is_parameter:
            owner = owner.rpartition(".")[0]
            if owner in aliases:
                within[aliases[owner]].add(value)
    sizes = {name: sum(int(value.size) for value in values) for name, values in within.items()}
    builder.graph.model.modules = ModuleTable(aliases, set(), within[""], sizes)
    return builder.graph.model.modules
