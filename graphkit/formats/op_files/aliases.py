"""`same_as`: an operator that is another one under a new name."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from onnx import AttributeProto, FunctionProto, NodeProto, defs, helper

from graphkit.errors import GraphkitWarning, ModelError, ShapeError, UsageError, no_such
from graphkit.ir import Node, Value
from graphkit.ir.node import encode_attribute
from graphkit.ops import Composite, Context, Cost, Operator, lookup, schema
from graphkit.ops.operator import TRAITS, InferredByOnnx
from graphkit.ops.registry import Table, known_operators
from graphkit.ops.values import compute
from graphkit.symbolic import Dim

Key = tuple[str | None, str]  # a domain, or None for any, and a name

MAX_CHAIN = 16
_OLDEST_OPSET = 7
_PLUGIN_ATTRIBUTES = {"plugin_version", "plugin_namespace"}


class SameAs(NamedTuple):
    """An unresolved `same_as` entry. Its target may be defined in a file that is read later."""

    where: str
    target: str
    attrs: Mapping[str, Any]


class Alias(Operator):
    """Hands each node to the target's rules, under the target's name."""

    def __init__(self, entry: SameAs, key: Key, target: Operator) -> None:
        self.entry, self.target = entry, target
        self.domain, self.name = key
        self.is_standard = self.domain is not None and schema.is_standard(self.domain, self.name)
        for trait in TRAITS:
            setattr(self, trait, getattr(target, trait))

    @property
    def lacks(self) -> Sequence[str]:
        return [name for name in self.target.lacks if name != "decompose"]

    def infer(self, node: Node, context: Context) -> None:
        try:
            self.target.infer(self.renamed(node), context)
        except ShapeError as error:
            raise ShapeError(f"{self.entry.where}: {error}") from None

    def unproved_axes(self, node: Node) -> Collection[int]:
        return self.target.unproved_axes(self.renamed(node))

    def value(self, node: Node, inputs: Sequence[Any]) -> Any:
        if self.is_standard or self.is_target(node):
            return self.target.value(self.renamed(node), inputs)
        return compute(self.renamed(node), inputs)  # which may have to go through the target's decomposition

    def traffic(self, node: Node) -> Dim:
        return self.target.traffic(self.renamed(node))

    def parameters(self, node: Node, index: int, stored: Value) -> Dim:
        return self.target.parameters(self.renamed(node), index, stored)

    def inactive_parameters(self, node: Node) -> Dim:
        return self.target.inactive_parameters(self.renamed(node))

    def is_random(self, node: Node) -> bool:
        return self.target.is_random(self.renamed(node))

    def decompose(self, node: Node) -> FunctionProto:
        """A function that holds one node of the target operator."""
        renamed = self.renamed(node)
        if self.is_target(node):
            return self.target.decompose(renamed)
        inputs = [f"input_{index}" for index in range(len(node.inputs))]
        outputs = [f"output_{index}" for index in range(len(node.outputs))]
        inner = NodeProto(op_type=self.name, domain=renamed.domain, input=inputs, attribute=renamed.proto.attribute)
        inner.output.extend(name if value else "" for name, value in zip(outputs, node.outputs, strict=True))
        opsets = [helper.make_opsetid(renamed.domain, renamed.opset)]
        return helper.make_function(node.domain, node.op, inputs, outputs, [inner], opsets)

    def is_target(self, node: Node) -> bool:
        """An entry may name its own target, to add attributes or to claim other domains."""
        return node.op == self.name and self.domain in (None, node.domain)

    def renamed(self, node: Node) -> Node:
        """A node of the target with the same tensors. No graph holds it."""
        if self.domain is None or not self.is_standard:
            domain = node.domain if self.domain is None else self.domain
            return self._standing_in(node, domain, node.graph.opsets.get(domain, 1), None)
        fits: list[tuple[list[str], Node]] = []
        refusals: list[str] = []
        for opset, attributes in _versions(self.domain, self.name, node.graph.opsets.get(self.domain)):
            candidate = self._standing_in(node, self.domain, opset, attributes)
            try:
                schema.check_signature(candidate)
            except ModelError as refusal:
                refusals.append(refusal.problem)
                continue
            ignored = [name for name in {**node.attrs, **self.entry.attrs} if name not in attributes]
            fits.append(([name for name in ignored if name not in _PLUGIN_ATTRIBUTES], candidate))
            if not fits[-1][0]:
                return candidate
        if not fits:
            raise UsageError(f"{self.entry.where}: {node.op} is not like {self.name}: as such, {refusals[0]}")
        ignored, candidate = min(fits, key=lambda fit: len(fit[0]))
        problem = f"{self.name} has no attribute {' or '.join(map(repr, ignored))}, so it is ignored"
        warnings.warn(f"{self.entry.where}: {problem}", GraphkitWarning, stacklevel=1)
        return candidate

    def _standing_in(self, node: Node, domain: str, opset: int, types: Mapping[str, int] | None) -> Node:
        """Build a node of the target operator. If `types` is given, it keeps only the attributes named there."""
        attributes = list(node.proto.attribute)
        for name, value in self.entry.attrs.items():
            if name not in node.attrs:
                is_float = types is not None and types.get(name) == AttributeProto.FLOAT and isinstance(value, int)
                attributes.append(encode_attribute(name, float(value) if is_float else value))
        kept = [attribute for attribute in attributes if types is None or attribute.name in types]
        graph = copy.copy(node.graph)
        graph.opsets = graph.opsets | {domain: opset}
        renamed = Node(NodeProto(op_type=self.name, domain=domain, name=node.name, attribute=kept), graph)
        renamed.inputs, renamed.outputs = node.inputs, node.outputs
        return renamed


@cache
def _versions(domain: str, name: str, own: int | None) -> list[tuple[int, dict[str, int]]]:
    """A standard operator's attribute types at the model's opset, then at older ones, then at newer ones.

    A custom node may have the inputs and attributes of any of them.
    """
    latest = defs.get_schema(name, domain).since_version
    own = own or latest
    versions: dict[int, tuple[int, dict[str, int]]] = {}
    for opset in (own, *range(min(own, latest), 0 if domain else _OLDEST_OPSET - 1, -1), *range(own, latest + 1)):
        if (found := schema.schema_of(domain, name, opset)) is not None:
            types = {key: int(each.type) for key, each in found.attributes.items()}  # type: ignore[call-overload]
            versions.setdefault(found.since_version, (opset, types))
    return list(versions.values())


class _CostedAlias(Alias):
    def cost(self, node: Node) -> Cost:
        """It costs as much as the operator that `same_as` names."""
        return self.target.cost(self.renamed(node))


class _CompositeAlias(Alias, Composite):
    def infer(self, node: Node, context: Context) -> None:
        Composite.infer(self, node, context)


def resolve_aliases(defined: Mapping[Key, Operator | SameAs]) -> Table:
    """A target is one of the user's own operators, a standard one or a pack's, in that order."""
    by_name: dict[str, list[Key]] = {}
    for key in defined:
        by_name.setdefault(key[1], []).append(key)

    def resolved(key: Key, depth: int) -> Operator:
        entry = defined[key]
        if not isinstance(entry, SameAs):
            return entry
        if depth > MAX_CHAIN:
            raise UsageError(f"{entry.where}: the aliases go round in a circle, or on for over {MAX_CHAIN} steps")
        domain, name = _split(entry.target)
        others = [each for each in by_name.get(name, []) if defined[each] is not entry]
        if schema.is_standard(domain or "", name):  # it is the user's only if theirs takes the standard one's place
            others = [each for each in others if not isinstance(defined[each], SameAs) and not each[0]]
        own = _matching({each: defined[each] for each in others}, domain, entry)
        found, target = (own, resolved(own, depth + 1)) if own else _built_in(entry, list(by_name))
        return (_CompositeAlias if isinstance(target, Composite) else _CostedAlias)(entry, found, target)

    return {key: resolved(key, 0) for key in defined}


def _split(target: str) -> Key:
    domain, has_domain, name = target.rpartition("::")
    return ("" if domain == "ai.onnx" else domain) if has_domain else None, name


def _matching(keys: Mapping[Key, object], domain: str | None, entry: SameAs) -> Key | None:
    """Choose among operators of one name the one in `domain`, and refuse an ambiguous choice."""
    exact = [key for key in keys if key[0] == domain] or [key for key in keys if None in (key[0], domain)]
    if len({id(keys[key]) for key in exact}) > 1:
        spellings = " or ".join(f"{each}::{name}" for each, name in exact)
        raise UsageError(f"{entry.where}: several domains have {entry.target!r}; write {spellings}")
    return exact[0] if exact else None


def _built_in(entry: SameAs, own_names: Sequence[str]) -> tuple[Key, Operator]:
    domain, name = _split(entry.target)
    if schema.is_standard(domain or "", name):
        latest = defs.get_schema(name, domain or "")
        if any(each.type == defs.OpSchema.AttrType.GRAPH for each in latest.attributes.values()):
            raise UsageError(f"{entry.where}: {name} has a body, so it cannot be a target")
        is_composite = latest.has_function or latest.has_context_dependent_function  # type: ignore[attr-defined]
        return (domain or "", name), lookup(name, domain or "") or (Composite() if is_composite else InferredByOnnx())
    packs = {key: operator for key, operator in known_operators().items() if key[0] != "aten"}
    key = _matching({key: operator for key, operator in packs.items() if key[1] == name}, domain, entry)
    if key is None:
        spellings = [f"{each}::{known}" if each else known for each, known in packs]
        raise no_such("operator", entry.target, [*spellings, *(n for n in own_names if n != name)], entry.where)
    return key, packs[key]
