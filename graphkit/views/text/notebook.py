"""Costs as a piece of HTML for Jupyter. It has inline styles only, and takes the notebook's colours."""

from graphkit.analysis.cost.result import Costs
from graphkit.views.escape import for_html
from graphkit.views.text.blocks import Cell, Column, Name, Paragraph, Share, Table, Verbatim
from graphkit.views.text.summary import summarize
from graphkit.views.units import percent

_TONES = {"plain": "", "title": "font-weight:bold", "note": "opacity:.7", "warning": "font-weight:bold;color:#c60"}
_BAR = 8  # em


def to_notebook(costs: Costs) -> str:
    parts = (_paragraph(block) if isinstance(block, Paragraph) else _table(block) for block in summarize(costs))
    # The classes keep MathJax away from names with dollar signs.
    return '<div class="tex2jax_ignore mathjax_ignore">\n' + "\n".join(parts) + "\n</div>"


def _paragraph(paragraph: Paragraph) -> str:
    text = for_html(paragraph.text)
    return f"<ul><li>{text}</li></ul>" if paragraph.is_item else f'<p style="{_TONES[paragraph.tone]}">{text}</p>'


def _table(table: Table) -> str:
    titles = "".join(f"<th {_style(column)}>{for_html(column.title)}</th>" for column in table.columns)
    head = f"<thead><tr>{titles}</tr></thead>" if any(column.title for column in table.columns) else ""
    rows = (
        "".join(
            f"<td {_style(column)}>{_cell(cell, column)}</td>" for column, cell in zip(table.columns, row, strict=True)
        )
        for row in table.rows
    )
    body = "".join(f"<tr>{row}</tr>\n" for row in rows)
    return f'<table style="margin:0 0 1em">{head}<tbody>\n{body}</tbody></table>'


def _style(column: Column) -> str:
    alignment = "right;white-space:nowrap" if column.kind == "number" else "left"
    return f'style="padding:.2em .6em;text-align:{alignment}"'


def _cell(cell: Cell, column: Column) -> str:
    if isinstance(cell, Share):
        length = _BAR * min(max(cell.part, 0), cell.whole) / cell.whole if cell.whole > 0 else 0
        bar = f'<span style="display:inline-block;width:{length:.2f}em;height:.8em;background:#3b8bc2"></span>'
        return f"{_cell(percent(*cell), column)} {bar}"
    if isinstance(cell, str) and column.kind == "share":
        return f'<span style="display:inline-block;width:4em;text-align:right">{for_html(cell)}</span>'
    if isinstance(cell, Name):
        return f'<span style="margin-left:{cell.depth}em">{for_html(cell.text)}</span>'
    return f"<code>{for_html(cell.text)}</code>" if isinstance(cell, Verbatim) else for_html(cell)
