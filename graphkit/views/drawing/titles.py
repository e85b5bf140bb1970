"""Keeps arrows off the titles of frames.

Graphviz routes an arrow through the label of a cluster that the arrow enters, but around any other cluster. So each
title is the label of a small cluster of its own, which unseen edges hold above the first boxes of its frame.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphkit.views.drawing.sketch import Arrow, Box, Frame

Title = tuple[Frame, int]  # A frame has a title in each column that it is in.


class Titles:
    def __init__(self, columns: list[list[Box]], arrows: list[Arrow]) -> None:
        self._columns = {box: number for number, column in enumerate(columns) for box in column}
        self._places = {box: place for place, box in enumerate(self._columns)}
        self._depths = dict.fromkeys(self._columns, 0)  # how many of a box's frames hold a box above it
        for arrow in arrows:
            if self._places[arrow.source] < self._places[arrow.target]:
                common = len(set(arrow.source.frames) & set(arrow.target.frames))
                self._depths[arrow.target] = max(self._depths[arrow.target], common)

    def above(self, box: Box) -> list[Title]:
        """The titles of the frames in which nothing comes before this box, outermost first."""
        return [(frame, self._columns[box]) for frame in box.frames[self._depths[box] :]]

    def stays(self) -> Iterator[tuple[Title, Title | Box]]:
        """Each title, with the titles and boxes that are directly beneath it."""
        pairs: dict[tuple[Title, Title | Box], None] = {}
        for box in self._columns:
            titles = self.above(box)
            pairs.update(dict.fromkeys(zip(titles, [*titles[1:], box], strict=False)))
        return iter(pairs)
