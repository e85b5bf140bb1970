"""Gives equal modules one name, so that a table by module has one row for them."""

from __future__ import annotations

from functools import cache

from graphkit.analysis.cost.repeats import Repeats
from graphkit.analysis.cost.result import Costs, NodeCost
from graphkit.views.series import series_name

_SHARED = "(shared)"


class Folding:
    """`layers.3.mlp` becomes `layers.0-7.mlp`. What the first layer does for all of them is in `layers.(shared)`."""

    def __init__(self, costs: Costs) -> None:
        self._repeats = Repeats(costs)
        self._places: dict[str, tuple[str, str]] = {"": ("", "")}
        self._series: dict[str, tuple[str, str]] = {}  # for a module of a run: the first like it, and their name
        self._shared: dict[str, str] = {}  # for the path of a node that does shared work: the parent of the run
        self._searched: set[str] = set()
        self._scopes = cache(lambda scopes: tuple(dict.fromkeys(map(self.name, scopes))))

    def name(self, module: str) -> str:
        return (self._places.get(module) or self._place(module))[1]

    def is_in_run(self, module: str) -> bool:
        return self._place(module)[0] in self._series

    def scopes(self, node: NodeCost) -> tuple[str, ...]:
        scopes = self._scopes(node.scopes)
        parent = self._shared.get(node.path)
        if parent is None:
            return scopes
        outer = scopes[: node.scopes.index(parent) + 1] if parent in node.scopes else ()
        return (*outer, _within(self.name(parent), _SHARED))

    def _place(self, module: str) -> tuple[str, str]:
        """The first module that this one is folded with, and the name of them all."""
        pending = []
        while module not in self._places:
            pending.append(module)
            module = module.rpartition(".")[0]
        first, name = self._places[module]
        for inner in reversed(pending):
            self._find_runs(first)
            last = inner.rpartition(".")[2]
            first = _within(first, last)
            first, last = self._series.get(first) or (first, last)
            name = _within(name, last)
            self._places[inner] = first, name
        return first, name

    def _find_runs(self, parent: str) -> None:
        if parent in self._searched:
            return
        self._searched.add(parent)
        for run in self._repeats.runs(parent):
            self._shared.update((node.path, parent) for node in run.shared)
            for start in range(run.period):
                modules = run.modules[start :: run.period]
                name = series_name([module.rpartition(".")[2] for module in modules])
                self._series.update(dict.fromkeys(modules, (modules[0], name)))


def _within(parent: str, name: str) -> str:
    return f"{parent}.{name}" if parent else name
