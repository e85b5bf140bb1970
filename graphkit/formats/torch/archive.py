"""Tells apart the files that torch writes, without torch and without unpickling anything."""

from __future__ import annotations

import json
import pickletools
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Literal

from graphkit.errors import ModelError

Kind = Literal["program", "script"]

_HOW_TO = (
    "pass it to graphkit.analyze(model, (example,)), or save it with "
    "torch.export.save(torch.export.export(model, (example,)), 'model.pt2')"
)
_ZIP_FAILURES = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, OSError, ValueError)
_MAX_ENTRY = 1 << 30  # bytes of a graph or of code, unpacked
_PICKLES_IN_OLD_SAVE = 4  # a magic number, a version and system facts come before the object


class Archive:
    """A zip file, with the top folder (the file's name when it was saved) taken off its entries' names."""

    def __init__(self, path: Path, content: zipfile.ZipFile) -> None:
        self.path, self._content = path, content
        listed = content.namelist()
        has_top = len({name.partition("/")[0] for name in listed}) == 1
        self.names = {name.partition("/")[2] if has_top else name: name for name in listed}

    def __enter__(self) -> Archive:
        return self

    def __exit__(self, *_: object) -> None:
        self._content.close()

    def open(self, name: str) -> IO[bytes]:
        return self._content.open(self.names[name])

    def read(self, name: str) -> bytes:
        try:
            with self.open(name) as stream:
                data = stream.read(_MAX_ENTRY + 1)
        except _ZIP_FAILURES as error:
            raise ModelError(f"{self.path} is damaged ({error})", hint="Copy or download it again") from None
        if len(data) > _MAX_ENTRY:
            raise ModelError(f"{self.path} is no model: its {name} unpacks to more than 1 GiB")
        return data

    def json(self, name: str) -> Any:
        try:
            return json.loads(self.read(name))
        except (ValueError, RecursionError):
            raise ModelError(f"{self.path} is damaged: its {name} is no JSON", hint="Export it again") from None

    @property
    def programs(self) -> list[str]:
        """The entries that hold an exported program's graph."""
        return [
            name for name in self.names if re.fullmatch(r"models/[^/]+\.json|serialized_exported_program\.json", name)
        ]

    @property
    def kind(self) -> Kind:
        """Whether it holds an exported program or TorchScript. For any other file, the error says what it is."""
        if self.programs:
            return "program"
        if "constants.pkl" in self.names and any(name.startswith("code/") for name in self.names):
            return "script"
        if "data.pkl" in self.names:
            try:
                with self.open("data.pkl") as stream:
                    problem = _describe_pickle(stream, 1, is_torchs=True)
            except _ZIP_FAILURES:
                problem = "is damaged. Copy or download it again"
        elif any(name.startswith("data/aotinductor/") for name in self.names):
            problem = "is an AOTInductor package, which holds compiled code but no graph. Use torch.export.save"
        elif self.names and all(name.endswith(".npy") for name in self.names.values()):
            problem = "holds NumPy arrays, not a model. Real inputs go after --inputs"
        else:
            problem = "is a zip archive, but no TorchScript or .pt2 file. If it holds a model, unpack it first"
        raise ModelError(f"{self.path} {problem}")


def open_archive(path: Path) -> Archive:
    with path.open("rb") as stream:
        if stream.read(2) != b"PK":
            stream.seek(0)
            is_torchs = b"\x8a\x0a\x6c\xfc\x9c\x46" in stream.read(32)
            stream.seek(0)
            raise ModelError(f"{path} {_describe_pickle(stream, _PICKLES_IN_OLD_SAVE if is_torchs else 1, is_torchs)}")
    try:
        return Archive(path, zipfile.ZipFile(path))
    except _ZIP_FAILURES:
        raise ModelError(f"{path} is a truncated or damaged archive", hint="Copy or download it again") from None


def pickled_globals(stream: IO[bytes], words: set[str] | None = None) -> Iterator[str]:
    """The classes and functions that one pickle names. Its strings are added to `words`. Nothing is run."""
    recent: list[Any] = [None, None]
    memo: dict[int, Any] = {}
    for opcode, argument, _ in pickletools.genops(stream):
        name = opcode.name
        if words is not None and isinstance(argument, str):
            words.add(argument)
        if name in ("GLOBAL", "INST"):
            yield str(argument).replace(" ", ".")
        elif name == "STACK_GLOBAL":
            yield f"{recent[0]}.{recent[1]}"
        if name == "MEMOIZE" or name.endswith("PUT"):
            memo[len(memo) if argument is None else argument] = recent[1]
        elif name != "FRAME":
            recent = [recent[1], memo.get(argument or 0) if name.endswith("GET") else argument]


def is_plain_data(name: str) -> bool:
    """Whether a pickled global is one of those that tensors and containers are made with."""
    plain = r"collections\.OrderedDict|torch\.(\w+Storage|Size|Tensor|_utils\._rebuild_\w+|u?int\d+|b?float\w+|bool)"
    return re.fullmatch(plain, name) is not None


def _describe_pickle(stream: IO[bytes], count: int, is_torchs: bool) -> str:
    names: list[str] = []
    words: set[str] = set()
    with suppress(ValueError, MemoryError, OverflowError):  # a damaged pickle is described by its readable part
        for _ in range(count):
            for name in pickled_globals(stream, words):
                names.append(name)
    others = [name for name in names if not is_plain_data(name)]
    if others and words >= {"_parameters", "_modules"}:  # the attributes of every module
        return (
            f"is a pickled model ({others[0][:100]}). Unpickling runs code from the file, so graphkit does not. "
            f"If you trust it, load it with torch.load(..., weights_only=False) and {_HOW_TO}"
        )
    if is_torchs or any(name.startswith("torch.") for name in names):
        return (
            "is a state_dict or checkpoint, which holds weights but no graph. "
            f"Build the model in Python, then {_HOW_TO}"
        )
    return f"is a Python pickle, which graphkit does not unpickle. If it is a PyTorch model, load it and {_HOW_TO}"
