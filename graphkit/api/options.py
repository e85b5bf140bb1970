"""Reads the options that several functions of the API share."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping, Sequence
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from graphkit.analysis.inputs.spec import InputSpec, ShapeSpec
from graphkit.errors import UsageError
from graphkit.formats.text import pairs, read_bytes
from graphkit.ir import Array, Graph

if TYPE_CHECKING:
    pass

FilePath = str | PathLike[str]


def spec_from(
    shapes: Mapping[str, ShapeSpec] | ShapeSpec | None = None,
    dims: Mapping[str, int | str] | None = None,
    values: Mapping[str, object] | None = None,
    inputs: FilePath | Mapping[str, Array] | None = None,
) -> InputSpec:
    """The specification that these options of `load` stand for."""
    return InputSpec.of(shapes_by_input(shapes), dims, values, arrays_from(inputs))


def add_operators(graph: Graph, ops: FilePath | Sequence[FilePath]) -> None:
    if ops:
        from graphkit.formats.op_files import load_operators

        files = [Path(ops)] if isinstance(ops, str | PathLike) else [Path(each) for each in ops]
        graph.model.operators |= load_operators(files)
        graph.touch()


def shapes_by_input(shapes: Mapping[str, ShapeSpec] | ShapeSpec | None) -> Mapping[str, ShapeSpec] | None:
    if isinstance(shapes, str):
        return pairs([shapes], "shapes", may_omit_name=True)
    return shapes if shapes is None or isinstance(shapes, Mapping) else {"": shapes}


def arrays_from(inputs: FilePath | Mapping[str, Array] | None) -> Mapping[str, Array] | None:
    return inputs if inputs is None or isinstance(inputs, Mapping) else _read_arrays(Path(inputs))


def _read_arrays(path: Path) -> dict[str, Array]:
    try:
        content = np.load(BytesIO(read_bytes(path)) if path.is_fifo() else path, allow_pickle=False)
        if isinstance(content, np.ndarray):
            return {"arr_0": content}
        with content:
            return dict(content)
    except OSError as error:
        raise UsageError(f"cannot read the inputs {path}: {error.strerror or error}") from error
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise UsageError(
            f"{path} holds no plain arrays", hint="Save them with np.savez(path, NAME=array, ...)"
        ) from None
