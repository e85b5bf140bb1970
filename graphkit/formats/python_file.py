"""Python files that a user names: operator definitions and passes. Loading one runs it."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any

from graphkit.errors import GraphkitError, UsageError, no_such
from graphkit.formats.text import read_bytes

_MAX_BYTES = 64 << 20
_numbers = count()


def run_file(path: Path) -> ModuleType:
    """Run the file as a module of its own, which can import its neighbours."""
    with running_file(path) as module:
        return module


@contextmanager
def running_file(path: Path) -> Iterator[ModuleType]:
    """Like `run_file`, but the file's functions can still import its neighbours until the block ends."""
    source = read_bytes(path, _MAX_BYTES)
    module = ModuleType(f"graphkit_user_file_{next(_numbers)}")
    module.__file__ = str(path.absolute())
    sys.modules[module.__name__] = module  # onnxscript and dataclasses look their module up there.
    folder = str(path.absolute().parent)
    imported = set(sys.modules)
    sys.path.append(folder)
    try:
        with blamed_on(path, UsageError):
            exec(compile(source, module.__file__, "exec"), module.__dict__)
        yield module
    finally:
        sys.path.remove(folder)
        for name in set(sys.modules) - imported:  # A neighbour must run again for the next file that imports it.
            if _is_neighbour(name, Path(folder)):
                del sys.modules[name]


def _is_neighbour(name: str, folder: Path) -> bool:
    top, file = folder / name.partition(".")[0], Path(getattr(sys.modules[name], "__file__", None) or "")
    return top.name != "graphkit" and (file == top.with_suffix(".py") or top in file.parents)


def split_reference(reference: str, folder: Path) -> tuple[Path, str]:
    """The file and the name in `file.py:name`."""
    file, _, name = reference.rpartition(":")
    if not file or not name.strip().isidentifier():
        raise UsageError(f"expected FILE.py:NAME, not {reference!r}")
    return folder / file.strip(), name.strip()


def load_object(reference: str, folder: Path) -> Any:
    """What `file.py:name` names. The file is relative to `folder`."""
    path, name = split_reference(reference, folder)
    defined = vars(run_file(path))
    if name not in defined:
        raise no_such("name", name, [each for each in defined if not each.startswith("_")], str(path))
    return defined[name]


@contextmanager
def blamed_on(path: Path, kind: type[GraphkitError] = GraphkitError) -> Iterator[None]:
    """Turn an exception in a user's code into a short error with the file and line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise kind(blame(path, error)) from error


def blame(path: Path, error: BaseException) -> str:
    """The file, the last line of it that ran, and what went wrong."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(path.absolute())]
    line = lines[-1] if lines else getattr(error, "lineno", None)
    problem = str(error) if isinstance(error, GraphkitError) else f"{type(error).__name__}: {error}"
    return f"{path}{f', line {line}' if line else ''}: {problem}"
