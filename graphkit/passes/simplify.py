"""Folds constants and applies the rules in `rules/`, until nothing changes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from onnx import defs

from graphkit.analysis.shapes.inference import infer
from graphkit.errors import counted, no_such
from graphkit.ir import Graph, Node, Value
from graphkit.ir.hidden_uses import named_elsewhere
from graphkit.ops.registry import known_operators
from graphkit.passes import options
from graphkit.passes.base import Outcome, Run, option
from graphkit.passes.fold_constants import FoldConstants, Folder, MiB, forced_size_notes, freeze_initializers
from graphkit.passes.rules import RULES
from graphkit.passes.rules.duplicates import Fingerprints
from graphkit.passes.rules.editor import Editor
from graphkit.passes.rules.names import resolve_clashes
from graphkit.passes.rules.sweep import Sweeper

RULE_NAMES = ("fold_constants", "dead_code", "duplicate_initializers", *(rule.name for rule in RULES))


@dataclass
class Simplify(FoldConstants):
    """Fold constants, remove dead, repeated and idle nodes, and fuse neighbours, until nothing changes."""

    skip: tuple[str, ...] = option((), options.names, "rules not to apply, and operators to leave as they are")
    max_bytes: int = option(MiB, options.byte_count, "how much one fold or fusion may grow the model")

    def run(self, graph: Graph, run: Run) -> Outcome:
        skipped = _checked(self.skip, graph)
        if self.freeze_initializers:
            freeze_initializers(graph)
        work, revision = _Simplifier(graph, skipped, self), graph.model.revision
        has_bodies = any(node.bodies for node in graph)
        kept = named_elsewhere(graph) + (_unused(graph) if "dead_code" in skipped else [])
        with np.errstate(all="ignore"), graph.keeping(kept):
            work.simplify()
        if graph.model.revision != revision and has_bodies:
            resolve_clashes(graph, work.moved)
        applied = +work.applied
        by_rule = ", ".join(f"{name} {count:,}" for name, count in applied.most_common())
        notes = ((by_rule,) if applied else ()) + work.folder.notes(graph) + work.forced
        return Outcome(counted(applied.total(), "rewrite") if applied else "nothing to simplify", notes)


class _Simplifier:
    """Inference is the slow part, so the rules run until they are done before it is asked again."""

    def __init__(self, graph: Graph, skipped: set[str], limits: FoldConstants) -> None:
        self.graph, self.skipped = graph, skipped
        # Runtimes find their integer kernels by the pair of QuantizeLinear and DequantizeLinear, so it stays whole.
        self.limits = replace(limits, skip=(*sorted(skipped), "QuantizeLinear"))
        self.folder = Folder(self.limits)
        self.applied: Counter[str] = Counter()
        self.forced: tuple[str, ...] = ()
        self.moved: set[Value | Node] = set()
        self._fingerprints = Fingerprints()
        self._sweeper = Sweeper(graph, [rule for rule in RULES if rule.name not in skipped], self.applied)

    def simplify(self) -> None:
        self.applied["dead_code"] = self.graph.remove_dead_code()
        self.forced = forced_size_notes(infer(self.graph).sizes.solved)
        for _ in self._until_unchanged():
            problems = infer(self.graph).findings.problems
            if "fold_constants" not in self.skipped:
                self.folder = Folder(self.limits)
                self.folder.fold(self.graph)
                self.applied["fold_constants"] += self.folder.folded
            for _ in self._until_unchanged():
                if "duplicate_initializers" not in self.skipped:
                    self.applied["duplicate_initializers"] += self._fingerprints.merge_duplicates(self.graph)
                self._sweeper.sweep(self.graph, Editor(self.skipped, self.limits.max_bytes, self.moved), problems)
                self.graph.remove_dead_code()

    def _until_unchanged(self) -> Iterator[None]:
        revision = None
        while revision != self.graph.model.revision:
            revision = self.graph.model.revision
            yield


def _checked(skip: tuple[str, ...], graph: Graph) -> set[str]:
    """Return the names in lower case, after checking that each is a rule or a known operator."""
    unclear = [name for name in skip if name not in RULE_NAMES]
    if unclear:
        names = [*RULE_NAMES, *(node.op for node in graph.walk()), *(schema.name for schema in defs.get_all_schemas())]
        names += [name for domain, name in (*known_operators(), *graph.model.operators) if domain != "aten"]
        known = {name.lower() for name in names}
        if typos := [name for name in unclear if name.lower() not in known]:
            raise no_such("rule or operator", typos[0], names, "skip")
    return {name.lower() for name in skip}


def _unused(graph: Graph) -> list[Value]:
    """The initializers and the outputs of nodes that nothing reads in the main graph."""
    idle = (node for node in graph if not any(value.is_used for value in node.outputs))
    return [*(value for value in graph.initializers if not value.is_used), *(v for node in idle for v in node.outputs)]
