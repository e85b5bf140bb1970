"""From costs to a sketch."""

from __future__ import annotations

import re
from collections import Counter
from fractions import Fraction
from typing import Literal

from graphkit.analysis.cost.result import Costs
from graphkit.views.drawing.arrows import arrows_between, without_hubs
from graphkit.views.drawing.captions import Captions
from graphkit.views.drawing.collapse import open_all, open_expensive, open_to_depth
from graphkit.views.drawing.flow import Flow
from graphkit.views.drawing.heat import Meter
from graphkit.views.drawing.parts import Part, Tree
from graphkit.views.drawing.runs import Runs
from graphkit.views.drawing.sketch import Box, Frame, Sketch
from graphkit.views.framing import Framing

_MOST_TERMINALS = 8  # inputs, or outputs, with a box each
_FEW_ARROWS = 200  # A small model with no more than these keeps all its arrows.
_NEARLY_ALL = Fraction(9, 10)


def sketch_of(costs: Costs, framing: Framing, most_boxes: int) -> Sketch:
    """`most_boxes` holds unless the framing says what to open."""
    meter = Meter(costs, framing.metric)
    flow = Flow(costs, meter, framing.focus)
    runs = Runs(flow, meter)
    fold = list if framing.each or framing.flat else runs.folded
    tree = Tree(flow, keeps_lists=framing.depth is not None, fold=fold)
    if framing.flat:
        open_all(tree)
    elif framing.depth is not None:
        open_to_depth(tree, meter, framing.depth)
    else:
        open_expensive(tree, meter, most_boxes)
    captions = Captions(flow, meter, names_nodes=framing.flat or flow.is_small)
    boxes, homes = _boxes(tree, captions, framed=not framing.flat)
    entering = [link.source for link in flow.links if isinstance(link.source, str)]
    leaving = [link.target for link in flow.links if isinstance(link.target, str)]
    inputs = _terminals("input", entering, grouped=not framing.flat)
    outputs = _terminals("output", leaving, grouped=not framing.flat)
    boxes = [*dict.fromkeys(inputs.values()), *boxes, *dict.fromkeys(outputs.values())]
    arrows = arrows_between(runs.links(), homes | inputs, homes | outputs, captions)
    if not framing.flat and not (flow.is_small and len(arrows) <= _FEW_ARROWS):
        arrows = without_hubs(arrows, boxes)
    if rest := [index for index in flow.members if index not in homes and meter.amounts[index] not in (0, None)]:
        name = "constants and shape arithmetic"
        boxes.append(Box("rest", [name, captions.cost(rest)], f"{name}: {captions.in_full(rest)}", meter.weigh(rest)))
    if (timing := costs.timing) and meter.metric == "seconds" and not flow.focus:
        overhead = timing.layout_seconds + timing.unplaced_seconds
        if overhead:
            lines = ["changes of layout, and other time on no node", captions.with_share(overhead)]
            boxes.append(Box("rest", lines, weight=meter.estimate(overhead)))
    return Sketch(captions.title(), captions.notes(arrows), meter.whole, boxes, arrows)


def _boxes(tree: Tree, captions: Captions, *, framed: bool) -> tuple[list[Box], dict[int | str, Box]]:
    """A box for each closed part, and the box that each node is in."""
    flow, meter = tree.flow, captions.meter
    boxes: list[Box] = []
    homes: dict[int | str, Box] = {}
    pending: list[tuple[Part, tuple[Frame, ...], str]] = [(tree.root, (), flow.focus)]
    while pending:
        part, frames, module = pending.pop()
        if part.is_open:
            kind, weight = part.step.kind, meter.weigh(part.members)
            if (
                kind == "body"
                or kind == "run"
                or (kind == "module" and framed and _deserves_frame(part, frames, tree, meter))
            ):
                frames = (
                    *frames,
                    Frame(*captions.frame(part, module), captions.tooltip(part), weight, kind, len(part.series)),
                )
                module = part.step.name if kind == "module" else module
            elif (
                kind == "module" and part.series and frames[-1].modules == len(part.series)
            ):  # The frame of its run names it.
                module = part.step.name
            pending += ((child, frames, module) for child in reversed(tree.children(part)))
            continue
        is_uncounted = any(flow.nodes[index].uncounted for index in part.shown)
        lines, tooltip = captions.box(part, module), captions.tooltip(part)
        style: Literal["node", "group"] = "node" if part.step.kind == "node" else "group"
        boxes.append(Box(style, lines, tooltip, meter.weigh(part.members), is_uncounted, frames))
        homes.update(dict.fromkeys(part.members, boxes[-1]))
    return boxes, homes


def _deserves_frame(module: Part, outer: tuple[Frame, ...], tree: Tree, meter: Meter) -> bool:
    """A frame tells nothing around one box, around nearly all of them, or next to another frame with its cost."""
    children, weight = tree.children(module), meter.weigh(module.members)
    if outer and outer[-1].kind == "run" and module.series:
        return outer[-1].modules > len(module.series) and len(children) > 1
    fills_outer = bool(outer) and weight >= _NEARLY_ALL * outer[-1].weight > 0
    is_one_run = any(_is_run(child) and meter.weigh(child.members) == weight > 0 for child in children)
    if len(children) == 1 or fills_outer or is_one_run:
        return False
    return len(module.shown) < _NEARLY_ALL * len(tree.root.shown)


def _is_run(part: Part) -> bool:
    """A module that holds nothing but a run counts as one."""
    while part.is_open and part.step.kind == "module" and part.children and len(part.children) == 1:
        part = part.children[0]
    return part.step.kind == "run"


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
