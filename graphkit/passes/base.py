"""What a pass is: a dataclass of options with a `run` that edits a graph in place."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from onnx import ModelProto

from graphkit.analysis.cost.activations import ActivationCosts
from graphkit.analysis.cost.result import Costs
from graphkit.ir import Graph
from graphkit.runtime.observe import costs_of

REQUIRED: Any = object()


class Outcome(NamedTuple):
    """What a pass did, in a line, and what else the user should know, such as what it left alone and why."""

    summary: str
    notes: tuple[str, ...] = ()


class Snapshot(NamedTuple):
    """The model as a pass left it. Its weights stay on disk; `from_model_proto` makes it a Graph again."""

    after: "Pass | None"  # None for the model as read
    proto: ModelProto


@dataclass
class Run:
    """What the passes of one run share."""

    folder: Path = Path()  # the pipeline's; files that it names are relative to it
    activation_costs: ActivationCosts = None
    history: list[Snapshot] = field(default_factory=list)  # kept if any pass `needs_history`
    declares_shapes: bool = False  # Whether the finishing step is to declare every tensor.
    annotates: bool = False  # Whether it is to write cost metadata into a model that has none.

    def costs(self, graph: Graph) -> Costs:
        return costs_of(graph, self.activation_costs)


class Pass:
    """The first line of a subclass's docstring, and its options' help, are what `graphkit passes` prints."""

    needs_history: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return re.sub(r"(?<!^)(?=[A-Z])", "_", type(self).__name__).lower()

    def run(self, graph: Graph, run: Run) -> Outcome:
        raise NotImplementedError


def option(default: Any, read: Callable[[Any], Any], help: str) -> Any:
    """A field of a pass. `read` converts what a YAML file gives, and raises ValueError to say what it wants."""
    metadata = {"read": read, "help": help}
    return field(metadata=metadata) if default is REQUIRED else field(default=default, metadata=metadata)
