"""Labels for a transformers model, so that it computes its own loss."""

from __future__ import annotations

import inspect
from typing import Any

import torch

from graphkit.errors import ModelError
from graphkit.formats.torch.eager.live import recorded_run
from graphkit.formats.torch.eager.run import Run
from graphkit.formats.torch.inputs.examples import Example
from graphkit.formats.torch.rules import Rules


def with_labels(model: Any, example: Example, rules: Rules) -> Example:
    """The example with a label for each prediction, if the model takes such labels and has been given none."""
    given = example.by_name
    if "labels" in given or "labels" not in inspect.signature(model.forward).parameters:
        return example

    def labelled(shape: Any, dtype: Any = torch.int64) -> Example:
        labels = torch.zeros(tuple(shape), dtype=dtype)
        return example._replace(kwargs=example.kwargs | {"labels": labels}, made_up=[*example.made_up, "labels"])

    tokens = given.get("decoder_input_ids", given.get("input_ids"))
    if model.can_generate() and isinstance(tokens, torch.Tensor):
        return labelled(tokens.shape)
    logits = _trial(model, example, rules).logits
    if logits is None:
        return example
    classes = 1 if len(logits) > 3 else len(logits) - 1  # a map of classes has them before its height and width
    is_regression = logits[classes] == 1
    candidate = labelled(logits[:classes] + logits[classes + 1 :], model.dtype if is_regression else torch.int64)
    try:
        _trial(model, candidate, rules)
    except ModelError:  # Its labels are of another kind, such as boxes. The report says which loss was used.
        return example
    return candidate


class _Trial(Run):
    logits: tuple[int, ...] | None = None  # their shape

    def note_results(self, example: Example, result: Any) -> None:
        if isinstance(logits := getattr(result, "logits", None), torch.Tensor) and logits.dim() > 1:
            self.logits = tuple(logits.shape)


def _trial(model: Any, example: Example, rules: Rules) -> _Trial:
    run = recorded_run(model, example, rules, _Trial)
    assert isinstance(run, _Trial)
    return run
