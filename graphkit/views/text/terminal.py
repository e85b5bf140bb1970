"""Lays out blocks as lines of a fixed width, with colour only on a terminal.

rich would do this too, but importing it and laying out a table takes longer than costing most models.
"""

from __future__ import annotations

import os
import re
import shutil
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from graphkit.views.escape import printable
from graphkit.views.text.blocks import Block, Cell, Column, Name, Paragraph, Share, Table
from graphkit.views.units import percent

WIDTH = 80
_WIDEST = 120
_GAP = "  "
_PERCENT = len(">99.9%")
_SHORTEST_BAR, _LONGEST_BAR = 6, 20
_SHORTEST_NAME, _LONGEST_WORD = 12, 23
_EIGHTHS = " ▏▎▍▌▋▊▉█"
_IN_ASCII = {"≥": ">=", "≤": "<=", "≈": "~", "\u00d7": "x", "…": "..."}
_STYLES = {"title": "1", "note": "2", "warning": "33", "bar": "36"}
_BREAKS = (  # where a line may break, from the best place to the worst
    re.compile(
        r"(?<= )(?<!--dim )(?<!--value )(?<!--inputs )(?=\S)(?![^()\[\]]{0,16}[)\]])"
    ),  # not just before a bracket closes
    re.compile(r"(?<=[*/,(. ])(?![*/])"),
    re.compile(""),
)


@dataclass(frozen=True)
class Terminal:
    width: int = WIDTH
    has_colour: bool = False
    encoding: str = "utf-8"

    @staticmethod
    def plain() -> Terminal:
        """A terminal of 80 columns without colour, for a string that the caller may print later."""
        return Terminal(encoding=getattr(sys.stdout, "encoding", None) or "utf-8")

    @staticmethod
    def of_stdout() -> Terminal:
        plain = Terminal.plain()
        if not sys.stdout.isatty():
            return plain
        has_colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        width = min(max(shutil.get_terminal_size().columns, WIDTH), _WIDEST)
        return Terminal(width, has_colour, plain.encoding)

    def render(self, blocks: Iterable[Block]) -> str:
        lines: list[str] = []
        for block in blocks:
            if lines and not (isinstance(block, Paragraph) and block.is_item):
                lines.append("")
            lines += self._paragraph(block) if isinstance(block, Paragraph) else self._table(block)
        return "\n".join(line.rstrip() for line in lines)

    def encodable(self, text: str) -> str:
        """`text` with ASCII or an escape in place of each character that the encoding lacks."""
        if text.isascii():
            return text
        if not self._has_symbols:
            text = text.translate(str.maketrans(_IN_ASCII))
        return text.encode(self.encoding, "backslashreplace").decode(self.encoding)

    @property
    def _has_symbols(self) -> bool:
        return self.encoding.lower().startswith("utf")

    def _styled(self, text: str, style: str) -> str:
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if self.has_colour and style in _STYLES and text else text

    def _paragraph(self, paragraph: Paragraph) -> Iterator[str]:
        margin = "- " if paragraph.is_item else ""
        for line in wrap(self._text(paragraph.text), self.width - len(margin)):
            yield margin + self._styled(line, paragraph.tone)
            margin = " " * len(margin)

    def _text(self, cell: Cell) -> str:
        if isinstance(cell, Share):
            return percent(*cell)
        indent = _GAP * min(cell.depth, 8) if isinstance(cell, Name) else ""
        return indent + self.encodable(printable(cell if isinstance(cell, str) else cell.text))

    def _table(self, table: Table) -> Iterator[str]:
        titles = [column.title for column in table.columns]
        rows: list[Sequence[Cell]] = [titles, *table.rows] if any(titles) else list(table.rows)
        texts = [list(map(self._text, row)) for row in rows]
        widths = self._widths(table.columns, texts)
        for row, cells in zip(rows, texts, strict=True):
            name = row[0] if isinstance(row[0], Name) else Name("")
            if name.short and width_of(cells[0]) > widths[0]:
                cells[0] = self._text(name._replace(text=name.short))
            style = "title" if row is titles else "note" if name.is_minor else "plain"
            lines = [self._styled(line.rstrip(), style) for line in self._row(table.columns, cells, widths)]
            if isinstance(row[-1], Share) and (bar := self._bar(row[-1], widths[-1] - _PERCENT - 1)):
                lines[-1] += " " + self._styled(bar, "note" if name.is_minor else "bar")
            yield from lines

    def _widths(self, columns: Sequence[Column], texts: list[list[str]]) -> list[int]:
        """Number columns get their full width first, then the name column, and the last column gets the rest."""
        widths = [max((width_of(row[index]) for row in texts), default=0) for index in range(len(columns))]
        widths = [min(w, _LONGEST_WORD) if c.kind == "word" else w for c, w in zip(columns, widths, strict=True)]
        last = columns[-1].kind
        middle = widths[1:-1] if last in ("share", "wrapped") else widths[1:]
        room = self.width - sum(middle) - len(_GAP) * (len(columns) - 1)
        reserved = {"share": _PERCENT + 1 + _SHORTEST_BAR, "wrapped": min(widths[-1], room * 3 // 5)}.get(last, 0)
        widths[0] = min(widths[0], max(room - reserved, _SHORTEST_NAME))
        if last == "share":
            widths[-1] = min(room - widths[0], _PERCENT + 1 + _LONGEST_BAR)
        elif last == "wrapped":
            widths[-1] = max(room - widths[0], _SHORTEST_NAME)
        return widths

    def _row(self, columns: Sequence[Column], cells: list[str], widths: list[int]) -> Iterator[str]:
        """A name that is too long for its column stays whole, on a line of its own."""
        line = ""
        for column, text, width in zip(columns, cells, widths, strict=True):
            if column.kind == "wrapped":
                first, *rest = wrap(text, width)
                yield line + first
                yield from (" " * width_of(line) + more for more in rest)
                return
            if column.kind == "name" and width_of(text) > width:
                yield from wrap(text, self.width)
                text = ""
            elif column.kind == "word" and width_of(text) > width:
                text = wrap(text, width - 3)[0] + "..."
            padding = " " * ((_PERCENT if column.kind == "share" else width) - width_of(text))
            line += (text + padding if column.kind in ("name", "word") else padding + text) + _GAP
        yield line

    def _bar(self, share: Share, width: int) -> str:
        if share.whole <= 0 or share.part <= 0 or width <= 0:
            return ""
        eighths = 8 * width * min(share.part, share.whole) // share.whole
        if not self._has_symbols:
            return "#" * ((eighths + 4) // 8)
        return (_EIGHTHS[8] * (eighths // 8) + _EIGHTHS[eighths % 8]).rstrip()


def width_of(text: str) -> int:
    """How many of a terminal's columns the text takes."""
    if text.isascii():
        return len(text)
    visible = (each for each in text if unicodedata.category(each) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in visible)


def wrap(text: str, width: int) -> list[str]:
    """Breaks at spaces; within a longer word after an operator or slash; and failing that, anywhere."""

    def pieces(whole: str, level: int) -> Iterator[str]:
        if level == len(_BREAKS) or width_of(whole.rstrip()) <= width:
            yield whole
        else:
            yield from (piece for part in _BREAKS[level].split(whole) for piece in pieces(part, level + 1))

    lines = [""]
    for piece in pieces(text, 0):
        if lines[-1].strip() and width_of(lines[-1] + piece.rstrip()) > width:
            lines.append("")
        elif width_of(lines[-1] + piece.rstrip()) > width:
            lines[-1] = ""
        lines[-1] += piece
    return [line.rstrip() for line in lines]
