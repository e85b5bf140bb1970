"""A drawing before its layout: boxes with their words, the frames around them, and arrows."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from graphkit.analysis.costs import Costs
from graphkit.views.captions import Captions
from graphkit.views.collapse import open_expensive, open_to_depth
from graphkit.views.files import Framing
from graphkit.views.flow import Flow
from graphkit.views.heat import Meter
from graphkit.views.parts import Part, Tree

_MOST_TERMINALS = 8  # inputs, or outputs, with a box each
_ARROWS_PER_BOX = 4  # a denser drawing is neither readable nor quick to lay out
_FEWEST_BOXES = 8
_NEARLY_ALL = 0.9


@dataclass(eq=False, slots=True)
class Frame:
    """An open module or body."""

    name: str
    cost: str
    tooltip: str
    is_body: bool


@dataclass(eq=False, slots=True)
class Box:
    kind: Literal["node", "group", "input", "output", "rest", "connector"]
    lines: list[str]
    tooltip: str = ""
    weight: int = 0
    is_uncounted: bool = False
    frames: tuple[Frame, ...] = ()  # outermost first


@dataclass(eq=False, slots=True)
class Arrow:
    source: Box
    target: Box
    label: str = ""
    is_implied: bool = False  # its label goes without saying
    is_control: bool = False  # between a body and its If or Loop


@dataclass
class Diagram:
    title: str
    notes: list[str]
    meter: Meter
    boxes: list[Box] = field(default_factory=list)  # in the order in which they run
    arrows: list[Arrow] = field(default_factory=list)


def diagram_of(costs: Costs, framing: Framing, boxes: int) -> Diagram:
    """`boxes` is the most that it may have, unless the framing says what to open."""
    meter = Meter(costs, framing.metric)
    flow = Flow(costs, meter, framing.focus)
    captions = Captions(flow, meter, named=framing.flat or flow.is_small)
    if framing.flat or framing.depth is not None:
        tree = Tree(flow)
        open_to_depth(tree, framing.depth)
        return _drawn(tree, captions, framed=not framing.flat)
    most_arrows = boxes * _ARROWS_PER_BOX
    while True:
        tree = Tree(flow)
        open_expensive(tree, meter, boxes)
        diagram = _drawn(tree, captions, framed=True)
        if len(diagram.arrows) <= most_arrows or boxes <= _FEWEST_BOXES:
            return diagram
        boxes = min(boxes, len(diagram.boxes)) // 2


def _drawn(tree: Tree, captions: Captions, *, framed: bool) -> Diagram:
    flow, meter = tree.flow, captions.meter
    boxes: list[Box] = []
    homes: dict[int, Box] = {}
    pending: list[tuple[Part, tuple[Frame, ...], str]] = [(tree.root, (), flow.focus)]
    while pending:
        part, frames, module = pending.pop()
        if part.is_open:
            is_body = part.step.kind == "body"
            if is_body or (framed and _deserves_frame(part, tree)):
                frames = (*frames, Frame(*captions.frame(part, module), captions.tooltip(part), is_body))
                module = module if is_body else part.step.name
            pending += ((child, frames, module) for child in reversed(tree.children(part)))
            continue
        is_uncounted = any(flow.nodes[index].uncounted for index in part.shown)
        kind: Literal["node", "group"] = "node" if part.step.kind == "node" else "group"
        lines = captions.box(part, module)
        boxes.append(Box(kind, lines, captions.tooltip(part), meter.weigh(part.members), is_uncounted, frames))
        homes.update(dict.fromkeys(part.members, boxes[-1]))
    inputs = _terminals("input", [link.source for link in flow.links if isinstance(link.source, str)])
    outputs = _terminals("output", [link.target for link in flow.links if isinstance(link.target, str)])
    arrows = _arrows(captions, {**homes, **inputs}, {**homes, **outputs})
    boxes = [*dict.fromkeys(inputs.values()), *boxes, *dict.fromkeys(outputs.values())]
    if rest := [index for index in flow.members if index not in homes and meter.amounts[index]]:
        boxes.append(Box("rest", ["constants and shape arithmetic", captions.cost(rest)], weight=meter.weigh(rest)))
    return Diagram(captions.title(), captions.notes(), meter, boxes, arrows)


def _deserves_frame(part: Part, tree: Tree) -> bool:
    """A frame tells nothing around one box, around nearly all of them, or around a piece of a list of modules."""
    if part.step.kind != "module" or len(tree.children(part)) == 1:
        return False
    is_piece_of_list = part.call != (1, 1) and all(child.step.name[-1:].isdigit() for child in tree.children(part))
    return not is_piece_of_list and len(part.shown) < _NEARLY_ALL * len(tree.root.shown)


def _terminals(kind: Literal["input", "output"], tensors: list[str]) -> dict[int | str, Box]:
    """A box for each, or where there are many, one for those that differ in numbers only, as in a KV cache."""
    labels = {name: name for name in tensors}
    if len(labels) > _MOST_TERMINALS:
        labels = {name: re.sub(r"\d+", "*", name) for name in labels}
    if len(set(labels.values())) > _MOST_TERMINALS:
        labels = dict.fromkeys(labels, f"{kind}s")
    counts = Counter(labels.values())
    boxes: dict[str, Box] = {}
    for name, label in labels.items():
        if label not in boxes:
            boxes[label] = Box(kind, [name if counts[label] == 1 else f"{label} ({counts[label]:,})"])
    return {name: boxes[label] for name, label in labels.items()}


def _arrows(captions: Captions, sources: dict[int | str, Box], targets: dict[int | str, Box]) -> list[Arrow]:
    carried: dict[tuple[Box, Box], dict[str, None]] = {}
    for source, target, tensor in captions.flow.links:
        if sources[source] is not targets[target]:
            carried.setdefault((sources[source], targets[target]), {})[tensor] = None
    entering: dict[Box, list[str]] = {}
    for (_, end), tensors in carried.items():
        entering.setdefault(end, []).extend(filter(None, tensors))
    implied = {(box, captions.largest(keys)) for box, keys in entering.items() if keys and not captions.named}
    arrows = []
    for (start, end), tensors in carried.items():
        keys = list(filter(None, tensors))
        if not keys:
            arrows.append(Arrow(start, end, is_control=True))
            continue
        is_implied = len(keys) == 1 and end.kind != "output" and (start, captions.largest(keys)) in implied
        arrows.append(Arrow(start, end, captions.shapes(keys), is_implied))
    return arrows
