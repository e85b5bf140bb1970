"""Text as people save and type it."""

import ast
import codecs
import json
import os
import select
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from graphkit.errors import UsageError

_WAIT_FOR_WRITER = 1.0  # seconds
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_bytes(path: Path, max_bytes: int | None = None) -> bytes:
    """Read a file that a user has named. It may be a pipe, if something writes to it."""
    try:
        is_pipe = path.is_fifo()
        with open(path, "rb", opener=_open_pipe if is_pipe else None) as stream:
            data = stream.read(-1 if max_bytes is None else max_bytes + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}", hint="Check the path") from error
    if max_bytes is not None and len(data) > max_bytes:
        raise UsageError(f"{path} is larger than {max_bytes:,} bytes, the limit for such a file")
    if is_pipe and not data:
        raise UsageError(f"{path} is a pipe that nothing writes to", hint="Name a file")
    return data


def _open_pipe(path: str, flags: int) -> int:
    """A plain `open` would wait for a writer for ever. Without one, this pipe reads as empty."""
    descriptor = os.open(path, flags | os.O_NONBLOCK)
    select.select([descriptor], [], [], _WAIT_FOR_WRITER)
    os.set_blocking(descriptor, True)
    return descriptor


def read_text(path: Path, max_bytes: int | None = None) -> str:
    """Read UTF-8, UTF-16 or Windows-1252, with or without a byte order mark, and with any line ends."""
    data = read_bytes(path, max_bytes)
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and data[:2].count(0) == 1:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def pairs(texts: Iterable[str] | None, option: str, *, may_omit_name: bool = False) -> dict[str, Any]:
    """Read each `NAME=VALUE` or `NAME:VALUE`. Names may hold either sign, so the last one counts."""
    found: dict[str, str] = {}
    for text in texts or ():
        name, _, given = text.rpartition("=" if "=" in text else ":")
        if not given.strip() or not (name or may_omit_name):
            raise UsageError(f"{option} takes NAME=VALUE, not {text!r}")
        if found.setdefault(name.strip(), given) != given:
            raise UsageError(f"{option} is given twice for {name or 'the input'!r}; name each input, as NAME=...")
    return found


def keyword_arguments(texts: Iterable[str] | None, option: str) -> dict[str, Any]:
    """Read each `KEY=VALUE`. A value is a literal of Python or JSON, or else text."""
    found: dict[str, Any] = {}
    for text in texts or ():
        key, sign, given = (part.strip() for part in text.partition("="))
        if not key or not sign:
            raise UsageError(f"{option} takes KEY=VALUE, not {text!r}")
        if key in found:
            raise UsageError(f"{option} is given twice for {key!r}")
        found[key] = _literal(given)
    return found


def _literal(text: str) -> Any:
    for read in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return read(text)
    return text
