"""Moves the model to another opset or IR version."""

from dataclasses import dataclass
from typing import ClassVar

from graphkit.errors import UsageError, counted
from graphkit.ir import Graph
from graphkit.passes import options
from graphkit.passes.base import Outcome, Pass, Run, option
from graphkit.passes.decompose_for_opset import convert_with_decomposing
from graphkit.passes.opset.conversion import convert_opset
from graphkit.passes.opset.ir_version import convert_ir_version, oldest_ir_version


def read_ir_version(given: object) -> int | str:
    if str(given).strip().lower() == "oldest":
        return "oldest"
    try:
        return options.whole_number(given)
    except ValueError:
        raise ValueError("a whole number or `oldest`") from None


@dataclass
class ConvertOpset(Pass):
    """Convert the model to another opset of the standard domain, up or down, or to another IR version."""

    main_option: ClassVar[str] = "version"

    version: int | None = option(None, options.whole_number, "the opset to convert to")
    decompose: bool = option(False, options.flag, "decompose the composites that this opset cannot express")
    ir_version: int | str | None = option(None, read_ir_version, "the IR version to write: a number, or `oldest`")

    def __post_init__(self) -> None:
        if self.version is None and self.ir_version is None:
            raise UsageError("it needs the option 'version', the opset to convert to, or 'ir_version'")
        try:
            self.ir_version = None if self.ir_version is None else read_ir_version(self.ir_version)
        except ValueError as expected:
            raise UsageError(f"the IR version must be {expected}, not {self.ir_version!r}") from None

    def run(self, graph: Graph, run: Run) -> Outcome:
        opset, ir_version = graph.opsets.get(""), graph.model.ir_version
        notes = [] if self.version is None else self._convert(graph, self.version, run)
        model, now = graph.model, graph.opsets.get("")
        if self.ir_version is not None:
            convert_ir_version(graph, self.ir_version)
        elif now and opset and now < opset and (oldest := oldest_ir_version(graph).version) < ir_version:
            notes.append(
                f"the IR version stays {ir_version}, which an old toolchain may refuse; "
                f"--ir-version oldest (ir_version: oldest) writes {oldest}"
            )
        summary = f"at opset {opset} already" if now == opset else f"opset {opset or 'none'} to {now}"
        if model.ir_version != ir_version:
            summary += f", IR version {ir_version} to {model.ir_version}"
        return Outcome(summary, tuple(notes))

    def _convert(self, graph: Graph, version: int, run: Run) -> list[str]:
        """Returns notes."""
        if not self.decompose:
            convert_opset(graph, version)
        elif decomposed := convert_with_decomposing(graph, version, run):
            kinds = ", ".join(f"{count:,} {op}" for op, count in decomposed.most_common())
            return [f"{counted(decomposed.total(), 'node')} decomposed ({kinds})"]
        return []
