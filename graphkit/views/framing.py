"""What a drawing or an HTML page is asked to show."""

from dataclasses import dataclass

from graphkit.analysis.cost.metrics import find_metric
from graphkit.errors import UsageError


@dataclass(frozen=True)
class Framing:
    metric: str = "macs"
    depth: int | None = None  # of the modules that stay closed; None opens the expensive ones
    focus: str = ""  # the module to draw alone
    flat: bool = False  # a box for every node
    each: bool = False  # Equal modules are all drawn, where one would stand for them.

    def __post_init__(self) -> None:
        object.__setattr__(self, "metric", find_metric(self.metric, "drawings").name)  # it may have been an alias
        if self.flat and self.depth is not None:
            raise UsageError("--flat opens every module and --depth only some", hint="Give one of the two")
