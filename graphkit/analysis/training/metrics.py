"""Puts the backward work and the saved bytes of a step on the forward nodes that caused them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from graphkit.analysis.cost.result import Costs, NodeCost
from graphkit.analysis.training.step import Backward, RecordedStep, Training
from graphkit.symbolic import Dim, total


def with_training(forward: Costs, step: RecordedStep, kernels: Sequence[NodeCost]) -> Costs:
    """`kernels` has the costs of the nodes of `step.kernels`."""
    backward = {
        node.path: [Backward(kernels[index], *rest) for index, *rest in step.caused[node.name]]  # type: ignore[arg-type]
        for node in forward.nodes
        if node.name in step.caused
    }

    def work(metric: str) -> dict[str, Dim]:
        return {
            path: total((getattr(each.call, metric) or 0) * each.times for each in calls)
            for path, calls in backward.items()
        }

    saved = [step.saved_bytes.get(node.name, 0) for node in forward.nodes]
    per_node = {"backward_macs": work("macs"), "backward_flops": work("flops")}
    costs = forward.with_metrics(step.totals, {**per_node, "saved_bytes": saved})
    costs.training = Training(step.setting, backward)
    missing = {path: gaps for path, calls in backward.items() if (gaps := [c.call for c in calls if c.call.uncounted])}
    if missing:
        costs.nodes = [_lacking(node, missing[node.path]) if node.path in missing else node for node in costs.nodes]
        costs.status, costs.partial = "incomplete", costs.partial.union(per_node)
    return costs


def _lacking(node: NodeCost, calls: list[NodeCost]) -> NodeCost:
    names = ", ".join(dict.fromkeys(call.op for call in calls))
    reason = f"its backward pass calls {names}: {calls[0].uncounted}"
    return replace(node, uncounted=node.uncounted or reason)
