"""From a model and its example to a graph that holds a training step."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from graphkit.errors import UsageError
from graphkit.formats.torch.eager.live import graph_of, recorded_run
from graphkit.formats.torch.inputs.examples import Example
from graphkit.formats.torch.request import TrainingRequest
from graphkit.formats.torch.rules import Rules
from graphkit.formats.torch.training.batch import fit_on
from graphkit.formats.torch.training.labels import with_labels
from graphkit.formats.torch.training.run import StepRun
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
    run = recorded_run(model, example, rules, StepRun)
    assert isinstance(run, StepRun)
    graph = graph_of(run, path)
    step = run.step(graph, request.optimizer)
    if request.device is not None:
        step = step._replace(setting=step.setting._replace(fit=fit_on(request.device, run, request.optimizer)))
    graph.model.step = step
    return graph
