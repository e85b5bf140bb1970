"""The command line. Commands parse, call the library and print; each imports the library on use."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Annotated

import typer

import graphkit
from graphkit.cli.common import DebugOption, guarded

# Each command is the function of its name in a module here. `--help` lists them in this order.
COMMANDS = {
    "run": "pipelines",
    "cost": "cost",
    "memory": "memory",
    "llm": "llm",
    "draw": "draw",
    "explain": "explain",
    "diff": "diff",
    "compare": "compare",
    "convert": "convert",
    "extract": "extract",
    "init": "pipelines",
    "passes": "pipelines",
    "ops": "ops",
    "devices": "devices",
}


def build_app(arguments: Sequence[str] = ()) -> typer.Typer:
    """The application. Setting up a command takes time, so if `arguments` name one, the others are left out."""
    app = typer.Typer(
        help="Rewrite ONNX and PyTorch graphs, and say exactly what they cost.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_options)
    for name in arguments[:1] if arguments and arguments[0] in COMMANDS else COMMANDS:
        app.command()(guarded(getattr(import_module(f"{__name__}.{COMMANDS[name]}"), name)))
    return app


@cache
def __getattr__(name: str) -> typer.Typer:
    """`app` has every command, and is built on first use."""
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return build_app()


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"graphkit {graphkit.__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
    debug: DebugOption = False,
) -> None:
    pass
