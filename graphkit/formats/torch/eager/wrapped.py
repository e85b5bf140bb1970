"""Weights that are not plain tensors: quantized ones, which wrap several, and those that FSDP has sharded."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from graphkit.formats.torch.eager.snapshot import refill


def is_wrapper(tensor: Any) -> bool:
    """Whether its elements lie in other tensors. A distributed or nested tensor is costed as the whole that it is."""
    return hasattr(tensor, "__tensor_flatten__") and not tensor.is_nested and not _is_distributed(tensor)


def parts_of(name: str, tensor: Any) -> list[tuple[str, Any]]:
    """The plain tensors that a weight is stored in, by dotted name, with the largest first."""
    if not is_wrapper(tensor):
        return [(name, tensor)]
    parts = (part for key in tensor.__tensor_flatten__()[0] for part in parts_of(f"{name}.{key}", getattr(tensor, key)))
    return sorted(parts, key=lambda part: -part[1].numel())


def _is_distributed(tensor: Any) -> bool:
    return hasattr(tensor, "device_mesh")


@contextmanager
def unsharded(root: Any) -> Iterator[None]:
    """Within this block, a model under `fully_shard` is the whole model on the meta device.

    FSDP's hooks do not run, so its state stays as it is, and no other process has to take part.
    """
    modules = list(root.modules()) if "torch.distributed.fsdp" in sys.modules else []
    sharded = {inner for module in modules if hasattr(module, "_get_fsdp_state") for inner in module.modules()}
    wholes: dict[int, Any] = {}  # by identity, so that tied weights stay tied
    with ExitStack() as stack:
        for module in sharded:
            for table in (module._forward_pre_hooks, module._forward_hooks, module._parameters):
                stack.callback(refill, table, dict(table))
                for key, item in list(table.items()):
                    if _is_distributed(item):
                        blank = torch.empty(item.shape, dtype=item.dtype, device="meta")
                        table[key] = wholes.setdefault(id(item), torch.nn.Parameter(blank, item.requires_grad))
                    elif callable(item) and str(getattr(item, "__module__", "")).startswith("torch.distributed.fsdp"):
                        del table[key]
        yield
