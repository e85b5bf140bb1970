"""The boxes and arrows of each module's heat map.

A map holds no names and no costs. Its boxes refer to nodes by their places within the module, so equal modules share
one map, and the script labels and colours it for the module, metric and sizes that the reader has chosen.
A run of equal modules is one box. `Repeats` finds the runs, as it does for tables.
"""

from __future__ import annotations

import warnings
from collections import Counter
from dataclasses import replace
from itertools import groupby
from math import prod
from typing import Any, NamedTuple

from graphkit.analysis.cost.repeats import Repeats
from graphkit.analysis.cost.result import Costs
from graphkit.errors import GraphkitError, GraphkitWarning
from graphkit.views.drawing.arrows import without_hubs
from graphkit.views.drawing.captions import Captions
from graphkit.views.drawing.flow import Flow, Link
from graphkit.views.drawing.heat import Meter
from graphkit.views.drawing.parts import Part, Waypoint, joined
from graphkit.views.drawing.sketch import USUAL_TYPE, Arrow, Box
from graphkit.views.drawing.structure import stretches
from graphkit.views.escape import printable
from graphkit.views.html.branches import Branch, BranchTree
from graphkit.views.html.layout import Outline, has_graphviz, laid_out
from graphkit.views.html.tables import Table, Tables
from graphkit.views.series import series_name

_FEW_BOXES = 10  # About this many fit the pane. Past it, cheap nodes in a row share a box.
_MOST_BOXES = 60
_MOST_OUTLINES = 400
_MOST_ARROWS = 300
_FEWEST_JOINED = 3

Member = int | tuple[int, int]  # a node's place; or for an inner module, that of a node in it and the module's depth


class HeatMap(NamedTuple):
    outline: int
    boxes: tuple[tuple[Member, ...] | str, ...]  # the members of each, or the word "inputs" or "outputs"
    notes: tuple[str, ...]  # for each box, its kernel or operators, and which of its arrows are left out
    types: tuple[int, ...]  # for each arrow, that of its largest tensor, or -1 if it has no label
    times: tuple[int, ...]  # for each box, how often its members repeat


def heat_maps(costs: Costs, tree: BranchTree, tables: Tables, *, each: bool) -> dict[str, Any]:
    """The distinct maps, their layouts, and each branch's map or -1. Without any, `absence` says why."""
    if not has_graphviz():
        return {"absence": "Graphviz was not installed where this page was written, so it has no heat maps."}
    mapper = _Mapper(costs, tree, tables, None if each else Repeats(costs))
    chosen = [-1] * len(tree.branches)
    for place, branch in sorted(enumerate(tree.branches), key=lambda entry: entry[1].depth):
        chosen[place] = chosen[branch.parent] if branch.operator else mapper.map_of(place)
    try:
        layouts = laid_out(mapper.outlines.values)
    except GraphkitError as error:
        warnings.warn(f"the page has no heat maps, since {error}", GraphkitWarning, stacklevel=2)
        return {"absence": f"This page has no heat maps, since {error}."}
    return {
        "ofBranch": chosen,
        "maps": mapper.maps.values,
        "layouts": layouts,
        "series": mapper.series,
        "usualType": USUAL_TYPE,
    }


