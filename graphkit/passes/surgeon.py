"""A user's onnx-graphsurgeon function."""

from dataclasses import dataclass

from graphkit.ir import Graph
from graphkit.passes import options
from graphkit.passes.base import REQUIRED, Outcome, Pass, Run, option
from graphkit.passes.python import users_function


@dataclass
class Surgeon(Pass):
    """Call your function with an onnx-graphsurgeon graph, to edit it. This runs the file."""

    function: str = option(REQUIRED, options.text, "FILE.py:NAME, a function of a graphsurgeon graph")

    def run(self, graph: Graph, run: Run) -> Outcome:
        from graphkit.passes.bridges.via_graphsurgeon import operate

        with users_function(self.function, run) as function:
            has_changed = operate(graph, function)
        return Outcome(f"{self.function} {'edited the graph' if has_changed else 'changed nothing'}")
