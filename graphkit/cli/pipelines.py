"""`run`, `init` and `passes`."""

import os
import re
import textwrap
from contextlib import nullcontext
from dataclasses import MISSING, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graphkit.cli.common import ModelArgument, Reading, tell
from graphkit.errors import GraphkitError, no_such
from graphkit.formats.model_names import stem_of
from graphkit.views.escape import printable

if TYPE_CHECKING:
    from graphkit.pipeline import Step

_WIDTH = 80
_DEFAULT_OUTPUT = "{stem}.costs.onnx"


def run(
    pipeline: Annotated[Path, typer.Argument(help="A YAML file, or a ready pipeline: profile, simplify, portable.")],
    model: ModelArgument,
    reading: Reading,
    output: Annotated[
        list[str] | None, typer.Option("--output", "-o", metavar="FILE", help="In place of the pipeline's outputs.")
    ] = None,
) -> None:
    """Run a pipeline's passes on a model, and write its outputs."""
    from graphkit.cli.progress import progress
    from graphkit.formats.detect import detect
    from graphkit.outputs import check_outputs, write_outputs
    from graphkit.pause import never_collected
    from graphkit.pipeline import Pipeline
    from graphkit.views.text.table import totals_side_by_side

    passes = Pipeline.from_yaml(pipeline)
    paths = [_output_path(name, model) for name in output or passes.outputs or [_DEFAULT_OUTPUT]]
    check_outputs(paths)
    with progress(f"reading {model.name}") as say:
        with nullcontext() if detect(model) == "torch" else never_collected():  # An export leaves much garbage.
            graph = reading.load(model, export=True, pipeline=passes)
        result = passes.run(graph, activation_costs=reading.activation_costs, on_start=say)
        say("writing")
        write_outputs(graph, paths, lambda: result.after.costs)
    for step in result.steps:
        print(_log_entry(step))
    print()
    print(totals_side_by_side({"as read": result.before.costs, "as written": result.after.costs}))
    for path in paths:
        tell(f"wrote {path}")
    reading.enforce_strict(result.after.costs)


def _output_path(pattern: str, model: Path) -> Path:
    """No shell has seen a name in a pipeline, so `~` is expanded here."""
    for placeholder in re.findall(r"\{[a-z_]+\}", Path(pattern).name):
        if placeholder != "{stem}":
            raise no_such("placeholder", placeholder, ["{stem}"], pattern)
    return Path(os.path.expanduser(pattern).replace("{stem}", stem_of(model)))  # noqa: PTH111 (Path's raises on `~x`)


def _log_entry(step: "Step") -> str:
    nodes = f"{step.nodes_before:>6,} -> {step.nodes_after:<6,} nodes"
    head = f"{step.name:<14} {nodes} {step.seconds:5.2f} s  "
    summary = printable(step.summary)
    lines = [head + summary] if len(head + summary) <= _WIDTH else [head.rstrip(), *_wrapped("  ", summary)]
    return "\n".join(lines + [line for note in step.notes for line in _wrapped("  note: ", printable(note))])


def _wrapped(start: str, text: str) -> list[str]:
    return textwrap.wrap(
        text,
        _WIDTH,
        initial_indent=start,
        subsequent_indent=" " * len(start),
        break_long_words=False,
        break_on_hyphens=False,
    )


def init(
    path: Annotated[Path, typer.Argument(help="Where to write it.")] = Path("passes.yaml"),
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
) -> None:
    """Write a commented passes.yaml to start from."""
    from importlib import resources

    from graphkit.formats.atomic_write import staged

    if path.exists() and not force:
        raise GraphkitError(f"{path} exists already", hint="Name another file, or replace it with --force")
    with staged() as stage:
        stage.write(path, (resources.files("graphkit._pipelines") / "starter.txt").read_bytes())
    print(printable(f"wrote {path}; now try: graphkit run {path} MODEL"))


def passes() -> None:
    """List the passes with their options, and the ready pipelines."""
    from graphkit.passes import NAMES, pass_class
    from graphkit.pipeline import Pipeline, ready_pipelines

    for name in NAMES:
        cls = pass_class(name)
        print(f"{name}\n  {(cls.__doc__ or '').splitlines()[0]}")
        for each in fields(cls):  # type: ignore[arg-type]
            is_plain = each.default is not MISSING and each.default not in (None, (), "")
            default = f" (default: {each.default})".lower() if is_plain else ""
            remark = " (required)" if each.default is MISSING else default
            print(f"    {each.name}: {each.metadata['help']}{remark}")
    print("\nReady pipelines")
    for name, path in ready_pipelines().items():
        print(f"  {name}: {', '.join(each.name for each in Pipeline.from_yaml(path).passes)}")
