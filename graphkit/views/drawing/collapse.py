"""Decides which parts of a model are opened, and which stay one box."""

from __future__ import annotations

from fractions import Fraction
from itertools import groupby

from graphkit.analysis.cost.repeats import without_numbers
from graphkit.views.drawing.heat import Meter
from graphkit.views.drawing.parts import Part, Tree, joined

MOST_BOXES = 150

_FEW_BOXES = 30  # Until a drawing has so many, even a part with a small share may be opened.
# A part whose children do not fit is grouped by its structure, if it has this many children or this share.
_MANY_CHILDREN, _LARGE_SHARE = 100, Fraction(1, 5)
_MOST_STRETCHES = 48
_OUTWEIGHS = 4  # A part is minor beside one with so many times its weight.
_FEWEST_JOINED = 3
_MOST_AROUND_KERNEL = 8  # nodes in a module that is drawn as one convolution
_SMALL_SHARE = Fraction(1, 100)  # Parts that together hold less stay closed, and such nodes share a box.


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
            opener.join_cheap_nodes(part)
        if sum(child.step.kind == "node" for child in tree.children(part)) > _MANY_CHILDREN:
            _group_by_structure(tree, part, _MOST_STRETCHES)
        for child in tree.children(part):
            if child.step.kind in ("body", "run") or (child.step.kind == "module" and child.step.depth < depth):
                pending.append(child)


def open_expensive(tree: Tree, meter: Meter, boxes: int) -> None:
    """Open the most expensive part, with those that are like it, for as long as there is room."""
    has_modules = any(tree.flow.nodes[index].scopes for index in tree.root.shown)
    if len(tree.root.shown) <= boxes and (tree.flow.is_small or not has_modules):
        open_all(tree)
    else:
        _Opener(tree, meter, boxes).run()


class _Opener:
    def __init__(self, tree: Tree, meter: Meter, boxes: int) -> None:
        self.tree = tree
        self._measure = meter.weigh if meter.weigh(tree.root.members) else len  # without costs, size decides
        self.whole = self.weigh(tree.root)
        self.budget = self.room = boxes * 5 // 6  # The rest is for inputs, outputs and connectors.
        self.closed: dict[Part, int] = {}  # those that may yet be opened, with their weights
        self.repeated: dict[str, int] = {}  # the weight of the runs in each family

    def weigh(self, part: Part) -> int:
        return self._measure(part.members)

    def run(self) -> None:
        self._open([self.tree.root], must=True)
        while self.closed:
            top = max(self.closed, key=self.closed.__getitem__)
            family = {part: weight for part, weight in self.closed.items() if _family(part) == _family(top)}
            for part in family:
                del self.closed[part]
            if sum(family.values()) < _SMALL_SHARE * self.whole and top.step.kind != "body":
                continue
            kind, name, is_in_run = _family(top)
            if is_in_run:
                self.repeated[name] = sum(family.values())
            elif _OUTWEIGHS * sum(family.values()) < self.repeated.get(name, 0):
                continue  # A first layer that differs a little from the run after it would show the same again.
            family = {
                part: weight
                for part, weight in family.items()
                if _OUTWEIGHS * weight >= family[top] or self._share(part) >= 2 * _SMALL_SHARE or kind == "body"
            }
            peers = [part for part, weight in family.items() if 2 * weight >= family[top]]
            if top.step.kind == "stretch" or not self._open(list(family)):
                self._open(peers)

    def _open(self, parts: list[Part], *, must: bool = False) -> bool:
        """All of them, or none."""
        for part in parts:
            if part.step.kind != "stretch":
                self.join_cheap_nodes(part)
        sizes = {part: len(self.tree.children(part)) for part in parts}
        added = sum(sizes.values()) - len(parts)
        if not must and not self._is_worth(parts, added):
            return False
        if added > self.room:
            crowded = [part for part in parts if sizes[part] > _MANY_CHILDREN or self._share(part) >= _LARGE_SHARE]
            left = self.room - sum(sizes[part] - 1 for part in parts if part not in crowded)
            count = min(left // (2 * len(crowded)), _MOST_STRETCHES) if crowded else 0
            if count < 3 and not must:
                return False
            for part in crowded:
                _group_by_structure(self.tree, part, max(min(count, sizes[part] // 3), 2))
        for part in parts:
            part.is_open = True
            children = [inner for child in self.tree.children(part) for inner in self._past_wrappers(child)]
            self.room -= len(children) - 1
            for child in children:
                if child.step.kind == "body" or not self._is_told_by_one_box(child):
                    self.closed[child] = self.weigh(child)
        return True

    def _is_told_by_one_box(self, part: Part) -> bool:
        """A box names two operators. It also suits a convolution with its normalization and its activation."""
        if not 2 < len(part.shown) <= _MOST_AROUND_KERNEL:
            return len(part.shown) <= 2
        nodes = self.tree.flow.nodes
        costly = [index for index in part.shown if nodes[index].macs != 0]
        return len(costly) == 1 and bool(nodes[costly[0]].kernel) and 10 * self._measure(costly) >= 9 * self.weigh(part)

    def _share(self, *parts: Part) -> Fraction:
        return Fraction(sum(map(self.weigh, parts)), self.whole or 1)

    def _is_worth(self, parts: list[Part], added: int) -> bool:
        """Minor parts get no more of the drawing's boxes than their share of the cost."""
        if parts[0].step.kind == "body" or self.budget - self.room + added <= _FEW_BOXES:
            return True
        share = self._share(*parts)
        return share >= _LARGE_SHARE or added <= share * self.budget

    def join_cheap_nodes(self, parent: Part) -> None:
        """Cheap nodes in a row, such as those that rearrange attention heads, share a box."""

        def is_cheap(part: Part) -> bool:
            node = self.tree.flow.nodes[part.shown[0]]
            is_plain = part.step.kind == "node" and not node.uncounted and node.path not in self.tree.flow.with_bodies
            return is_plain and node.macs == 0 and self._share(part) < _SMALL_SHARE

        tidy: list[Part] = []
        for are_cheap, group in groupby(self.tree.children(parent), is_cheap):
            run = list(group)
            is_joined = are_cheap and len(run) >= _FEWEST_JOINED and self._share(*run) < _SMALL_SHARE
            tidy += [joined(run)] if is_joined else run
        parent.children = tidy

    def _past_wrappers(self, part: Part) -> list[Part]:
        """A run is always open. So is a part with one child, since that takes no room and says more."""
        while part.step.kind != "node" and len(children := self.tree.children(part)) == 1:
            part.is_open, part = True, children[0]
        if part.step.kind != "run":
            return [part]
        part.is_open = True
        self.join_cheap_nodes(part)
        return [inner for child in self.tree.children(part) for inner in self._past_wrappers(child)]


def _family(part: Part) -> tuple[str, str, bool]:
    """Parts are opened together if their names differ only in numbers, and both or neither are in a run."""
    return part.step.kind, without_numbers(f"{part.step.owner}/{part.step.name}"), part.times > 1


def _group_by_structure(tree: Tree, part: Part, count: int) -> None:
    from graphkit.views.drawing.structure import stretches

    part.children = stretches(tree.children(part), count, tree.flow)
