"""Costs as plain text of 80 columns."""

from graphkit.analysis.cost.estimates import Estimator
from graphkit.analysis.cost.result import Costs
from graphkit.views.text import notes
from graphkit.views.text.blocks import Block, Cell, Column, Table
from graphkit.views.text.summary import summarize, total_cells
from graphkit.views.text.terminal import WIDTH, Terminal
from graphkit.views.units import shown_totals


def to_text(costs: Costs) -> str:
    return Terminal.plain().render(summarize(costs))


def totals_side_by_side(columns: dict[str, Costs]) -> str:
    """The totals of several stages of one model, and the notes of the last."""
    *earlier, (last_label, last) = columns.items()
    terminal, estimate = Terminal.plain(), Estimator(last)
    table = _beside(columns, estimate)
    if max(map(len, Terminal(10 * WIDTH).render([table]).splitlines())) > WIDTH:
        table = _beneath(columns, estimate)
    blocks: list[Block] = [table, *notes.estimate_blocks(estimate)]
    blocks += notes.symbol_blocks(last, notes.symbols_in_totals(last), estimate) + notes.solved_blocks(last)
    label, explained = next(((k, v) for k, v in [(last_label, last), *earlier] if v.uncounted), (last_label, last))
    return terminal.render(blocks + notes.incomplete_blocks(explained, f"The count {label}"))


def _beside(columns: dict[str, Costs], estimate: Estimator) -> Table:
    rows: list[list[Cell]] = [
        [metric.label, *(cell for costs in columns.values() for cell in total_cells(costs, metric.name, estimate))]
        for metric in shown_totals(*columns.values())
    ]
    rows.append(["Status", *(cell for costs in columns.values() for cell in ("", costs.status))])
    return Table([Column("Total", "name"), *(Column(title) for label in columns for title in ("", label))], rows)


def _beneath(columns: dict[str, Costs], estimate: Estimator) -> Table:
    """For formulas, which need the width. One that did not change is given once."""
    rows: list[list[Cell]] = []
    for metric in shown_totals(*columns.values()):
        previous = None
        for label, costs in columns.items():
            figure, formula = total_cells(costs, metric.name, estimate)
            whole = (figure, str(costs.totals[metric.name]))  # two formulas that are left out may differ
            rows.append(["" if previous else metric.label, label, figure, "the same" if whole == previous else formula])
            previous = whole
    rows += [["" if n else "Status", label, "", costs.status] for n, (label, costs) in enumerate(columns.items())]
    return Table([Column("Total", "name"), Column("", "word"), Column("Rounded"), Column("In full", "wrapped")], rows)
