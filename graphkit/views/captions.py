"""The words in a drawing."""

from __future__ import annotations

from collections import Counter
from functools import cache
from math import prod
from textwrap import shorten

from graphkit.analysis.costs import Quantity
from graphkit.views.flow import Flow
from graphkit.views.heat import METRIC_TITLES, Meter
from graphkit.views.parts import Part
from graphkit.views.units import exact

TIMES = "\N{MULTIPLICATION SIGN}"

_LONGEST_SIZE = 16  # characters of a formula in a shape
_LONGEST_TOOLTIP = 400
_MOST_OPERATORS = 2  # named on a stretch


class Captions:
    def __init__(self, flow: Flow, meter: Meter, *, named: bool) -> None:
        self.flow, self.meter = flow, meter
        self.named = named  # whether every node has its own name on its box
        self._size = cache(self._size_in_words)
        self._has_long_sizes = False

    def title(self) -> str:
        flow, meter = self.flow, self.meter
        bound = "at least " if any(flow.nodes[index].uncounted for index in flow.members) else ""
        if flow.focus:
            amount = meter.with_share(meter.sum(flow.members))
            return f"{flow.focus} in {flow.costs.name}: {bound}{amount} of the {METRIC_TITLES[meter.metric]}"
        return f"{flow.costs.name}: {bound}{meter.words(meter.total)} {METRIC_TITLES[meter.metric]}"

    def notes(self) -> list[str]:
        """What a reader must know to read the numbers. Ask for it last."""
        notes = []
        if missing := len(self.flow.costs.uncounted):
            notes.append(f"Incomplete, with {_count(missing, 'uncounted node')}: shares are of what is known.")
        if not isinstance(self.meter.total, int):
            sizes = shorten(self.meter.estimate.assumptions, 200, placeholder=" …")
            notes.append(f"Colours and values marked ≈ assume {sizes}.")
        if self._has_long_sizes:
            notes.append("In a shape, … stands for a long formula.")
        return notes

    def box(self, part: Part, within: str) -> list[str]:
        """`within` is the module of the nearest frame, whose name need not be said again."""
        nodes = [self.flow.nodes[index] for index in part.shown]
        if part.step.kind == "node":
            node = nodes[0]
            module = _relative(node.module, within)
            if self.named or not node.module:
                lines = [node.op, node.name]
            else:
                lines = [f"{module} ({node.op})" if module else node.op]
        elif part.step.kind == "stretch":
            lines = [self._ends(part, within), self._operators(part)]
        else:
            lines = [self._name(part, within)]
        missing = sum(bool(node.uncounted) for node in nodes)
        cost = self.cost(part.members)
        if missing:
            mark = "uncounted" if part.step.kind == "node" else f"{missing:,} uncounted"
            return [*lines, *filter(None, [cost]), mark]
        return [*lines, cost] if cost else lines

    def frame(self, part: Part, within: str) -> str:
        return "   ".join(filter(None, [self._name(part, within), self.cost(part.members)]))

    def cost(self, members: list[int]) -> str:
        """Nothing if there is none."""
        amount = self.meter.sum(members)
        bound = "≥ " if any(self.meter.amounts[index] is None for index in members) else ""
        return "" if amount == 0 else bound + self.meter.with_share(amount)

    def tooltip(self, part: Part) -> str:
        nodes, meter = [self.flow.nodes[index] for index in part.members], self.meter
        subject = nodes[0].path if part.step.kind == "node" else f"{part.step.name} ({_count(len(nodes), 'node')})"
        if reason := next((node.uncounted for node in nodes if node.uncounted), ""):
            detail = reason
        else:
            detail = f"{exact(meter.sum(part.members))} {'bytes' if meter.metric == 'memory' else METRIC_TITLES[meter.metric]}"
        return f"{subject.strip()}: {detail[:_LONGEST_TOOLTIP]}{'…' * (len(detail) > _LONGEST_TOOLTIP)}"

    def shapes(self, tensors: list[str]) -> str:
        """The shape of the largest, and how many more there are."""
        shapes = [self.flow.costs.tensors[key].shape for key in tensors]
        if not shapes:
            return ""
        shape = shapes[0] if len(shapes) == 1 else max(shapes, key=lambda s: prod(map(self.meter.estimate, s or ())))
        text = "?" if shape is None else TIMES.join(map(self._size, shape)) or "scalar"
        return text if len(shapes) == 1 else f"{text} +{len(shapes) - 1}"

    def _size_in_words(self, size: Quantity) -> str:
        text = "?" if size is None else str(size).replace(" ", "")
        if isinstance(size, int | None) or text.isidentifier():
            return text
        if len(text) <= _LONGEST_SIZE:
            return f"({text})"
        self._has_long_sizes = True
        return "…"

    def _name(self, part: Part, within: str) -> str:
        step = part.step
        if step.kind == "body":
            runs = self.flow.nodes[part.shown[0]].runs
            times = "" if runs == 1 else " (never runs)" if runs == 0 else f" {TIMES} {self._size(runs)}"
            return f"{self.flow.nodes[self.flow.place[step.owner]].op} {step.name}{times}"
        turn, turns = part.call
        name = _relative(step.name, within) or step.name
        return name if turns == 1 else f"{name} ({turn} of {turns})"

    def _ends(self, stretch: Part, within: str) -> str:
        first, *_, last = stretch.children or ()
        names = (
            self._name(end, within) if end.step.kind == "module" else self.flow.nodes[end.shown[0]].name
            for end in (first, last)
        )
        return " … ".join(name.rpartition("/")[2] or name for name in names)

    def _operators(self, stretch: Part) -> str:
        """The operators that cost most."""
        counts, weights = Counter[str](), Counter[str]()
        for index in stretch.shown:
            counts[self.flow.nodes[index].op] += 1
            weights[self.flow.nodes[index].op] += self.meter.weights[index]
        leading = sorted(counts, key=lambda op: (-weights[op], -counts[op]))[:_MOST_OPERATORS]
        others = len(stretch.shown) - sum(counts[op] for op in leading)
        return ", ".join([*(f"{counts[op]:,} {op}" for op in leading), *([f"{others:,} more"] if others else [])])


def _relative(module: str, within: str) -> str:
    return "" if module == within else module.removeprefix(f"{within}.") if within else module


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
