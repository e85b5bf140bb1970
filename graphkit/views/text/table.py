"""Costs as plain text of 80 columns."""

from graphkit.analysis.cost.estimates import Estimator
from graphkit.analysis.cost.result import Costs
from graphkit.views.text import notes
from graphkit.views.text.blocks import Block, Cell, Column, Paragraph, Table
from graphkit.views.text.summary import summarize, total_cells
from graphkit.views.text.terminal import WIDTH, Terminal
from graphkit.views.units import shown_totals

_MOST_LINES = 20  # of a table with formulas; a longer one would bury the log above it
_MOST_SYMBOLS = 4


def to_text(costs: Costs) -> str:
    return Terminal.plain().render(summarize(costs))


def totals_side_by_side(columns: dict[str, Costs]) -> str:
    """The totals of one model at several stages, such as before and after a pipeline, with notes on the last."""
    *earlier, (last_label, last) = columns.items()
    terminal, estimate = Terminal.plain(), Estimator(last)
    table, has_formulas = _beside(columns, estimate), True
    if max(map(len, Terminal(10 * WIDTH).render([table]).splitlines())) > WIDTH:
        table = _beneath(columns, estimate)
        if len(terminal.render([table]).splitlines()) > _MOST_LINES:
            table, has_formulas = _rounded_only(columns, estimate), False
    symbols = notes.symbols_in_totals(last)
    blocks: list[Block] = [table, *notes.estimate_blocks(estimate, _MOST_SYMBOLS)]
    if has_formulas and len(symbols) <= _MOST_SYMBOLS:
        blocks += notes.symbol_blocks(last, symbols, estimate)
    else:
        advice = notes.way_to_numbers(last, symbols, estimate)
        blocks.append(Paragraph(f"`graphkit cost` shows the formulas and their symbols. {advice}", "note"))
    blocks += notes.solved_blocks(last)
    label, explained = next(((k, v) for k, v in [(last_label, last), *earlier] if v.uncounted), (last_label, last))
    return terminal.render(blocks + notes.incomplete_blocks(explained, f"The count {label}"))


def _beside(columns: dict[str, Costs], estimate: Estimator) -> Table:
    rows: list[list[Cell]] = [
        [metric.label, *(cell for costs in columns.values() for cell in total_cells(costs, metric.name, estimate))]
        for metric in shown_totals(*columns.values())
    ]
    rows.append(["Status", *(cell for costs in columns.values() for cell in ("", costs.status))])
    return Table([Column("Total", "name"), *(Column(title) for label in columns for title in ("", label))], rows)


def _rounded_only(columns: dict[str, Costs], estimate: Estimator) -> Table:
    rows: list[list[Cell]] = [
        [metric.label, *(total_cells(costs, metric.name, estimate)[0] for costs in columns.values())]
        for metric in shown_totals(*columns.values())
    ]
    rows.append(["Status", *(costs.status for costs in columns.values())])
    return Table([Column("Total", "name"), *map(Column, columns)], rows)


def _beneath(columns: dict[str, Costs], estimate: Estimator) -> Table:
    """A row for each stage, which leaves room for formulas. A formula that did not change is given once."""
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
