"""Wraps a tall sketch into columns. An arrow that leaves its column ends at a letter, and goes on from it."""

from __future__ import annotations

from dataclasses import replace
from itertools import accumulate, pairwise
from math import sqrt

from graphkit.views.drawing.cuts import crossings, narrow_cuts
from graphkit.views.drawing.sketch import Arrow, Box, Sketch

_BROADEST, _TALLEST_BROAD = 6, 24  # A sketch with more boxes in the average row, and no more rows, is broad.
_TALLEST_SINGLE = 32  # rows of a sketch that is left as it is
# A column's width, in the heights of a row: its own, and what each arrow that passes a row adds.
_COLUMN_WIDTH, _ARROW_WIDTH = 1.2, 0.9


def wrapped(sketch: Sketch) -> tuple[list[list[Box]], list[Arrow]]:
    """The boxes of each column, and arrows that stay within one."""
    boxes = _with_terminals_in_place(sketch)
    places = {box: place for place, box in enumerate(boxes)}
    links = [(places[arrow.source], places[arrow.target]) for arrow in sketch.arrows]
    rows = _rows(len(boxes), links)
    if not rows or rows[-1] < _TALLEST_SINGLE:
        return [boxes], sketch.arrows
    widths = crossings(len(boxes), links)
    ideal = sqrt(rows[-1] / (_COLUMN_WIDTH + _ARROW_WIDTH * sum(widths) / len(widths)))
    for place, (above, below) in enumerate(pairwise(boxes), 1):  # A frame is better left whole, above all a run's.
        widths[place] += sum(6 if frame.kind == "run" else 2 for frame in set(above.frames) & set(below.frames))
    starts = _best_cuts(rows, widths, ideal)
    columns = [boxes[start:end] for start, end in pairwise([*starts, len(boxes)])]
    return columns, _connected(columns, sketch.arrows)


def is_broad(sketch: Sketch) -> bool:
    """Whether it has so many boxes side by side that it reads better from left to right."""
    places = {box: place for place, box in enumerate(sketch.boxes)}
    rows = _rows(len(places), [(places[arrow.source], places[arrow.target]) for arrow in sketch.arrows])
    height = max(rows, default=0) + 1
    return height <= _TALLEST_BROAD and len(places) > _BROADEST * height


def _best_cuts(rows: list[int], widths: list[int], ideal: float) -> list[int]:
    """A column more or less may let every cut fall between two layers."""

    def flaws(starts: list[int]) -> float:
        heights = [end - start for start, end in pairwise([*(rows[start] for start in starts), rows[-1] + 1])]
        waste = max(heights) * len(heights) / sum(heights) - 1
        return sum(widths[start] for start in starts) / max(len(starts) - 1, 1) + 8 * waste + abs(len(starts) - ideal)

    counts = range(max(round(ideal) - 1, 1), round(ideal) + 2)
    return min((narrow_cuts(rows, widths, count, slack) for count in counts for slack in (0.15, 0.3)), key=flaws)


def _with_terminals_in_place(sketch: Sketch) -> list[Box]:
    """An input comes just before its first user, and an output just after its last source."""
    places = {box: float(place) for place, box in enumerate(sketch.boxes)}
    moved: dict[Box, float] = {}
    for arrow in sketch.arrows:
        if arrow.source.kind == "input":
            moved[arrow.source] = min(moved.get(arrow.source, len(places)), places[arrow.target] - 0.25)
        elif arrow.target.kind == "output":
            moved[arrow.target] = max(moved.get(arrow.target, 0), places[arrow.source] + 0.25)
    return sorted(sketch.boxes, key=(places | moved).__getitem__)


def _rows(count: int, links: list[tuple[int, int]]) -> list[int]:
    """For each box, about how far down the sketch has come."""
    rows = [0] * count
    for source, target in sorted(links):
        if source < target:
            rows[target] = max(rows[target], rows[source] + 1)
    return list(accumulate(rows, max))


def _connected(columns: list[list[Box]], arrows: list[Arrow]) -> list[Arrow]:
    """Adds the connectors to the columns. An input is simply drawn again."""
    homes = {box: number for number, column in enumerate(columns) for box in column}
    stand_ins: dict[tuple[Box, int], Box] = {}
    letters: dict[Box, str] = {}
    kept = []

    def stand_in(box: Box, column: int) -> Box:
        if (box, column) not in stand_ins:
            is_terminal = box.kind in ("input", "output")
            stand_ins[box, column] = replace(box) if is_terminal else Box("connector", [letters[box]], box.lines[0])
            columns[column].append(stand_ins[box, column])
        return stand_ins[box, column]

    for arrow in sorted(arrows, key=lambda arrow: homes[arrow.source]):
        source, target = arrow.source, arrow.target
        if homes[source] == homes[target]:
            kept.append(arrow)
        elif target.kind == "output":
            kept.append(replace(arrow, target=stand_in(target, homes[source])))
        else:
            if source.kind != "input" and source not in letters:
                letters[source] = _letters(len(letters))
                kept.append(Arrow(source, stand_in(source, homes[source]), dtype=arrow.dtype, kind=arrow.kind))
            kept.append(replace(arrow, source=stand_in(source, homes[target]), has_new_shape=True))
    return kept


def _letters(number: int) -> str:
    """A, B, ... Z, AA, AB, ..."""
    rest, last = divmod(number, 26)
    return (_letters(rest - 1) if rest else "") + chr(ord("A") + last)
