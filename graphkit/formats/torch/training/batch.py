"""The largest batch with which a step fits into a device's memory."""

from __future__ import annotations

from typing import Any

import torch

from graphkit.analysis.cost.capacity import largest_that_fits
from graphkit.analysis.cost.device import Device
from graphkit.analysis.training.optimizers import Optimizer
from graphkit.analysis.training.step import Fit
from graphkit.errors import ModelError
from graphkit.formats.torch.eager.live import successful_run
from graphkit.formats.torch.eager.snapshot import tensors_in
from graphkit.formats.torch.training.run import StepRun, meta_parameters

_MAX_REAL_BYTES = 1 << 26  # of the tokens or masks that are repeated for a larger batch


def fit_on(device: Device, run: StepRun, optimizer: Optimizer) -> Fit:
    """The batch is the first axis of the first input, and of every other input that has the same size there."""
    totals = run.totals(optimizer)
    fit = Fit(device.name, device.memory_bytes, totals["training_peak_bytes"], None)
    batch = next((len(each) for each in tensors_in(run.example.by_name).values() if each.dim()), 0)
    if not batch:
        return fit._replace(why_unknown="no input has a batch axis")
    if sum(each.nbytes for each in run.trainable) + totals["optimizer_bytes"] > device.memory_bytes:
        return fit._replace(max_batch=0)
    if any(isinstance(each, list | tuple) and each and torch.is_tensor(each[0]) for each in run.example.args[:1]):
        return fit._replace(why_unknown="the first input is a list, whose tensors may have no batch axis")

    def peak_at(size: int) -> int:
        if size == batch:
            return fit.total_bytes
        example = run.example.mapped(lambda each: _resized(each, size) if each.shape[:1] == (batch,) else each)
        try:
            trial = successful_run(run.target, example, run.recorder.rules, StepRun)
        except ModelError as error:
            raise ModelError(f"with a batch of {size:,}, {error.problem}") from error
        assert isinstance(trial, StepRun)
        return trial.totals(optimizer)["training_peak_bytes"]

    try:
        # The batches that are tried are meant for a larger machine.
        with meta_parameters(run.modules.values()):
            return fit._replace(max_batch=largest_that_fits(peak_at, device.memory_bytes, start=batch))
    except ModelError as error:
        return fit._replace(why_unknown=error.problem)


def _resized(tensor: Any, size: int) -> Any:
    """Tokens and masks keep their elements, which may decide what the model does."""
    if tensor.is_meta or tensor.is_floating_point() or tensor[0].nbytes * size > _MAX_REAL_BYTES:
        blank = torch.empty((size, *tensor.shape[1:]), dtype=tensor.dtype, device="meta")
        return blank.requires_grad_(tensor.requires_grad)
    return tensor[torch.arange(size) % len(tensor)]
