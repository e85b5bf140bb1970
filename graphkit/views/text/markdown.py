"""Costs as Markdown, for a pull request or a CI summary."""

import re
from collections.abc import Iterable

from graphkit.analysis.cost.result import Costs
from graphkit.views.escape import for_markdown
from graphkit.views.text.blocks import Block, Cell, Name, Paragraph, Share, Table, Verbatim
from graphkit.views.text.summary import summarize
from graphkit.views.units import percent

_OPENS_BLOCK = re.compile(r"^\s*(\d*)([-+#=.)])")  # text that would start a heading or a list


def to_markdown(costs: Costs) -> str:
    return render_markdown(summarize(costs))


def render_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(_paragraph(block) if isinstance(block, Paragraph) else _table(block) for block in blocks) + "\n"


def _paragraph(paragraph: Paragraph) -> str:
    text = _OPENS_BLOCK.sub(r"\1\\\2", for_markdown(paragraph.text).strip())
    return f"- {text}" if paragraph.is_item else f"**{text}**" if paragraph.tone in ("title", "warning") else text


def _table(table: Table) -> str:
    rules = ["--:" if column.kind in ("number", "share") else "---" for column in table.columns]
    rows = [[for_markdown(column.title) for column in table.columns], rules, *(map(_cell, row) for row in table.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cell(cell: Cell) -> str:
    if isinstance(cell, Share):
        return for_markdown(percent(*cell))
    if isinstance(cell, Verbatim) and "*" in cell.text:
        return f"`{cell.text}`"  # symbols are identifiers, so it holds no markup
    indent = "&emsp;" * cell.depth if isinstance(cell, Name) else ""
    return indent + for_markdown(cell if isinstance(cell, str) else cell.text)
