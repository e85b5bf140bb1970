"""Converts float32 to float16 or bfloat16, and keeps in float32 only what needs it.

`sites` and `schemas` say where a type can change. `exactness` and `ranges` read from the graph what needs float32,
and `overflow` and `search` from runs. `plan` then types every tensor, and `rewriting` edits the graph.
"""

from dataclasses import dataclass
from typing import ClassVar

from graphkit.errors import UsageError, counted
from graphkit.ir import Graph
from graphkit.passes import options
from graphkit.passes.base import REQUIRED, Intent, Outcome, Pass, Port, Run, option
from graphkit.passes.convert_precision.conversion import Conversion
from graphkit.passes.convert_precision.formats import FORMATS
from graphkit.passes.convert_precision.preparation import named_nodes, prepare

_SHORT_NAMES = {"fp16": "float16", "half": "float16", "bf16": "bfloat16"}


def _read_type(given: object) -> str:
    name = str(given).strip().lower()
    if (name := _SHORT_NAMES.get(name, name)) not in FORMATS:
        raise ValueError("float16 or bfloat16")
    return name


@dataclass
class ConvertPrecision(Pass):
    """Convert float32 to float16 or bfloat16 within a tolerance, and keep in float32 only what needs it."""

    calibrates: ClassVar[bool] = True

    to: str = option(REQUIRED, _read_type, "float16 or bfloat16")
    tolerance: float = option(0.01, options.number, "the relative error that each output may have")
    keep_io: bool = option(True, options.flag, "leave the types of the inputs and outputs as they are")
    keep: tuple[str, ...] = option((), options.names, "operators, nodes or modules to leave in float32")
    min_share: float = option(0.9, options.number, "the part of the MACs that is not given up to meet the tolerance")
    opset: int | None = option(None, options.whole_number, "the newest opset that it may raise the model to")

    def __post_init__(self) -> None:
        try:
            self.to = _read_type(self.to)
        except ValueError as expected:
            raise UsageError(f"the precision must be {expected}, not {self.to!r}") from None
        if not 0 < self.tolerance < float("inf"):
            raise UsageError(f"the tolerance must be a number above 0, not {self.tolerance:g}")
        if not 0 <= self.min_share <= 1:
            raise UsageError(f"min_share must be from 0 to 1, not {self.min_share:g}")
        self.keep = options.names(self.keep)

    def run(self, graph: Graph, run: Run) -> Outcome:
        """All work is done on a copy, so that a refusal leaves the graph as it was."""
        half, working = FORMATS[self.to], graph.copy()
        notes = list(prepare(working, half, self.opset))
        keep = named_nodes(working, graph, self.keep)
        conversion = Conversion(working, half, keep=keep, keep_io=self.keep_io, min_share=self.min_share)
        if not conversion.sites.all:
            return Outcome("nothing to convert: no node computes in float32")
        graph.become(conversion.run(self.tolerance))
        share = f"converted to {half.name}" if conversion.share is None else conversion.share_in_words()
        kept = counted(len(conversion.reasons()), "node")
        summary = f"{share}, {kept} kept in float32"
        return Outcome(summary, (*notes, *conversion.notes))

    def intent(self, before: Graph, after: Graph) -> Intent:
        if self.keep_io:
            return Intent(tolerance=self.tolerance)
        inputs, outputs = ({value.name: Port(value.name) for value in each} for each in (before.inputs, before.outputs))
        return Intent(inputs, outputs, tolerance=self.tolerance)
