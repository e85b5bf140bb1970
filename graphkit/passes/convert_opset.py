"""Moves the model to another opset."""

from dataclasses import dataclass

from graphkit.ir import Graph
from graphkit.ops.schema import has_function_body, schema_of
from graphkit.passes import options
from graphkit.passes.base import REQUIRED, Outcome, Pass, Run, option
from graphkit.passes.decompose import Decompose
from graphkit.passes.opset.conversion import convert_opset


@dataclass
class ConvertOpset(Pass):
    """Convert the model to another opset of the standard domain, up or down."""

    version: int = option(REQUIRED, options.whole_number, "the opset to convert to")
    decompose: bool = option(False, options.flag, "first decompose the composites that are newer than that opset")

    def run(self, graph: Graph, run: Run) -> Outcome:
        model = graph.model
        opset, ir_version = model.opsets.get(""), model.ir_version
        notes: tuple[str, ...] = ()
        if self.decompose and (newer := composites_newer_than(graph, self.version)):
            outcome = Decompose(ops=newer).run(graph, run)
            notes = (outcome.summary, *outcome.notes)
        convert_opset(graph, self.version)
        if opset == self.version:
            return Outcome(f"at opset {opset} already")
        raised = f", IR version {ir_version} to {model.ir_version}" * (model.ir_version != ir_version)
        return Outcome(f"opset {opset or 'none'} to {self.version}{raised}", notes)


def composites_newer_than(graph: Graph, opset: int) -> tuple[str, ...]:
    """The operators that `opset` lacks, but that a function body defines."""
    missing = (node for node in graph.walk() if not node.domain and schema_of("", node.op, opset) is None)
    return tuple(dict.fromkeys(node.op for node in missing if has_function_body(node)))
