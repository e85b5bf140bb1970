"""From a model and its example to a graph that holds a training step."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from graphkit.errors import UsageError
from graphkit.formats.torch.eager.live import graph_of, recorded_run
from graphkit.formats.torch.eager.run import Run
from graphkit.formats.torch.eager.snapshot import tensors_in
from graphkit.formats.torch.failure import NeedsWeights
from graphkit.formats.torch.inputs.examples import Example
from graphkit.formats.torch.request import TrainingRequest
from graphkit.formats.torch.rules import Rules
from graphkit.formats.torch.training.batch import fit_on
from graphkit.formats.torch.training.labels import with_labels
from graphkit.formats.torch.training.run import StepRun, meta_parameters
from graphkit.ir import Graph


def record_step(model: Any, example: Example, request: TrainingRequest, rules: Rules, path: Path | None) -> Graph:
    if example.open_sizes:
        names = list(example.numbers)
        raise UsageError(
            f"a training step has no formulas, so it needs a number for {', '.join(names)}",
            hint=f"Add {' '.join(f'--dim {name}=8' for name in names)}",
        )
    if request.adds_labels:
        example = with_labels(model, example, rules)
    run = _recorded(model, example, rules)
    assert isinstance(run, StepRun)
    graph = graph_of(run, path)
    step = run.step(graph, request.optimizer)
    if request.device is not None:
        step = step._replace(setting=step.setting._replace(fit=fit_on(request.device, run, request.optimizer)))
    graph.model.step = step
    return graph


def _recorded(model: Any, example: Example, rules: Rules) -> Run:
    """A real parameter takes no gradient from the meta device, so real weights follow inputs that are there."""
    is_module = isinstance(model, torch.nn.Module) and not isinstance(model, torch.jit.ScriptModule)
    has_real_weights = is_module and any(not (each.is_meta or is_lazy(each)) for each in model.parameters())
    if has_real_weights and any(each.is_meta for each in tensors_in(example.by_name).values()):
        try:
            with meta_parameters(model.modules()):
                return recorded_run(model, example, rules, StepRun)
        except NeedsWeights:
            if (real := example.made_real()) is None:
                raise
            example = real
    return recorded_run(model, example, rules, StepRun)
