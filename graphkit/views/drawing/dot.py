"""The Graphviz source of a drawing."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, count
from textwrap import wrap

from graphkit.analysis.cost.result import Costs
from graphkit.pause import collector_paused
from graphkit.views.drawing.collapse import MOST_BOXES
from graphkit.views.drawing.columns import is_broad, wrapped
from graphkit.views.drawing.heat import COLOURS, FIRST_DARK, NO_COST, Scale
from graphkit.views.drawing.sketch import Arrow, Box, Frame, Sketch, is_half, is_narrow
from graphkit.views.drawing.sketching import sketch_of
from graphkit.views.drawing.titles import Title, Titles
from graphkit.views.escape import for_html, printable
from graphkit.views.framing import Framing

_UNCOUNTED = "#0b62c4"  # blue stands apart from the heat scale for every kind of colour blindness
_FRAME_FILLS = ("#f7f9fb", "white")
_FRAME_STYLES = {
    "module": 'style="rounded,filled"; color="#c3c8d0"; penwidth=1',
    "body": 'style="rounded,filled,dashed"; color="#4a4f58"; penwidth=1',
    "run": 'style="rounded,filled"; color="#4a4f58"; penwidth=1.8',
}
_HALF, _QUANTIZED = "#7b3fb0", "#0a7d5a"  # the colours of arrows that carry such types
_FONT = "Arial,Helvetica,sans-serif"
_LONGEST_LINE = 120
_LONGEST_TOOLTIP = 600
_MOST_ROWS = 16  # in one quoted string, since Graphviz refuses one of 16 kB
_PREAMBLE = f"""\
  graph [fontname="{_FONT}", fontsize=13, labelloc=t, labeljust=l, nodesep=0.2, ranksep=0.14, pad=0.2, newrank=true];
  node [fontname="{_FONT}", fontsize=14, shape=box, style="rounded,filled", fillcolor="{NO_COST}",
        color="#8a8f98", fontcolor="#16181d", penwidth=0.8, width=0.5, height=0.28, margin="0.1,0.04"];
  edge [fontname="{_FONT}", fontsize=11, color="#9299a3", fontcolor="#4a4f58", arrowsize=0.6, penwidth=0.9];"""
_TERMINAL = 'style=filled, fillcolor="#e3ecf7", color="#e3ecf7"'
_STYLES = {
    "node": "",
    "group": 'shape=box3d, style=filled, margin="0.12,0.07"',
    "input": _TERMINAL,
    "output": _TERMINAL,
    "rest": 'style="rounded,filled,dotted"',
    "connector": "shape=circle, fixedsize=true, width=0.28, fontsize=10, fillcolor=white",
}
_LINES = {"data": "", "result": "style=dashed", "carried": "style=dashed, dir=back"}


def to_dot(costs: Costs, framing: Framing | None = None) -> str:
    """With `flat` it is one graph in one piece, since other programs may read it."""
    framing = framing or Framing()
    with collector_paused():
        return dot_source(sketch_of(costs, framing, MOST_BOXES), wrap=not framing.flat)


def dot_source(sketch: Sketch, *, wrap: bool) -> str:
    columns, arrows = wrapped(sketch) if wrap else ([sketch.boxes], sketch.arrows)
    scale = Scale(max((box.weight for box in sketch.boxes), default=0), sketch.whole)
    lines = ["digraph model {", _PREAMBLE, f"  label=<{_legend(sketch, scale)}>;", '  tooltip=" ";']
    if len(columns) == 1 and is_broad(sketch):
        lines.append("  rankdir=LR; ranksep=0.8;")
    ids: dict[Box | Title, str] = {box: f"n{number}" for number, box in enumerate(chain.from_iterable(columns))}
    frame_numbers = count()
    for column, boxes in enumerate(columns):
        for depth, item in _nested(boxes):
            if isinstance(item, Box):
                text = f"{ids[item]} [{_box_attributes(item, scale)}];"
            elif isinstance(item, Frame):
                number, is_continued = next(frame_numbers), (item, column - 1) in ids
                ids[item, column] = f"t{number}"
                text = _frame_opening(replace(item, cost="continued") if is_continued else item, number, depth)
            else:
                text = "}"
            lines.append("  " * (depth + 1) + text)
    titles = Titles(columns, arrows)
    lines += (f"  {ids[title]} -> {ids[below]} [style=invis];" for title, below in titles.stays())
    for arrow, label in zip(arrows, _labels(arrows), strict=True):
        rows = 1 + len(set(titles.above(arrow.target)) - set(titles.above(arrow.source)))
        lines.append(f"  {ids[arrow.source]} -> {ids[arrow.target]}{_arrow_attributes(arrow, label, rows)};")
    return "\n".join([*lines, "}", ""])


def _labels(arrows: list[Arrow]) -> Iterator[str]:
    """A tensor with several users is described once."""
    said: set[tuple[Box, str, str]] = set()
    for arrow in arrows:
        words = [arrow.shape if arrow.has_new_shape else "", arrow.dtype if arrow.has_new_type else ""]
        key = arrow.source, arrow.shape, arrow.dtype
        yield "" if key in said else " ".join(filter(None, words))
        said.add(key)


def _arrow_attributes(arrow: Arrow, label: str, rows: int) -> str:
    """`rows` leaves room for the titles that the arrow passes."""
    colour = _HALF if is_half(arrow.dtype) else _QUANTIZED if is_narrow(arrow.dtype) else ""
    attributes = [
        f"label={_quoted(f' {label}')}" if label else "",
        _LINES[arrow.kind],
        f'color="{colour}", fontcolor="{colour}", penwidth=1.3' if colour else "",
        f"minlen={rows}" if rows > 1 else "",
    ]
    return f" [{', '.join(filter(None, attributes))}]" if any(attributes) else ""


def _nested(boxes: list[Box]) -> Iterator[tuple[int, Box | Frame | None]]:
    """The boxes with their depths, each frame where it opens, and None where it closes."""
    open_frames: list[Frame] = []
    for box in sorted(boxes, key=lambda box: box.kind in ("input", "output")):  # they must not split a frame
        while tuple(open_frames) != box.frames[: len(open_frames)]:
            open_frames.pop()
            yield len(open_frames), None
        for frame in box.frames[len(open_frames) :]:
            yield len(open_frames), frame
            open_frames.append(frame)
        yield len(open_frames), box
    yield from ((depth, None) for depth in reversed(range(len(open_frames))))


def _box_attributes(box: Box, scale: Scale) -> str:
    attributes = [f"label={_quoted(*box.lines)}", _STYLES[box.kind]]
    if box.weight > 0:
        band = scale.band(box.weight)
        attributes += [f'fillcolor="{COLOURS[band]}"', "fontcolor=white" if band >= FIRST_DARK else ""]
    if box.is_uncounted:
        attributes.append(f'style="filled,dashed", color="{_UNCOUNTED}", penwidth=2')
    attributes.append(f"tooltip={_tooltip(box.tooltip or box.lines[0])}")
    return ", ".join(filter(None, attributes))


def _frame_opening(frame: Frame, number: int, depth: int) -> str:
    """The start of a frame's cluster, and within it the cluster of its title; `titles.py` says why."""
    cost = f'<br align="left"/><font point-size="12">{_markup(frame.cost)}</font>' if frame.cost else ""
    return (
        f'subgraph cluster_frame_{number} {{ label=""; tooltip={_tooltip(frame.tooltip)}; {_FRAME_STYLES[frame.kind]}; '
        f'fillcolor="{_FRAME_FILLS[depth % 2]}"; margin=6;\n{"  " * (depth + 2)}'
        f'subgraph cluster_{number} {{ label=<<b>{_markup(frame.name)}</b>{cost}<br align="left"/>>; '
        f"style=solid; peripheries=0; margin=2; t{number} [shape=point, style=invis, width=0, height=0]; }}"
    )


