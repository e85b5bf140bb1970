"""What the HTML report's script reads.

JavaScript's numbers are inexact past 2**53, so it gets each amount as text, and a float only to draw with.
Nodes and modules refer to an amount by its place in one ascending list, which makes sorting exact too.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from graphkit.analysis.cost.estimates import Estimator
from graphkit.analysis.cost.result import Amount, Costs, NodeCost, Quantity, sum_known
from graphkit.symbolic import Expr
from graphkit.views.drawing.captions import TIMES, relative_name
from graphkit.views.drawing.flow import module_named
from graphkit.views.drawing.heat import COLOURS, FIRST_DARK, amount_of
from graphkit.views.escape import printable
from graphkit.views.framing import Framing
from graphkit.views.units import exact, human

_CROWD = 100  # more nodes than this directly in one module are grouped by operator
_LONGEST_FORMULA = 500
_LARGEST_DRAWN = 10**300


@dataclass
class _Branch:
    label: str
    name: str
    parent: int
    nodes: list[int] = field(default_factory=list)  # all below it


def report_data(costs: Costs, framing: Framing, estimate: Estimator) -> dict[str, Any]:
    nodes = costs.nodes
    branches, homes = _module_tree(nodes)
    metrics = {metric.name: metric for metric in costs.metrics("drawings")}
    of_nodes = {metric: [amount_of(node, metric, costs) for node in nodes] for metric in metrics}
    of_branches = {
        metric: [sum_known(amounts[index] for index in branch.nodes) for branch in branches]
        for metric, amounts in of_nodes.items()
    }
    wholes = {metric: costs.totals.get(metric, of_branches[metric][0]) for metric in metrics}
    live = [node.live_bytes for node in nodes]
    columns: list[Iterable[Amount | None]] = [*of_nodes.values(), *of_branches.values(), wholes.values(), live]
    # The type is part of the key, because 1.0 seconds equals the count 1.
    weights = {key: estimate(key[1]) for key in dict.fromkeys((type(a), a) for column in columns for a in column)}
    ascending = sorted(weights, key=lambda key: (key[1] is not None, weights[key]))
    places = {key: place for place, key in enumerate(ascending)}
    text = cache(_in_full)
    focus = printable(module_named(costs, framing.focus))

    def outputs(node: NodeCost) -> str:
        tensors = (costs.tensors[key] for key in node.outputs)
        return ", ".join(f"{tensor.dtype or '?'} {_shape(tensor.shape, text)}" for tensor in tensors)

    return {
        "start": {
            "metric": framing.metric,
            "branch": next(place for place, branch in enumerate(branches) if branch.name == focus),
            "depth": framing.depth,
        },
        "metrics": {name: metric.noun for name, metric in metrics.items()},
        "headings": {name: metric.node_label for name, metric in metrics.items()},
        "units": {name: metric.unit for name, metric in metrics.items()},
        "colours": COLOURS,
        "firstDark": FIRST_DARK,
        "isIncomplete": costs.status == "incomplete",
        "amounts": [_amount(key[1], weights[key]) for key in ascending],
        "wholes": {metric: places[type(amount), amount] for metric, amount in wholes.items()},
        "branches": {
            "label": [branch.label or printable(costs.name) for branch in branches],
            "name": [branch.name for branch in branches],
            "parent": [branch.parent for branch in branches],
            "uncounted": [sum(bool(nodes[index].uncounted) for index in branch.nodes) for branch in branches],
            **{metric: [places[type(amount), amount] for amount in amounts] for metric, amounts in of_branches.items()},
        },
        "nodes": {
            "path": [printable(node.path) for node in nodes],
            "op": [printable(node.op) for node in nodes],
            "module": [printable(node.module) for node in nodes],
            "outputs": [printable(outputs(node)) for node in nodes],
            "uncounted": [printable(node.uncounted) for node in nodes],
            "branch": homes,
            "live": [None if amount is None else places[type(amount), amount] for amount in live],
            **{metric: [places[type(amount), amount] for amount in amounts] for metric, amounts in of_nodes.items()},
        },
    }


def _module_tree(nodes: list[NodeCost]) -> tuple[list[_Branch], list[int]]:
    """The branches, each after its parent, and the one that each node hangs on."""
    branches, homes = [_Branch("", "", -1, list(range(len(nodes))))], []
    places: dict[tuple[int, str, bool], int] = {}
    direct = Counter(node.scopes for node in nodes)
    for index, node in enumerate(nodes):
        home = 0
        by_operator = [(node.op, True)] if direct[node.scopes] > _CROWD else []
        for name, is_operator in (*((scope, False) for scope in node.scopes), *by_operator):
            parent, home = home, places.setdefault((home, name, is_operator), len(branches))
            if home == len(branches):
                name, outer = printable(name), branches[parent].name
                label = f"{name} nodes" if is_operator else relative_name(name, outer)
                branches.append(_Branch(label, f"{outer} {label}".lstrip() if is_operator else name, parent))
            branches[home].nodes.append(index)
        homes.append(home)
    return branches, homes


def _amount(amount: Amount | None, weight: int) -> tuple[str, str, str, float]:
    """In full, rounded as a count and as bytes, and as a float."""
    if amount is None:
        return "?", "?", "?", 0
    if isinstance(amount, float):
        return exact(amount), human(amount), human(amount), float(weight)
    mark = "≈ " if isinstance(amount, Expr) else ""
    return _in_full(amount), mark + human(weight), mark + human(weight, "memory"), float(min(weight, _LARGEST_DRAWN))


def _in_full(amount: Amount | None) -> str:
    text = exact(amount)
    return text if isinstance(amount, int) or len(text) <= _LONGEST_FORMULA else f"{text[:_LONGEST_FORMULA]}…"


def _shape(shape: tuple[Quantity, ...] | None, text: Callable[[Quantity], str]) -> str:
    if shape is None:
        return "?"
    sizes = (str(size) if isinstance(size, int) else text(size) for size in shape)
    return (
        TIMES.join(size if size.isidentifier() or size.isdigit() or size == "?" else f"({size})" for size in sizes)
        or "scalar"
    )
