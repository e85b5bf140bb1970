"""The words in a drawing."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from math import prod
from textwrap import shorten

from graphkit.analysis.cost.metrics import METRICS
from graphkit.analysis.cost.result import Amount, NodeCost, Quantity
from graphkit.errors import counted
from graphkit.symbolic import Expr
from graphkit.symbolic.conditions import where_formulas_hold
from graphkit.views.drawing.flow import Flow
from graphkit.views.drawing.heat import Meter
from graphkit.views.drawing.parts import Part
from graphkit.views.units import exact, human, percent

Shape = tuple[Quantity, ...] | None

TIMES = "\N{MULTIPLICATION SIGN}"

_LONGEST_COUNT = 40  # characters of a formula on a box
_LONGEST_TOTAL = 160
_LONGEST_LINE = 28
_LONGEST_SIZE = 16  # characters of a formula in a shape
_MOST_OPERATORS = 2  # named on a box


class Captions:
    def __init__(self, flow: Flow, meter: Meter, *, named: bool) -> None:
        self.flow, self.meter = flow, meter
        self.named = named  # whether every node has its own name on its box
        self._size = cache(self._size_in_words)
        self._has_long_sizes = False
        # Estimates among formulas are hard to compare, so a large drawing has one kind or the other.
        self._estimates = len(str(meter.total)) > (_LONGEST_TOTAL if named else _LONGEST_COUNT // 2)

    def title(self) -> str:
        flow, meter = self.flow, self.meter
        bound = "at least " if any(flow.nodes[index].uncounted for index in flow.members) else ""
        if flow.focus:
            amount = self._with_share(meter.sum(flow.members))
            return f"{flow.focus} in {flow.costs.name}: {bound}{amount} of the {meter.noun}"
        return f"{flow.costs.name}: {bound}{self._amount(meter.total)} {meter.noun}"

    def notes(self) -> list[str]:
        """What a reader must know to read the numbers. Ask for it last."""
        notes = []
        if missing := len(self.flow.costs.uncounted):
            notes.append(f"Incomplete, with {counted(missing, 'uncounted node')}: shares are of what is known.")
        total = self.meter.total
        if self.meter.symbols:
            if isinstance(total, Expr) and self._amount(total) != str(total) and len(str(total)) <= _LONGEST_TOTAL:
                notes.append(f"{'At least' if missing else 'In all'}: {total}.")
            names = {symbol.name for symbol in self.meter.symbols}
            taken = (each for each in self.meter.estimate.assumptions.split(", ") if re.split("[= ]", each)[0] in names)
            notes.append(f"Colours and values marked ≈ assume {shorten(', '.join(taken), 200, placeholder=' …')}.")
        if conditions := where_formulas_hold(self.flow.costs.conditions):
            notes.append(shorten(conditions, 200, placeholder=" …"))
        if not self.named:
            notes.append("An arrow shows its shape where that changes.")
        if self._has_long_sizes:
            notes.append("In a shape, … stands for a long formula.")
        return notes

    def box(self, part: Part, within: str) -> list[str]:
        """`within` is the module of the nearest frame, whose name need not be said again."""
        nodes = [self.flow.nodes[index] for index in part.shown]
        if part.step.kind == "node":
            node = nodes[0]
            module = relative_name(node.module, within)
            if self.named:
                lines = [f"{module} ({node.op})" if module and "/" not in node.name else node.op, node.name]
                lines = list(dict.fromkeys(lines))  # a node may be named after its operator
            elif module:
                lines = [module] if module.lower() == node.op.lower() else _with_operators(module, nodes)
            else:
                is_notable = node.uncounted or (not node.module and self.meter.weigh(part.members))
                lines = [node.op, node.name] if is_notable else [node.op]
        elif part.step.kind == "stretch":
            operators = self._operators(part)
            lines = [self._ends(part, within), operators] if self.meter.weigh(part.members) else [operators]
        else:
            name = self._name(part, within)
            lines = _with_operators(name, nodes) if len(nodes) <= _MOST_OPERATORS else [name]
        missing = sum(bool(node.uncounted) for node in nodes)
        cost = self.cost(part.members)
        if missing:
            mark = "uncounted" if part.step.kind == "node" else f"{missing:,} uncounted"
            return [*lines, *filter(None, [cost]), mark]
        return [*lines, cost] if cost else lines

    def frame(self, part: Part, within: str) -> tuple[str, str]:
        return self._name(part, within), self.cost(part.members)

    def cost(self, members: list[int]) -> str:
        """Nothing if there is none."""
        amount = self.meter.sum(members)
        bound = "≥ " if any(self.meter.amounts[index] is None for index in members) else ""
        return "" if amount == 0 else bound + self._with_share(amount)

    def tooltip(self, part: Part) -> str:
        nodes, meter = [self.flow.nodes[index] for index in part.members], self.meter
        subject = nodes[0].path if part.step.kind == "node" else f"{part.step.name} ({counted(len(nodes), 'node')})"
        if reason := next((node.uncounted for node in nodes if node.uncounted), ""):
            detail = reason
        else:
            unit = {"bytes": "bytes", "seconds": "measured"}.get(METRICS[meter.metric].unit, meter.noun)
            detail = f"{exact(meter.sum(part.members))} {unit}"
        return f"{subject.strip()}: {detail}"

    def largest(self, tensors: Iterable[str]) -> Shape:
        shapes = list(dict.fromkeys(self.flow.costs.tensors[key].shape for key in tensors))
        return shapes[0] if len(shapes) == 1 else max(shapes, key=lambda s: prod(map(self.meter.estimate, s or ())))

    def shapes(self, tensors: list[str]) -> str:
        """The shape of the largest, and how many more there are."""
        shape = self.largest(tensors)
        text = "?" if shape is None else TIMES.join(map(self._size, shape)) or "scalar"
        return text if len(tensors) == 1 else f"{text} +{len(tensors) - 1}"

    def _amount(self, amount: Amount) -> str:
        text = human(amount, self.meter.metric)
        if isinstance(amount, Expr) and (self._estimates or len(text) > _LONGEST_COUNT):
            return f"≈ {human(self.meter.estimate(amount), self.meter.metric)}"
        return text

    def _with_share(self, amount: Amount) -> str:
        text, share = self._amount(amount), percent(self.meter.estimate(amount), self.meter.whole)
        is_marked = not self.meter.symbols or text.startswith("≈") or not share[0].isdigit()
        return f"{text} · {share}" if is_marked else f"{text} · ≈ {share}"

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
        name = relative_name(step.name, within) or step.name
        return name if turns == 1 else f"{name} ({turn} of {turns})"

    def _ends(self, stretch: Part, within: str) -> str:
        first, *_, last = stretch.children or []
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
        ranked = sorted(counts, key=lambda op: (-weights[op], -counts[op]))
        leading = list(counts) if len(counts) <= _MOST_OPERATORS + 1 else ranked[:_MOST_OPERATORS]
        others = len(stretch.shown) - sum(counts[op] for op in leading)
        named = [op if counts[op] == 1 else f"{counts[op]:,} {op}" for op in leading]
        return ", ".join([*named, f"{others:,} more"] if others else named)


def relative_name(module: str, within: str) -> str:
    """A bare number says little, so it keeps the name that it follows."""
    if module == within or not module.startswith(f"{within}."):
        return "" if module == within else module
    words, start = module.split("."), within.count(".") + 1
    while start and words[start].isdigit():
        start -= 1
    return ".".join(words[start:])


def _with_operators(module: str, nodes: list[NodeCost]) -> list[str]:
    operators = f"({', '.join(node.op for node in nodes)})"
    return [f"{module} {operators}"] if len(module + operators) <= _LONGEST_LINE else [module, operators]
