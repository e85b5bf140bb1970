"""Records the model's calls above autograd, and lets autograd run within each of them.

The model runs with autograd switched off, so that this sees `linear` and `lstm` as any other recording does. Each
call is then made with autograd switched on, and the KernelRecorder sees the kernels that it comes down to.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from threading import get_ident
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch.utils import _python_dispatch

from graphkit.errors import ModelError
from graphkit.formats.torch.builder import Ref
from graphkit.formats.torch.eager.recorder import SCOPE_MARKER, Recorder
from graphkit.formats.torch.eager.schema import Signature, flat_tensors, signature_of
from graphkit.formats.torch.eager.snapshot import Snapshot
from graphkit.formats.torch.rules import Rules
from graphkit.formats.torch.training.autocast import MetaAutocast
from graphkit.formats.torch.training.causes import Event
from graphkit.formats.torch.training.history import NO_NUMBER
from graphkit.formats.torch.training.kernels import KernelRecorder
from graphkit.formats.torch.training.like_cpu import as_on_cpu
from graphkit.formats.torch.training.storages import Saved, storages_of
from graphkit.ops.aten import Move

_C = torch._C
_AUTOGRAD = _C.DispatchKeySet(_C.DispatchKey.ADInplaceOrView)
for _key in ("AutogradFunctionality", "AutogradOther", "AutogradNestedTensor"):
    _AUTOGRAD = _AUTOGRAD.add(getattr(_C.DispatchKey, _key))


@cache
def _has_cpu_kernel(func: Any) -> bool:
    """If so, it is one call on a CPU, even though the meta device would take it apart."""
    return bool(func.has_kernel_for_dispatch_key(_C.DispatchKey.CPU))


class _Packed(NamedTuple):
    saved: weakref.ref[Saved]
    event: Event | None  # the call that saved it, unless a Function or a checkpoint did so
    key: Hashable  # of the tensor, in that case
    start: int  # the index of that Function's or checkpoint's first call


class StepRecorder(Recorder):
    def __init__(self, snapshot: Snapshot, rules: Rules) -> None:
        super().__init__(snapshot, rules)
        self.kernels = KernelRecorder(snapshot, rules)
        self.kernels.meta = self.meta
        self.events: list[Event] = []
        self.is_forward = True
        self.autocast = MetaAutocast()
        self.is_meta = False
        self._running: Event | None = None
        self._function_start: int | None = None  # the first call of the autograd.Function that runs, or has just run
        self._packed: list[_Packed] = []
        self._node = 0  # the number of autograd's latest node that has one
        self._own_modes: list[Any] = []  # dispatch modes that the model has entered

    def ref(self, tensor: Any, *, is_result: bool = False) -> Ref:
        """The snapshot must not hold on to a tensor of the step, or that would count as alive."""
        is_new = is_result or (not self._knows(tensor) and self.kernels.live.has_made(tensor))
        return super().ref(tensor, is_result=is_new)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(func, torch._ops.HigherOrderOperator):
            if func.name() not in ("cond", "while_loop"):
                raise ModelError(f"the backward pass of {func.name()} cannot be recorded")
            return self._higher_order(func, args, kwargs)
        if self.is_meta:
            args, kwargs = self.autocast.cast(self, func, args, kwargs)
        signature = signature_of(func)
        if self.is_forward or signature.op == SCOPE_MARKER:
            return super().__torch_dispatch__(func, types, args, kwargs)
        if not self.wrapper_types.isdisjoint(types):
            return NotImplemented
        node = _C._current_autograd_node()
        if node is not None and (number := node._sequence_nr()) != NO_NUMBER:
            self._node = number
        if torch.is_grad_enabled() or self.stack or not _C._is_fwd_grad_enabled():  # the model's code runs again
            return self.run(func, signature, args, kwargs, list(flat_tensors((args, tuple(kwargs.values())))))
        self.kernels.cause = self._node
        if signature.is_composite and not _has_cpu_kernel(func):
            return self._with_autograd(func, args, kwargs)
        return self.kernels.__torch_dispatch__(func, types, args, kwargs)

    def run(self, func: Any, signature: Signature, args: Any, kwargs: Any, tensors: list[Any]) -> Any:
        event = Event(
            key=(func, *(None if tensor.is_nested else tensor.shape for tensor in tensors)),
            module=self.stack[-1] if self.stack else None,
            computes=not isinstance(signature.rule, Move),
            is_in_function=not _C._is_fwd_grad_enabled(),
            first=_C._autograd._get_sequence_nr(),
            owner=len(self.calls),
            trigger=None if self.is_forward else self._node,
        )
        if not event.is_in_function:
            self._function_start = None
        elif self._function_start is None:
            self._function_start = event.owner
        self._running, self.kernels.cause = event, None if self.is_forward else event
        try:
            is_meta = self.is_meta and any(tensor.is_meta for tensor in tensors)
            return self._with_autograd(as_on_cpu(func, signature) if is_meta else func, args, kwargs)
        finally:  # A checkpoint ends its repetition with an exception, once it has all that it needs.
            self._running, event.after = None, _C._autograd._get_sequence_nr()
            if signature.op != "detach":  # which autograd itself calls, and not alike in both passes
                self.events.append(event)

    def _with_autograd(self, func: Any, args: Any, kwargs: Any) -> Any:
        modes = (self.kernels, *self._own_modes)
        with _C._RestorePythonTLSSnapshot():
            excluded = _C._dispatch_tls_local_exclude_set() - _AUTOGRAD
            with _C._ForceDispatchKeyGuard(_C._dispatch_tls_local_include_set(), excluded):
                for mode in modes:
                    _C._push_on_torch_dispatch_stack(mode)
                try:
                    return func(*args, **kwargs)
                finally:
                    for _ in modes:
                        _C._pop_torch_dispatch_stack(None)

    def _in_parts(self, func: Any, args: Any, kwargs: Any, op: str, arguments: Mapping[str, Any]) -> Any:
        """The parts may end up as one call."""
        start = len(self.events)
        result = super()._in_parts(func, args, kwargs, op, arguments)
        for event in self.events[start:]:
            event.owner = min(event.owner, len(self.calls) - 1)
        return result

    @contextmanager
    def above_other_modes(self) -> Iterator[None]:
        """A dispatch mode that the model enters, as selective checkpointing does, expects to be beneath autograd."""
        push, pop = _python_dispatch._push_mode, _python_dispatch._pop_mode

        def is_on_top() -> bool:
            return get_ident() == self._thread and _python_dispatch._get_current_dispatch_mode() is self

        def pushed(mode: Any) -> None:
            (self._own_modes.append if is_on_top() else push)(mode)

        def popped(*key: Any) -> Any:
            return self._own_modes.pop() if self._own_modes and is_on_top() else pop(*key)

        with patch.multiple(_python_dispatch, _push_mode=pushed, _pop_mode=popped):
            yield

    def pack(self, tensor: Any) -> Saved:
        """Autograd's hook for a tensor that it saves."""
        saved = Saved(tensor)
        key = self._keys[id(tensor)][1] if self._knows(tensor) else None
        start = len(self.calls) if self._function_start is None else self._function_start
        self._packed.append(_Packed(weakref.ref(saved), self._running, key, start))
        return saved

    def saved_bytes(self, weights: list[Any]) -> dict[int, int]:
        """What autograd keeps now, by the index of the first call that has it kept."""
        seen = {storage._cdata for storage in storages_of(weights)}.union(self.kernels.live.aliases)
        sizes: dict[int, int] = {}
        for packed in self._packed:
            saved = packed.saved()
            for storage in storages_of([saved.tensor] if saved else []):
                if storage._cdata not in seen:
                    seen.add(storage._cdata)
                    owner = packed.event.owner if packed.event else self._first_to_use(packed.key, packed.start)
                    sizes[owner] = sizes.get(owner, 0) + storage.nbytes()
        return sizes

    def _first_to_use(self, key: Hashable, start: int) -> int:
        later = ((index, self.calls[index]) for index in range(start, len(self.calls)))
        return next((index for index, c in later if any(ref.key == key for ref in (*c.operands, *c.results))), start)
