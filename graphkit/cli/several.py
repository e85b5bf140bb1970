"""Costs several models with one set of options. An option goes only to the models that it suits."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from graphkit.cli.common import Reading, pairs, tell
from graphkit.errors import NoSuchName, UsageError

if TYPE_CHECKING:
    from graphkit.analysis.cost.result import Costs
    from graphkit.extras import Extras

_OPTIONS_NAMING = {"input": ("shape", "dtype", "value"), "size": ("dim",)}
_Lacking = dict[tuple[str, str], NoSuchName]  # by the kind and the name of an input or size


def cost_each(models: Sequence[Path], reading: Reading, extras: "Extras", say: Callable[[str], None]) -> "list[Costs]":
    """A model may also be a saved JSON report. An input or size that an option names must be in at least one."""
    from graphkit.formats.detect import detect
    from graphkit.formats.model_names import parse_name
    from graphkit.formats.saved_report import is_report

    reports = {model for model in models if is_report(model)}
    torch = {model for model in models if model not in reports and detect(model) == "torch"}
    named = {model for model in torch if parse_name(model) is not None}
    if len(reports) == len(set(models)) and (reading.value or reading.inputs):
        raise UsageError(
            "a saved report has its inputs already", hint="Only its open sizes can be given, with --dim or --shape"
        )
    results: list[Costs] = []
    lacking: list[_Lacking] = []
    for model in models:
        say(f"costing {model.name}")
        own = replace(reading, dtype=None) if torch and model not in torch else reading
        own = replace(own, arg=None) if named and model not in named else own
        lacking.append({})
        results.append(_costs(model, own, extras, model in reports, lacking[-1]))
    for key, error in (entry for own in reversed(lacking) for entry in own.items()):
        is_value = _without(replace(reading, shape=None, dim=None), *key).value != reading.value
        if all(key in own or (is_value and model in reports) for model, own in zip(models, lacking, strict=True)):
            raise error
    for costs in results:
        _warn_of_missing_metrics(costs, extras)
    if len({costs.name for costs in results}) < len(results):
        results = [replace(costs, name=str(model)) for costs, model in zip(results, models, strict=True)]
    return results


def _warn_of_missing_metrics(costs: "Costs", extras: "Extras") -> None:
    """A table shows only the metrics that all models have, so an option would otherwise do nothing in silence."""
    from graphkit.analysis.cost.metrics import METRICS

    for is_asked, name in ((extras.sparsity, "nonzero_macs"), (extras.measure, "seconds")):
        if is_asked and name not in costs.totals:
            tell(f"warning: {costs.name} has no {name!r}. Write it again with {METRICS[name].added_by}")


def _costs(model: Path, reading: Reading, extras: "Extras", is_report: bool, lacking: _Lacking) -> "Costs":
    """Cost a model without the options that name an input or size that it lacks, and add those to `lacking`."""
    while True:
        try:
            return _saved(model, reading) if is_report else reading.costs(model, extras)
        except NoSuchName as error:
            fewer = _without(reading, error.kind, error.name)
            if fewer == reading:
                raise
            lacking[error.kind, error.name], reading = error, fewer


def _saved(path: Path, reading: Reading) -> "Costs":
    from graphkit.api import load_report

    shapes = pairs(reading.shape, "--shape", may_omit_name=True)
    return load_report(path, shapes=shapes, dims=pairs(reading.dim, "--dim")).costs


def _without(reading: Reading, kind: str, name: str) -> Reading:
    from graphkit.symbolic import identifier

    def names_it(text: str, option: str) -> bool:
        (given,) = pairs([text], f"--{option}", may_omit_name=True)
        return name == (identifier(given) if kind == "size" else given)

    for option in _OPTIONS_NAMING.get(kind, ()):
        if texts := getattr(reading, option):
            reading = replace(reading, **{option: [text for text in texts if not names_it(text, option)]})  # type: ignore[arg-type]
    return reading
