"""`compare`: whether two models give the same results."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import isfinite
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

from onnx import ModelProto

from graphkit.analysis.inputs.bind import bind
from graphkit.analysis.inputs.spec import spec_of
from graphkit.api.files import load
from graphkit.api.options import spec_from
from graphkit.errors import UsageError, options_as_typed
from graphkit.formats.detect import detect
from graphkit.ir import Graph
from graphkit.runtime.verify.compare import Findings, compare_graphs
from graphkit.views.data.agreement import agreement_to_dict
from graphkit.views.text.agreement import agreement_blocks
from graphkit.views.text.terminal import Terminal

_SIZES = ("shapes", "dims", "values", "inputs")
_FOR_TORCH = ("args", "kwargs", "dtypes", "arguments")


@dataclass(frozen=True, repr=False)
class Agreement(Findings):
    """What `compare` has found. It is true if the models agree, and prints as the command does."""

    def __bool__(self) -> bool:
        return self.agrees

    def __repr__(self) -> str:
        return Terminal.plain().render(agreement_blocks(self))

    def to_dict(self) -> dict[str, Any]:
        """What `--format json` prints."""
        return agreement_to_dict(self)


@options_as_typed()
def compare(a: Any, b: Any, *, tolerance: float | None = None, **options: Any) -> Agreement:
    """Run two models on the same inputs, and find each output's error and the first inner tensor that drifts.

    Each model is a Graph, or whatever `load` takes. The options are those of `load`, and name the inputs of `a`.
    `tolerance` bounds each output's relative error; by default it follows the coarser of the two models' types.
    """
    if tolerance is not None and not (isinstance(tolerance, Real) and isfinite(tolerance) and tolerance >= 0):
        raise UsageError(f"the tolerance must be a number that is not negative, not {tolerance!r}")
    if unknown := [key for key in options if key not in (*_SIZES, *_FOR_TORCH, "ops")]:
        raise UsageError(f"{unknown[0]} is no option of compare", hint=f"It takes tolerance, {', '.join(_SIZES)}, ops")
    # An option for PyTorch goes only to such a model, unless there is none and `load` is to object.
    onnx_keys = ("ops",) if _is_torch(a) or _is_torch(b) else ("ops", *_FOR_TORCH)
    first = _graph(a, options if _is_torch(a) else _only(options, *_SIZES, *onnx_keys))
    second = _graph(b, options if _is_torch(b) else _only(options, *onnx_keys))
    names = _title(a, "A"), _title(b, "B")
    return Agreement(**vars(compare_graphs(first, second, names, tolerance)))


def _only(options: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: options[key] for key in keys if key in options}


def _is_torch(model: object) -> bool:
    if isinstance(model, str | PathLike):
        return detect(Path(model)) == "torch"
    return not isinstance(model, Graph | ModelProto)


def _graph(model: Any, options: Mapping[str, Any]) -> Graph:
    if not isinstance(model, Graph):
        return load(model, export=True, **options)
    model.validate()
    if "aten" in {node.domain for node in model}:
        raise UsageError("this Graph holds PyTorch's own operators", hint="Load the model with export=True")
    graph = model.copy()
    graph.model.spec = bind(graph, spec_from(**_only(options, *_SIZES)).over(spec_of(model))).checked_spec
    return graph


def _title(model: object, default: str) -> str:
    path = model.model.path if isinstance(model, Graph) else model
    return str(path) if isinstance(path, str | PathLike) else default
