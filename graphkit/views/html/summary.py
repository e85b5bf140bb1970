"""The top of the page, which can be read without its script: inputs, totals and notes."""

from graphkit.analysis.cost.metrics import Metric
from graphkit.analysis.cost.result import Costs
from graphkit.errors import counted
from graphkit.symbolic import Expr
from graphkit.symbolic.conditions import where_formulas_hold
from graphkit.views.escape import for_html
from graphkit.views.text.blocks import Block, Paragraph
from graphkit.views.text.memory import plan_notes
from graphkit.views.text.notes import incomplete_blocks, type_of
from graphkit.views.text.timing import achieved, how_measured
from graphkit.views.text.training import training_blocks
from graphkit.views.units import exact, human, shown_totals

_MOST_INPUTS = 4  # More are folded away.
_LONGEST_FORMULA = 60  # characters; a longer one is folded away


def inputs(costs: Costs) -> str:
    """The script adds each input's shape at the chosen sizes."""
    items = [
        f"<li><b>{for_html(name)}</b> {for_html(type_of(costs.tensors[name]))}<span></span></li>"
        for name in costs.inputs
    ]
    first, rest = "".join(items[:_MOST_INPUTS]) or "<li>none</li>", items[_MOST_INPUTS:]
    return f"<ul>{first}</ul>" + (
        _folded(counted(len(rest), "more input"), f"<ul>{''.join(rest)}</ul>") if rest else ""
    )


def totals(costs: Costs) -> str:
    return "\n".join(_total(costs, metric) for metric in shown_totals(costs))


def _total(costs: Costs, metric: Metric) -> str:
    """The script fills in the value of a formula."""
    name, amount = metric.name, costs.totals[metric.name]
    bound = "<small>at least</small> " if costs.is_lower_bound(name) and name != "weight_bytes" else ""
    if isinstance(amount, Expr):
        rounded, in_full, formula = "", "", for_html(str(amount))
        if len(formula) > _LONGEST_FORMULA:
            formula = _folded("Formula", formula)
        formula = f'<dd class="formula">{formula}</dd>'
    else:
        rounded, in_full, formula = (
            human(amount, name),
            exact(amount) + (" bytes" if metric.unit == "bytes" else ""),
            "",
        )
    return (
        f'<div id="total-{name}" data-total="{name}" data-unit="{metric.unit}"><dt>{for_html(metric.label)}</dt>'
        f'<dd class="rounded">{bound}<span>{rounded}</span></dd><dd class="exact">{in_full}</dd>{formula}</div>'
    )


def notes(costs: Costs) -> str:
    """What a reader must know beside the totals."""
    missing = _sentences(incomplete_blocks(costs))
    if costs.uncounted:
        missing.append("Shares are of what is known. Search for “uncounted” to see all such nodes.")
    solved = ", ".join(f"{name}={size}" for name, size in costs.solved.items())
    asides = {
        "missing" if costs.uncounted else "declared": missing,
        "conditions": [where_formulas_hold(costs.conditions)],
        "solved": [f"The model runs only with {solved}, so the counts use that." if solved else ""],
        "measured": _how_time_was_measured(costs),
        "training": _sentences(training_blocks(costs)),
    }
    return "\n".join(
        f'<aside id="{name}">{"".join(f"<p>{for_html(text)}</p>" for text in texts)}</aside>'
        for name, texts in asides.items()
        if any(texts)
    )


def plan_note(costs: Costs) -> str:
    return for_html(" ".join(_sentences(plan_notes(costs)))) if costs.memory_plan else ""


def _how_time_was_measured(costs: Costs) -> list[str]:
    if (timing := costs.timing) is None:
        return []
    sentences = [how_measured(timing)]
    if (rate := achieved(costs.totals["flops"], costs.totals["seconds"])) != "-":
        sentences.append(f"The model achieved {rate}{'' if ' ' in rate else ' '}FLOP/s.")
    if shared := sum(len(kernel.nodes) > 1 for kernel in timing.kernels):
        kernels = counted(len(timing.kernels), "kernel")
        sentences.append(f"{shared:,} of {kernels} run several nodes, which share the time by their FLOPs.")
    if costs.symbols:
        sentences.append("Times do not follow the sizes that you set here.")
    return [" ".join(sentences)]


def _sentences(blocks: list[Block]) -> list[str]:
    return [block.text for block in blocks if isinstance(block, Paragraph)]


def _folded(title: str, markup: str) -> str:
    return f"<details><summary>{title}</summary>{markup}</details>"
