"""What all commands share: errors without tracebacks, and the options of reading a model."""

import inspect
import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from graphkit.errors import GraphkitError, GraphkitWarning, OpenSizes, Unverified, UsageError, on_command_line
from graphkit.formats.text import keyword_arguments
from graphkit.formats.text import pairs as pairs
from graphkit.views.escape import printable

if TYPE_CHECKING:
    from graphkit.analysis.cost.budget import Budget
    from graphkit.analysis.cost.result import Costs
    from graphkit.extras import Extras
    from graphkit.ir import Graph
    from graphkit.pipeline import Pipeline

FAILED, WRONG_USAGE, NOT_SHOWN_TO_HOLD = 1, 2, 3
_KEPT_AT_EACH_END = 500  # characters of a line in an error

MODEL_HELP = "An ONNX, TorchScript or .pt2 file; package.module:name; file.py:name; a config.json; or hf:Org/name."

ModelArgument = Annotated[Path, typer.Argument(help=MODEL_HELP, readable=False)]
DebugOption = Annotated[bool, typer.Option("--debug", help="Show the traceback of an error.")]


def _repeated(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, show_default=False)


@dataclass
class Reading:
    """A command with a parameter of this type gets each field as an option."""

    shape: Annotated[list[str] | None, _repeated("--shape", "NAME=1x3x224x224", "An input's shape.")] = None
    dtype: Annotated[list[str] | None, _repeated("--dtype", "NAME=int64", "A PyTorch input's type.")] = None
    dim: Annotated[list[str] | None, _repeated("--dim", "NAME=8", "A number or formula for a symbol.")] = None
    value: Annotated[list[str] | None, _repeated("--value", "NAME=true", "A small input's value.")] = None
    arg: Annotated[list[str] | None, _repeated("--arg", "KEY=VALUE", "For a model by name, an argument.")] = None
    activation_costs: Annotated[str | None, typer.Option(metavar="weighted", help="Weight the activations.")] = None
    inputs: Annotated[Path | None, typer.Option(metavar="FILE.npz", help="Real inputs to observe.")] = None
    ops: Annotated[list[Path] | None, _repeated("--ops", "FILE", "Operator definitions, .yaml or .py.")] = None
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 3 if the count is incomplete.")] = False

    def load(
        self, model: Path, *, export: bool = False, pipeline: "Pipeline | None" = None, **training: Any
    ) -> "Graph":
        from graphkit.api.files import load_privately
        from graphkit.formats.detect import detect

        shapes = pairs(self.shape, "--shape", may_omit_name=True)
        if pipeline is not None and not shapes and not self.inputs and detect(model) == "torch":
            shapes = dict(pipeline.shapes)  # an exporter needs them before there is a graph
        return load_privately(
            model,
            shapes=shapes,
            dims=pairs(self.dim, "--dim"),
            values=pairs(self.value, "--value"),
            inputs=self.inputs,
            dtypes=pairs(self.dtype, "--dtype", may_omit_name=True),
            ops=self.ops or (),
            export=export,
            arguments=keyword_arguments(self.arg, "--arg"),
            **training,
        )

    def costs(self, model: Path, extras: "Extras | None" = None) -> "Costs":
        from graphkit.extras import Extras

        extras = extras or Extras()
        graph = self.load(model, train=extras.train, optimizer=extras.optimizer, device=extras.device)
        try:
            return extras.costs(graph, self.activation_costs)
        except OpenSizes as error:
            from graphkit.analysis.cost.estimates import Estimator
            from graphkit.views.text.notes import way_to_numbers

            costs = Extras().costs(graph, self.activation_costs)
            raise UsageError(error.problem, hint=way_to_numbers(costs, list(error.symbols), Estimator(costs))) from None

    def enforce_strict(self, *all_costs: "Costs") -> None:
        """Call it last: the results are printed either way."""
        from graphkit.cli.gates import enforce
        from graphkit.views.gates import strict_gate

        enforce([strict_gate(*all_costs)] if self.strict else [])


