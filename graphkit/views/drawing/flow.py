"""The nodes worth drawing, and the tensors that flow between them."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from graphkit.analysis.cost.result import Costs, NodeCost
from graphkit.errors import no_such
from graphkit.ops import Operator, lookup
from graphkit.views.drawing.heat import Meter

SMALL = 100  # up to so many nodes, each one is drawn under its own name

_MOST_PASSED_ON = 8  # links through one hidden node, which keeps the time linear
_NEGLIGIBLE = 1000  # a node that is hidden holds less than the whole divided by this


def _operator(node: NodeCost) -> Operator:
    return lookup(node.op, node.domain) or Operator()


class Link(NamedTuple):
    """An end is a node's place in `Costs.nodes`, or the name of a tensor that enters or leaves the drawing."""

    source: int | str
    target: int | str
    tensor: str  # nothing for the link between a body and its If or Loop


class Flow:
    """Constants and shape arithmetic are left out, and links pass through them."""

    def __init__(self, costs: Costs, meter: Meter, focus: str = "") -> None:
        self.costs, self.nodes = costs, costs.nodes
        self.focus = module_named(costs, focus)
        self.members = [i for i, node in enumerate(self.nodes) if not self.focus or self.focus in node.scopes]
        self.place = {node.path: index for index, node in enumerate(self.nodes)}
        self.with_bodies = {node.parent for node in self.nodes if node.parent}
        self._producers = {key: index for index, node in enumerate(self.nodes) for key in node.outputs}
        constants = {index for index, node in enumerate(self.nodes) if _is_constant(node)}
        plumbing = self._plumbing(meter)
        computing = [index for index in self.members if index not in constants]
        self.is_small = len(self.nodes) - len(constants) <= SMALL
        self.shown = computing if self.is_small else [i for i in computing if i not in plumbing] or computing
        self.links = self._links(constants | plumbing)

    def owner(self, node: int) -> int | None:
        """The If or Loop that a node is directly in."""
        parent = self.nodes[node].parent
        return self.place[parent] if parent else None

    def links_among(self, groups: list[list[int]]) -> list[tuple[int, int]]:
        """The pairs of groups of nodes that are linked. What a Loop carries back into its body is left out."""
        homes = {node: place for place, group in enumerate(groups) for node in group}
        pairs = ((homes.get(source), home) for node, home in homes.items() for source in self._sources.get(node, ()))
        return list(dict.fromkeys((start, end) for start, end in pairs if start is not None and start != end))

    @cached_property
    def _sources(self) -> dict[int, list[int]]:
        sources: dict[int, list[int]] = {}
        for source, target in _inner(self.links):
            if self.owner(target) != source:
                sources.setdefault(target, []).append(source)
        return sources

    def _plumbing(self, meter: Meter) -> set[int]:
        """The nodes that compute with nothing but weights and sizes, and cost next to nothing."""
        fixed = {key for key, tensor in self.costs.tensors.items() if tensor.kind == "weight"}
        results = set(self.costs.outputs)
        found = set()
        for index, node in enumerate(self.nodes):
            if node.uncounted or node.path in self.with_bodies or _operator(node).takes_seed:
                continue
            if not _operator(node).reads_elements or fixed.issuperset(node.inputs):
                fixed.update(node.outputs)
                is_cheap = node.macs == 0 and meter.weights[index] * _NEGLIGIBLE <= meter.whole
                if is_cheap and results.isdisjoint(node.outputs):
                    found.add(index)
        return found

    def _links(self, plumbing: set[int]) -> list[Link]:
        shown = set(self.shown)
        sources: dict[str, tuple[int | str, ...]] = {name: (name,) for name in self.costs.inputs}
        links: list[Link] = []
        for index, node in enumerate(self.nodes):
            reads = [(source, key) for key in dict.fromkeys(node.inputs) for source in sources.get(key, ())]
            if index in shown:
                links += (Link(source, index, key) for source, key in reads)
                sources.update(dict.fromkeys(node.outputs, (index,)))
            elif index not in plumbing:  # it lies outside the focus
                links += (Link(source, key, key) for source, key in reads if source in shown)
                sources.update((key, (key,)) for key in node.outputs)
            elif _operator(node).reads_elements:
                sources.update(dict.fromkeys(node.outputs, tuple(dict(reads))[:_MOST_PASSED_ON]))
        for key in self.costs.outputs:
            links += (Link(source, key, key) for source in sources.get(key, ()) if source in shown or not self.focus)
        return list(dict.fromkeys(links + self._body_links(links, shown)))

    def _body_links(self, links: list[Link], shown: set[int]) -> list[Link]:
        """A body's last nodes lead to its If or Loop, which leads to the nodes that read the body's inputs."""
        continued = {source for source, target in _inner(links) if self.owner(source) == self.owner(target)}
        found = []
        for index in self.shown:
            node = self.nodes[index]
            owner = self.owner(index)
            if owner is None or owner not in shown:
                continue
            if index not in continued:
                found.append(Link(index, owner, ""))
            carried = (key for key in node.inputs if key not in self._producers and key.startswith(f"{node.parent}/"))
            found += (Link(owner, index, key) for key in carried if self.costs.tensors[key].kind == "activation")
        return found


def _inner(links: list[Link]) -> Iterable[tuple[int, int]]:
    return ((source, target) for source, target, _ in links if isinstance(source, int) and isinstance(target, int))


def _is_constant(node: NodeCost) -> bool:
    return node.op == "Constant" and not node.uncounted and not node.params


def module_named(costs: Costs, name: str) -> str:
    """The name under which a module's nodes are counted."""
    if not name:
        return name
    name = costs.modules.aliases.get(name, name) if costs.modules else name
    known = dict.fromkeys(scope for node in costs.nodes for scope in node.scopes)
    if name not in known:
        raise no_such("module", name, known, "--focus")
    return name
