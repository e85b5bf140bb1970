"""The command `graphkit draw`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from graphkit.analysis.cost.metrics import metrics_for
from graphkit.cli.common import Adding, ModelArgument, Reading, tell
from graphkit.cli.output import EachOption
from graphkit.errors import UsageError, no_such

_METRICS = "|".join(metric.aliases[0] if metric.aliases else metric.name for metric in metrics_for("drawings"))


def draw(
    model: ModelArgument,
    reading: Reading,
    adding: Adding,
    output: Annotated[
        list[Path],
        typer.Option(
            "--output", "-o", metavar="FILE", readable=False, help="A .dot, .svg, .png, .pdf, .html or .graphml file."
        ),
    ],
    depth: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="A box for each module at this depth.", show_default=False)
    ] = None,
    metric: Annotated[str, typer.Option(metavar=_METRICS, help="What the colours show.")] = "macs",
    focus: Annotated[str, typer.Option(metavar="MODULE", help="Draw this module alone.", show_default=False)] = "",
    flat: Annotated[bool, typer.Option("--flat", help="A box for each node.")] = False,
    each: EachOption = False,
) -> None:
    """Draw where a model's cost is, as a heat map or an HTML report."""
    from graphkit.cli.progress import progress
    from graphkit.formats.atomic_write import staged
    from graphkit.outputs import check_outputs
    from graphkit.views.files import DRAWING_FORMATS, render
    from graphkit.views.framing import Framing

    framing = Framing(metric, depth, focus, flat, each)
    paths = list(dict.fromkeys(output))
    for path in paths:
        if not path.suffix and not path.is_dir():
            raise UsageError(
                f"the output {path} has no extension to pick its format", hint="Add one, such as .svg or .html"
            )
        if path.suffix.lower() not in DRAWING_FORMATS and not path.is_dir():
            raise no_such("drawing format", path.suffix, DRAWING_FORMATS, str(path))
    check_outputs(paths)
    with progress(f"reading {model.name}") as say, staged() as stage:
        has_page = any(path.suffix.lower() == ".html" for path in paths)
        costs = reading.costs(model, replace(adding.extras(), plans_if_possible=has_page))
        for path in paths:
            say(f"drawing {path.name}")
            stage.write(path, render(costs, path.suffix.lower(), framing))
    for path in paths:
        tell(f"wrote {path}")
    reading.enforce_strict(costs)
