"""Outputs appear whole and together, or not at all."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from graphkit.errors import GraphkitError


class Stage:
    """Holds each output in a temporary file beside its target."""

    def __init__(self) -> None:
        self.pending: dict[Path, Path] = {}

    @contextmanager
    def open(self, target: Path) -> Iterator[IO[bytes]]:
        try:
            if target.is_dir():
                raise GraphkitError(f"cannot write {target}: it is a folder. Name a file")
            if target.exists() and not target.is_file():  # a pipe or a device cannot be replaced
                with target.open("wb") as stream:
                    yield stream
                return
            if target.exists() and not os.access(target, os.W_OK):
                raise GraphkitError(f"cannot write {target}: it is read-only. Choose another output")
            target.parent.mkdir(parents=True, exist_ok=True)
            temporary = self.pending.setdefault(target, target.with_name(f".graphkit-{os.urandom(6).hex()}.tmp"))
            with temporary.open("wb") as stream:
                yield stream
            if target.exists():
                temporary.chmod(target.stat().st_mode & 0o777)
        except OSError as error:
            raise _cannot_write(target, error) from error

    def write(self, target: Path, content: str | bytes) -> None:
        with self.open(target) as stream:
            stream.write(content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content)


@contextmanager
def staged() -> Iterator[Stage]:
    """Renames all that was written into place when the block ends well, and removes it otherwise."""
    stage = Stage()
    try:
        yield stage
        with _uninterrupted():
            for target, temporary in stage.pending.items():
                try:
                    temporary.replace(target)
                except OSError as error:
                    raise _cannot_write(target, error) from error
    finally:
        for temporary in stage.pending.values():
            if temporary.exists():
                temporary.unlink()


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """A model and its data file must be replaced together, so Ctrl-C comes too late here."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _cannot_write(target: Path, error: OSError) -> GraphkitError:
    reason = error.strerror or str(error)
    return GraphkitError(
        f"cannot write {target}: {reason}. Free some space or choose another output; no file was changed"
    )
