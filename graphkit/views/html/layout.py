"""Asks Graphviz where boxes and arrows go. It gets sizes only, never a name."""

from __future__ import annotations

import shutil
import subprocess
from typing import Any, NamedTuple

from graphkit.errors import GraphkitError

_SECONDS = 20  # for all the layouts of a page
_PIXELS_PER_INCH = 72
_BOX_WIDTH, _TERMINAL_WIDTH, _LINE_HEIGHT, _PADDING = 176, 120, 15, 8  # pixels


class Outline(NamedTuple):
    """All that a layout depends on."""

    boxes: tuple[int, ...]  # the number of lines of text in each
    arrows: tuple[tuple[int, int, int], ...]  # source, target, and the number of letters in the label


def has_graphviz() -> bool:
    return shutil.which("dot") is not None


def laid_out(outlines: list[Outline]) -> list[dict[str, Any]]:
    """For each outline its size, boxes and arrows, in pixels from the top left. One process lays out all."""
    source = "".join(map(_dot_source, outlines)).encode()
    try:
        done = subprocess.run(["dot", "-Tplain"], input=source, capture_output=True, timeout=_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        raise GraphkitError(f"Graphviz did not lay them out in {_SECONDS} seconds") from None
    except OSError as error:
        raise GraphkitError(f"Graphviz could not be started ({error.strerror})") from None
    answers = done.stdout.decode(errors="replace").replace("\r", "").replace("\\\n", "").split("stop\n")[:-1]
    if len(answers) != len(outlines):
        raise GraphkitError(f"Graphviz failed (status {done.returncode})")
    return [_layout(answer, outline) for answer, outline in zip(answers, outlines, strict=True)]


def _dot_source(outline: Outline) -> str:
    lines = ["digraph { nodesep=0.2; ranksep=0.2; node [shape=box, fixedsize=true, label=x];"]
    lines.append("edge [fontname=Helvetica, fontsize=11, arrowhead=none];")
    for number, rows in enumerate(outline.boxes):
        width, height = _BOX_WIDTH if rows > 1 else _TERMINAL_WIDTH, rows * _LINE_HEIGHT + _PADDING
        lines.append(f"{number} [width={width / _PIXELS_PER_INCH:.3f}, height={height / _PIXELS_PER_INCH:.3f}];")
    lines += (f'{source} -> {target} [label="{"n" * letters}"];' for source, target, letters in outline.arrows)
    return "\n".join([*lines, "}\n"])


def _layout(answer: str, outline: Outline) -> dict[str, Any]:
    """Reads Graphviz's plain format, whose lengths are inches from the bottom left."""
    (_, _, width, height), *rows = (line.split() for line in answer.splitlines())

    def pixels(inches: str) -> int:
        return round(float(inches) * _PIXELS_PER_INCH)

    def points(words: list[str]) -> list[int]:
        return [pixels(height) - pixels(word) if place % 2 else pixels(word) for place, word in enumerate(words)]

    boxes = {int(row[1]): [*points(row[2:4]), *map(pixels, row[4:6])] for row in rows if row[0] == "node"}
    arrows = {}
    for _, source, target, count, *rest in (row for row in rows if row[0] == "edge"):
        curve, label = rest[: 2 * int(count)], rest[2 * int(count) + 1 : -2]
        arrows[int(source), int(target)] = [points(curve), points(label)]
    return {
        "size": [pixels(width), pixels(height)],
        "boxes": [boxes[number] for number in range(len(outline.boxes))],
        "arrows": [arrows.get(arrow[:2], [[], []]) for arrow in outline.arrows],
    }
