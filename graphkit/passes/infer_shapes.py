"""Declares the type and shape of every tensor."""

from dataclasses import dataclass

from graphkit.analysis.shapes.inference import infer
from graphkit.ir import Graph
from graphkit.passes.base import Outcome, Pass, Run


@dataclass
class InferShapes(Pass):
    """Find every tensor's type and shape, and store them in the model."""

    def run(self, graph: Graph, run: Run) -> Outcome:
        run.declares_shapes = True
        solved = infer(graph, trusts_declarations=True).sizes.solved
        computed = [value for node in graph.walk() for value in node.outputs if value.name]
        known = sum(not value.why_unknown for value in computed)
        notes = tuple(f"the model forces {name} to be {size}" for name, size in solved.items())
        return Outcome(f"{known:,} of {len(computed):,} shapes known", notes)