@dataclass
class Adding:
    """The options that add metrics to a report. A command gets them as it gets those of Reading."""

    sparsity: Annotated[bool, typer.Option("--sparsity", help="Read the weights, and count what is not zero.")] = False
    measure: Annotated[bool, typer.Option("--measure", help="Time the model in ONNX Runtime.")] = False
    threads: Annotated[int | None, typer.Option(metavar="N", help="For --measure. Default: every core.")] = None
    provider: Annotated[str | None, typer.Option(metavar="cpu", help="For --measure, an execution provider.")] = None
    train: Annotated[bool, typer.Option("--train", help="Cost a training step of a PyTorch model.")] = False
    optimizer: Annotated[
        str | None, typer.Option(metavar="adamw", help="For --train: sgd, momentum, adam or adamw, the default.")
    ] = None

    def extras(self, budgets: "Sequence[Budget]" = (), device: str | None = None) -> "Extras":
        """A budget for a metric adds that metric too."""
        from graphkit.analysis.cost.metrics import METRICS
        from graphkit.extras import Extras

        limited = {budget.metric for budget in budgets}
        sparsity = self.sparsity or not limited.isdisjoint(("nonzero_macs", "nonzero_params"))
        train = self.train or any(METRICS[name].added_by == "--train" for name in limited)
        return Extras(
            memory_plan="arena_bytes" in limited,
            sparsity=sparsity,
            measure=self.measure or "seconds" in limited,
            threads=self.threads,
            provider=self.provider,
            train=train,
            optimizer=self.optimizer,
            device=device if train else None,
        )


def tell(message: str) -> None:
    """Progress, warnings and errors go to standard error."""
    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    """Adds `--debug` and the options of Reading and Adding, and turns errors into short messages."""
    signature = inspect.signature(command)
    groups = {name: each.annotation for name, each in signature.parameters.items() if is_dataclass(each.annotation)}
    own = [parameter for name, parameter in signature.parameters.items() if name not in groups]
    shared = [each for group in groups.values() for each in fields(group)]
    extra = [(each.name, each.default, each.type) for each in shared] + [("debug", False, DebugOption)]
    added = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=d, annotation=t) for name, d, t in extra]

    @wraps(command)
    def wrapper(*, debug: bool, **arguments: Any) -> None:
        for name, group in groups.items():
            arguments[name] = group(**{each.name: arguments.pop(each.name) for each in fields(group)})  # type: ignore[operator]
        if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
            sys.stdout.reconfigure(errors="backslashreplace")  # a model's names may be beyond the console's encoding
        if sys.stderr is None:  # It was closed, and `print` would fall back on standard output.
            sys.stderr = io.StringIO()
        caller = on_command_line.set(True)
        try:
            if sys.stdout is None:
                raise GraphkitError("standard output is closed", hint=f"To discard it, redirect it to {os.devnull}")
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                warnings.simplefilter("default", GraphkitWarning)
                warnings.showwarning = lambda message, *_, **__: tell(f"warning: {message}")
                command(**arguments)
                sys.stdout.flush()
        except typer.Exit:
            raise
        except BrokenPipeError:  # the reader, such as `head`, has seen enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except (Exception, KeyboardInterrupt) as error:
            if debug or "--debug" in sys.argv:
                raise
            tell(f"error: {_explained(error)}")
            status = NOT_SHOWN_TO_HOLD if isinstance(error, Unverified) else FAILED
            raise typer.Exit(WRONG_USAGE if isinstance(error, UsageError) else status) from None
        finally:
            on_command_line.reset(caller)

    wrapper.__signature__ = signature.replace(parameters=[*own, *added])  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
    return wrapper


def _shortened(line: str) -> str:
    """A damaged model can have names and shapes of any length. The cause and the remedy are at the ends."""
    return line if len(line) <= 2 * _KEPT_AT_EACH_END else f"{line[:_KEPT_AT_EACH_END]} ... {line[-_KEPT_AT_EACH_END:]}"


def _explained(error: BaseException) -> str:
    if isinstance(error, GraphkitError):
        return "\n".join(map(_shortened, str(error).split("\n")))
    if isinstance(error, OSError) and error.strerror:
        return f"cannot use {error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, KeyboardInterrupt):
        return "interrupted; no file was left half-written"
    if isinstance(error, MemoryError):
        return "out of memory. Free some, or lower the max_tensor_bytes of folding"
    return f"unexpected {type(error).__name__}: {error}\nThis is a fault in graphkit; --debug shows where"
