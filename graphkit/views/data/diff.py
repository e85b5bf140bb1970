"""The comparison of two models as JSON or CSV."""

from typing import Any

from graphkit.analysis.cost.comparison import Changes, Comparison
from graphkit.analysis.cost.result import FORMAT, Costs
from graphkit.views.data.csv import Field, csv_text
from graphkit.views.data.json import measured_entry, plain, uncounted_entries


def diff_to_dict(comparison: Comparison) -> dict[str, Any]:
    def side(costs: Costs) -> dict[str, Any]:
        return {"name": costs.name, "status": costs.status, "uncounted": uncounted_entries(costs)}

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


def diff_to_csv(comparison: Comparison) -> str:
    """One line for each metric of the totals, of each operator and of each module."""
    rows: list[list[Field]] = [["by", "name", "metric", "a", "b", "change"]]
    for by, groups in (("total", {"": comparison.totals}), ("op", comparison.by_op), ("module", comparison.by_module)):
        for name, changes in groups.items():
            rows += [[by, name, metric, each.a, each.b, each.difference] for metric, each in changes.items()]
    return csv_text(rows)
