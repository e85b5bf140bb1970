"""The command `graphkit llm`."""

from pathlib import Path
from typing import Annotated

import typer

from graphkit.cli.common import NOT_SHOWN_TO_HOLD, tell
from graphkit.cli.devices import DeviceOption
from graphkit.cli.output import Format, FormatOption, show, show_blocks
from graphkit.cli.progress import progress
from graphkit.formats.text import keyword_arguments, pairs

_MODEL_HELP = "A transformers config.json, its folder, hf:Org/name, or an ONNX decoder."


def llm(
    model: Annotated[Path, typer.Argument(help=_MODEL_HELP, readable=False)],
    prompt: Annotated[int, typer.Option(min=1, metavar="N", help="Tokens in each prompt.")] = 512,
    generate: Annotated[int, typer.Option(min=1, metavar="N", help="Tokens to generate for each.")] = 128,
    batch: Annotated[int, typer.Option(min=1, metavar="N", help="Sequences at once.")] = 1,
    weights: Annotated[str | None, typer.Option(metavar="int4", help="What if the weights had this type?")] = None,
    cache: Annotated[str | None, typer.Option(metavar="float8", help="What if the cache had this type?")] = None,
    device: DeviceOption = None,
    devices: Annotated[int, typer.Option(min=1, metavar="N", help="Divide it evenly among N devices.")] = 1,
    format: FormatOption = Format.table,
    arg: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Replace a field of the config.")] = None,
    dim: Annotated[list[str] | None, typer.Option(metavar="NAME=8", help="Another size of an ONNX decoder.")] = None,
    value: Annotated[list[str] | None, typer.Option(metavar="NAME=true", help="A small ONNX input's value.")] = None,
    ops: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="Operator definitions, .yaml or .py.")] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 3 unless the counts are exact.")] = False,
) -> None:
    """Print what it takes to serve a language model: its work, its cache, whether it fits, and how fast it can be."""
    from graphkit import api
    from graphkit.views.data.json import dumps
    from graphkit.views.data.serving import serving_csv
    from graphkit.views.text.serving import serving_blocks

    with progress(f"costing {model.name}"):
        serving = api.llm(
            model,
            prompt=prompt,
            generate=generate,
            batch=batch,
            weights=weights,
            cache=cache,
            device=device,
            devices=devices,
            arguments=keyword_arguments(arg, "--arg"),
            dims=pairs(dim, "--dim"),
            values=pairs(value, "--value"),
            ops=ops or (),
        )
    if format in (Format.json, Format.csv):
        show(dumps(serving.to_dict()) if format == Format.json else serving_csv(serving))
        for warning in serving.warnings:
            tell(f"warning: {warning}")
    else:
        show_blocks(serving_blocks(serving), format)
    if strict and serving.status != "exact":
        tell(f"error: the counts are {serving.status} (--strict)")
        raise typer.Exit(NOT_SHOWN_TO_HOLD)
