"""Tables and notes as LaTeX. The tables need the package booktabs, and nothing else."""

from collections.abc import Iterable

from graphkit.analysis.cost.result import Costs
from graphkit.views.escape import for_latex
from graphkit.views.text.blocks import Block, Cell, Name, Paragraph, Share, Table, Verbatim
from graphkit.views.text.summary import summarize
from graphkit.views.units import percent


def to_latex(costs: Costs) -> str:
    return render_latex(summarize(costs))


def render_latex(blocks: Iterable[Block]) -> str:
    return "\n\n".join(_paragraph(block) if isinstance(block, Paragraph) else _table(block) for block in blocks) + "\n"


def _paragraph(paragraph: Paragraph) -> str:
    text = for_latex(paragraph.text)
    if paragraph.tone in ("title", "warning"):
        return rf"\textbf{{{text}}}"
    return rf"\textbullet\ {text}" if paragraph.is_item else text


def _table(table: Table) -> str:
    alignment = "".join("r" if column.kind in ("number", "share") else "l" for column in table.columns)
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"]
    if any(column.title for column in table.columns):
        lines += [_row(column.title for column in table.columns), r"\midrule"]
    return "\n".join([*lines, *map(_row, table.rows), r"\bottomrule", r"\end{tabular}"])


def _row(cells: Iterable[Cell]) -> str:
    return " & ".join(map(_cell, cells)) + r" \\"


def _cell(cell: Cell) -> str:
    if isinstance(cell, Share):
        return for_latex(percent(*cell))
    indent = r"\quad " * cell.depth if isinstance(cell, Name) else ""
    text = for_latex(cell.text if isinstance(cell, Name | Verbatim) else cell)
    return indent + text
