"""Converts to an opset that lacks some of a model's operators, by decomposing just the nodes in the way."""

from collections import Counter
from dataclasses import dataclass, field

from graphkit.analysis.shapes.inference import infer
from graphkit.formats.onnx.metadata import ORIGIN
from graphkit.ir import Graph, Node, Value
from graphkit.passes.base import Run
from graphkit.passes.decompose import Decompose
from graphkit.passes.opset.conversion import Blocked, convert_opset
from graphkit.passes.rules.branches import inline_if
from graphkit.passes.rules.editor import Editor

_Kind = tuple[str, str]  # domain and operator


def convert_with_decomposing(graph: Graph, version: int, run: Run) -> Counter[str]:
    """Returns how many nodes of each operator were decomposed. Raises Blocked, and then leaves the graph as it was."""
    decomposed: Counter[str] = Counter()
    work = graph
    while blocked := _try_to_convert(work, version):  # A decomposition may bring in other composites.
        if blocked.despite_decomposing:
            raise Blocked(blocked.despite_decomposing, hint="Choose another opset")
        if work is graph:
            work = graph.copy()
            continue
        kinds = {node.output: _kind(node) for node in blocked.composites}
        notes = _DecomposeOnly(kinds=kinds).run(work, run).notes
        done = [kind[1] for value, kind in kinds.items() if _kind(value.producer) != kind]
        if not done:
            raise Blocked("\n  ".join([blocked.problem, *notes]), hint="Choose another opset")
        decomposed.update(done)
        _settle_branches(work)
    if work is not graph:
        graph.become(work)
    return decomposed


def _try_to_convert(graph: Graph, version: int) -> Blocked | None:
    try:
        convert_opset(graph, version)
    except Blocked as blocked:
        return blocked
    return None


@dataclass
class _DecomposeOnly(Decompose):
    """Decomposes single nodes. They are known by their first outputs, which outlast a change of opset."""

    kinds: dict[Value, _Kind] = field(default_factory=dict)

    def wants(self, node: Node) -> bool:
        return self.kinds.get(node.output) == _kind(node)


def _kind(node: Node | None) -> _Kind:
    return (node.domain, node.op) if node else ("", "")


def _settle_branches(graph: Graph) -> None:
    """Some of ONNX's function bodies branch on a rank, and the branch that is not taken fails shape inference."""
    while choices := [node for node in graph.walk() if node.op == "If" and ORIGIN in node.metadata]:
        infer(graph)
        revision = graph.model.revision
        for node in choices:
            condition = node.inputs[0].data
            if node in node.graph and condition is not None and condition.dtype != object:
                inline_if.apply(node, Editor((), 0, set()))
        if graph.model.revision == revision:
            return
