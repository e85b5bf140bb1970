"""The public Report: questions about a model's costs."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from graphkit.analysis.cost.result import Costs, Group, NodeCost, Status, grouped
from graphkit.errors import UsageError, no_such
from graphkit.symbolic import Expr
from graphkit.symbolic.formula import Formula, public

if TYPE_CHECKING:
    import networkx

    from graphkit.analysis.cost.budget import Budget, Verdict
    from graphkit.analysis.cost.comparison import Comparison
    from graphkit.formats.devices import DeviceSource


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

    @property
    def conditions(self) -> list[str]:
        """Python expressions, such as `seq >= 2`, that say for which sizes the formulas of a PyTorch model hold."""
        return list(map(str, self.costs.conditions))

    def total(self, module: str = "", metric: str = "macs") -> int | float | Formula:
        """A module's count, with all that it calls. `""` is the whole model, which also has the memory totals."""
        name = self.canonical_module_name(module)
        metric = (self.costs.metric(metric, "details") if name else self.costs.metric(metric, "totals", "details")).name
        is_total = not name and metric in self.costs.totals
        if self.costs.is_saved and not is_total:
            self.costs.metric(metric, "rows")  # A saved report has no other metric by module.
        amount = self.costs.totals[metric] if is_total else self._modules[name].amount(metric)
        return amount if isinstance(amount, float) else public(amount, self.costs.conditions)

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
        training, nodes = self.costs.training, (node for node in self._nodes_of(module) if node.uncounted)
        return Counter(op for node in nodes for op in (training.uncounted_ops(node) if training else [node.op]))

    def declared_shapes(self) -> list[str]:
        """The tensors whose shapes no rule gives. The counts rest on what the file declares, which may be stale."""
        return list(self.costs.declared_shapes)

    def assumptions(self) -> list[str]:
        """What the formulas take for granted where an open size decides a rank, or is built into the graph."""
        return list(self.costs.assumptions)

    def to_dict(self) -> dict[str, Any]:
        """The JSON report."""
        from graphkit.views.data.json import to_dict

        return to_dict(self.costs)

    def to_networkx(self) -> networkx.DiGraph[str]:
        """The nodes by path, with `op`, `module` and each metric. Edges have `tensors` and `bytes`."""
        from graphkit.views.data.network import to_networkx

        return to_networkx(self.costs)

    def diff(self, other: Report) -> Diff:
        """The change from this report to `other`, as `graphkit diff` gives it."""
        from graphkit.analysis.cost.comparison import compare

        if not isinstance(other, Report):
            raise UsageError(f"diff takes a Report, not a {type(other).__name__}", hint="Pass graphkit.analyze(model)")
        return Diff(compare(self.costs, other.costs))

    def roofline(
        self,
        peak_flops: float | str | None = None,
        bandwidth: float | str | None = None,
        *,
        device: DeviceSource | None = None,
    ) -> dict[str, Any]:
        """Lower bounds on time on a device, or at these FLOPs and bytes a second, as in the JSON `roofline`."""
        from graphkit.analysis.cost.roofline import Machine, roofline_figures
        from graphkit.formats.devices import find_device

        self.costs.require_model("a roofline needs each node's traffic")
        flops_text, bandwidth_text = (None if rate is None else str(rate) for rate in (peak_flops, bandwidth))
        found = None if device is None else find_device(device)
        machine = Machine.parse(flops_text, bandwidth_text, ("peak_flops", "bandwidth"), found)
        if machine is None:
            raise UsageError(
                "a roofline needs a machine's rates", hint="Give a device, or peak_flops, bandwidth or both"
            )
        return roofline_figures(self.costs, machine)

    def memory_plan(self) -> dict[str, Any]:
        """What `graphkit memory --format json` prints. It needs `analyze(..., memory_plan=True)`."""
        from graphkit.views.data.memory import plan_to_dict

        return plan_to_dict(self.costs)

    def check_budget(self, **limits: float | str) -> BudgetCheck:
        """Whether each named total is proved to be within its limit, as in `check_budget(macs="5G")`."""
        return _check_budgets(limits, lambda budget: budget.check(self.costs))

    def check_operators(self, allowed: Iterable[str]) -> BudgetCheck:
        """Whether the model has no operator but these, as `--allow-ops` checks it."""
        from graphkit.views.gates import operator_gate

        gate = operator_gate(self.costs, re.split(r"[\s,]+", allowed) if isinstance(allowed, str) else allowed)
        return BudgetCheck(gate.passed, (gate.message,))

    def records(self, by: str = "module", *, depth: int | None = None, top: int | None = None) -> list[dict[str, Any]]:
        """The rows of the table by "op", "module" or "node", as CSV has them. `pandas.DataFrame` takes the result."""
        from graphkit.views.data.records import row_records
        from graphkit.views.text.rows import HEADINGS, Selection

        if by not in HEADINGS:
            raise no_such("table", str(by), HEADINGS)
        return _public_records(row_records(self.costs, Selection(by, depth, top)))  # type: ignore[arg-type]

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.costs,)  # the cached sums are left out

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
        metric = self.costs.metric(metric, "rows" if self.costs.is_saved else "details").name
        return {name: public(group.amount(metric), self.costs.conditions) for name, group in groups.items()}


def records(*reports: Report) -> list[dict[str, Any]]:
    """A record for each report, with its name, its status and its totals, as `graphkit cost A B` gives them."""
    from graphkit.views.data.records import model_records

    return _public_records(model_records([report.costs for report in reports])) if reports else []


def _public_records(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{key: Formula(cell) if isinstance(cell, Expr) else cell for key, cell in row.items()} for row in rows]


def _check_budgets(limits: Mapping[str, float | str], check: Callable[[Budget], Verdict]) -> BudgetCheck:
    from graphkit.analysis.cost.budget import Budget
    from graphkit.views.gates import budget_gate

    if not limits:
        raise UsageError("there is no budget to check", hint='Give a limit, such as macs="5G"')
    gates = [budget_gate(check(Budget.parse(f"{name}={limit}", "check_budget"))) for name, limit in limits.items()]
    return BudgetCheck(all(gate.passed for gate in gates), tuple(gate.message for gate in gates))


class BudgetCheck(NamedTuple):
    """The result of a check of budgets or operators, which is true only if all of it holds."""

    holds: bool
    messages: tuple[str, ...]  # a sentence for each budget

    def __bool__(self) -> bool:
        return self.holds

    def __str__(self) -> str:
        return "\n".join(self.messages)


class Diff:
    """The result of `Report.diff`."""

    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison

    def change(self, metric: str = "macs") -> int | float | Formula | None:
        """By how much a total grew, or None if either count is incomplete."""
        self.comparison.a.metric(metric, "totals")
        return public(self.comparison.totals[self.comparison.b.metric(metric, "totals").name].difference)

    def check_budget(self, **limits: float | str) -> BudgetCheck:
        """Whether each change, such as `macs="+5%"`, or each of the second model's totals is within its limit."""
        return _check_budgets(limits, lambda budget: budget.check_change(self.comparison))

    def records(self) -> list[dict[str, Any]]:
        """The rows of `graphkit diff --format csv`."""
        from graphkit.views.data.records import change_records

        return _public_records(change_records(self.comparison))

    def to_dict(self) -> dict[str, Any]:
        """What `graphkit diff --format json` prints."""
        from graphkit.views.data.diff import diff_to_dict

        return diff_to_dict(self.comparison)

    def __str__(self) -> str:
        from graphkit.views.text.diff import diff_blocks
        from graphkit.views.text.terminal import Terminal

        return Terminal.plain().render(diff_blocks(self.comparison))

    __repr__ = __str__
