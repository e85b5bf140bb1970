"""What can go wrong, and the words to say so."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Self

on_command_line = ContextVar("on_command_line", default=False)

_KEYWORDS = {
    "shape": "shapes", "dim": "dims", "value": "values", "dtype": "dtypes", "arg": "arguments", "inputs": "inputs",
    "min-share": "min_share",
    "ops": "ops", **{name: name for name in ("optimizer", "threads", "provider", "precision", "keep")},
}  # fmt: skip
_SWITCH = re.compile(r"(?<![\w-])--(train|measure|sparsity)(?![\w-])")
_PAIR = r"([\w.]+)=(\w(?:[\w,]*\w)?)"
_FLAG = re.compile(rf"(?<![\w-])--({'|'.join(_KEYWORDS)})(?![\w-])( {_PAIR}(?: --\1 {_PAIR})*| (?=FILE))?")


class GraphkitError(Exception):
    """The work failed. `problem` names the cause and `hint` the remedy, if there is one. The message has both."""

    problem = hint = ""

    def __init__(self, *args: object, hint: str = "") -> None:
        super().__init__(*args)
        self.problem, self.hint = Exception.__str__(self), hint
        if hint:
            self.args = (f"{self.problem}. {hint}",)

    def within(self, place: str) -> Self:
        """Put the file or pass where it happened in front of the message, and return the error."""
        self.problem, self.args = f"{place}: {self.problem}", (f"{place}: {self}",)
        return self


class UsageError(GraphkitError):
    """An option, a pipeline or an operator file asks for something that makes no sense."""


class NoSuchName(UsageError):
    """A name is mistyped, or belongs to another model."""

    kind = name = ""


class OpenSizes(UsageError):
    """The work needs numbers, but these symbols have none."""

    symbols: tuple[str, ...] = ()


class ModelError(GraphkitError):
    """A file is no model, or a broken one."""


class ShapeError(ModelError):
    """Shapes contradict each other."""


class Unknown(GraphkitError):
    """A rule lacks a fact that it needs. The node is then uncounted, with this as the reason."""


class Unsupported(GraphkitError):
    """A node cannot be rewritten as asked. It stays, and the log gives this as the reason."""


class Unverified(GraphkitError):
    """A check found no fault, but has shown less than was required of it."""


class GraphkitWarning(UserWarning):
    """Something that the user should know, but that does not stop the work."""


def as_typed(message: str) -> str:
    """Messages name options by their flags. For a caller in Python, `--dim n=8` becomes `dims={"n": 8}`."""

    def literal(text: str) -> str:
        return text.title() if text.isdigit() or text in ("true", "false") else f'"{text}"'

    def keyword(flag: re.Match[str]) -> str:
        pairs = re.findall(_PAIR, flag[2] or "")
        items = ", ".join(f'"{key}": {literal(item)}' for key, item in pairs)
        return f"{_KEYWORDS[flag[1]]}={{{items}}}" if items else f"{_KEYWORDS[flag[1]]}="

    return message if on_command_line.get() else _SWITCH.sub(r"\1=True", _FLAG.sub(keyword, message))


@contextmanager
def options_as_typed() -> Iterator[None]:
    """Apply `as_typed` to the errors that leave this block, or the function that it decorates."""
    try:
        yield
    except GraphkitError as error:
        error.problem, error.hint, error.args = as_typed(error.problem), as_typed(error.hint), (as_typed(str(error)),)
        raise


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def nearest(name: str, choices: Iterable[str], count: int = 1) -> list[str]:
    """The choices that are spelled most like `name`, however distant."""
    import difflib

    by_lower_case = {choice.lower(): choice for choice in sorted(choices)}
    matches = difflib.get_close_matches(name.lower(), by_lower_case, count, cutoff=0)
    return [by_lower_case[match] for match in matches]


def no_such(kind: str, name: str, choices: Iterable[str], where: str = "") -> NoSuchName:
    """The error for a mistyped name, which offers the nearest valid ones."""
    choices = list(dict.fromkeys(choices))
    problem = f"{where}{': ' if where else ''}there is no {kind} {name!r}"
    offers = [repr(choice) for choice in nearest(name, choices, 12 if len(choices) <= 12 else 3)]
    advice = f"Did you mean {offers[0]}?" if offers else "There are none to choose from."
    others = f" Others: {', '.join(offers[1:])}." if len(offers) > 1 else ""
    error = NoSuchName(problem, hint=advice + others)
    error.kind, error.name = kind, name
    return error