def _legend(sketch: Sketch, scale: Scale) -> str:
    def cell(text: str, colour: str, ink: str = "black", more: str = "") -> str:
        return (
            f'<td bgcolor="{colour}" width="52"{more}><font point-size="12" color="{ink}">{_markup(text)}</font></td>'
        )

    cells = ['<td><font point-size="12">share </font></td>', cell("none", NO_COST)]
    for band, label in enumerate(scale.labels):
        cells.append(cell(label, COLOURS[band], "white" if band >= FIRST_DARK else "black"))
    if any(box.is_uncounted for box in sketch.boxes):
        cells.append(cell("uncounted", "white", more=f' border="2" style="dashed" color="{_UNCOUNTED}"'))
    rows = [
        *(f'<font point-size="18"><b>{_markup(line)}</b></font>' for line in wrap(sketch.title, _LONGEST_LINE)),
        f'<table border="0" cellspacing="2" cellpadding="3" align="left"><tr>{"".join(cells)}</tr></table>',
        *(
            f'<font point-size="12">{_markup(line)}</font>'
            for note in sketch.notes
            for line in wrap(note, _LONGEST_LINE)
        ),
    ]
    rows.append(" ")
    body = "".join(f'\n    <tr><td align="left">{row}</td></tr>' for row in rows)
    return f'<table border="0" cellspacing="0" cellpadding="2">{body}\n  </table>'


def _escaped(text: str) -> str:
    """Graphviz reads backslashes and entities in a label."""
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


def _quoted(*lines: str) -> str:
    escaped = [_escaped(row) for line in lines for row in _rows(line)]
    return '"' + ('\\n" + "' if len(escaped) > _MOST_ROWS else "\\n").join(escaped) + '"'


def _tooltip(text: str) -> str:
    """Graphviz takes the backslashes out of a tooltip twice."""
    text = text if len(text) <= _LONGEST_TOOLTIP else f"{text[:_LONGEST_TOOLTIP]}…"
    return '"' + _escaped(printable(text).replace("\\", "\\\\")) + '"'


def _markup(text: str) -> str:
    """Text within a label that is written like HTML."""
    return "<br/>".join(for_html(row).replace("\\", "\\\\").replace("&#x27;", "'") for row in _rows(text))


def _rows(text: str) -> list[str]:
    """Graphviz refuses a very wide box."""
    text = printable(text)
    return [text[start : start + _LONGEST_LINE] for start in range(0, len(text), _LONGEST_LINE)]
