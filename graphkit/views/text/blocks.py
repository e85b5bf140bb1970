"""The tables and paragraphs of a text view, before they are laid out for a terminal, Markdown or a notebook."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple


class Name(NamedTuple):
    """A row's name. In a tree, `short` may stand in for it, since the rows above give the rest."""

    text: str
    depth: int = 0
    short: str = ""
    is_minor: bool = False  # the row stands for a remainder, such as "(12 more)"


class Verbatim(NamedTuple):
    """A number or formula in full. It may be wrapped, but is never shortened."""

    text: str


class Share(NamedTuple):
    part: int
    whole: int


Cell = str | Name | Verbatim | Share


class Column(NamedTuple):
    """A table has at most one `name`, which comes first, and one `wrapped` or `share`, which comes last."""

    title: str
    kind: Literal["name", "word", "number", "wrapped", "share"] = "number"


class Table(NamedTuple):
    """If no column has a title, the table has no header row."""

    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]


class Paragraph(NamedTuple):
    text: str
    tone: Literal["plain", "title", "note", "warning"] = "plain"
    is_item: bool = False  # of a list, under the paragraph before it


Block = Table | Paragraph


def facts(rows: Sequence[Sequence[Cell]]) -> Table:
    """A table without a header, in which each row is a label and its value."""
    return Table([Column("", "name"), Column("", "wrapped")], rows)
