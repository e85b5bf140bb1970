"""Follows the memory of a step: which storages are alive, and which autograd keeps for the backward pass."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from graphkit.formats.torch.eager.wrapped import is_wrapper, parts_of

_VERSIONS = torch._C.DispatchKey.ADInplaceOrView  # which lets an alias share its version counter


def storages_of(tensors: Iterable[Any]) -> Iterator[Any]:
    for tensor in tensors:
        if type(tensor) is not torch.Tensor and is_wrapper(tensor):
            yield from storages_of(part for _, part in parts_of("", tensor))
        elif tensor.layout == torch.strided:
            yield tensor.untyped_storage()
        elif tensor.layout == torch.sparse_coo:
            with torch._C._DisableTorchDispatch():
                parts = tensor._indices(), tensor._values()
            yield from storages_of(parts)


class LiveBytes:
    """Storages are told apart by their addresses, which are forgotten as soon as they are freed."""

    def __init__(self) -> None:
        self.standing = 0  # in the storages that were there before the step
        self.now = self.peak = 0  # in those that the step made
        self._standing: dict[int, Any] = {}
        self.aliases: dict[int, Any] = {}
        self._made: dict[int, tuple[weakref.ref[Any], int]] = {}

    def meet(self, tensors: Iterable[Any]) -> None:
        """Note tensors that the step reads."""
        for storage in storages_of(tensors):
            if (address := storage._cdata) not in self._made and address not in self._standing:
                self._standing[address] = storage
                self.standing += storage.nbytes()

    def add(self, tensors: Iterable[Any]) -> None:
        """Note the results of a kernel, which may also have resized a storage."""
        for storage in storages_of(tensors):
            if (address := storage._cdata) not in self._standing:
                watcher, before = self._made.get(address) or (weakref.ref(storage, partial(self._free, address)), 0)
                self._made[address] = watcher, storage.nbytes()
                self.now += storage.nbytes() - before
        self.peak = max(self.peak, self.now)

    def meet_aliases(self, source: Any, results: Iterable[Any]) -> None:
        """torch gives a fake view of a weight a storage of its own, which stands for the weight's."""
        if not self.has_made(source):
            for storage in storages_of(results):
                if storage._cdata not in self._standing:
                    self._standing[storage._cdata] = self.aliases[storage._cdata] = storage

    def has_made(self, tensor: Any) -> bool:
        return any(storage._cdata in self._made for storage in storages_of([tensor]))

    def _free(self, address: int, _: object) -> None:
        self.now -= self._made.pop(address)[1]


class Saved:
    """A tensor that autograd keeps. It lives as long as the node of autograd's graph that will need it."""

    __slots__ = ("__weakref__", "tensor", "version")

    def __init__(self, tensor: Any) -> None:
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)  # A subclass needs its own dispatch.
        unseen = torch._C._DisableTorchDispatch if is_plain else _disable_current_modes
        with unseen(), torch._C._SetExcludeDispatchKeyGuard(_VERSIONS, False):
            self.tensor = tensor.detach()  # a result that held its own node would never be freed
        self.version = self.tensor._version

    def unpack(self) -> Any:
        """With hooks in place, autograd no longer makes this check itself."""
        if self.tensor._version != self.version:
            raise RuntimeError("a tensor that is needed for a gradient has been modified by an in-place operation")
        return self.tensor
