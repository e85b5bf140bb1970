"""Outputs appear whole and together, or not at all."""

import errno
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from graphkit.errors import GraphkitError

_TERMINATIONS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Stage:
    """Holds each output in a temporary file beside its target.

    A target that is a link is replaced, never followed: in a download cache, other models share the file behind it.
    """

    def __init__(self) -> None:
        self.pending: dict[Path, Path] = {}
        self.new_folders: list[Path] = []  # innermost first

    @contextmanager
    def open(self, target: Path) -> Iterator[IO[bytes]]:
        try:
            if target.is_dir():
                raise GraphkitError(f"cannot write {target}: it is a folder", hint="Name a file")
            if target.exists() and not target.is_file():  # a pipe or a device cannot be replaced
                with target.open("wb") as stream:
                    yield stream
                return
            if target.exists() and not os.access(target, os.W_OK):
                raise GraphkitError(f"cannot write {target}: it is read-only", hint="Choose another output")
            self.new_folders[:0] = [folder for folder in target.parents if not folder.exists()]
            target.parent.mkdir(parents=True, exist_ok=True)
            temporary = self.pending.setdefault(target, _hidden_beside(target))
            with temporary.open("wb") as stream:
                yield stream
            if target.exists():
                temporary.chmod(target.stat().st_mode & 0o777)
        except OSError as error:
            raise _cannot_write(target, error) from error

    def write(self, target: Path, content: str | bytes) -> None:
        with self.open(target) as stream:
            stream.write(content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content)

    def commit(self) -> None:
        """Rename all into place. Signals are ignored meanwhile, since a model and its data file belong together."""
        from graphkit.ir.storage import released

        with _handling([signal.SIGINT, *_TERMINATIONS], signal.SIG_IGN), ExitStack() as sources:
            try:
                for target in self.pending:
                    sources.enter_context(released(target, _hidden_beside(target)))
                for target, temporary in self.pending.items():
                    temporary.replace(target)
            except OSError as error:
                raise _cannot_write(target, error) from error

    def discard(self) -> None:
        for remove in [path.unlink for path in self.pending.values()] + [path.rmdir for path in self.new_folders]:
            with suppress(OSError):
                remove()


@contextmanager
def staged() -> Iterator[Stage]:
    """Renames all that was written into place when the block ends well, and removes it otherwise."""
    stage = Stage()

    def discard_and_die(number: int, frame: object) -> None:
        stage.discard()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    with _handling([each for each in _TERMINATIONS if signal.getsignal(each) is signal.SIG_DFL], discard_and_die):
        try:
            yield stage
            stage.commit()
        except BaseException:
            stage.discard()
            raise


@contextmanager
def _handling(numbers: list[int], handler: Callable[[int, Any], None] | signal.Handlers) -> Iterator[None]:
    """Only the main thread may set handlers, and one that was set outside Python could not be put back."""
    is_main = threading.current_thread() is threading.main_thread()
    before = {each: signal.signal(each, handler) for each in numbers if is_main and signal.getsignal(each) is not None}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def _hidden_beside(target: Path) -> Path:
    return target.with_name(f".graphkit-{os.urandom(6).hex()}.tmp")


def _cannot_write(target: Path, error: OSError) -> GraphkitError:
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    remedy = "Free some space or choose another output" if is_full else "Choose another output"
    reason = f"{error.filename} is no folder" if error.errno == errno.EEXIST else error.strerror or str(error)
    return GraphkitError(f"cannot write {target}: {reason}", hint=f"{remedy}; no file was changed")
