"""Tries each matcher on every node that it starts from, inside bodies too, and keeps a record."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from graphkit.analysis.inputs.spec import spec_of
from graphkit.analysis.shapes.inference import infer
from graphkit.errors import ShapeError, Unknown
from graphkit.ir import Graph, Node
from graphkit.ir.storage import MissingWeights
from graphkit.passes.fusion.algebra import REDUCTIONS
from graphkit.passes.fusion.attention import match_attention
from graphkit.passes.fusion.caches import match_cache
from graphkit.passes.fusion.draft import Draft, Shared
from graphkit.passes.fusion.gelu import match_gelu
from graphkit.passes.fusion.norms import match_layer_norm, match_rms_norm
from graphkit.passes.fusion.rotary import match_rotary
from graphkit.passes.fusion.sizes import is_only_measured, release_measured
from graphkit.passes.rules.editor import Editor
from graphkit.passes.rules.facts import is_plain


class Fusion(NamedTuple):
    op: str
    opset: int  # This one brought the operator.
    anchors: tuple[str, ...]  # The matcher starts from these operators.
    match: Callable[[Node, Shared], Draft | None]


FUSIONS = (
    Fusion("LayerNormalization", 17, REDUCTIONS, match_layer_norm),
    Fusion("RMSNormalization", 23, REDUCTIONS, match_rms_norm),
    Fusion("Gelu", 20, ("Erf", "Tanh"), match_gelu),
    Fusion("RotaryEmbedding", 23, ("Add", "Sub"), match_rotary),
    Fusion("Attention", 23, ("Softmax",), match_attention),
)


class Sweep:
    def __init__(self, graph: Graph, is_skipped: Callable[[Node], bool]) -> None:
        self.graph, self.is_skipped = graph, is_skipped
        self.fused: Counter[str] = Counter()
        self.left: dict[tuple[str, str], dict[Node, None]] = defaultdict(dict)  # by operator and reason
        self.caveats: dict[str, None] = {}
        self._edit = Editor((), 0, set())
        self._problems: Mapping[Node, str] = {}

    def infer(self) -> None:
        """Exports that compute their shapes have provable ones only if no size is 0, which Attention refuses anyway."""
        spec = replace(spec_of(self.graph), rules_out_empty=True)
        self._problems = infer(self.graph, spec).findings.problems

    def drafts(self, fusion: Fusion) -> Iterator[Draft]:
        """Each draft may be committed before the next is asked for."""
        for graph in self._graphs(self.graph):
            shared = Shared(graph.nodes)
            for node in graph.nodes:
                if node.op not in fusion.anchors or node not in graph or not is_plain(node) or self.is_skipped(node):
                    continue
                try:
                    draft = fusion.match(node, shared)
                except (Unknown, ShapeError, MissingWeights) as reason:
                    self.left[fusion.op, str(reason)][node] = None
                    continue
                if draft is not None:
                    yield draft

    def count(self, fusion: Fusion) -> int:
        return sum(1 for _ in self.drafts(fusion))

    def apply(self, fusions: list[Fusion]) -> None:
        """A value keeps its meaning through every fusion, so its inferred facts stay true."""
        before = set(self.graph.walk())
        measured = set(filter(is_only_measured, before))
        for fusion in fusions:
            if self.fused["RotaryEmbedding"]:  # Its output has the sizes of its input, not a broadcast of two formulas.
                self.infer()
            for draft in self.drafts(fusion):
                draft.commit(self._edit)
                self.fused[fusion.op] += 1
                self.caveats |= dict.fromkeys(draft.caveats)
        if not self.fused:
            return
        self._release(measured)
        for node in [node for node in self.graph.walk() if node.op == "Attention" and node not in before]:
            with suppress(Unknown):
                if cached := match_cache(node):
                    cached.commit(self._edit)
        self.graph.validate()  # This sorts the nodes, since a cache or the probabilities may now come later.
        self.graph.remove_dead_code()

    def _release(self, measured: set[Node]) -> None:
        """Remove what is left of the old subgraphs only because their shapes are read."""
        for node in reversed(list(self.graph.walk())):
            if node in node.graph and node not in measured and is_only_measured(node):
                release_measured(node, self._edit)

    def _graphs(self, graph: Graph) -> Iterator[Graph]:
        """A body is left out if inference had a problem with its node, since its facts are then in doubt."""
        yield graph
        for node in graph.nodes:
            if node.bodies and (problem := self._problems.get(node)):
                self.left["any operator", f"its bodies were not searched: {problem}"][node] = None
            else:
                for body in node.bodies.values():
                    yield from self._graphs(body)
