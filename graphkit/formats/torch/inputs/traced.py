"""The inputs that a TorchScript module was traced with."""

from __future__ import annotations

import io
import pickle
from collections import OrderedDict
from typing import Any

import torch

from graphkit.formats.torch.archive import Archive
from graphkit.formats.torch.inputs.signature import script_forward

_ENTRY = "traced_inputs.pkl"


def saved_inputs(archive: Archive) -> list[Any]:
    """Read the traced inputs as tensors of ones. torch's own loader fails if they include a tuple or a dict."""
    if _ENTRY not in archive.names:
        return []
    try:
        return list(_TensorReader(io.BytesIO(archive.read(_ENTRY))).load().get("forward", ()))
    except (pickle.UnpicklingError, AttributeError, EOFError, LookupError, RuntimeError, TypeError, ValueError):
        return []  # the user is then asked for them


def traced_inputs(module: Any, saved: list[Any]) -> dict[str, Any]:
    """Return the inputs that the module was traced with, by name. A scripted module has none."""
    forward = script_forward(module)
    names = [argument.name for argument in forward.schema.arguments[1:]]
    # A graph that was never saved knows the shapes by name. The inputs are kept in the order that they were given in.
    alike = {name: _like(value.type()) for name, value in zip(names, list(forward.graph.inputs())[1:], strict=True)}
    kept = saved or dict(module._c._retrieve_traced_inputs().items()).get("forward", ())
    found = dict(zip(names, kept, strict=True)) if len(kept) == len(names) else {}
    for name, like in alike.items():
        is_same = torch.is_tensor(found.get(name)) and like is not None and _kind(found[name]) == _kind(like)
        if like is not None and not is_same:
            found[name] = like
    return found


def _kind(tensor: Any) -> tuple[Any, Any]:
    return tensor.dtype, tensor.shape


def _like(kind: Any) -> Any:
    is_complete = kind.kind() == "TensorType" and kind.sizes() is not None and kind.dtype() is not None
    return torch.ones(kind.sizes(), dtype=kind.dtype()) if is_complete else None


class _TensorReader(pickle.Unpickler):
    """Makes tensors and containers, and nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name.endswith("Storage"):
            return torch.serialization.StorageType(name).dtype
        if module == "torch.jit._pickle":  # these only tag a container with its type
            return lambda content, *_: content
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda dtype, offset, sizes, *_: torch.ones(sizes, dtype=dtype)
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        raise pickle.UnpicklingError(f"{module}.{name} is no tensor")

    def persistent_load(self, pid: Any) -> Any:
        """Return a storage's type in place of its elements, which the file does not keep."""
        return pid[1]
