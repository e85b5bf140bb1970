"""Opens up what the batch cannot be traced through as it stands: local functions, composites and settled Ifs."""

from collections import Counter

from graphkit.analysis.shapes.inference import infer
from graphkit.errors import GraphkitError
from graphkit.ir import Graph, Node, Value, dtypes
from graphkit.ops import find
from graphkit.passes.base import Run
from graphkit.passes.decompose import Decompose, inline_functions
from graphkit.passes.rules import RULES
from graphkit.passes.rules.editor import Editor
from graphkit.passes.rules.names import resolve_clashes
from graphkit.passes.rules.sweep import Sweeper

_OLDEST_OPSET = 7  # Broadcasting worked otherwise before it.


def prepare(graph: Graph, run: Run) -> None:
    if graph.opsets.setdefault("", 13) < _OLDEST_OPSET:
        raise GraphkitError(
            f"the model has opset {graph.opsets['']}", hint=f"Convert it to opset {_OLDEST_OPSET} or later first"
        )
    graph.remove_dead_code()
    inline_functions(graph, run)  # Each call of a function may need the batch in another place.
    revision = None
    while revision != graph.model.revision and any(node.op == "If" for node in graph.walk()):
        revision = graph.model.revision
        _inline_settled_branches(graph)


def freeze_sizes(graph: Graph) -> list[str]:
    """Make constants of the stored sizes and axes that a caller could override, since the batch is traced by them."""
    sizes = [
        value
        for value in graph.overridable
        if value.tensor is not None
        and len(value.tensor.shape) < 2
        and any(_is_size_for(node, value) for node in value.users)
    ]
    if sizes:
        graph.set_graph_inputs(value for value in graph.inputs if value not in sizes)
    return [value.name for value in sizes]


def _is_size_for(node: Node, value: Value) -> bool:
    is_int64 = value.tensor is not None and value.tensor.dtype == dtypes.INT64
    return is_int64 or (node.op in ("Resize", "Upsample") and value is not node.inputs[0])


def decompose(graph: Graph, node: Node, run: Run) -> bool:
    """Decompose the nodes of this one's kind, and say whether there was a decomposition."""

    def count() -> int:
        return sum((each.domain, each.op) == (node.domain, node.op) for each in graph.walk())

    before = count()
    if find(node) is not None:
        Decompose(ops=(f"{node.domain or 'ai.onnx'}::{node.op}",)).run(graph, run)
    return count() < before


def _inline_settled_branches(graph: Graph) -> None:
    """Exports test whether an axis has size 1 before they squeeze it, and the branch not taken has another rank."""
    problems, edit = infer(graph).findings.problems, Editor((), 0, set())
    Sweeper(graph, [rule for rule in RULES if rule.name == "inline_if"], Counter()).sweep(graph, edit, problems)
    if edit.moved:
        resolve_clashes(graph, edit.moved)
