"""Which operators, modules or nodes a table shows, and in what order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from operator import attrgetter
from typing import Literal

from graphkit.analysis.cost.containers import with_containers
from graphkit.analysis.cost.result import Costs, Group, NodeCost, members_by
from graphkit.views.series import TIMES
from graphkit.views.text.blocks import Name
from graphkit.views.text.folding import Folding

By = Literal["op", "module", "node"]
HEADINGS = {"op": "Operator", "module": "Module", "node": "Node"}


@dataclass(frozen=True)
class Selection:
    by: By | None = None  # None gives short tables by operator and by module
    depth: int | None = None  # of the module tree; None picks a depth whose rows fit
    top: int | None = None  # how many rows to show; 0 is all, and None is the view's default
    each: bool = False  # a row for each module, even where several are equal


@dataclass
class Row:
    """Some nodes under one name. Most rows of a large model are never shown, so they are summed on demand."""

    name: Name
    nodes: Sequence[NodeCost]
    params: int | None = None  # a PyTorch module's own count, which overrides the sum over its nodes
    times: int = 1  # how many equal modules it sums

    @cached_property
    def group(self) -> Group:
        group = Group.of(self.nodes)
        return group if self.params is None else group._replace(params=self.params)

    @staticmethod
    def whole(costs: Costs) -> Row:
        return Row(Name(""), costs.nodes, int(costs.totals["params"]))


Weight = Callable[[Row], tuple[int, ...]]  # a sort key, whose first element also gives the row's share


def op_rows(costs: Costs, weight: Weight, top: int) -> list[Row]:
    members = members_by(costs.nodes, lambda node: (node.op,))
    return _heaviest([Row(Name(op), nodes) for op, nodes in members.items()], weight, top)


def node_rows(costs: Costs, weight: Weight, top: int) -> list[Row]:
    return _heaviest([Row(Name(node.path), [node]) for node in costs.nodes], weight, top)


def _heaviest(rows: list[Row], weight: Weight, top: int) -> list[Row]:
    rows.sort(key=weight, reverse=True)
    return [*rows[:top], _rest(rows[top:], 0)] if 0 < top < len(rows) else rows


def _rest(rows: Sequence[Row], depth: int) -> Row:
    nodes = {node.path: node for row in rows for node in row.nodes}
    params = sum(sum(node.params for node in row.nodes) if row.params is None else row.params for row in rows)
    return Row(Name(f"({len(rows):,} more)", depth, is_minor=True), list(nodes.values()), params)


def _with_times(row: Row) -> Row:
    if row.times == 1:
        return row
    name, mark = row.name, f" {TIMES}{row.times}"
    return replace(row, name=name._replace(text=name.text + mark, short=name.short and name.short + mark))


def _summed_by(key: Callable[[str], str], counts: Mapping[str, int]) -> dict[str, int]:
    sums: Counter[str] = Counter()
    for name, count in counts.items():
        sums[key(name)] += count
    return sums


def level_of(module: str) -> int:
    return module.count(".") + 1 if module else 0


class ModuleTree:
    """Modules in the order in which they first run. Each row includes those beneath it.

    Unless `each` is set, a run of equal modules has one row, with their sum.
    """

    def __init__(self, costs: Costs, weight: Weight, *, each: bool = False) -> None:
        costs = with_containers(costs)
        self.nodes, self.weight = costs.nodes, weight
        own = costs.modules.module_params if costs.modules else {}
        times: Counter[str] = Counter()
        self.scopes: Callable[[NodeCost], tuple[str, ...]] = attrgetter("scopes")
        if not each:
            folding = Folding(costs)
            self.scopes, own = folding.scopes, _summed_by(folding.name, own)
            modules = {module for scopes in {node.scopes for node in self.nodes} for module in scopes}
            times.update(folding.name(module) for module in modules if folding.is_in_run(module))
        members = members_by(self.nodes, self.scopes)
        self.params = own.get("")
        owners = [name for name, params in own.items() if name and params]  # modules with parameters, called or not
        self.rows = {
            name: Row(Name(name), members.get(name, ()), own.get(name), times.get(name, 1))
            for name in [*members, *owners]
        }
        self.parents = {name: self._parent(name) for name in self.rows}
        self.children: dict[str, list[str]] = {name: [] for name in ("", *self.rows)}
        for name, parent in self.parents.items():
            self.children[parent].append(name)
        self.weight_of = cache(lambda name: weight(self.rows[name]))
        self.whole = weight(Row.whole(costs))[0]
        self.position = {node.path: index for index, node in enumerate(costs.nodes)}

    def _parent(self, name: str) -> str:
        while (name := name.rpartition(".")[0]) and name not in self.rows:
            pass
        return name

    def readable_depth(self, top: int) -> int:
        """The greatest depth with at most `top` rows, or a greater one while a closed module has over half the cost."""
        levels: dict[int, list[str]] = {}
        for name in self.rows:
            levels.setdefault(level_of(name), []).append(name)
        depth = shown = 0
        for deeper in sorted(levels):
            shown += len(levels[deeper])
            opened = {self.parents[name] for name in levels[deeper]}
            if shown > top and not any(not name or 2 * self.weight_of(name)[0] > self.whole for name in opened):
                break
            depth = deeper
        return depth

    def select(self, depth: int | None, top: int, *, may_exceed: bool = False) -> list[Row]:
        """The `top` heaviest modules down to `depth`, with one row for the others of each parent.

        With `may_exceed`, a module is shown in place of a row that would read "(1 more)".
        """
        candidates = [name for name in self.rows if depth is None or level_of(name) <= depth]
        ranked = sorted(candidates, key=self._rank, reverse=True)
        kept = {""}
        for name in ranked[: top or None]:
            while name not in kept:
                kept.add(name)
                name = self.parents[name]
        if may_exceed:
            for parent in list(kept):
                others = [name for name in self.children[parent] if name not in kept]
                kept.update(others if len(others) == 1 < len(self.children[parent]) else ())
        rows: list[Row] = []
        pending = self._beneath("", kept, 0)
        while pending:
            row = pending.pop()
            rows.append(_with_times(row))
            if not row.name.is_minor:
                pending += self._beneath(row.name.text, kept, row.name.depth + 1)
        return rows

    def _rank(self, name: str) -> tuple[tuple[int, ...], int]:
        """Of modules with equal shares, the outer and the earlier are shown."""
        weight = self.weight_of(name)
        return weight[:1] if weight[0] else weight, -level_of(name)

    def _beneath(self, parent: str, kept: set[str], depth: int) -> list[Row]:
        """The rows of a module's children, in reverse order, since the caller pops them off a stack."""
        children = sorted(self.children[parent], key=self._start)
        rows = [
            replace(self.rows[name], name=Name(name, depth, short=name[len(parent) :] if parent else ""))
            for name in children
            if name in kept
        ]
        if not rows:
            return []
        if others := [self.rows[name] for name in children if name not in kept]:
            rows.append(_rest(others, depth))
        return [*self._own_work(parent, depth), *reversed(rows)]

    def _own_work(self, parent: str, depth: int) -> list[Row]:
        """A row for the nodes that are in none of its children, so that the shares add up."""
        children = set(self.children[parent])
        nodes = [
            node
            for node in (self.rows[parent].nodes if parent else self.nodes)
            if children.isdisjoint(self.scopes(node))
        ]
        row = Row(Name("(itself)" if parent else "(in no module)", depth, is_minor=True), nodes)
        whole = self.rows[parent].params if parent else self.params
        if whole is not None:  # a PyTorch module may compute with a child's weights
            row.params = max(whole - sum(self.rows[child].group.params for child in children), 0)
        group = row.group
        is_worth_a_row = self.weight(row)[0] or group.uncounted or (not parent and (group.flops != 0 or group.params))
        return [row] if is_worth_a_row else []

    def _start(self, name: str) -> int:
        """The index of a module's first node that does work. An exporter may put its constants far earlier."""
        nodes = self.rows[name].nodes
        first = next((node for node in nodes if node.macs), None) or next((n for n in nodes if n.flops), None)
        return self.position[(first or nodes[0]).path] if nodes else len(self.position)
