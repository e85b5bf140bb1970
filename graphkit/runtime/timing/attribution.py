"""Adds the metric `seconds` to a report."""

import os
from dataclasses import replace
from statistics import median, quantiles
from typing import Any

from graphkit.analysis.cost.estimates import Estimator
from graphkit.analysis.cost.result import Costs, NodeCost
from graphkit.analysis.cost.timing import KernelTime, Timing
from graphkit.analysis.inputs.fix import specialized
from graphkit.analysis.inputs.spec import InputSpec, spec_of
from graphkit.analysis.shapes.value_info import declare_shapes
from graphkit.errors import GraphkitError, OpenSizes, UsageError
from graphkit.ir import Graph
from graphkit.runtime.session import CannotLoad, CannotRun, require_runtime
from graphkit.runtime.timing.anchors import Anchors, is_layout_change
from graphkit.runtime.timing.profiler import find_provider, profile
from graphkit.runtime.verify.samples import first_guess
from graphkit.symbolic import symbols_of


def with_time(
    costs: Costs, graph: Graph, spec: InputSpec | None = None, threads: int | None = None, provider: str = "cpu"
) -> Costs:
    """The costs with measured time. The profile gives each kernel's share, and runs without it give the whole."""
    if graph.model.modules is not None:
        raise UsageError(
            "--measure runs a model in ONNX Runtime, and this is a recording of PyTorch calls",
            hint="Convert the model to ONNX first; in Python, add export=True",
        )
    if threads is not None and (type(threads) is not int or not 1 <= threads <= 1024):
        raise UsageError(f"--threads must be a whole number from 1 to 1024, not {threads!r}")
    threads, provider, copy = threads or _cores(), find_provider(provider), specialized(graph, spec)
    real = spec_of(copy).feeds
    feeds = _seeded(costs, copy) if real is None else real
    declare_shapes(copy, only_declared=True)
    anchors, positions = Anchors(copy), {node: index for index, node in enumerate(copy.walk())}
    try:
        found = profile(copy, feeds, threads, provider)
    except CannotRun as error:
        hint = "" if real is not None or isinstance(error, CannotLoad) else "Give real inputs with --inputs"
        raise GraphkitError(f"ONNX Runtime cannot run the model: {anchors.restored(str(error))}", hint=hint) from None
    nodes_of = anchors.nodes_by_kernel(found.optimized, {name: op for name, (op, _) in found.kernels.items()})
    whole = median(found.seconds)
    scale = whole / (sum(time for _, time in found.kernels.values()) or 1)
    seconds, kernels, estimate = [0.0] * len(costs.nodes), [], Estimator(costs)
    layout, unplaced = 0.0, 0.0 if found.kernels else whole
    for name, (op, time) in found.kernels.items():
        members = sorted(positions[node] for node in nodes_of[name])
        if members:
            for position, share in zip(
                members, _shares([costs.nodes[each] for each in members], estimate), strict=True
            ):
                seconds[position] += share * time * scale
            kernels.append(KernelTime(op, time * scale, tuple(costs.nodes[each].path for each in members)))
        elif is_layout_change(op):
            layout += time * scale
        else:
            unplaced += time * scale
    low, _, high = quantiles(found.seconds, n=4, method="inclusive")
    timing = Timing(
        median=whole,
        quartiles=(low, high),
        runs=len(found.seconds),
        warmups=found.warmups,
        threads=threads,
        provider=provider,
        runtime=require_runtime("--measure").__version__,
        has_real_inputs=real is not None,
        layout_seconds=layout,
        unplaced_seconds=unplaced,
        kernels=tuple(kernels),
    )
    return replace(costs.with_metrics(totals={"seconds": whole}, per_node={"seconds": seconds}), timing=timing)


def _seeded(costs: Costs, graph: Graph) -> dict[str, Any]:
    sizes = (size for name in costs.inputs for size in costs.tensors[name].shape or ())
    if names := tuple(symbol.name for symbol in symbols_of(sizes)):
        error = OpenSizes(
            f"time is measured at given sizes, but the inputs' depend on {', '.join(names[:6])}",
            hint=f"Give each, as in --dim {names[0]}=1, or give real inputs with --inputs",
        )
        error.symbols = names
        raise error
    if shapeless := next((name for name in costs.inputs if costs.tensors[name].shape is None), None):
        raise UsageError(f"the input {shapeless!r} declares no shape to time it at", hint="Give one with --shape")
    return first_guess(graph)


def _shares(nodes: list[NodeCost], estimate: Estimator) -> list[float]:
    """No clock tells the nodes of one kernel apart, so they share its time by FLOPs, or else by traffic."""
    for weights in ([estimate(node.flops) for node in nodes], [estimate(node.traffic_bytes) for node in nodes]):
        if whole := sum(weights):
            return [weight / whole for weight in weights]
    return [1 / len(nodes)] * len(nodes)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
