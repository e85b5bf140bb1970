"""The tree that a drawing opens: modules, the bodies of If and Loop nodes, and nodes."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple

from graphkit.views.flow import Flow


class Step(NamedTuple):
    """One step on the way from the whole drawing to a node."""

    kind: Literal["module", "body", "stretch", "node"]  # a stretch is some neighbours that have no common name
    name: str = ""
    depth: int = 0  # of a module
    owner: str = ""  # the path of a body's If or Loop


@dataclass(eq=False, slots=True)
class Part:
    step: Step
    members: list[int]  # its nodes, the hidden ones too
    shown: list[int]
    level: int = 0  # how many steps of their routes its members share
    children: list[Part] | None = None  # found on demand
    is_open: bool = False
    call: tuple[int, int] = (1, 1)  # which of how many calls of its module


def joined(parts: list[Part]) -> Part:
    """One part for these neighbours."""
    if len(parts) == 1:
        return parts[0]
    members = sorted(index for part in parts for index in part.members)
    return Part(Step("stretch"), members, sorted(index for part in parts for index in part.shown), children=parts)


class Tree:
    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self._shown = set(flow.shown)
        self._routes = _routes(flow)
        self.root = Part(Step("module", flow.focus), flow.members, flow.shown)

    def children(self, part: Part) -> list[Part]:
        """In the order in which they run. A module of hidden nodes alone is left out."""
        if part.children is None:
            part.children = self._divide(part)
            part.children.sort(key=self._position)
        return part.children

    def _position(self, part: Part) -> tuple[int, bool]:
        """Bodies come just before their If or Loop, which gives their results."""
        if part.step.kind == "body":
            return self.flow.place[part.step.owner], False
        return part.shown[len(part.shown) // 2], True

    def _divide(self, part: Part) -> list[Part]:
        level, children = part.level, []
        groups: dict[Step, Part] = {}
        for index in part.members:
            route = self._routes[index]
            if len(route) > level:
                step = route[level]
                group = groups.get(step) or groups.setdefault(step, Part(step, [], [], level + 1))
                group.members.append(index)
                if index in self._shown:
                    group.shown.append(index)
            elif index in self._shown:
                children.append(Part(Step("node"), [index], [index]))
        turns = {index: turn for turn, index in enumerate(part.shown)}
        for group in groups.values():
            if group.shown:
                children += self._calls(group, turns)
        return children

    def _calls(self, module: Part, turns: dict[int, int]) -> list[Part]:
        """A module that is entered several times is drawn once for each, since one box would close a cycle."""
        visits = groupby(enumerate(module.shown), lambda pair: turns[pair[1]] - pair[0])
        runs = [[index for _, index in visit] for _, visit in visits]
        if len(runs) == 1 or module.step.kind != "module":
            return [module]
        is_repeated = len({tuple(self.flow.nodes[index].op for index in run) for run in runs}) == 1
        if not is_repeated and not self._is_list(module, runs):
            return [module]
        calls = [Part(module.step, [], run, module.level, call=(n, len(runs))) for n, run in enumerate(runs, 1)]
        starts = [run[0] for run in runs[1:]]
        for index in module.members:
            calls[bisect_right(starts, index)].members.append(index)
        return calls

    def _is_list(self, module: Part, runs: list[list[int]]) -> bool:
        """Whether it only holds modules, of which each runs in one go, as a ModuleList does."""
        inner = [{self._routes[index][module.level : module.level + 1] for index in run} for run in runs]
        every = set().union(*inner)
        return () not in every and len(every) == sum(map(len, inner))


def _routes(flow: Flow) -> dict[int, tuple[Step, ...]]:
    routes: dict[int, tuple[Step, ...]] = {}
    known: dict[tuple[object, ...], tuple[Step, ...]] = {}
    for index in flow.members:
        node = flow.nodes[index]
        key = (node.parent, node.body, node.scopes)
        if key not in known:
            outer = routes.get(flow.place[node.parent]) if node.parent else None
            start = () if outer is None else (*outer, Step("body", node.body, owner=node.parent))
            entered = {step.name for step in start if step.kind == "module"}
            scopes = node.scopes[node.scopes.index(flow.focus) + 1 :] if flow.focus else node.scopes
            steps = (Step("module", name, depth) for depth, name in enumerate(scopes, 1) if name not in entered)
            known[key] = (*start, *steps)
        routes[index] = known[key]
    return routes
