"""The Graphviz source of a drawing."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, count
from textwrap import wrap

from graphkit.analysis.cost.result import Costs
from graphkit.pause import collector_paused
from graphkit.views.drawing.collapse import MOST_BOXES
from graphkit.views.drawing.columns import is_broad, wrapped
from graphkit.views.drawing.heat import COLOURS, FIRST_DARK, NO_COST, Scale
from graphkit.views.drawing.sketch import Box, Frame, Sketch
from graphkit.views.drawing.sketching import sketch_of
from graphkit.views.escape import for_html, printable
from graphkit.views.framing import Framing

_UNCOUNTED = "#0b62c4"  # blue stands apart from the heat scale for every kind of colour blindness
_FRAME_FILLS = ("#f7f9fb", "white")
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
    numbers = {box: number for number, box in enumerate(box for column in columns for box in column)}
    lines = ["digraph model {", _PREAMBLE, f"  label=<{_legend(sketch, scale)}>;", '  tooltip=" ";']
    if len(columns) == 1 and is_broad(sketch):
        lines.append("  rankdir=LR; ranksep=0.8;")
    frame_numbers = count()
    for depth, item in chain.from_iterable(map(_nested, columns)):
        if isinstance(item, Box):
            text = f"n{numbers[item]} [{_box_attributes(item, scale)}];"
        elif isinstance(item, Frame):
            text = f"subgraph cluster_{next(frame_numbers)} {{ {_frame_attributes(item, depth)}"
        else:
            text = "}"
        lines.append("  " * (depth + 1) + text)
    said: set[tuple[Box, str]] = set()  # a tensor with several users has its shape once
    for arrow in arrows:
        label = "" if arrow.is_implied or (arrow.source, arrow.label) in said else arrow.label
        said.add((arrow.source, arrow.label))
        attributes = ", ".join(filter(None, [label and f"label={_quoted(f' {label}')}", _LINES[arrow.kind]]))
        lines.append(f"  n{numbers[arrow.source]} -> n{numbers[arrow.target]}{attributes and f' [{attributes}]'};")
    return "\n".join([*lines, "}", ""])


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


def _frame_attributes(frame: Frame, depth: int) -> str:
    style = '"rounded,filled,dashed"; color="#4a4f58"' if frame.is_body else '"rounded,filled"; color="#c3c8d0"'
    return (
        f"label=<<b>{_markup(frame.name)}</b>&#160; {_markup(frame.cost)}>; tooltip={_tooltip(frame.tooltip)}; "
        f'style={style}; fillcolor="{_FRAME_FILLS[depth % 2]}"; margin=7;'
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
