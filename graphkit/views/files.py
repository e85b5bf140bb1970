"""Which view each file extension stands for. Each view is imported on use."""

from dataclasses import dataclass
from importlib import import_module

from graphkit.analysis.cost.result import Costs
from graphkit.errors import UsageError, no_such
from graphkit.views.containers import with_containers

METRICS = ("macs", "flops", "params", "memory")
PICTURE_FORMATS = (".svg", ".png", ".pdf")
DRAWING_FORMATS = (".dot", ".gv", *PICTURE_FORMATS, ".html")
_TABLES = {".json": "data.json", ".csv": "data.csv", ".md": "text.markdown"}
REPORT_FORMATS = (*_TABLES, *DRAWING_FORMATS)


@dataclass(frozen=True)
class Framing:
    """What a drawing shows."""

    metric: str = "macs"
    depth: int | None = None  # of the modules that stay closed; None opens the expensive ones
    focus: str = ""  # the module to draw alone
    flat: bool = False  # a box for every node

    def __post_init__(self) -> None:
        if self.metric not in METRICS:
            raise no_such("metric", self.metric, METRICS)
        if self.flat and self.depth is not None:
            raise UsageError("--flat opens every module and --depth only some; give one of the two")


def check_renderable(suffix: str) -> None:
    """Raise if this machine lacks what the format needs."""
    if suffix in PICTURE_FORMATS:
        from graphkit.views.drawing.picture import find_dot

        find_dot(suffix)


def render(costs: Costs, suffix: str, framing: Framing | None = None) -> str | bytes:
    """The content of a file with this extension."""
    framing = framing or Framing()
    if suffix not in REPORT_FORMATS:
        raise no_such("output format", suffix, REPORT_FORMATS)
    if suffix in _TABLES:
        module = _TABLES[suffix]
        return getattr(import_module(f"graphkit.views.{module}"), f"to_{module.partition('.')[2]}")(costs)
    costs = with_containers(costs)
    if suffix in PICTURE_FORMATS:
        from graphkit.views.drawing.picture import to_picture

        return to_picture(costs, suffix, framing)
    if suffix == ".html":
        from graphkit.views.html.page import to_html

        return to_html(costs, framing)
    from graphkit.views.drawing.dot import to_dot

    return to_dot(costs, framing)
