"""The words in a drawing."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from math import prod
from textwrap import shorten

from graphkit.analysis.cost.metrics import METRICS
from graphkit.analysis.cost.repeats import are_series
from graphkit.analysis.cost.result import Amount, Quantity, TensorInfo, one_of, sum_known
from graphkit.errors import counted
from graphkit.symbolic import Expr
from graphkit.symbolic.conditions import where_formulas_hold
from graphkit.views.drawing.flow import Flow
from graphkit.views.drawing.heat import Meter
from graphkit.views.drawing.parts import Part
from graphkit.views.drawing.sketch import Arrow, is_half, is_narrow
from graphkit.views.series import TIMES, series_name
from graphkit.views.text.timing import achieved, how_measured
from graphkit.views.units import exact, human, percent

_LONGEST_COUNT = 40  # characters of a formula on a box
_LONGEST_TOTAL = 160
_LONGEST_LINE = 28
_LONGEST_SIZE = 16  # characters of a formula in a shape
_MOST_OPERATORS = 2  # named on a box
_MOST_SUMMED_UP = 8  # nodes in a module whose box names their operators


class Captions:
    def __init__(self, flow: Flow, meter: Meter, *, names_nodes: bool) -> None:
        self.flow, self.meter = flow, meter
        self.names_nodes = names_nodes  # whether every node has its own name on its box
        self._size = cache(self._size_in_words)
        self._has_long_sizes = self._has_runs = False
        # Estimates among formulas are hard to compare, so a large drawing has one kind or the other.
        self._shows_estimates = len(str(meter.total)) > (_LONGEST_TOTAL if names_nodes else _LONGEST_COUNT // 2)

    def title(self) -> str:
        flow, meter = self.flow, self.meter
        bound = "at least " if any(flow.nodes[index].uncounted for index in flow.members) else ""
        if meter.metric == "seconds":  # A time does not depend on the cost rules.
            rate = self._rate(flow.members) if flow.focus else self._rate(flow.members, meter.total)
            bound, tail = "", f", at {bound}{rate}" if rate else ""
        else:
            tail = ""
        if flow.focus:
            amount = self.with_share(meter.sum(flow.members))
            return f"{flow.focus} in {flow.costs.name}: {bound}{amount} of the {meter.noun}{tail}"
        return f"{flow.costs.name}: {bound}{self._amount(meter.total)} {meter.noun}{tail}"

    def notes(self, arrows: list[Arrow]) -> list[str]:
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
        if self.meter.metric == "seconds" and (timing := self.flow.costs.timing):
            notes.append(f"{how_measured(timing)} Nodes that run in one kernel share its time by their FLOPs.")
        if self._has_runs:
            mean = " The time of one is their mean." if self.meter.metric == "seconds" else ""
            notes.append(f"A frame marked {TIMES} stands for equal modules; colours and shares are of them all.{mean}")
        if not self.names_nodes:
            notes.append("An arrow shows its shape and its type where they change.")
        if narrow := dict.fromkeys(arrow.dtype for arrow in arrows if is_narrow(arrow.dtype)):
            colours = (f"{dtype} is {'purple' if is_half(dtype) else 'green'}" for dtype in narrow)
            notes.append(f"On arrows, {', '.join(colours)}.")
        if self._has_long_sizes:
            notes.append("In a shape, … stands for a long formula.")
        return notes

    def box(self, part: Part, within: str) -> list[str]:
        """`within` is the module of the nearest frame, whose name need not be said again."""
        nodes = [self.flow.nodes[index] for index in part.shown]
        if part.step.kind == "node":
            node = nodes[0]
            module = relative_name(node.module, within)
            if self.names_nodes:
                lines = [f"{module} ({node.op})" if module and "/" not in node.name else node.op, node.name]
                lines = list(dict.fromkeys(lines))  # a node may be named after its operator
            elif module:
                lines = [module] if module.lower() == node.op.lower() else _with_operators(module, [node.op])
            else:
                is_notable = node.uncounted or (not node.module and self.meter.weigh(part.members))
                lines = [node.op, node.name] if is_notable else [node.op]
        elif part.step.kind == "stretch":
            operators = self._operators(part)
            lines = [self._ends(part, within), operators] if self.meter.weigh(part.members) else [operators]
        else:
            name = self._name(part, within)
            costly = [node for node in nodes if node.macs != 0]
            if len(nodes) <= _MOST_OPERATORS:
                lines = _with_operators(name, [node.op for node in nodes])
            elif len(costly) == 1 and costly[0].kernel:
                lines = _with_operators(name, [costly[0].op, f"{len(nodes) - 1} more"])
            else:
                lines = [name, self.contents(part, part.step.name)]
        lines += [self.kernel(part), self._inner_types(part), self.cost(part.members, part.times)]
        if any(node.macs for node in nodes) or 100 * self.meter.weigh(part.members) >= self.meter.whole:
            lines.append(self._rate(part.members))
        if missing := sum(bool(node.uncounted) for node in nodes):
            lines.append("uncounted" if part.step.kind == "node" else f"{missing:,} uncounted")
        return [lines[0], *filter(None, lines[1:])]

    def frame(self, part: Part, within: str) -> tuple[str, str]:
        """Its name and its cost. A run has the cost of one repetition and that of all."""
        name = self._name(part, within)
        if part.step.kind != "run":
            return name, self.cost(part.members, part.times)
        self._has_runs = True
        name += ", side by side" if part.is_parallel else ""
        times, amount = (part.children or [])[0].times, self.meter.sum(part.members)
        each = self._bound(part.members) + self._amount(one_of(amount, times))
        return name, "" if amount == 0 else f"{each} each, all {times}: {self.cost(part.members)}"

    def cost(self, members: list[int], times: int = 1) -> str:
        """It is empty if there is no cost. For nodes that stand for several it reads as a product."""
        amount = self.meter.sum(members)
        return "" if amount == 0 else self._bound(members) + self.with_share(amount, times)

    def _bound(self, members: list[int]) -> str:
        return "≥ " if any(self.meter.amounts[index] is None for index in members) else ""

    def _rate(self, members: list[int], seconds: Amount | None = None) -> str:
        """The FLOP/s that a measured time achieves."""
        if self.meter.metric != "seconds":
            return ""
        rate = achieved(sum_known(self.meter.flops[index] for index in members), seconds or self.meter.sum(members))
        return "" if rate == "-" else f"{rate}{'' if ' ' in rate else ' '}FLOP/s"

    def contents(self, part: Part, module: str) -> str:
        """The operators of a small module whose name is a number, which says nothing of them."""
        is_unnamed = module.rpartition(".")[2].isdigit() and len(part.shown) <= _MOST_SUMMED_UP
        return self._operators(part) if is_unnamed else ""

    def kernel(self, part: Part) -> str:
        """That of its one convolution. A stride, a dilation and a number of groups go without saying if they are 1."""
        nodes = (self.flow.nodes[index] for index in part.shown)
        kernels = [node.kernel for node in nodes if node.macs != 0 or node.kernel]
        if len(kernels) != 1 or not (kernel := kernels[0]):
            return ""

        def per_axis(steps: tuple[Quantity, ...]) -> str:
            return TIMES.join(map(self._size, steps if len(set(steps)) > 1 else steps[:1]))

        sizes = TIMES.join(map(self._size, kernel.sizes))
        words = [sizes if len(kernel.sizes) > 1 else f"kernel {sizes}"]
        for name, steps in (("stride", kernel.strides), ("dilation", kernel.dilations), ("groups", (kernel.groups,))):
            if any(step != 1 for step in steps):
                words.append(f"{name} {per_axis(steps)}")
        return ", ".join(words)

    def _inner_types(self, part: Part) -> str:
        """The narrow types that a closed part computes in, if what it gives out does not show them."""
        tensors = self.flow.costs.tensors
        written = [tensors[key] for index in part.shown for key in self.flow.nodes[index].outputs[:1]]
        types = [tensor.dtype for tensor in written if tensor.kind != "weight"]
        hidden = [dtype for dtype in dict.fromkeys(types) if dtype and dtype != types[-1] and is_narrow(dtype)]
        return f"{', '.join(hidden)} inside" if hidden else ""

    def tooltip(self, part: Part) -> str:
        nodes = [self.flow.nodes[index] for index in part.members]
        name = series_name(list(dict.fromkeys(part.series))) if part.step.kind == "run" else part.step.name
        subject = nodes[0].path if part.step.kind == "node" else f"{name} ({counted(len(nodes), 'node')})"
        subject += f" and {part.times - 1:,} like it" if part.times > 1 else ""
        reason = next((node.uncounted for node in nodes if node.uncounted), "")
        return f"{subject.strip()}: {reason or self.in_full(part.members)}"

    def in_full(self, members: list[int]) -> str:
        unit = {"bytes": "bytes", "seconds": "measured"}.get(METRICS[self.meter.metric].unit, self.meter.noun)
        return f"{exact(self.meter.sum(members))} {unit}"

    def largest(self, keys: Iterable[str]) -> TensorInfo:
        """Of equally large tensors, a mask or an index comes last."""
        tensors = list(dict.fromkeys(self.flow.costs.tensors[key] for key in keys))
        if len(tensors) == 1:
            return tensors[0]
        return max(tensors, key=lambda t: (prod(map(self.meter.estimate, t.shape or ())), "float" in str(t.dtype)))

    def shapes(self, tensors: list[str]) -> str:
        """The shape of the largest, and how many more there are."""
        shape = self.largest(tensors).shape
        text = "?" if shape is None else TIMES.join(map(self._size, shape)) or "scalar"
        return text if len(tensors) == 1 else f"{text} +{len(tensors) - 1}"

    def _amount(self, amount: Amount) -> str:
        text = human(amount, self.meter.metric)
        if isinstance(amount, Expr) and (self._shows_estimates or len(text) > _LONGEST_COUNT):
            return f"≈ {human(self.meter.estimate(amount), self.meter.metric)}"
        return text

    def with_share(self, amount: Amount, times: int = 1) -> str:
        text, share = self._amount(one_of(amount, times)), percent(self.meter.estimate(amount), self.meter.whole)
        is_marked = not self.meter.symbols or text.startswith("≈") or not share[0].isdigit()
        if times > 1:
            mark, one = ("≈ ", text[2:]) if text.startswith("≈") else ("", f"({text})" if " + " in text else text)
            text = f"{mark}{times} {TIMES} {one}"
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
        if part.series:
            names = list(dict.fromkeys(relative_name(each, within) or each for each in part.series))
            alike = [name for name in names if are_series(name, names[0])]
            name = series_name(alike) + ("" if alike == names else ", …")
            return f"{name} {TIMES}{(part.children or [])[0].times // part.times}" if step.kind == "run" else name
        turn, turns = part.call
        name = relative_name(step.name, within) or step.name
        return name if turns == 1 else f"{name} ({turn} of {turns})"

    def _ends(self, stretch: Part, within: str) -> str:
        first, *_, last = stretch.children or []
        names = (
            self._name(end, within) if end.step.kind in ("module", "run") else self.flow.nodes[end.shown[0]].name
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


def _with_operators(module: str, names: list[str]) -> list[str]:
    operators = f"({', '.join(names)})"
    return [f"{module} {operators}"] if len(module + operators) <= _LONGEST_LINE else [module, operators]
