"""An exported program's weights, and which of them are one tensor under several names."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from graphkit.errors import GraphkitWarning
from graphkit.formats.torch.archive import Archive
from graphkit.formats.torch.builder import Ref, dtype_named
from graphkit.formats.torch.modules import Stored

_TYPE_NAMES = {
    1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "float16", 7: "float32", 8: "float64",
    9: "complex32", 10: "complex64", 11: "complex128", 12: "bool", 13: "bfloat16", 28: "uint16", 29: "float8_e4m3fn",
    30: "float8_e5m2", 31: "float8_e4m3fnuz", 32: "float8_e5m2fnuz", 33: "float8_e8m0fnu", 34: "uint32", 35: "uint64",
}  # fmt: skip


def saved_weights(archive: Archive) -> dict[str, Any]:
    """What the archive says of each weight and constant, by dotted name."""
    stem = archive.programs[0].removeprefix("models/").removesuffix(".json")
    entries = (f"data/{kind}/{stem}_{kind}_config.json" for kind in ("weights", "constants"))
    return {
        name: each
        for entry in entries
        if entry in archive.names
        for name, each in archive.json(entry)["config"].items()
    }


def weights_in_file(archive: Archive) -> list[Stored]:
    """Weights are the same if they are the same view of one entry. All meta tensors share one, so they get no key."""
    stored = []
    for name, each in saved_weights(archive).items():
        if meta := each["tensor_meta"]:
            view = each["path_name"], repr([meta[key] for key in ("storage_offset", "sizes", "strides")])
            shape = tuple(size["as_int"] for size in meta["sizes"])
            ref = Ref(None if meta["device"]["type"] == "meta" else view, saved_dtype(meta), shape)
            stored.append(Stored(name, ref, each["is_param"]))
    return stored


def weights_in_memory(program: Any) -> list[Stored]:
    import torch

    return [
        Stored(
            name, Ref(id(each), dtype_named(str(each.dtype)), tuple(each.shape)), isinstance(each, torch.nn.Parameter)
        )
        for name, each in {**program.state_dict, **program.constants}.items()
        if torch.is_tensor(each)
    ]


def saved_dtype(meta: Mapping[str, Any]) -> int:
    return dtype_named(_TYPE_NAMES.get(meta["dtype"], ""))


def ties_by_use(stored: Iterable[Stored], uses: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Guess the ties of weights saved from the meta device: map each tied name to the one that the graph reads.

    `uses` are the pairs of a running module and a weight that it reads. torch reads a tied weight under one name
    only, so a module that reads another's weight and never its own of that shape has the two tied.
    """
    by_name = {each.name: each for each in stored}
    pairs = [(module, name) for module, name in uses if name in by_name]
    idle: dict[str, list[str]] = {}
    used = {name for _, name in pairs}
    for name in by_name:
        if name not in used:
            idle.setdefault(name.rpartition(".")[0], []).append(name)
    ties: dict[str, str] = {}
    for module, name in pairs:
        owner, _, attribute = name.rpartition(".")
        alike = [own for own in idle.get(module, ()) if by_name[own].ref[1:] == by_name[name].ref[1:]]
        if owner != module and alike:
            ties[max(alike, key=lambda own: own.endswith(attribute))] = name
    _warn_of_doubt(by_name, used, ties)
    return ties


def _warn_of_doubt(stored: Mapping[str, Stored], used: set[str], ties: Mapping[str, str]) -> None:
    kinds = {stored[name].ref[1:] for name in used}
    for name, each in stored.items():
        if each.is_parameter and name not in used and name not in ties and each.ref[1:] in kinds:
            problem = f"the file does not say whether the unused parameter {name!r} is tied to another; it counts apart"
            warnings.warn(problem, GraphkitWarning, stacklevel=2)
            return
