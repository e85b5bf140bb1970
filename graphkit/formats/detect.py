"""Tells files apart by their content, and explains those that are no model."""

import re
from pathlib import Path
from typing import Literal

from graphkit.errors import ModelError
from graphkit.formats.model_names import parse_name

Kind = Literal["onnx", "onnx text", "torch"]

_HEAD = 4096
_OLD_TORCH_SAVE = bytes.fromhex("80028a0a6cfc9c46")
_CONVERT = "Convert it to ONNX first"
_NOT_MODELS = (
    (rb"version https://git-lfs", "is a Git LFS pointer, not the model. Run `git lfs pull`, or download the file"),
    (rb"(?is)(\xef\xbb\xbf)?\s*(<!doctype|<html|<head|<body|<\?xml|<!--)",
     "is a web page, not a model. Download the raw file, not the page that shows it"),
    (rb"(?s)....ORTM", "is in ONNX Runtime's ORT format. Use the .onnx file that it was made from"),
    (rb"(?s)....TFL3", f"is a TFLite model. {_CONVERT}, for example with tf2onnx"),
    (rb"GGUF", f"is a GGUF model. {_CONVERT}"),
    (rb"\x89HDF", f"is an HDF5 file, such as Keras writes. {_CONVERT}"),
    (rb'(\xef\xbb\xbf)?\s*\{\s*"format"',
     "is a saved report, not a model. `graphkit cost`, `graphkit diff` and graphkit.load_report read one"),
    (rb"\x93NUMPY", "is a NumPy array, not a model"),
    (rb"\x1f\x8b", "is compressed with gzip. Unpack it first"),
    (rb"(?s)....\0\0\0\0\{",
     "is a safetensors file, which holds weights but no graph. Name its config.json, build the model in Python "
     "and pass it to graphkit.analyze, or save it with torch.export.save"),
)  # fmt: skip


def detect(path: Path) -> Kind:
    """The kind of a model file. A model's name, or a transformers config, is of the kind "torch"."""
    try:
        if parse_name(path) is not None:
            return "torch"
        if path.is_dir():
            inside = next((f" such as {each}" for each in sorted(path.glob("*.onnx"))), "")
            raise ModelError(f"{path} is a folder", hint=f"Name a model file{inside}")
        if path.exists() and not path.is_file():
            raise ModelError(f"{path} is a pipe or a device", hint="Save the model to a file first")
        with path.open("rb") as stream:
            head = stream.read(_HEAD)
    except FileNotFoundError:
        raise ModelError(f"{path} does not exist", hint="Check the path") from None
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    if not head:
        raise ModelError(f"{path} is empty", hint="Export or download it again")
    for pattern, problem in _NOT_MODELS:
        if re.match(pattern, head):
            raise ModelError(f"{path} {problem}")
    if path.suffix == ".py":
        raise ModelError(f"{path} is a Python file", hint=f"Name the model in it, or what builds it, as {path}:NAME")
    if head.startswith((b"PK\x03\x04", _OLD_TORCH_SAVE)) or re.match(rb"\x80[\x02-\x05]", head):
        return "torch"
    is_text = head.startswith((b"\xff\xfe", b"\xfe\xff")) or not re.search(rb"[\x00-\x08\x0e-\x1f]", head)
    return "onnx text" if is_text else "onnx"
