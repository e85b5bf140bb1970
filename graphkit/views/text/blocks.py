"""What a textual view says, apart from how it is set: for a terminal, as Markdown or in a notebook."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple


class Name(NamedTuple):
    """A row's name. In a tree, `short` may stand in for it, since the rows above give the rest."""

    text: str
    depth: int = 0
    short: str = ""
    is_minor: bool = False


class Verbatim(NamedTuple):
    """Digits or arithmetic, which may be wrapped and are never cut."""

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
    """Without titles it is a list of facts."""

    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]


class Paragraph(NamedTuple):
    text: str
    tone: Literal["plain", "title", "note", "warning"] = "plain"
    is_item: bool = False  # of a list, under the paragraph before it


Block = Table | Paragraph


def facts(rows: Sequence[Sequence[Cell]]) -> Table:
    """Each row is a label and what there is to say."""
    return Table([Column("", "name"), Column("", "wrapped")], rows)
