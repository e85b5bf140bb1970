"""The command `graphkit diff`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graphkit.cli.common import Reading, pairs
from graphkit.cli.output import DepthOption, Format, FormatOption, TopOption, show, show_blocks, warn_if_incomplete
from graphkit.cli.progress import progress
from graphkit.errors import NoSuchName

if TYPE_CHECKING:
    from graphkit.analysis.cost.result import Costs

_OPTIONS_NAMING = {"input": ("shape", "dtype", "value"), "size": ("dim",)}


def diff(
    a: Annotated[Path, typer.Argument(help="The model before.", readable=False)],
    b: Annotated[Path, typer.Argument(help="The model after.", readable=False)],
    reading: Reading,
    depth: DepthOption = None,
    top: TopOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Compare two models in total, by operator and by module."""
    from graphkit.analysis.cost.comparison import compare
    from graphkit.formats.detect import detect
    from graphkit.formats.model_names import parse_name
    from graphkit.views.data.diff import diff_to_csv, diff_to_dict
    from graphkit.views.data.json import dumps
    from graphkit.views.text.diff import diff_blocks

    is_torch = {model: detect(model) == "torch" for model in (a, b)}
    is_named = {model: parse_name(model) is not None for model in (a, b)}

    def reading_of(model: Path) -> Reading:
        """An option that suits only one of the models goes to that one."""
        own = replace(reading, dtype=None) if any(is_torch.values()) and not is_torch[model] else reading
        return replace(own, arg=None) if any(is_named.values()) and not is_named[model] else own

    with progress(f"costing {a.name}") as say:
        before, lacking = _costs(a, reading_of(a), set())
        say(f"costing {b.name}")
        after, _ = _costs(b, reading_of(b), lacking)
    if before.name == after.name:
        before.name, after.name = str(a), str(b)
    comparison = compare(before, after)
    if format in (Format.json, Format.csv):
        show(dumps(diff_to_dict(comparison)) if format == Format.json else diff_to_csv(comparison))
        warn_if_incomplete(before)
        warn_if_incomplete(after)
    else:
        show_blocks(diff_blocks(comparison, depth, top), format)
    reading.enforce_strict(before, after)


def _costs(model: Path, reading: Reading, required: set[tuple[str, str]]) -> "tuple[Costs, set[tuple[str, str]]]":
    """Cost a model without the options that name an input or size that it lacks, and also return those names.

    A name in `required` is an error instead, because the other model lacks it too.
    """
    lacking: set[tuple[str, str]] = set()
    while True:
        try:
            return reading.costs(model), lacking
        except NoSuchName as error:
            fewer = _without(reading, error.kind, error.name)
            if fewer == reading or (error.kind, error.name) in required:
                raise
            lacking.add((error.kind, error.name))
            reading = fewer


def _without(reading: Reading, kind: str, name: str) -> Reading:
    from graphkit.symbolic import identifier

    def names_it(text: str, option: str) -> bool:
        (given,) = pairs([text], f"--{option}", may_omit_name=True)
        return name == (identifier(given) if kind == "size" else given)

    for option in _OPTIONS_NAMING.get(kind, ()):
        if texts := getattr(reading, option):
            reading = replace(reading, **{option: [text for text in texts if not names_it(text, option)]})  # type: ignore[arg-type]
    return reading
