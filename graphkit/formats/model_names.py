"""Tells a model's name from a model file. Nothing here imports torch."""

import re
from pathlib import Path
from typing import Literal, NamedTuple

from graphkit.errors import UsageError

CONFIG_FILE = "config.json"
HUB_PREFIX = "hf:"
_DOTTED = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_MAX_CONFIG_BYTES = 1 << 24


class Name(NamedTuple):
    kind: Literal["module", "file", "config", "hub"]
    source: str  # a Python module, a Python file, a config file or a repository
    member: str = ""  # the object in the Python module or file, or the repository's revision

    @property
    def is_config(self) -> bool:
        return self.kind in ("config", "hub")

    @property
    def title(self) -> str:
        """A short name for reports and output files."""
        if not self.is_config:
            return self.member
        path = Path(self.source)
        if self.kind == "hub":
            return path.name
        return path.absolute().parent.name or path.stem if path.name == CONFIG_FILE else path.stem


def parse_name(model: Path) -> Name | None:
    """None if `model` is a model file, or a path to nothing. An existing file wins over a name."""
    if model.is_dir():
        return Name("config", str(model / CONFIG_FILE)) if (model / CONFIG_FILE).is_file() else None
    if model.exists():
        return Name("config", str(model)) if model.is_file() and _is_config(model) else None
    text = model.as_posix()
    if text.startswith(HUB_PREFIX):
        match = re.fullmatch(r"((?:\w[\w.-]*/)?\w[\w.-]*)(?:@(.+))?", text.removeprefix(HUB_PREFIX))
        if match is None:
            raise UsageError(f"{text} names no repository", hint="Write it like hf:openai-community/gpt2")
        return Name("hub", match[1], match[2] or "")
    if match := re.fullmatch(rf"(.+\.py):({_DOTTED})", text):
        return Name("file", match[1], match[2])
    if match := re.fullmatch(rf"({_DOTTED}):({_DOTTED})", text):
        return Name("module", match[1], match[2])
    return None


def stem_of(model: Path) -> str:
    """What `{stem}` stands for in an output's name."""
    name = parse_name(model)
    return model.stem if name is None else name.title


def _is_config(path: Path) -> bool:
    with path.open("rb") as stream:
        if not re.match(rb"(\xef\xbb\xbf)?\s*\{", stream.read(64)):
            return False
        stream.seek(0)
        text = stream.read(_MAX_CONFIG_BYTES)
    return b"\0" not in text and (path.name == CONFIG_FILE or b'"model_type"' in text)
