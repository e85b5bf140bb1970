"""A user's function on graphkit's own Graph."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from graphkit.analysis.shapes.inference import infer
from graphkit.errors import GraphkitError, UsageError
from graphkit.formats.python_file import blamed_on, load_object, split_reference
from graphkit.ir import Graph
from graphkit.ir.to_proto import model_proto
from graphkit.passes import options
from graphkit.passes.base import REQUIRED, Outcome, Pass, Run, option
from graphkit.passes.bridges.round_trip import adopt


@dataclass
class Python(Pass):
    """Call your function with the graphkit Graph, to edit it in place. This runs the file."""

    function: str = option(REQUIRED, options.text, "FILE.py:NAME, a function of the graph")

    def run(self, graph: Graph, run: Run) -> Outcome:
        infer(graph, trusts_declarations=True)
        before = model_proto(graph)
        with users_function(self.function, run) as function:
            result = function(graph)
            if isinstance(result, Graph) and result is not graph:
                raise GraphkitError(f"{self.function} returned another graph; it must edit the one that it is given")
            for node in graph.walk():
                node.store_attributes()
            after = model_proto(graph)
            if has_changed := after != before:
                adopt(graph, after)
        summary = f"{self.function} {'edited the graph' if has_changed else 'changed nothing'}"
        return Outcome(result if isinstance(result, str) else summary)


@contextmanager
def users_function(reference: str, run: Run) -> Iterator[Callable[..., Any]]:
    """What `reference` names. An error within the block is put down to its file."""
    function = load_object(reference, run.folder)
    if not callable(function):
        raise UsageError(f"{reference} is a {type(function).__name__}, not a function")
    with blamed_on(split_reference(reference, run.folder)[0]):
        yield function
