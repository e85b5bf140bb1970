"""Finds the caches among a call's arguments and results: the state that is carried to the next call."""

import re
from collections.abc import Mapping
from typing import Any

import torch

from graphkit.formats.torch.eager.snapshot import reachable, tensors_in

_CACHE_NAME = re.compile(r"(?i)(.*_)?(caches?|pasts?|presents?|mems)(_.*)?|state")
_STATE_ENDINGS = ("state", "states", "cache", "caches")


def cached_tensors(roots: Mapping[str, Any]) -> dict[str, Any]:
    """The tensors in whatever has the class or the name of a cache, by dotted name."""
    caches = {name: item for name, item in reachable(roots) if _is_cache(name.rpartition(".")[2], item)}
    return {name: tensor for name, tensor in tensors_in(caches).items() if not is_counter(tensor)}


def state_in_attributes(modules: Mapping[str, Any]) -> dict[str, Any]:
    """The tensors that modules hold under the name of a state or a cache, by dotted name."""
    held = {
        f"{name}.{key}": item
        for name, module in modules.items()
        for key, item in vars(module).items()
        if key.endswith(_STATE_ENDINGS)
    }
    return {name: tensor for name, tensor in tensors_in(held).items() if not is_counter(tensor)}


def is_counter(tensor: Any) -> bool:
    """A cache may keep its length or its window in a tensor, which is bookkeeping and not state."""
    return not tensor.dim() and not tensor.is_floating_point()


def _is_cache(name: str, item: Any) -> bool:
    if isinstance(item, torch.Tensor):  # `cache_position` and a policy's `state` are plain inputs
        return False
    return bool(_CACHE_NAME.fullmatch(name)) or any(kind.__name__.endswith("Cache") for kind in type(item).__mro__)
