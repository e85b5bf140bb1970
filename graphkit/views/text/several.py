"""One table for several models, with a row for each."""

from collections.abc import Sequence

from graphkit.analysis.cost.estimates import Estimator
from graphkit.analysis.cost.result import Costs
from graphkit.analysis.cost.roofline import Machine, Roofline, has_numbers
from graphkit.views.text import notes
from graphkit.views.text.blocks import Block, Cell, Column, Name, Paragraph, Table
from graphkit.views.text.summary import rounded
from graphkit.views.text.timing import how_measured
from graphkit.views.text.training import fit_cells
from graphkit.views.units import duration, shown_totals


def models_blocks(models: Sequence[Costs], machine: Machine | None = None) -> list[Block]:
    metrics, estimate = shown_totals(*models), Estimator(*models)
    rows: list[list[Cell]] = []
    for costs in models:
        marks = ("≥" if costs.is_lower_bound(metric.name) else "" for metric in metrics)
        figures = (rounded(costs.totals[metric.name], metric.name, estimate) for metric in metrics)
        cells = [*map(str.__add__, marks, figures), *_time(costs, machine, estimate)]
        rows.append([Name(costs.name), *cells, *fit_cells(costs).values()])
    time = "Forward time ≥" if models[0].training else "Time ≥"
    titles = [*(metric.heading for metric in metrics), *([time] if machine else []), *fit_cells(models[0])]
    blocks: list[Block] = [Table([Column("Model", "name"), *map(Column, titles)], rows)]
    blocks += [Paragraph(f"{each.name}: {how_measured(each.timing)}", "note") for each in models if each.timing]
    if estimate.assumptions:
        text = f"Figures with ≈ are estimates, for {estimate.assumptions}. For exact ones, add --dim or --shape."
        blocks.append(Paragraph(text, "note"))
    return blocks + [each for costs in models for each in notes.incomplete_blocks(costs, f"The count of {costs.name}")]


def _time(costs: Costs, machine: Machine | None, estimate: Estimator) -> list[Cell]:
    if machine is None:
        return []
    roofline = Roofline(costs, machine, estimate)
    return [("" if has_numbers(costs.nodes) else "≈") + duration(roofline.seconds(roofline.ticks(costs.nodes)))]
