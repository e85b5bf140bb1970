"""A serving report as CSV: a row for each phase, which repeats the model's and the device's figures."""

from dataclasses import asdict

from graphkit.serving.result import Serving
from graphkit.views.data.csv import csv_text

_PHASES = ("prefill", "decode", "generate")
_OF_THE_MODEL = ("model", "status", "prompt_tokens", "generated_tokens", "batch", "params", "active_params")
_OF_THE_DEVICE = ("devices", "fits", "total_bytes", "max_prompt", "max_batch")


def serving_csv(serving: Serving) -> str:
    rows = []
    for phase in _PHASES:
        row = {"phase": phase} | asdict(getattr(serving, phase))
        row |= {key: getattr(serving, key) for key in (*_OF_THE_MODEL, "weight_bytes")}
        if fit := serving.device:
            row |= {"device": fit.name} | {key: getattr(fit, key) for key in _OF_THE_DEVICE}
            row |= asdict(getattr(fit, phase))
        rows.append(row)
    return csv_text([list(rows[0]), *(row.values() for row in rows)])