class _Mapper:
    def __init__(self, costs: Costs, tree: BranchTree, tables: Tables, repeats: Repeats | None) -> None:
        self.costs, self.tree, self.tables, self.repeats = costs, tree, tables, repeats
        self.series: dict[int, str] = {}  # for the first branch of each run, the run's name
        self._callers = Counter(branch.module for branch in tree.branches if not branch.operator)
        self.meter = Meter(costs, "flops")
        self.flow = Flow(costs, self.meter)
        self.captions = Captions(self.flow, self.meter, names_nodes=False)
        self.shown = set(self.flow.shown)
        self.maps: Table[HeatMap] = Table()
        self.outlines: Table[Outline] = Table()
        self.links: dict[int, list[Link]] = {}  # for each module, those with an end in it
        for link in self.flow.links:
            for place in {place for end in link[:2] if isinstance(end, int) for place in tree.routes[end]}:
                self.links.setdefault(place, []).append(link)
        self._types: dict[str, tuple[int, int, int]] = {}

    def map_of(self, place: int) -> int:
        """The place of the module's map, or -1 if it has nothing to draw or the page has no room for it."""
        branch = self.tree.branches[place]
        parts = self._parts(branch)
        boxes = [Box("node", self._makeup(part)) for part in parts]
        homes = {node: box for box, part in zip(boxes, parts, strict=True) for node in part.shown}
        entry, exit = Box("input", []), Box("output", [])
        carried: dict[tuple[Box, Box], list[str]] = {}
        for link in self.links.get(place, ()):
            ends = homes.get(link.source, entry), homes.get(link.target, exit)  # type: ignore[arg-type]
            if ends[0] is not ends[1]:
                carried.setdefault(ends, []).extend(filter(None, [link.tensor]))
        arrows = without_hubs([Arrow(*ends) for ends in carried], [entry, *boxes, exit])
        if not parts or len(arrows) > _MOST_ARROWS:
            return -1
        offsets = {node: offset for offset, node in enumerate(branch.nodes)}
        contents: dict[Box, tuple[Member, ...] | str] = {entry: "inputs"} if any(a is entry for a, _ in carried) else {}
        contents |= {box: _members(part, offsets, branch) for box, part in zip(boxes, parts, strict=True)}
        contents |= {exit: "outputs"} if any(end is exit for _, end in carried) else {}
        numbers = {box: number for number, box in enumerate(contents)}
        said: set[tuple[Box, int]] = set()  # A tensor with several users has its shape once.
        types, lines = [], []
        for arrow in arrows:
            _, letters, kind = max(map(self._type, carried[arrow.source, arrow.target]), default=(0, 0, -1))
            is_new = (arrow.source, kind) not in said
            said.add((arrow.source, kind))
            types.append(kind if is_new else -1)
            lines.append((numbers[arrow.source], numbers[arrow.target], letters if is_new else 0))
        runs = {box: part.times for box, part in zip(boxes, parts, strict=True) if part.step.kind == "run"}
        heights = tuple(len(box.lines) + (3 if box in runs else 2 if box.kind == "node" else 1) for box in contents)
        outline = Outline(heights, tuple(lines))
        if len(self.outlines) >= _MOST_OUTLINES and outline not in self.outlines:
            return -1
        notes = tuple("\n".join(box.lines) for box in contents)
        times = tuple(runs.get(box, 1) for box in contents)
        heat_map = HeatMap(self.outlines.place(outline), tuple(contents.values()), notes, tuple(types), times)
        return self.maps.place(heat_map)

    def _makeup(self, part: Part) -> list[str]:
        """A line on what a box computes, where its name does not tell."""
        words = self.captions.kernel(part)
        if not words and part.step.kind == "module":
            place = self.tree.routes[part.shown[0]][part.step.depth]
            words = self.captions.contents(part, self.tree.branches[place].module)
        return [printable(words)] if words else []

    def _type(self, key: str) -> tuple[int, int, int]:
        """A tensor's typical size, how many letters to leave for its label, and the place of its type."""
        if key not in self._types:
            tensor = self.costs.tensors[key]
            letters = (4 * len(tensor.shape or ()) or 6) + (0 if tensor.dtype == USUAL_TYPE else 7)
            self._types[key] = prod(map(self.meter.estimate, tensor.shape or ())), letters, self.tables.type(tensor)
        return self._types[key]

    def _parts(self, branch: Branch) -> list[Part]:
        """The module's children. One that holds most of it is opened too, since a map of two boxes says little."""
        shown = [node for node in branch.nodes if node in self.shown]
        parts = self._children(shown, branch.depth)
        while parts and (largest := max(parts, key=lambda part: len(part.shown))).step.kind == "module":
            inner = self._children(largest.shown, largest.step.depth)
            has_room = len(parts) == 1 or len(parts) + len(inner) <= _MOST_BOXES
            if 2 * len(largest.shown) <= len(shown) or not has_room:
                break
            start = parts.index(largest)
            parts[start : start + 1] = inner
        if len(parts) == 1 and parts[0].children:  # A map of nothing but a run lets the reader choose among it.
            parts = parts[0].children
        if len(parts) > _FEW_BOXES:
            parts = self._with_cheap_runs_joined(parts)
        return stretches(parts, _MOST_BOXES * 2 // 3, self.flow) if len(parts) > _MOST_BOXES else parts

    def _children(self, nodes: list[int], depth: int) -> list[Part]:
        groups: dict[tuple[bool, int], list[int]] = {}  # by whether it is a module, and its branch or node
        for node in nodes:
            route = self.tree.routes[node]
            groups.setdefault((True, route[depth + 1]) if len(route) > depth + 1 else (False, node), []).append(node)
        module, single = Waypoint("module", depth=depth + 1), Waypoint("node")
        parts = {key: Part(module if key[0] else single, each, each) for key, each in groups.items()}
        children: list[Part] = []
        # A module with several callers has only some of its nodes here, so it is in no run.
        for may_repeat, keys in groupby(parts, lambda key: key[0] and self._has_one_caller(key[1])):
            siblings = {key[1]: parts[key] for key in keys}
            children += self._folded(siblings) if may_repeat else siblings.values()
        return children

    def _has_one_caller(self, place: int) -> bool:
        return self._callers[self.tree.branches[place].module] == 1

    def _folded(self, siblings: dict[int, Part]) -> list[Part]:
        """The parts of these consecutive branches, with one part for each run."""
        places = {self.tree.branches[place].module: place for place in siblings}
        folded = dict(siblings)
        for run in self.repeats.runs_among(list(places)) if self.repeats else ():
            first, *later = (places[module] for module in run.modules)
            if sum(len(siblings[place].shown) for place in (first, *later)) == 2:  # Drawings also show such a pair.
                continue
            children = [folded[first], *map(folded.pop, later)]
            folded[first] = replace(joined(children), step=Waypoint("run"), times=run.times)
            self.series[first] = printable(series_name(run.modules))
        return list(folded.values())

    def _with_cheap_runs_joined(self, parts: list[Part]) -> list[Part]:
        def is_cheap(part: Part) -> bool:
            node = self.costs.nodes[part.shown[0]]
            return part.step.kind == "node" and node.macs == 0 and not node.uncounted

        runs = [(are_cheap, list(run)) for are_cheap, run in groupby(parts, is_cheap)]
        if len(runs) == 1:  # One box for the whole module would show nothing.
            return parts
        return [p for cheap, run in runs for p in ([joined(run)] if cheap and len(run) >= _FEWEST_JOINED else run)]


def _members(part: Part, offsets: dict[int, int], branch: Branch) -> tuple[Member, ...]:
    if part.step.kind in ("stretch", "run"):
        return tuple(member for child in part.children or () for member in _members(child, offsets, branch))
    offset = offsets[part.shown[0]]
    return (offset if part.step.kind == "node" else (offset, part.step.depth - branch.depth),)
