"""The public Report: questions about a model's costs."""

from collections import Counter
from functools import cached_property
from typing import Any

from graphkit.analysis.cost.result import Amount, Costs, Group, NodeCost, Status, grouped
from graphkit.errors import UsageError, no_such
from graphkit.symbolic import Expr
from graphkit.symbolic.formula import Formula


class UnknownModule(UsageError, KeyError):
    """A report was asked about a module that the model does not have."""

    __str__ = UsageError.__str__


class Report:
    """A count is an int or, where sizes are open, a Formula: text that is a Python expression.

    If `status` is "incomplete", counts are lower bounds and `unsupported_ops` says what is missing.
    """

    def __init__(self, costs: Costs) -> None:
        self.costs = costs

    @property
    def status(self) -> Status:
        return self.costs.status

    def total(self, module: str = "", metric: str = "macs") -> int | float | Formula:
        """A module's count, with all that it calls. `""` is the whole model, which also has the memory totals."""
        name = self.canonical_module_name(module)
        metric = (self.costs.metric(metric, "details") if name else self.costs.metric(metric, "totals", "details")).name
        is_total = not name and metric in self.costs.totals
        return _public(self.costs.totals[metric] if is_total else self._modules[name].amount(metric))

    def by_operator(self, module: str = "", metric: str = "macs") -> Counter[str]:
        """The counts by operator. An operator that adds nothing to the metric is absent, and so reads as 0."""
        groups = grouped(self._nodes_of(module), lambda node: (node.op,))
        return Counter({name: count for name, count in self._counts(groups, metric).items() if count != 0})

    def by_module(self, metric: str = "macs") -> Counter[str]:
        """Every module under its canonical name."""
        return Counter(self._counts(self._modules, metric))

    def by_module_and_operator(self, metric: str = "macs") -> dict[str, Counter[str]]:
        return {name: self.by_operator(name, metric) for name in self._modules}

    def canonical_module_name(self, name: str) -> str:
        """The first name of a module that has several."""
        aliases = self.costs.modules.aliases if self.costs.modules else {}
        if name in aliases or not name or name in self._modules:
            return aliases.get(name, name)
        raise UnknownModule(str(no_such("module", name, [*aliases, *self._modules])))

    def uncalled_modules(self) -> set[str]:
        """The modules of a PyTorch model whose `forward` never ran."""
        table = self.costs.modules
        return set(table.aliases.values()) - table.called - {""} if table else set()

    def unsupported_ops(self, module: str = "") -> Counter[str]:
        """How many nodes of each operator are uncounted."""
        return Counter(node.op for node in self._nodes_of(module) if node.uncounted)

    def to_dict(self) -> dict[str, Any]:
        """The JSON report."""
        from graphkit.views.data.json import to_dict

        return to_dict(self.costs)

    def __str__(self) -> str:
        from graphkit.views.text.table import to_text

        return to_text(self.costs)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from graphkit.views.text.notebook import to_notebook

        return to_notebook(self.costs)

    @cached_property
    def _modules(self) -> dict[str, Group]:
        return self.costs.by_module()

    @cached_property
    def _members(self) -> dict[str, list[NodeCost]]:
        members: dict[str, list[NodeCost]] = {"": self.costs.nodes}
        for node in self.costs.nodes:
            for scope in node.scopes:
                members.setdefault(scope, []).append(node)
        return members

    def _nodes_of(self, module: str) -> list[NodeCost]:
        return self._members.get(self.canonical_module_name(module), [])

    def _counts(self, groups: dict[str, Group], metric: str) -> dict[str, Any]:
        metric = self.costs.metric(metric, "details").name
        return {name: _public(group.amount(metric)) for name, group in groups.items()}


def _public(amount: Amount) -> int | float | Formula:
    return Formula(amount) if isinstance(amount, Expr) else amount
