"""`analyze` and `load_report`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnx import ModelProto

from graphkit.analysis.cost.activations import ActivationCosts
from graphkit.analysis.inputs.spec import InputSpec, ShapeSpec, spec_of
from graphkit.api.files import load_privately
from graphkit.api.options import FilePath, add_operators, spec_from
from graphkit.errors import UsageError, options_as_typed
from graphkit.extras import Extras
from graphkit.ir import Array, Graph
from graphkit.pause import collector_paused
from graphkit.report import Report

if TYPE_CHECKING:
    pass


@options_as_typed()
def analyze(
    model: FilePath | ModelProto | Graph | Any,
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    activation_costs: ActivationCosts = None,
    memory_plan: bool | int = False,
    sparsity: bool = False,
    measure: bool = False,
    threads: int | None = None,
    provider: str | None = None,
    **options: Any,
) -> Report:
    """Cost a model as it is. It takes whatever `load` takes.

    It also takes a Graph, which stays unchanged. Sizes and values given here win over those given to `load`.
    `memory_plan` adds the plan of `graphkit memory`; a number is the alignment of its offsets.
    `sparsity` reads the weights, and adds the counts without their zeros.
    `measure` adds the time that each node takes in ONNX Runtime, with these `threads` and this `provider`.
    """
    extras = Extras(memory_plan=memory_plan, sparsity=sparsity, measure=measure, threads=threads, provider=provider)
    if isinstance(model, Graph):
        if args is not None or kwargs:
            raise UsageError("args and kwargs are for calling a PyTorch model", hint="A Graph takes `shapes`")
        if options.pop("train", False) and model.model.step is None:
            raise UsageError("a Graph has been read without a training step", hint="Give train=True to `load`")
        graph, spec = _question(model, **options)
        return Report(extras.costs(graph, activation_costs, spec))
    # A module's own code may leave large tensors in cycles, so the collector stays on for it.
    with collector_paused() if isinstance(model, str | PathLike | ModelProto) else nullcontext():
        return Report(extras.costs(load_privately(model, args, kwargs, **options), activation_costs))


@options_as_typed()
def load_report(
    path: FilePath,
    *,
    shapes: Mapping[str, ShapeSpec] | ShapeSpec | None = None,
    dims: Mapping[str, int | str] | None = None,
) -> Report:
    """Read a saved JSON report, to compare it or check it. `shapes` and `dims` give its open sizes."""
    from graphkit.formats.saved_report import read_report

    return Report(read_report(Path(path), spec_from(shapes, dims)))


def _question(
    graph: Graph,
    shapes: Mapping[str, ShapeSpec] | ShapeSpec | None = None,
    dims: Mapping[str, int | str] | None = None,
    values: Mapping[str, object] | None = None,
    inputs: FilePath | Mapping[str, Array] | None = None,
    ops: FilePath | Sequence[FilePath] = (),
    **others: object,
) -> tuple[Graph, InputSpec]:
    """The graph to cost and its sizes, for the options of `analyze` on a graph that a program holds."""
    if others:
        raise UsageError(
            f"{next(iter(others))} is no option for a Graph", hint="It takes shapes, dims, values and inputs"
        )
    graph.validate()
    if ops:
        graph = graph.copy()
        add_operators(graph, ops)
    spec = spec_from(shapes, dims, values, inputs).over(spec_of(graph))
    return graph, spec
