"""Weights that stay on disk.

A large tensor's proto holds a short placeholder in `raw_data` that says where its bytes lie. Protos
can therefore be copied and nested freely, and the writer puts the bytes back wherever it meets one.
"""

from __future__ import annotations

import os
import shutil
import struct
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO, NamedTuple

from graphkit.errors import GraphkitError, ModelError

LARGE = 4096  # bytes; smaller tensors live in their protos
RAW_DATA = 9  # TensorProto's field number
MARK = os.urandom(16)  # It is random, so that no file can imitate a placeholder.
_LAYOUT = struct.Struct("<QQQB")
PLACEHOLDER_LENGTH = len(MARK) + _LAYOUT.size
_CHUNK = 1 << 20

_files: weakref.WeakValueDictionary[int, WeightFile] = weakref.WeakValueDictionary()
_numbers = count()


class MissingWeights(ModelError):
    """An external data file is absent. Costing goes on without it; writing cannot."""


class WeightFile:
    """A file with weights in it. Once open it stays open, so it can still be read after it was replaced on disk."""

    def __init__(self, path: Path | None, *, stays_open: bool = True) -> None:
        """Without a path it is a scratch file, for tensors that passes compute."""
        self.path = path
        self.number = next(_numbers)
        self._stays_open = stays_open
        self._stream: IO[bytes] | None = None
        self._stamp: tuple[int, int] | None = None
        self._lock = threading.Lock()
        _files[self.number] = self

    def __del__(self) -> None:
        if self._stream is not None:
            self._stream.close()

    def read(self, offset: int, length: int) -> bytes:
        with self._opened() as stream:
            stream.seek(offset)
            data = stream.read(length)
        if len(data) < length:
            raise ModelError(f"{self.path} ends before its weights do; copy or download it again")
        return data

    def append(self, data: bytes | memoryview) -> Span:
        with self._opened() as stream:
            return Span(self, stream.seek(0, os.SEEK_END), stream.write(data))

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        with self._lock:
            try:
                if self._stream is None:
                    self._stream = self.path.open("rb") if self.path else tempfile.TemporaryFile()  # noqa: SIM115
                if self.path is not None:
                    self._check_unchanged(os.fstat(self._stream.fileno()))
                yield self._stream
            except FileNotFoundError:
                raise MissingWeights(f"the weight file {self.path} is missing; put it back there") from None
            except OSError as error:
                raise GraphkitError(f"cannot use {self.path or 'a temporary file'}: {error.strerror}") from error
            finally:
                if self._stream is not None and not self._stays_open:
                    self._stream.close()
                    self._stream = None

    def reads(self, status: os.stat_result) -> bool:
        """Whether its weights lie in the file that has this status."""
        if self.path is None or self._stamp is None:
            return False
        try:
            return os.path.samestat(status, os.fstat(self._stream.fileno()) if self._stream else self.path.stat())
        except OSError:
            return False

    @contextmanager
    def moving_to(self, spare: Path) -> Iterator[None]:
        """Stay closed for the block, and from then on read `spare`, which has the same bytes."""
        with self._lock:
            if self._stream is not None:
                self._stream.close()
                self._stream = None
            try:
                yield
            finally:
                flags = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_TEMPORARY", 0)
                self._stream, self._stays_open = os.fdopen(os.open(spare, flags), "rb"), True

    def _check_unchanged(self, status: os.stat_result) -> None:
        stamp = status.st_size, status.st_mtime_ns
        self._stamp = self._stamp or stamp
        if stamp != self._stamp:
            raise ModelError(f"{self.path} has changed since it was loaded; load it again")


@contextmanager
def released(path: Path, spare: Path) -> Iterator[None]:
    """Close `path` in every graph that reads weights from it, as Windows requires before a file is replaced.

    Those graphs go on reading the old bytes through `spare`, a second name for them, which then vanishes.
    """
    readers = [file for file in list(_files.values()) if file.reads(path.lstat())] if os.path.lexists(path) else []
    with ExitStack() as stack:
        if readers:
            stack.callback(_unlink_quietly, spare)
            try:
                spare.hardlink_to(path)
            except OSError:  # Some file systems have no hard links.
                shutil.copy2(path, spare)
        for file in readers:
            stack.enter_context(file.moving_to(spare))
        yield


def _unlink_quietly(path: Path) -> None:
    with suppress(OSError):  # Windows may refuse while the file is open, and then removes it when it is closed.
        path.unlink()


class Span(NamedTuple):
    """The bytes of one field of a TensorProto: `raw_data`, or a packed one such as `float_data`."""

    file: WeightFile
    offset: int
    length: int
    field: int = RAW_DATA

    @staticmethod
    def of(raw_data: bytes) -> Span | None:
        """Where the bytes lie, if `raw_data` is a placeholder."""
        if len(raw_data) != PLACEHOLDER_LENGTH or not raw_data.startswith(MARK):
            return None
        number, offset, length, field = _LAYOUT.unpack_from(raw_data, len(MARK))
        if number not in _files:
            raise ModelError("this tensor's weights went with the graph that it was taken from")
        return Span(_files[number], offset, length, field)

    def placeholder(self) -> bytes:
        return MARK + _LAYOUT.pack(self.file.number, self.offset, self.length, self.field)

    def read(self) -> bytes:
        return self.file.read(self.offset, self.length)

    def chunks(self) -> Iterator[bytes]:
        for start in range(0, self.length, _CHUNK):
            yield self.file.read(self.offset + start, min(_CHUNK, self.length - start))
