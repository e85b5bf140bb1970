"""Tensors that a run has shown to be out of range. A product among them is scaled into range by a power of two.

y = MatMul(x, w)    becomes    y = MatMul(x, w / 8) * 8

That is exact in float32. Only the last Mul then needs float32, and the MACs do not.
"""

from collections.abc import Collection, Iterator, Mapping
from math import ceil, log2

import numpy as np

from graphkit.ir import Node, Value
from graphkit.passes.convert_precision.formats import Weights
from graphkit.passes.convert_precision.ranges import Ranges
from graphkit.passes.convert_precision.sites import Site, Sites, is_container, is_op, stored

Peaks = dict[str, float]  # by the tensor's name

_WIDEST_POWER = 60  # Two such scales together still fit float32.
_MOST_HALVINGS = 14  # After more, ordinary numbers beside the large ones would underflow.
_SMALLEST_WEIGHT = 2.0**-6  # for a scaled weight's peak, so that its other elements keep their digits


def watched(sites: Sites) -> list[str]:
    """The tensors to measure. What is only moved is no larger than its source."""
    values = dict.fromkeys(value for site in sites.all for value in (*site.reads, *site.writes))
    moved = {value for site in sites.all if site.kind == "moves" for value in site.writes}
    return [value.name for value in values if value not in moved and not stored(value) and not is_container(value)]


def with_moved(sites: Sites, peaks: Mapping[str, float]) -> Peaks:
    found = dict(peaks)
    for site in sites.sweep:
        if site.kind != "computes" or any(value.items is not None for value in (*site.reads, *site.writes)):
            peak = max((found.get(value.name, 0.0) for value in site.reads), default=0.0)
            for value in site.writes:
                found.setdefault(value.name, peak)
    return found


def overflowing(sites: Sites, ranges: Ranges, peaks: Peaks) -> Iterator[tuple[Site, str]]:
    half = sites.half
    reason = f"values that overflow {half.name}, or leave too little room for other inputs"
    for site in sites.all:
        large = [value for value in site.reads if peaks.get(value.name, 0) > half.limit]
        large = [value for value in large if not ranges.may_clip(site, value)]
        if site.is_attention:  # A mask of -10000 is as large on every input.
            large = [value for value in large if value in site.node.inputs[:3] or peaks[value.name] > half.largest]
        is_clipped = any(value in ranges.large and ranges.may_clip(site, value) for value in site.reads)
        if large or (not is_clipped and any(peaks.get(value.name, 0) > half.limit for value in site.writes)):
            yield site, reason


def scale_products(sites: Sites, weights: Weights, peaks: Peaks, kept: Collection[Site]) -> list[Node]:
    """Edits the graph, and returns the products that it scaled. Those that are `kept` need float32 anyway."""
    half, limit, scaled = sites.half, sites.half.limit, []

    def halvings(value: Value) -> int:
        peak = peaks.get(value.name, 0.0)
        return ceil(log2(peak / limit)) if peak > limit else 0

    def peak_of(value: Value) -> float:
        return weights.peak(tensor) if (tensor := stored(value)) else peaks.get(value.name, 0.0)

    def is_outside(value: Value) -> bool:
        return peak_of(value) > half.largest or 0 < peak_of(value) < half.smallest

    for site in sites.all:
        node = site.node
        if site in kept or not _is_scalable(node):
            continue
        if any(stored(value) and is_outside(value) for value in node.inputs[:2]):
            # Each factor that is out of range is brought to a peak near 1.
            shares = [ceil(log2(peak_of(value))) if is_outside(value) else 0 for value in node.inputs[:2]]
            fits = 0 < max(peak_of(node.output), peak_of(node.input(2))) <= limit * 2.0 ** sum(shares)
            if fits and max(map(abs, shares)) <= _WIDEST_POWER:
                _scale(node, [*shares, sum(shares)])
                scaled.append(node)
            continue
        shares = [halvings(value) for value in node.inputs[:2]]
        total = max(sum(shares), halvings(node.output), halvings(node.input(2)))
        if not 0 < total <= _MOST_HALVINGS:
            continue
        rest = total - sum(shares)
        roomy = (
            index
            for index, value in enumerate(node.inputs[:2])
            if (tensor := stored(value)) and weights.peak(tensor) / 2**rest >= _SMALLEST_WEIGHT
        )
        shares[next(roomy, 1 if stored(node.inputs[0]) else 0)] += rest
        _scale(node, [*shares, total])
        scaled.append(node)
    return scaled


def _is_scalable(node: Node) -> bool:
    """Whether it is linear in each of its first two inputs, and adds a third as a bias."""
    is_product = is_op(node, "MatMul", "Gemm", "Conv", "ConvTranspose")
    return is_product or (is_op(node, "Einsum") and len(node.inputs) == 2)


def _scale(node: Node, halvings: list[int]) -> None:
    """`halvings` is for the two factors and the bias, whose number is also the result's."""
    graph, result = node.graph, node.output

    def times(value: Value, power: int, before: Node | None, outputs: int | list[Value] = 1) -> Value:
        factor = graph.add_initializer(f"{node.label}_scale", np.array(2.0**power, np.float32))
        return graph.add("Mul", [value, factor], outputs=outputs, before=before, like=node).output

    def divided(value: Value, count: int) -> Value:
        if not value or not count:
            return value
        if tensor := stored(value):
            return graph.root.add_initializer(f"{value.name}_scaled", np.asarray(np.ldexp(tensor.array(), -count)))
        return times(value, -count, node)

    graph.set_inputs(node, [divided(*pair) for pair in zip(node.inputs, halvings, strict=False)])
    graph.set_node_outputs(node, [Value(graph.fresh_name(f"{result.name}_scaled"))])
    times(node.output, halvings[-1], node.next, [result])
