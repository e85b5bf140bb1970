"""The JSON report."""

import json
from collections.abc import Iterable, Sequence
from itertools import starmap
from typing import TYPE_CHECKING, Any

from graphkit.analysis.cost.metrics import Metric
from graphkit.analysis.cost.result import FORMAT, Amount, Costs, Group, NodeCost, SymbolInfo
from graphkit.ops.advice import qualified
from graphkit.pause import collector_paused
from graphkit.symbolic import Expr
from graphkit.views.units import plain

if TYPE_CHECKING:
    from graphkit.analysis.cost.roofline import Machine


@collector_paused()
def to_dict(costs: Costs) -> dict[str, Any]:
    names = [metric.name for metric in costs.metrics("rows")]
    texts: dict[Expr, str] = {}  # repeated layers have the same formulas, which are slow to write out

    def cached(amount: Amount | None) -> int | float | str | None:
        return (texts.get(amount) or texts.setdefault(amount, str(amount))) if isinstance(amount, Expr) else amount

    def counts(item: NodeCost | Group) -> dict[str, int | float | str | None]:
        return {name: cached(item.amount(name)) for name in names}

    def symbol(info: SymbolInfo) -> dict[str, Any]:
        if info.origin == "input":
            return {"origin": "input"}
        return {"origin": info.origin, "node": info.node, "min": cached(info.min), "max": cached(info.max)}

    functions = {qualified(*name): list(starmap(qualified, within)) for name, within in costs.functions.items()}
    return {
        "format": FORMAT,
        "status": costs.status,
        "symbols": {name: symbol(info) for name, info in costs.symbols.items()},
        **({"conditions": list(map(str, costs.conditions))} if costs.conditions else {}),
        **measured_entry(costs.metrics("totals", "rows")),
        "totals": {name: cached(quantity) for name, quantity in costs.totals.items()},
        **_lower_bounds_entry(costs),
        "by_op": {name: {"count": group.count, **counts(group)} for name, group in costs.by_op().items()},
        "by_module": {name: counts(group) for name, group in costs.by_module().items()},
        "nodes": [
            {
                "name": node.name,
                "path": node.path,
                "op": node.op,
                "domain": node.domain,
                "module": node.module,
                "outputs": list(node.outputs),
                **counts(node),
            }
            for node in costs.nodes
        ],
        "inputs": list(costs.inputs),
        "tensors": {
            name: {"dtype": info.dtype, "shape": None if info.shape is None else list(map(cached, info.shape))}
            for name, info in costs.tensors.items()
        },
        "uncounted": uncounted_entries(costs),
        **timing_entry(costs, with_kernels=True),
        **(costs.training.setting.to_dict() if costs.training else {}),
        **({"functions": functions} if functions else {}),
        **({"declared_shapes": list(costs.declared_shapes)} if costs.declared_shapes else {}),
        **({"assumptions": list(costs.assumptions)} if costs.assumptions else {}),
    }


def models_to_dict(models: Sequence[Costs], machine: "Machine | None" = None) -> dict[str, Any]:
    """The totals of several models."""
    from graphkit.analysis.cost.roofline import roofline_figures

    entries = [
        {
            "name": costs.name,
            "status": costs.status,
            "totals": {name: plain(amount) for name, amount in costs.totals.items()},
            **_lower_bounds_entry(costs),
            **({"roofline": roofline_figures(costs, machine)} if machine else {}),
            "uncounted": uncounted_entries(costs),
            **timing_entry(costs),
            **(costs.training.setting.to_dict() if costs.training else {}),
        }
        for costs in models
    ]
    return {"format": FORMAT, **measured_entry(models[0].metrics("totals")), "models": entries}


def _lower_bounds_entry(costs: Costs) -> dict[str, list[str]]:
    """The field `lower_bounds`, which names the optional totals that some node is missing from, whatever the status."""
    return {"lower_bounds": sorted(costs.partial)} if costs.partial else {}


def measured_entry(metrics: Iterable[Metric]) -> dict[str, list[str]]:
    """The field `measured`, which names the metrics that come from a run. It is absent if there are none."""
    names = [metric.name for metric in metrics if metric.is_measured]
    return {"measured": names} if names else {}


def timing_entry(costs: Costs, *, with_kernels: bool = False) -> dict[str, Any]:
    """The field `measurement`, which says how time was measured, and `kernels`. Both are absent if it was not."""
    timing = costs.timing
    if timing is None:
        return {}
    measurement = {
        "median_seconds": timing.median,
        "quartile_seconds": list(timing.quartiles),
        "runs": timing.runs,
        "warmups": timing.warmups,
        "threads": timing.threads,
        "provider": timing.provider,
        "onnxruntime": timing.runtime,
        "inputs": "given" if timing.has_real_inputs else "seeded",
        "layout_seconds": timing.layout_seconds,
        "unplaced_seconds": timing.unplaced_seconds,
    }
    kernels = [{"op": each.op, "seconds": each.seconds, "nodes": list(each.nodes)} for each in timing.kernels]
    return {"measurement": measurement, **({"kernels": kernels} if with_kernels else {})}


def uncounted_entries(costs: Costs) -> list[dict[str, str]]:
    return [{"node": node.path, "op": node.op, "reason": node.uncounted} for node in costs.uncounted]


def to_json(costs: Costs) -> str:
    return dumps(to_dict(costs))


def dumps(document: dict[str, Any]) -> str:
    """One line for each node, tensor or other entry, so that reports are easy to grep and to diff."""
    sections = []
    for key, content in document.items():
        if content and isinstance(content, dict):
            lines = (f"    {json.dumps(name)}: {json.dumps(entry)}" for name, entry in content.items())
            text = "{\n" + ",\n".join(lines) + "\n  }"
        elif content and isinstance(content, list):
            text = "[\n" + ",\n".join(f"    {json.dumps(entry)}" for entry in content) + "\n  ]"
        else:
            text = json.dumps(content)
        sections.append(f'  "{key}": {text}')
    return "{\n" + ",\n".join(sections) + "\n}\n"
