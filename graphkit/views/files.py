"""Which view each file extension stands for. Each view is imported on use."""

from importlib import import_module

from graphkit.analysis.cost.containers import with_containers
from graphkit.analysis.cost.quantized import with_weights_at_users
from graphkit.analysis.cost.result import Costs
from graphkit.errors import no_such
from graphkit.views.framing import Framing

PICTURE_FORMATS = (".svg", ".png", ".pdf")
DRAWING_FORMATS = (".dot", ".gv", *PICTURE_FORMATS, ".html", ".graphml")
_UNFRAMED = {  # the module and function of each format that always shows the whole model
    ".json": ("data.json", "to_json"),
    ".csv": ("data.csv", "to_csv"),
    ".md": ("text.markdown", "to_markdown"),
    ".tex": ("text.latex", "to_latex"),
    ".graphml": ("data.network", "to_graphml"),
}
REPORT_FORMATS = tuple(dict.fromkeys((*_UNFRAMED, *DRAWING_FORMATS)))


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
    if suffix in _UNFRAMED:
        module, function = _UNFRAMED[suffix]
        return getattr(import_module(f"graphkit.views.{module}"), function)(costs)
    costs.metric(framing.metric, "drawings")
    costs = with_containers(with_weights_at_users(costs))
    if suffix in PICTURE_FORMATS:
        from graphkit.views.drawing.picture import to_picture

        return to_picture(costs, suffix, framing)
    if suffix == ".html":
        from graphkit.views.html.page import to_html

        return to_html(costs, framing)
    from graphkit.views.drawing.dot import to_dot

    return to_dot(costs, framing)
