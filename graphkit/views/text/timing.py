"""What a table says about measured time."""

from fractions import Fraction

from graphkit.analysis.cost.result import Amount, Costs
from graphkit.analysis.cost.timing import Timing
from graphkit.errors import counted
from graphkit.symbolic import Expr
from graphkit.views.text.blocks import Block, Paragraph
from graphkit.views.units import duration, scaled

OVERHEAD_ROW = "(layout, unplaced)"


def achieved(flops: Amount | None, seconds: Amount | None) -> str:
    """FLOPs a second, or a dash where either is missing."""
    if not flops or not seconds or isinstance(flops, Expr) or isinstance(seconds, Expr):
        return "-"
    return scaled(Fraction(flops) / Fraction(seconds), "")


def how_measured(timing: Timing) -> str:
    low, high = (duration(Fraction(each)) for each in timing.quartiles)
    return (
        f"Time is the median of {timing.runs} runs on {'the given' if timing.has_real_inputs else 'seeded'} inputs, "
        f"after {timing.warmups} to warm up; half took {low} to {high}. It was measured in ONNX Runtime "
        f"{timing.runtime} with {timing.provider} and {counted(timing.threads, 'thread')}."
    )


def timing_blocks(costs: Costs) -> list[Block]:
    timing = costs.timing
    if timing is None:
        return []
    text = how_measured(timing)
    if shared := sum(len(kernel.nodes) > 1 for kernel in timing.kernels):
        text += (
            f" {shared:,} of {counted(len(timing.kernels), 'kernel')} run several nodes, which share the time by their"
            " FLOPs; --by node, `explain` and the JSON report say which."
        )
    return [Paragraph(text, "note")]
