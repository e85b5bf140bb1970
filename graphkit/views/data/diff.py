"""The comparison of two models as JSON."""

from typing import Any

from graphkit.analysis.cost.comparison import Changes, Comparison
from graphkit.analysis.cost.result import FORMAT, Costs
from graphkit.views.data.json import measured_entry, timing_entry, uncounted_entries
from graphkit.views.units import plain


def diff_to_dict(comparison: Comparison) -> dict[str, Any]:
    def side(costs: Costs) -> dict[str, Any]:
        return {
            "name": costs.name,
            "status": costs.status,
            "uncounted": uncounted_entries(costs),
            **timing_entry(costs),
        }

    def entries(changes: Changes) -> dict[str, Any]:
        return {
            metric: {"a": plain(change.a), "b": plain(change.b), "change": plain(change.difference)}
            for metric, change in changes.items()
        }

    return {
        "format": FORMAT,
        "a": side(comparison.a),
        "b": side(comparison.b),
        **measured_entry(comparison.metrics("totals", "rows")),
        "totals": entries(comparison.totals),
        "by_op": {name: entries(changes) for name, changes in comparison.by_op.items()},
        "by_module": {name: entries(changes) for name, changes in comparison.by_module.items()},
    }
