"""Costs a module or a function by running it under the recorder."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from graphkit.errors import ModelError
from graphkit.formats.torch.eager.doubts import warn_if_data_decides, warn_if_work_leaves_torch, warn_of_guesses
from graphkit.formats.torch.eager.run import Run
from graphkit.formats.torch.eager.target import Target, function_target
from graphkit.formats.torch.eager.wrapped import unsharded
from graphkit.formats.torch.failure import in_brief
from graphkit.formats.torch.inputs.examples import Example
from graphkit.formats.torch.rules import Rules
from graphkit.ir import Graph
from graphkit.pause import collector_paused


def record(model: Any, example: Example, rules: Rules, path: Path | None = None, kind: type[Run] = Run) -> Graph:
    """The graph of one run of a module or a function. `kind` says what a run consists of."""
    return graph_of(recorded_run(model, example, rules, kind), path)


def recorded_run(model: Any, example: Example, rules: Rules, kind: type[Run] = Run) -> Run:
    target = Target(model) if isinstance(model, torch.nn.Module) else function_target(model, example.by_name)
    with unsharded(target.root):
        run = successful_run(target, example, rules, kind)
    if run.strangers:  # they get their names and their hooks in a second run
        target = function_target(model, example.by_name, run.strangers.values())
        with unsharded(target.root):
            run = successful_run(target, example, rules, kind)
    if run.recorder.elsewhere:
        raise ModelError(
            f"the module {run.recorder.elsewhere[0]!r} runs on another thread, where its work cannot be counted",
            hint="Cost the model without its parallel wrapper",
        )
    return run


def graph_of(run: Run, path: Path | None) -> Graph:
    """The run's graph, with a warning for each thing that one run cannot show."""
    with collector_paused():
        graph = run.graph(path)
    warn_if_data_decides(graph, run.example.made_up)
    warn_of_guesses(run.recorder.meta.elements.guesses)
    warn_if_work_leaves_torch(run.recorder.calls)
    return graph


def successful_run(target: Target, example: Example, rules: Rules, kind: type[Run] = Run) -> Run:
    """If the first run fails in a way that another manner of running avoids, that one is tried."""
    run = kind(target, example, rules)
    if run.is_lazy:
        if target.function is not None:
            raise ModelError(f"{target.name} uses a lazy module that has no weights yet", hint="Call it once first")
        example = example.made_real() or example
        return successful_run(Target(_initialized_copy(target.root, example)), example, rules, kind)
    error = run.attempt()
    if error is not None and not run.has_meta_weights and (real := example.made_real()):
        return successful_run(target, real, rules, kind)
    if "require grad" in str(error):
        run = kind(target, example, rules, with_autograd=True)
        error = run.attempt()
    if run.is_meta and "meta" in str(error).lower():
        for placement in ("meta", "fake"):
            other = kind(target, example, rules, with_autograd=run.with_autograd, placement=placement)
            if other.attempt() is None:
                return other
    if error is not None:
        raise run.explained(error) from error
    return run


def _initialized_copy(module: Any, example: Example) -> Any:
    """Copy a lazy module and call the copy once, so that the user's own module stays uninitialized."""
    lazy = (each for each in module.buffers() if torch.nn.parameter.is_lazy(each))
    twin = copy.deepcopy(module, {id(each): type(each)(dtype=each.dtype, device=each.device) for each in lazy})
    args, kwargs = copy.deepcopy(tree_map_only(torch.Tensor, torch.Tensor.detach, example[:2]))
    try:
        with torch.random.fork_rng([]), torch.no_grad():
            twin(*args, **kwargs)
    except Exception as error:
        raise ModelError(f"the model fails on its arguments: {in_brief(error)}") from error
    for name, tensor in (*twin.named_parameters(), *twin.named_buffers()):
        if torch.nn.parameter.is_lazy(tensor):
            raise ModelError(
                f"{name} has no shape, because its lazy module is never called", hint="Initialize or remove it"
            )
    return twin
