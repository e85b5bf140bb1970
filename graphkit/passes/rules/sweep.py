"""Tries the rules on every node, in running order and inside bodies too."""

from collections import Counter
from collections.abc import Mapping, Sequence

from graphkit.errors import GraphkitError, ShapeError, Unknown
from graphkit.ir import Graph, Node
from graphkit.ir.storage import MissingWeights
from graphkit.passes.rules.editor import Editor
from graphkit.passes.rules.facts import is_plain
from graphkit.passes.rules.rule import Rule

_MAX_REWRITES_PER_NODE = 20  # far more than any graph needs, so only rules that undo each other reach it


class Sweeper:
    def __init__(self, graph: Graph, rules: Sequence[Rule], applied: Counter[str]) -> None:
        self.applied = applied
        self._limit = _MAX_REWRITES_PER_NODE * graph.count_nodes()
        self._for_any = [rule for rule in rules if not rule.ops]
        ops = {op for rule in rules for op in rule.ops}
        self._by_op = {op: [rule for rule in rules if not rule.ops or op in rule.ops] for op in ops}

    def sweep(self, graph: Graph, edit: Editor, problems: Mapping[Node, str]) -> None:
        """Apply the rules. The bodies of a node in `problems` are skipped, since their facts may be stale."""
        pending = list(reversed(graph.nodes))
        while pending:
            node = pending.pop()
            if node in graph and edit.may_change(node):
                edit.visited.add(node)
                changed = self._try_rules(node, edit)
                pending += [node] * changed + edit.added[::-1]
                edit.added.clear()
                if changed:
                    continue
            if node.bodies and node in graph and not problems.get(node):
                for body in node.bodies.values():
                    self.sweep(body, edit, problems)

    def _try_rules(self, node: Node, edit: Editor) -> bool:
        model = node.graph.model
        revision = model.revision
        for rule in self._by_op[node.op] if node.op in self._by_op and is_plain(node) else self._for_any:
            try:
                rule.apply(node, edit)
            except (Unknown, ShapeError, MissingWeights):  # a ShapeError here is in a branch that cannot run
                if model.revision != revision:
                    raise
            if model.revision != revision:
                self.applied[rule.name] += 1
                if self.applied[rule.name] > self._limit:
                    raise GraphkitError(f"the rule {rule.name} never ends at {node}", hint="Add it to `skip`")
                return True
        return False
