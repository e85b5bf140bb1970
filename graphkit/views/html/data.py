"""What the page's script reads. Nodes are given as columns, whose entries are places in the page's tables."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from functools import cache
from typing import Any

from graphkit.analysis.cost.result import Amount, Costs, Group, NodeCost, sum_known
from graphkit.errors import Unknown
from graphkit.symbolic import Expr
from graphkit.views.drawing.flow import module_named
from graphkit.views.drawing.heat import COLOURS, FIRST_DARK, amount_of
from graphkit.views.escape import printable
from graphkit.views.framing import Framing
from graphkit.views.html.branches import BranchTree
from graphkit.views.html.heat_maps import heat_maps
from graphkit.views.html.sizes import size_fields
from graphkit.views.html.tables import Table, Tables, lossless
from graphkit.views.text.timing import OVERHEAD_ROW


def report_data(costs: Costs, framing: Framing) -> dict[str, Any]:
    tables, tree = Tables(), BranchTree(costs)
    focus = module_named(costs, framing.focus)
    data = {
        "name": printable(costs.name),
        "start": {
            "metric": framing.metric,
            "branch": next(place for place, branch in enumerate(tree.branches) if branch.module == focus),
            "depth": framing.depth,
        },
        "colours": COLOURS,
        "firstDark": FIRST_DARK,
        "isIncomplete": costs.status == "incomplete",
        "totals": {name: tables.amount(amount) for name, amount in costs.totals.items()},
        "metrics": _metrics(costs, tree, tables),
        "inputs": [tables.type(costs.tensors[name]) for name in costs.inputs],
        "branches": {
            "module": tables.texts.places(branch.module for branch in tree.branches),
            "operator": tables.texts.places(branch.operator for branch in tree.branches),
            "parent": [branch.parent for branch in tree.branches],
        },
        "nodes": _nodes(costs, tables) | {"branch": tree.homes},
        "timing": _timing(costs, tables),
        "plan": _plan(costs),
        "heatMaps": heat_maps(costs, tree, tables, each=framing.each),
        "conditions": list(dict.fromkeys(costs.conditions)),
    }
    return data | {"sizes": size_fields(costs, tables)} | tables.to_dict()


def _metrics(costs: Costs, tree: BranchTree, tables: Tables) -> dict[str, dict[str, Any]]:
    metrics = costs.metrics("drawings", "details")
    amounts = {metric.name: [amount_of(node, metric.name, costs) for node in costs.nodes] for metric in metrics}
    uncounted = {index: Group.of([node]) for index, node in enumerate(costs.nodes) if node.uncounted}
    return {
        metric.name: {
            "label": metric.label,
            "nodeLabel": metric.node_label,
            "noun": metric.noun,
            "unit": metric.unit,
            "isDrawn": "drawings" in metric.uses,
            "lowerBounds": [index for index, group in uncounted.items() if group.is_lower_bound(metric.name)],
            "amounts": list(map(tables.amount, amounts[metric.name])),
            "formulas": _formulas(amounts[metric.name], tree, tables) if "drawings" in metric.uses else {},
        }
        for metric in metrics
    }


def _formulas(amounts: list[Amount | None], tree: BranchTree, tables: Tables) -> dict[int, int]:
    """For each branch whose sum is a formula, that formula. The script can add values, but cannot simplify."""
    if not any(isinstance(amount, Expr) for amount in amounts):
        return {}
    summed = cache(sum_known)  # Equal modules are summed once.
    formulas = {}
    for place, branch in enumerate(tree.branches):
        with suppress(Unknown):  # The sum is too long a formula.
            if isinstance(amount := summed(tuple(amounts[node] for node in branch.nodes)), Expr):
                formulas[place] = tables.amount(amount)
    return formulas


def _nodes(costs: Costs, tables: Tables) -> dict[str, Any]:
    nodes, texts = costs.nodes, tables.texts
    endings = _endings(nodes)
    signatures: Table[tuple[int, ...]] = Table()
    return {
        "start": texts.places(node.path.removesuffix(ending) for node, ending in zip(nodes, endings, strict=True)),
        "ending": texts.places(endings),
        "op": texts.places(node.op for node in nodes),
        "module": texts.places(node.module for node in nodes),
        "uncounted": texts.places(node.uncounted for node in nodes),
        "outputs": signatures.places(tuple(tables.type(costs.tensors[key]) for key in node.outputs) for node in nodes),
        "signatures": signatures.values,
        "live": [-1 if node.parent else tables.amount(node.live_bytes) for node in nodes],
    }


def _endings(nodes: list[NodeCost]) -> list[str]:
    """The end of each node's path: as few of its parts as tell it from the other nodes of its module."""
    endings = [node.path for node in nodes]
    pending, count = [index for index, node in enumerate(nodes) if node.module], 1
    while pending:
        for index in pending:
            endings[index] = "/".join(nodes[index].path.split("/")[-count:])
        uses = Counter((nodes[index].module, endings[index]) for index in pending)
        unclear = (index for index in pending if uses[nodes[index].module, endings[index]] > 1 or not endings[index])
        pending, count = [index for index in unclear if endings[index] != nodes[index].path], count + 1
    return endings


def _timing(costs: Costs, tables: Tables) -> dict[str, Any] | None:
    if (timing := costs.timing) is None:
        return None
    places = {node.path: index for index, node in enumerate(costs.nodes)}
    return {
        "metric": "seconds",
        "work": "flops",  # Divided by the time, it gives the achieved rate.
        "overheadName": OVERHEAD_ROW,
        "overhead": tables.amount(timing.layout_seconds + timing.unplaced_seconds),
        "kernels": [
            [printable(kernel.op), [places[path] for path in kernel.nodes if path in places]]
            for kernel in timing.kernels
        ],
    }


def _plan(costs: Costs) -> dict[str, Any] | None:
    if (plan := costs.memory_plan) is None or not costs.nodes:
        return None
    return {
        "bytes": lossless(plan.arena_bytes),
        "fullest": plan.fullest,
        "buffers": [[lossless(b.offset), lossless(b.bytes), b.first, b.last] for b in plan.buffers if b.bytes],
    }
