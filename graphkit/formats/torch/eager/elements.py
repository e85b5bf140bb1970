"""The elements of those meta tensors that depend on no meta weight, such as masks and positions.

Libraries look at them to pick a fast path. They are computed on the CPU, and only if the model asks for them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

_MAX_BYTES = 1 << 28  # of one storage
_MAX_COPIED = 1 << 16  # elements of a real operand that is copied, in case the model overwrites it later


class _Contents:
    """What a storage holds at one moment, and how to compute that from the contents of others."""

    def __init__(self, compute: Callable[[], Any], needs: Iterable[_Contents] = (), guess: str = "") -> None:
        self._compute, self._needs = compute, list(needs)
        self._storage: Any = None
        self.guess: str = guess or next((each.guess for each in self._needs if each.guess), "")

    def storage(self) -> Any:
        pending = [self]  # a long generation makes a chain that is too deep for recursion
        while pending:
            contents = pending[-1]
            if missing := [each for each in contents._needs if each._storage is None]:
                pending += missing
                continue
            if contents._storage is None:
                contents._storage, contents._needs = contents._compute(), []
                del contents._compute
            pending.pop()
        return self._storage


class _Layout(NamedTuple):
    dtype: Any
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    storage_bytes: int

    @classmethod
    def of(cls, tensor: Any) -> _Layout:
        nbytes = tensor.untyped_storage().nbytes()
        return cls(tensor.dtype, tensor.storage_offset(), tuple(tensor.shape), tensor.stride(), nbytes)

    def over(self, storage: Any) -> Any:
        return torch.empty(0, dtype=self.dtype, device="cpu").set_(storage, self.offset, self.shape, self.strides)

    def holding(self, elements: Any) -> Any:
        """A storage with the `elements` in this layout, so that views of the meta tensor fit it too."""
        storage = torch.UntypedStorage(self.storage_bytes, device="cpu")
        self.over(storage).copy_(elements)
        return storage


class _Operand:
    """Stands for a meta tensor without keeping it alive."""

    def __init__(self, contents: _Contents, tensor: Any) -> None:
        self.contents, self.layout = contents, _Layout.of(tensor)


class KnownElements:
    def __init__(self) -> None:
        self._contents: WeakKeyDictionary[Any, _Contents] = WeakKeyDictionary()
        self.guesses: dict[str, None] = {}  # those that the model has read, in order

    def knows(self, tensor: Any) -> bool:
        return not tensor.is_meta or (_is_plain(tensor) and tensor.untyped_storage() in self._contents)

    def assume(self, tensor: Any, elements: Callable[[], Any], guess: str = "") -> None:
        """Give a meta tensor elements. `guess` says what was assumed, if they are not the true ones."""
        if _is_plain(tensor) and (layout := _Layout.of(tensor)).storage_bytes <= _MAX_BYTES:
            self._contents[tensor.untyped_storage()] = _Contents(lambda: layout.holding(elements()), (), guess)

    def on_cpu(self, tensor: Any) -> Any:
        if not tensor.is_meta:
            return tensor
        contents = self._contents[tensor.untyped_storage()]
        if contents.guess:
            self.guesses[contents.guess] = None
        return _Layout.of(tensor).over(contents.storage())

    def follow(self, func: Any, args: Any, kwargs: Any, written: list[Any], results: list[Any]) -> None:
        """Note how to repeat a call on the CPU, or forget what it overwrote with unknown elements."""
        tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        changed = [each for each in written if each.is_meta and _is_plain(each)]
        if not all(map(self.knows, tensors)):
            for tensor in changed:
                self._contents.pop(tensor.untyped_storage(), None)
            return
        call = tree_map_only(torch.Tensor, self._operand, (args, kwargs))
        needs = [each.contents for each in tree_leaves(call) if isinstance(each, _Operand)]
        for tensor in changed:
            old = self._contents[tensor.untyped_storage()]
            self._contents[tensor.untyped_storage()] = _Contents(_overwriting(func, call, needs, old), needs)
        for index, tensor in enumerate(() if written else results):
            if _is_plain(tensor) and not self.knows(tensor) and tensor.untyped_storage().nbytes() <= _MAX_BYTES:
                compute = _creating(func, call, index, _Layout.of(tensor))
                self._contents[tensor.untyped_storage()] = _Contents(compute, needs)

    def _operand(self, tensor: Any) -> Any:
        if tensor.is_meta:
            return _Operand(self._contents[tensor.untyped_storage()], tensor)
        return tensor.detach().clone() if tensor.numel() <= _MAX_COPIED else tensor.detach()


def _is_plain(tensor: Any) -> bool:
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided


def _repeat(func: Any, call: Any, copies: dict[_Contents, Any]) -> Any:
    def real(operand: _Operand) -> Any:
        contents = operand.contents
        return operand.layout.over(copies[contents] if contents in copies else contents.storage())

    args, kwargs = tree_map_only(torch.device, lambda _: torch.device("cpu"), tree_map_only(_Operand, real, call))
    return func(*args, **kwargs)


def _creating(func: Any, call: Any, index: int, layout: _Layout) -> Callable[[], Any]:
    return lambda: layout.holding(list(filter(torch.is_tensor, tree_leaves(_repeat(func, call, {}))))[index])


def _overwriting(func: Any, call: Any, needs: list[_Contents], old: _Contents) -> Callable[[], Any]:
    def compute() -> Any:
        copies = {each: each.storage().clone() for each in needs}  # earlier calls may still need the old elements
        _repeat(func, call, copies)
        return copies[old]

    return compute
