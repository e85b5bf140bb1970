"""What a pass is: a dataclass of options with a `run` that edits a graph in place."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from onnx import ModelProto

from graphkit.analysis.cost.activations import ActivationCosts
from graphkit.analysis.cost.result import Costs
from graphkit.ir import Array, Graph
from graphkit.runtime.observe import costs_of
from graphkit.runtime.verify.intent import Intent, Port

__all__ = ["REQUIRED", "Intent", "Outcome", "Pass", "Port", "Run", "Snapshot", "option"]

REQUIRED: Any = object()


class Outcome(NamedTuple):
    """What a pass did, in a line, and what else the user should know, such as what it left alone and why."""

    summary: str
    notes: tuple[str, ...] = ()


class Snapshot(NamedTuple):
    """The model as a pass left it. Its weights stay on disk; `from_model_proto` makes it a Graph again."""

    after: "Pass | None"  # None for the model as read
    proto: ModelProto
    feeds: Mapping[str, Array] | None = None  # the real inputs of the model as read


@dataclass
class Run:
    """What the passes of one run share."""

    folder: Path = Path()  # the pipeline's; files that it names are relative to it
    activation_costs: ActivationCosts = None
    history: list[Snapshot] = field(default_factory=list)  # kept if any pass `needs_history`
    declares_shapes: bool = False  # Whether the finishing step is to declare every tensor.
    annotates: bool = False  # Whether it is to write cost metadata into a model that has none.
    measures: bool = False  # Whether that is to include measured time.

    def costs(self, graph: Graph) -> Costs:
        return costs_of(graph, self.activation_costs)


class Pass:
    """The first line of a subclass's docstring, and its options' help, are what `graphkit passes` prints."""

    needs_history: ClassVar[bool] = False
    calibrates: ClassVar[bool] = False  # If so, real inputs are mere samples to its pipeline, and fix no size.

    @property
    def name(self) -> str:
        return re.sub(r"(?<!^)(?=[A-Z])", "_", type(self).__name__).lower()

    @property
    def label(self) -> str:
        """What logs and errors call it. A pass that has an option called `name` overrides this."""
        return self.name

    def run(self, graph: Graph, run: Run) -> Outcome:
        raise NotImplementedError

    def intent(self, before: Graph, after: Graph) -> Intent:
        """Tell `verify` what this pass was meant to change. By default that is nothing.

        `verify` passes the inferred graphs from before and after the pass, for reading only. Examples:

            Intent(inputs={"x": Port("image", lambda x: x.transpose(0, 2, 3, 1))})  # renamed and channels-last
            Intent(outputs={"y": Port("y", lambda y: y.transpose(0, 3, 1, 2))})  # The function maps an output back.
            Intent(inputs={"ids": Port("ids")})  # retyped; `verify` reads the types from the graphs, and casts
            Intent(batch_axes={"x": 0})  # The new model at batch 3 must also equal three runs of the old one.
            Intent(tolerance=0.01)  # a change of precision
            Intent(is_cut=True)  # The new inputs and outputs are tensors of the old graph.

        `verify` follows or reports a change to the inputs or outputs that is not declared here.
        """
        return Intent()


def option(default: Any, read: Callable[[Any], Any], help: str) -> Any:
    """A field of a pass. `read` converts what a YAML file gives, and raises ValueError to say what it wants."""
    metadata = {"read": read, "help": help}
    return field(metadata=metadata) if default is REQUIRED else field(default=default, metadata=metadata)
