"""Decides which parts of a model are opened, and which stay one box."""

from __future__ import annotations

import re
from itertools import groupby

from graphkit.views.drawing.heat import Meter
from graphkit.views.drawing.parts import Part, Tree, joined

MOST_BOXES = 150

_CROWD = 100  # a part with more children than this is grouped by its structure, if they do not fit
_MAJOR = 5  # and so is one that holds the whole over this
_MOST_STRETCHES = 48
_FEWEST_JOINED = 3
_CHEAP = 100  # where not everything fits, parts stay closed that together hold less than the whole over this


def open_all(tree: Tree) -> None:
    pending = [tree.root]
    while pending:
        part = pending.pop()
        part.is_open = True
        pending += (child for child in tree.children(part) if child.step.kind != "node")


def open_to_depth(tree: Tree, meter: Meter, depth: int) -> None:
    """Open the bodies, and the modules above `depth`."""
    opener = _Opener(tree, meter, MOST_BOXES)
    pending = [tree.root]
    while pending:
        part = pending.pop()
        part.is_open = True
        if not tree.flow.is_small:
            opener.join_trifles(part)
        if sum(child.step.kind == "node" for child in tree.children(part)) > _CROWD:
            _group_by_structure(tree, part, _MOST_STRETCHES)
        for child in tree.children(part):
            if child.step.kind == "body" or (child.step.kind == "module" and child.step.depth < depth):
                pending.append(child)


def open_expensive(tree: Tree, meter: Meter, boxes: int) -> None:
    """Open the most expensive part, with those that are like it, for as long as there is room."""
    if len(tree.root.shown) <= boxes:
        open_all(tree)
    else:
        _Opener(tree, meter, boxes).run()


class _Opener:
    def __init__(self, tree: Tree, meter: Meter, boxes: int) -> None:
        self.tree = tree
        self._measure = meter.weigh if meter.weigh(tree.root.members) else len  # without costs, size decides
        self.whole = self.weigh(tree.root)
        self.room = boxes * 5 // 6  # the rest is for inputs, outputs and connectors
        self.closed: dict[Part, int] = {}  # those that may yet be opened, with their weights

    def weigh(self, part: Part) -> int:
        return self._measure(part.members)

    def run(self) -> None:
        self._open([self.tree.root], must=True)
        while self.closed:
            top = max(self.closed, key=self.closed.__getitem__)
            family = {part: weight for part, weight in self.closed.items() if _kind(part) == _kind(top)}
            for part in family:
                del self.closed[part]
            if sum(family.values()) * _CHEAP < self.whole and top.step.kind != "body":
                continue
            peers = [part for part, weight in family.items() if 2 * weight >= family[top]]
            if top.step.kind == "stretch" or not self._open(list(family)):
                self._open(peers)

    def _open(self, parts: list[Part], *, must: bool = False) -> bool:
        """All of them, or none."""
        for part in parts:
            if part.step.kind != "stretch":
                self.join_trifles(part)
        sizes = {part: len(self.tree.children(part)) for part in parts}
        if sum(sizes.values()) - len(parts) > self.room:
            crowded = [part for part in parts if sizes[part] > _CROWD or self.weigh(part) * _MAJOR >= self.whole]
            left = self.room - sum(sizes[part] - 1 for part in parts if part not in crowded)
            count = min(left // (2 * len(crowded)), _MOST_STRETCHES) if crowded else 0
            if count < 3 and not must:
                return False
            for part in crowded:
                _group_by_structure(self.tree, part, max(min(count, sizes[part] // 3), 2))
        for part in parts:
            part.is_open = True
            children = self.tree.children(part)
            self.room -= len(children) - 1
            for child in map(self._past_wrappers, children):
                if child.step.kind == "body" or len(child.shown) > 2:  # a box names up to two operators
                    self.closed[child] = self.weigh(child)
        return True

    def join_trifles(self, parent: Part) -> None:
        """Cheap nodes in a row, such as those that rearrange attention heads, share a box."""

        def is_trifle(part: Part) -> bool:
            node = self.tree.flow.nodes[part.shown[0]]
            is_plain = part.step.kind == "node" and not node.uncounted and node.path not in self.tree.flow.with_bodies
            return is_plain and node.macs == 0 and self.weigh(part) * _CHEAP < self.whole

        tidy: list[Part] = []
        for are_trifles, group in groupby(self.tree.children(parent), is_trifle):
            run = list(group)
            is_joined = are_trifles and len(run) >= _FEWEST_JOINED and sum(map(self.weigh, run)) * _CHEAP < self.whole
            tidy += [joined(run)] if is_joined else run
        parent.children = tidy

    def _past_wrappers(self, part: Part) -> Part:
        """Opening a part with one child takes no room, and says more."""
        while part.step.kind != "node" and len(children := self.tree.children(part)) == 1:
            part.is_open, part = True, children[0]
        return part


def _kind(part: Part) -> tuple[str, str]:
    """Parts are alike if their names differ only in numbers."""
    return part.step.kind, re.sub(r"\d+", "", f"{part.step.owner}/{part.step.name}")


def _group_by_structure(tree: Tree, part: Part, count: int) -> None:
    from graphkit.views.drawing.structure import stretches

    part.children = stretches(tree.children(part), count, tree.flow)
