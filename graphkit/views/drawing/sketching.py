"""From costs to a sketch."""

from __future__ import annotations

import re
from collections import Counter
from typing import Literal

from graphkit.analysis.cost.result import Costs
from graphkit.views.drawing.arrows import arrows_between, without_hubs
from graphkit.views.drawing.captions import Captions
from graphkit.views.drawing.collapse import open_all, open_expensive, open_to_depth
from graphkit.views.drawing.flow import Flow
from graphkit.views.drawing.heat import Meter
from graphkit.views.drawing.parts import Part, Tree
from graphkit.views.drawing.sketch import Box, Frame, Sketch
from graphkit.views.framing import Framing

_MOST_TERMINALS = 8  # inputs, or outputs, with a box each
_FEW_ARROWS = 200  # a small model keeps all of so many
_NEARLY_ALL = 0.9


def sketch_of(costs: Costs, framing: Framing, most_boxes: int) -> Sketch:
    """`most_boxes` holds unless the framing says what to open."""
    meter = Meter(costs, framing.metric)
    flow = Flow(costs, meter, framing.focus)
    tree = Tree(flow, keeps_lists=framing.depth is not None)
    if framing.flat:
        open_all(tree)
    elif framing.depth is not None:
        open_to_depth(tree, meter, framing.depth)
    else:
        open_expensive(tree, meter, most_boxes)
    captions = Captions(flow, meter, named=framing.flat or flow.is_small)
    boxes, homes = _boxes(tree, captions, framed=not framing.flat)
    entering = [link.source for link in flow.links if isinstance(link.source, str)]
    leaving = [link.target for link in flow.links if isinstance(link.target, str)]
    inputs = _terminals("input", entering, grouped=not framing.flat)
    outputs = _terminals("output", leaving, grouped=not framing.flat)
    boxes = [*dict.fromkeys(inputs.values()), *boxes, *dict.fromkeys(outputs.values())]
    arrows = arrows_between(homes | inputs, homes | outputs, captions)
    if not framing.flat and not (flow.is_small and len(arrows) <= _FEW_ARROWS):
        arrows = without_hubs(arrows, boxes)
    if rest := [index for index in flow.members if index not in homes and meter.amounts[index] not in (0, None)]:
        boxes.append(Box("rest", ["constants and shape arithmetic", captions.cost(rest)], weight=meter.weigh(rest)))
    return Sketch(captions.title(), captions.notes(), meter.whole, boxes, arrows)


def _boxes(tree: Tree, captions: Captions, *, framed: bool) -> tuple[list[Box], dict[int | str, Box]]:
    """A box for each closed part, and the box that each node is in."""
    flow, meter = tree.flow, captions.meter
    boxes: list[Box] = []
    homes: dict[int | str, Box] = {}
    pending: list[tuple[Part, tuple[Frame, ...], str]] = [(tree.root, (), flow.focus)]
    while pending:
        part, frames, module = pending.pop()
        if part.is_open:
            is_body = part.step.kind == "body"
            weight = meter.weigh(part.members)
            is_news = not (frames and frames[-1].weight == weight > 0)  # or its parent's frame gives its cost
            if is_body or (framed and is_news and _deserves_frame(part, tree)):
                frames = (*frames, Frame(*captions.frame(part, module), captions.tooltip(part), weight, is_body))
                module = module if is_body else part.step.name
            pending += ((child, frames, module) for child in reversed(tree.children(part)))
            continue
        is_uncounted = any(flow.nodes[index].uncounted for index in part.shown)
        kind: Literal["node", "group"] = "node" if part.step.kind == "node" else "group"
        lines = captions.box(part, module)
        boxes.append(Box(kind, lines, captions.tooltip(part), meter.weigh(part.members), is_uncounted, frames))
        homes.update(dict.fromkeys(part.members, boxes[-1]))
    return boxes, homes


def _deserves_frame(part: Part, tree: Tree) -> bool:
    """A frame tells nothing around one box, or around nearly all of them."""
    if part.step.kind != "module" or len(tree.children(part)) == 1:
        return False
    return len(part.shown) < _NEARLY_ALL * len(tree.root.shown)


def _terminals(kind: Literal["input", "output"], tensors: list[str], *, grouped: bool) -> dict[int | str, Box]:
    """A box for each, or where there are many, one for those that differ in numbers only, as in a KV cache."""
    labels = {name: name for name in tensors}
    if grouped and len(labels) > _MOST_TERMINALS:
        labels = {name: re.sub(r"\d+", "*", name) for name in labels}
    if grouped and len(set(labels.values())) > _MOST_TERMINALS:
        labels = dict.fromkeys(labels, f"{kind}s")
    counts = Counter(labels.values())
    boxes: dict[str, Box] = {}
    for name, label in labels.items():
        if label not in boxes:
            boxes[label] = Box(kind, [name if counts[label] == 1 else f"{label} ({counts[label]:,})"])
    return {name: boxes[label] for name, label in labels.items()}
