"""Runs the model as read and as rewritten, and names the first pass that changed a result."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from graphkit.errors import GraphkitWarning, Unverified, counted
from graphkit.ir import Graph
from graphkit.passes import options
from graphkit.passes.base import Outcome, Pass, Run, Snapshot, option
from graphkit.runtime.session import require_runtime
from graphkit.runtime.verify.history import HistoryCheck, Version
from graphkit.runtime.verify.interface import Mismatch
from graphkit.runtime.verify.opened import OpenedModel
from graphkit.runtime.verify.pair import Limits

__all__ = ["Mismatch", "Verify"]

_MOST_GAPS = 6


def _requirement(given: object) -> str:
    word = str(given).strip().lower()
    if word not in ("any", "full"):
        raise ValueError("full or any")
    return word


@dataclass
class Verify(Pass):
    """Check in ONNX Runtime that the passes before it have kept the model's results."""

    needs_history: ClassVar[bool] = True

    rtol: float | None = option(None, options.number, "relative tolerance; by default 1e-4, after float16 1e-2")
    atol: float | None = option(None, options.number, "absolute tolerance; by default rtol times a typical element")
    require: str = option("any", _requirement, "full makes it an error if anything is left unchecked")

    def run(self, graph: Graph, run: Run) -> Outcome:
        require_runtime("comparing results")
        if len(run.history) < 2:
            return Outcome("nothing to compare: no pass before it has changed the model")
        real = dict(run.history[0].feeds or {})
        check = HistoryCheck(_versions(run.history, graph), real, Limits(self.rtol, self.atol))
        check.run()
        compared, gaps = check.evidence.compared, list(dict.fromkeys(check.evidence.gaps))
        if len(gaps) > _MOST_GAPS:
            gaps[_MOST_GAPS - 1 :] = [f"{len(gaps) - _MOST_GAPS + 1:,} more things of these kinds"]
        unchecked = [f"not checked: {gap}" for gap in gaps]
        notes = (*dict.fromkeys(check.evidence.notes), *unchecked)
        if self.require == "full" and (gaps or not compared):
            raise Unverified(
                f"the model is {'only partly' if compared else 'not'} verified; {'; '.join(unchecked)}",
                hint="Give real inputs that reach this with --inputs, or leave out `require: full`",
            )
        if not compared:
            warnings.warn(f"verify could compare nothing; {'; '.join(notes)}", GraphkitWarning, stacklevel=2)
            return Outcome("NOT verified", notes)
        worst = max(compared, key=lambda each: each.largest)
        tensors = counted(len({each.tensor for each in compared}), "tensor")
        where = f" in {worst.tensor!r}" if worst.largest else ""
        partly = "partly verified: " if gaps else ""
        runs = f" over {check.evidence.runs:,} runs" if check.evidence.runs > 1 else ""
        summary = f"{partly}largest difference {worst.largest:.2g}{where}{runs}; {tensors} on {check.source}"
        return Outcome(summary, notes)


def _versions(history: Sequence[Snapshot], graph: Graph) -> list[Version]:
    versions: list[Version] = []
    names = Counter(snapshot.after.label for snapshot in history if snapshot.after)
    seen: Counter[str] = Counter()
    for snapshot in history:
        maker = snapshot.after
        title = maker.label if maker else ""
        seen[title] += 1
        if reference := getattr(maker, "function", None) or getattr(maker, "rules", None):
            title = f"{title} ({reference})"
        elif names[title] > 1:
            title = f"{title} (number {seen[title]} of {names[title]} that changed the model)"
        opened = OpenedModel(snapshot.proto, graph.model.operators, versions[-1].opened if versions else None)
        versions.append(Version(title, opened, maker.intent if maker else None))
    return versions
