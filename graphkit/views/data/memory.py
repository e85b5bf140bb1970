"""A memory plan as JSON and CSV."""

from typing import Any

from graphkit.analysis.cost.result import FORMAT, Costs
from graphkit.views.data.csv import csv_text
from graphkit.views.data.json import uncounted_entries


def plan_to_dict(costs: Costs) -> dict[str, Any]:
    plan, nodes = costs.plan(), costs.main_nodes

    def node_at(position: int) -> dict[str, Any]:
        node = nodes[position] if nodes else None
        return {"index": position, "node": node and node.path, "op": node and node.op, "module": node and node.module}

    return {
        "format": FORMAT,
        "status": costs.status,
        "arena_bytes": plan.arena_bytes,
        "lower_bound_bytes": plan.lower_bound_bytes,
        "peak_activation_bytes": costs.totals["peak_activation_bytes"],
        "weight_bytes": costs.totals["weight_bytes"],
        "alignment": plan.alignment,
        "integer_groups": plan.integer_groups,
        "peak": {**node_at(plan.peak.position), "tensors": plan.peak.tensors, "inner_bytes": plan.peak.inner_bytes},
        "fullest": node_at(plan.fullest),
        "buffers": [
            {
                "offset": each.offset,
                "bytes": each.bytes,
                "first": each.first,
                "last": each.last,
                "tensors": each.tensors[:],
            }
            for each in plan.buffers
        ],
        "uncounted": uncounted_entries(costs),
    }


def plan_to_csv(costs: Costs) -> str:
    """A row for each tensor, since a name may hold any separator. A node's scratch space has a row without a name."""
    rows = (
        (tensor, number, each.offset, each.bytes, each.first, each.last)
        for number, each in enumerate(costs.plan().buffers)
        for tensor in each.tensors or [""]
    )
    return csv_text([("tensor", "buffer", "offset", "bytes", "first", "last"), *rows])
