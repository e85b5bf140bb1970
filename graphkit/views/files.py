"""Which view each file extension stands for."""

from graphkit.analysis.costs import Costs

REPORT_FORMATS = (".json",)


def check_renderable(suffix: str) -> None:
    """Raise if this machine lacks what the format needs."""


def render(costs: Costs, suffix: str) -> str | bytes:
    from graphkit.views.json import to_json

    return to_json(costs)
