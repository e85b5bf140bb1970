"""The CPU's autocast passes meta tensors by. This gives them the casts that it would give real ones."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_MADE_OF_PRODUCTS = ("aten::einsum", "aten::tensordot")  # autocast meets only the products within them


class MetaAutocast:
    def __init__(self) -> None:
        self.weights: dict[tuple[int, Any], tuple[Any, Any]] = {}  # a weight is cast once in each autocast block

    def cast(self, recorder: Any, func: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
        """A call's arguments after autocast. `recorder` is in the middle of that call, and records the casts."""
        if self.weights and _is_outside_autocast():
            self.weights.clear()
        if not _has_policy(func):
            return args, kwargs
        with torch._C._RestorePythonTLSSnapshot():
            tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
            if not torch.is_autocast_enabled("cpu") or not any(each.is_meta for each in tensors):
                return args, kwargs
            dtypes = iter(_dtypes_on_cpu(func, args, kwargs))
            with recorder:
                args, kwargs = tree_map_only(torch.Tensor, lambda each: self._to(each, next(dtypes)), (args, kwargs))
        return args, kwargs

    def _to(self, tensor: Any, dtype: Any) -> Any:
        if tensor.dtype == dtype:
            return tensor
        is_weight = tensor.dtype == torch.float32 and tensor.requires_grad and tensor.is_leaf and not tensor._is_view()
        if not (is_weight and torch.is_autocast_cache_enabled() and torch.is_grad_enabled()):
            return tensor.to(dtype)
        if (id(tensor), dtype) not in self.weights:
            self.weights[id(tensor), dtype] = tensor, tensor.to(dtype)
        return self.weights[id(tensor), dtype][1]


def lowered(tensor: Any) -> Any:
    """An operand of a product, as the CPU's autocast would pass it on."""
    is_cast = torch.is_autocast_enabled("cpu") and tensor.dtype != torch.float64
    return tensor.to(torch.get_autocast_dtype("cpu")) if is_cast else tensor


@contextmanager
def outside_autocast() -> Iterator[None]:
    """Leave the caller's autocast blocks, so that a checkpoint's own block drops its cached casts when it ends."""
    with ExitStack() as stack:
        for device in ("cpu", "cuda"):
            stack.callback(torch.set_autocast_enabled, device, torch.is_autocast_enabled(device))
            torch.set_autocast_enabled(device, False)
        while not _is_outside_autocast():
            torch.autocast_decrement_nesting()
            stack.callback(torch.autocast_increment_nesting)
        yield


def _is_outside_autocast() -> bool:
    torch.autocast_increment_nesting()
    return bool(torch.autocast_decrement_nesting() == 0)


@cache
def _has_policy(func: Any) -> bool:
    if func.name() in _MADE_OF_PRODUCTS:
        return True
    is_registered = torch._C._dispatch_has_kernel(func.name())
    return bool(is_registered and func.has_kernel_for_dispatch_key(torch._C.DispatchKey.AutocastCPU))


def _dtypes_on_cpu(func: Any, args: Any, kwargs: Any) -> list[Any]:
    """Autocast looks only at types, so it is tried on empty tensors, and stopped once it has cast them."""
    try:
        with _Stopping(func):
            args, kwargs = tree_map_only(torch.Tensor, lambda t: torch.empty(0, 0, dtype=t.dtype), (args, kwargs))
            if func.name() in _MADE_OF_PRODUCTS:
                return [torch.mm(each, each).dtype for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
            func(*args, **kwargs)
    except _Reached as reached:
        args, kwargs = reached.args
    return [each.dtype for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]


class _Reached(Exception):
    """It holds the arguments that autocast has passed on."""


class _Stopping(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, func: Any) -> None:
        super().__init__()
        self.func = func

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is self.func:
            raise _Reached(args, kwargs or {})
        return func(*args, **(kwargs or {}))
