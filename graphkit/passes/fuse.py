"""Replaces spelled-out norms, GELU, rotary embeddings and attention with ONNX's standard operators."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
from onnx import defs

from graphkit.errors import Unsupported, UsageError, counted, no_such
from graphkit.ir import Graph, Node
from graphkit.ir.hidden_uses import named_elsewhere
from graphkit.passes import options
from graphkit.passes.base import Intent, Outcome, Pass, Run, option
from graphkit.passes.decompose import inline_functions
from graphkit.passes.fusion.masks import NAN_CAVEAT
from graphkit.passes.fusion.sweep import FUSIONS, Fusion, Sweep
from graphkit.passes.opset.conversion import convert_opset

_OPERATORS = {fusion.op.lower(): fusion.op for fusion in FUSIONS}


@dataclass
class Fuse(Pass):
    """Replace spelled-out layer and RMS norms, GELU, rotary embeddings and attention with standard operators."""

    opset: int | None = option(
        None, options.whole_number, "the newest opset to use, and to raise the model to; by default the model's own"
    )
    skip: tuple[str, ...] = option((), options.names, "operators not to make, and modules to leave as they are")
    _replaced_nan = False  # Only the run shows this, since the graphs alone do not say what a mask may hold.

    def run(self, graph: Graph, run: Run) -> Outcome:
        own = graph.opsets.get("", 0)
        allowed = own if self.opset is None else self.opset
        if self.opset is not None and not 1 <= allowed <= defs.onnx_opset_version():
            raise UsageError(f"the opset must be from 1 to {defs.onnx_opset_version()}, not {allowed}")
        wanted = [fusion for fusion in FUSIONS if fusion.op.lower() not in map(str.lower, self.skip)]
        inlined = graph.copy() if graph.model.functions else graph
        inline_functions(inlined, run)
        is_skipped = self._skipped_modules(inlined)
        with np.errstate(all="ignore"), graph.keeping(named_elsewhere(graph)):
            notes = list(_open_functions(Sweep(graph, is_skipped), inlined, wanted, allowed))
            notes += _raise_opset(Sweep(graph, is_skipped), wanted, allowed)
            usable = min(allowed, graph.opsets.get("", 0))
            sweep = Sweep(graph, is_skipped)
            sweep.infer()
            too_new = {each: sweep.count(each) for each in wanted if each.opset > usable}
            sweep.apply([fusion for fusion in wanted if fusion.opset <= usable])
        notes += [*_too_new(too_new, usable), *sweep.caveats, *_left(sweep)]
        self._replaced_nan = NAN_CAVEAT in sweep.caveats
        made = ", ".join(f"{count:,} {op}" for op, count in sweep.fused.items())
        return Outcome(made or "nothing fused", tuple(notes))

    def intent(self, before: Graph, after: Graph) -> Intent:
        return Intent(may_replace_nan=self._replaced_nan)

    def _skipped_modules(self, graph: Graph) -> Callable[[Node], bool]:
        patterns = [name for name in self.skip if name.lower() not in _OPERATORS]

        def is_within(module: str, pattern: str) -> bool:
            return fnmatchcase(module, pattern) or fnmatchcase(module, f"{pattern}.*")

        modules = {node.module for node in graph.walk()} if patterns else set()
        for pattern in patterns:
            if not any(is_within(module, pattern) for module in modules):
                raise no_such(
                    "fused operator or module", pattern, [*_OPERATORS.values(), *sorted(modules - {""})], "skip"
                )
        return lambda node: any(is_within(node.module, pattern) for pattern in patterns)


def _open_functions(trial: Sweep, inlined: Graph, wanted: list[Fusion], allowed: int) -> Iterator[str]:
    """Take over the copy whose local functions are inlined, if that lets more be fused, and say so."""
    if inlined is trial.graph:
        return
    opened = Sweep(inlined, trial.is_skipped)
    trial.infer()
    opened.infer()
    hidden = [fusion for fusion in wanted if opened.count(fusion) > trial.count(fusion)]
    if any(fusion.opset <= allowed for fusion in hidden):
        count = len(trial.graph.model.functions) - len(inlined.model.functions)
        trial.graph.become(inlined)
        yield f"{counted(count, 'local function')} inlined"
    elif hidden:
        yield f"local functions hold more, which `--opset {max(fusion.opset for fusion in hidden)}` fuses"


def _raise_opset(trial: Sweep, wanted: list[Fusion], allowed: int) -> Iterator[str]:
    """Raise the model's opset if a fusion needs that, and say so."""
    own = trial.graph.opsets.get("", 0)
    newer = [fusion for fusion in wanted if own < fusion.opset <= allowed]
    if newer:
        trial.infer()
    if any(next(trial.drafts(fusion), None) for fusion in newer):
        try:
            convert_opset(trial.graph, allowed)
            yield f"opset raised from {own} to {allowed}"
        except Unsupported as obstacle:
            raise obstacle.within("fuse needs a newer opset") from None


def _too_new(counts: dict[Fusion, int], usable: int) -> Iterator[str]:
    if found := {fusion: count for fusion, count in counts.items() if count}:
        listed = ", ".join(f"{count:,} {fusion.op}" for fusion, count in found.items())
        needed = max(fusion.opset for fusion in found)
        yield f"left, since opset {usable} lacks them: {listed}. `opset: {needed}` or `--opset {needed}` fuses them"


def _left(sweep: Sweep) -> Iterator[str]:
    for (op, reason), nodes in sweep.left.items():
        if kept := [node for node in nodes if node in node.graph]:
            more = f" and {len(kept) - 1:,} more" if kept[1:] else ""
            yield f"{kept[0]}{more} not fused into {op}: {reason}"
