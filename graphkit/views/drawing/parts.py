"""The tree that a drawing opens: modules, the bodies of If and Loop nodes, and nodes."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple

from graphkit.views.drawing.flow import Flow


class Waypoint(NamedTuple):
    """One step on the way from the whole drawing to a node."""

    kind: Literal["module", "body", "run", "stretch", "node"]  # A stretch is some neighbours without a common name.
    name: str = ""
    depth: int = 0  # of a module
    owner: str = ""  # the path of a body's If or Loop


@dataclass(eq=False, slots=True)
class Part:
    step: Waypoint
    members: list[int]  # its nodes, the hidden ones too
    shown: list[int]
    level: int = 0  # how many steps of their routes its members share
    children: list[Part] | None = None  # found on demand
    is_open: bool = False
    call: tuple[int, int] = (1, 1)  # which of how many calls of its module
    times: int = 1  # how many equal parts it is drawn for
    series: tuple[str, ...] = ()  # the modules of a run, or those that a module in a run is drawn for
    is_parallel: bool = False  # whether no repetition of a run reads another


def joined(parts: list[Part]) -> Part:
    """One part for these neighbours."""
    if len(parts) == 1:
        return parts[0]
    members = sorted(index for part in parts for index in part.members)
    shown = sorted(index for part in parts for index in part.shown)
    return Part(Waypoint("stretch"), members, shown, children=parts, times=parts[0].times)


class Tree:
    def __init__(self, flow: Flow, *, keeps_lists: bool, fold: Callable[[list[Part]], list[Part]] = list) -> None:
        """`fold` may replace some siblings with a run. With `keeps_lists`, a ModuleList stays one part."""
        self.flow, self._keeps_lists, self._fold = flow, keeps_lists, fold
        self._shown = set(flow.shown)
        self._routes = _routes(flow)
        self.root = Part(Waypoint("module", flow.focus), flow.members, flow.shown)

    def children(self, part: Part) -> list[Part]:
        """In the order in which they run. A module of hidden nodes alone is left out."""
        if part.children is None:
            turns = {index: turn for turn, index in enumerate(part.shown)}
            children = sorted(self._divide(part, turns), key=lambda child: child.shown[len(child.shown) // 2])
            links = self.flow.links_among([child.shown for child in children]) if len(children) > 1 else []
            for child in children:
                child.times = part.times
            part.children = self._fold([children[place] for place in _sources_first(len(children), links)])
        return part.children

    def _divide(self, part: Part, turns: dict[int, int]) -> list[Part]:
        """`turns` numbers the shown nodes, so that it shows where a module is left and entered again."""
        level, children = part.level, []
        groups: dict[Waypoint, Part] = {}
        for index in part.members:
            route = self._routes[index]
            if len(route) > level:
                step = route[level]
                group = groups.get(step) or groups.setdefault(step, Part(step, [], [], level + 1))
                group.members.append(index)
                if index in self._shown:
                    group.shown.append(index)
            elif index in self._shown:
                children.append(Part(Waypoint("node"), [index], [index]))
        for group in groups.values():
            visits = groupby(enumerate(group.shown), lambda pair: turns[pair[1]] - pair[0])
            runs = [[index for _, index in visit] for _, visit in visits]
            if len(runs) > 1 and group.step.kind == "module":  # one box for it might close a cycle
                if self._is_list(group) and not self._keeps_lists:
                    children += self._divide(group, turns)
                    continue
                if len({tuple(self.flow.nodes[index].op for index in run) for run in runs}) == 1:
                    children += _calls(group, runs)
                    continue
            children += [group] if runs else []
        return children

    def _is_list(self, module: Part) -> bool:
        """Whether it holds nothing but numbered modules, as a ModuleList does."""
        inner = {self._routes[index][module.level : module.level + 1] for index in module.shown}
        return all(steps and steps[0].name.rpartition(".")[2].isdigit() for steps in inner)


def _calls(module: Part, runs: list[list[int]]) -> list[Part]:
    calls = [Part(module.step, [], run, module.level, call=(n, len(runs))) for n, run in enumerate(runs, 1)]
    starts = [run[0] for run in runs[1:]]
    for index in module.members:
        calls[bisect_right(starts, index)].members.append(index)
    return calls


def _sources_first(count: int, links: list[tuple[int, int]]) -> list[int]:
    """0, 1, 2..., but with each after those that link to it. Modules may form cycles, which a library refuses."""
    sources: dict[int, list[int]] = {}
    for source, target in sorted(links, reverse=True):
        sources.setdefault(target, []).append(source)
    order, entered = [], set()
    pending = [(place, False) for place in reversed(range(count))]
    while pending:
        place, is_ready = pending.pop()
        if is_ready:
            order.append(place)
        elif place not in entered:
            entered.add(place)
            pending += [(place, True), *((source, False) for source in sources.get(place, ()))]
    return order


def _routes(flow: Flow) -> dict[int, tuple[Waypoint, ...]]:
    routes: dict[int, tuple[Waypoint, ...]] = {}
    known: dict[tuple[object, ...], tuple[Waypoint, ...]] = {}
    for index in flow.members:
        node = flow.nodes[index]
        key = (node.parent, node.body, node.scopes)
        if key not in known:
            outer = routes.get(flow.place[node.parent]) if node.parent else None
            start = () if outer is None else (*outer, Waypoint("body", node.body, owner=node.parent))
            entered = {step.name for step in start if step.kind == "module"}
            scopes = node.scopes[node.scopes.index(flow.focus) + 1 :] if flow.focus else node.scopes
            steps = (Waypoint("module", name, depth) for depth, name in enumerate(scopes, 1) if name not in entered)
            known[key] = (*start, *steps)
        routes[index] = known[key]
    return routes
