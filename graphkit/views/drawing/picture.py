"""SVG, PNG and PDF, laid out by Graphviz."""

import shutil
import subprocess
import warnings
from collections.abc import Iterator
from dataclasses import replace

from graphkit.analysis.cost.result import Costs
from graphkit.errors import GraphkitError, GraphkitWarning
from graphkit.views.drawing.collapse import MOST_BOXES
from graphkit.views.drawing.dot import dot_source
from graphkit.views.drawing.sketch import Sketch
from graphkit.views.drawing.sketching import sketch_of
from graphkit.views.framing import Framing

SECONDS = 6.0  # that Graphviz gets for a layout of the usual size; a larger one gets three times as long

_MOST_ITEMS = 4000  # boxes and arrows; more are not worth a try
_OPTIONS = {".png": ("-Gdpi=144", "-Gsize=56,56"), ".pdf": ("-Gsize=200,200",)}  # inches that viewers can open


def find_dot(suffix: str) -> str:
    program = shutil.which("dot")
    if program is None:
        raise GraphkitError(
            f"a {suffix} picture needs Graphviz's `dot`, which is not on PATH",
            hint="Install it with `apt install graphviz`, "
            "`brew install graphviz` or `winget install graphviz`, or write a .dot or .html file, which need nothing",
        )
    return program


def to_picture(costs: Costs, suffix: str, framing: Framing) -> bytes:
    """The drawing as it was asked for or, with a warning, as far collapsed as it takes to lay it out."""
    command = [find_dot(suffix), f"-T{suffix[1:]}", *_OPTIONS.get(suffix, ())]
    setback = problem = ""
    for sketch in _ever_smaller(costs, framing):
        if setback:
            sketch.notes.append(f"Collapsed further, since {setback}.")
        try:
            picture = _laid_out(sketch, command)
        except GraphkitError as error:
            problem = str(error)
            setback = setback or problem
            continue
        if setback:
            advice = "Draw one module with --focus, or write a .dot or .html file"
            message = f"the picture is collapsed to {len(sketch.boxes):,} boxes, since {setback}. {advice}"
            warnings.warn(message, GraphkitWarning, stacklevel=2)
        return picture
    raise GraphkitError(
        f"cannot draw a {suffix} picture: {problem}", hint="Check Graphviz, or write a .dot or .html file"
    )


def _ever_smaller(costs: Costs, framing: Framing) -> Iterator[Sketch]:
    automatic = replace(framing, depth=None, flat=False)
    if framing != automatic:
        yield sketch_of(costs, framing, MOST_BOXES)
    for boxes in (MOST_BOXES, MOST_BOXES // 3, MOST_BOXES // 12):
        yield sketch_of(costs, automatic, boxes)


def _laid_out(sketch: Sketch, command: list[str]) -> bytes:
    boxes = f"{len(sketch.boxes):,} boxes"
    if len(sketch.boxes) + len(sketch.arrows) > _MOST_ITEMS:
        raise GraphkitError(f"{boxes} and {len(sketch.arrows):,} arrows are too many to lay out")
    source = dot_source(sketch, wrap=True).encode()
    seconds = SECONDS * (3 if len(sketch.boxes) > 2 * MOST_BOXES else 1)
    try:
        done = subprocess.run(command, input=source, capture_output=True, timeout=seconds, check=False)
    except subprocess.TimeoutExpired:
        raise GraphkitError(f"Graphviz did not lay out {boxes} in {seconds:g} seconds") from None
    if done.returncode or not done.stdout:
        complaint = done.stderr.decode(errors="replace").strip().partition("\n")[0][:200]
        raise GraphkitError(f"Graphviz failed on {boxes} ({complaint or f'status {done.returncode}'})")
    return done.stdout
