"""Watches the kernels beneath autograd: the memory of all of them, and the calls of the backward pass."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from itertools import count
from typing import Any

import torch
from torch._subclasses import FakeTensor

from graphkit.formats.torch.builder import Call, GraphBuilder, Ref
from graphkit.formats.torch.eager.recorder import Recorder, dtype_of
from graphkit.formats.torch.eager.schema import Signature, flat_tensors, signature_of
from graphkit.formats.torch.eager.snapshot import Snapshot
from graphkit.formats.torch.rules import Rules
from graphkit.formats.torch.training.causes import Event
from graphkit.formats.torch.training.storages import LiveBytes
from graphkit.ir import Graph
from graphkit.ops.aten import DOMAIN, NEEDED, Move, rule_for


class KernelRecorder(Recorder):
    """Layers repeat, so each distinct call is kept once, and counted for each of its causes."""

    def __init__(self, snapshot: Snapshot, rules: Rules) -> None:
        super().__init__(snapshot, rules)
        self.live = LiveBytes()
        self.cause: Event | int | None = None  # a repeated call, a node's number, or None in the forward pass
        self.counts: Counter[tuple[Event | int, int]] = Counter()  # by cause, and index into `calls`
        self._indices: dict[str, int] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        signature = signature_of(func)
        if self.cause is not None and (self.rules.rules or not isinstance(signature.rule, Move)):
            return super().__torch_dispatch__(func, types, args, kwargs)
        kwargs = kwargs or {}
        return self.run(func, signature, args, kwargs, list(flat_tensors((args, tuple(kwargs.values())))))

    def run(self, func: Any, signature: Signature, args: Any, kwargs: Any, tensors: list[Any]) -> Any:
        if signature.op != "lift_fresh":  # which is handed the tensor that `torch.tensor` has just made
            self.live.meet(tensors)
        result = super().run(func, signature, args, kwargs, tensors)
        if isinstance(result, FakeTensor) and tensors and (func.is_view or signature.op.endswith("_")):
            self.live.meet_aliases(tensors[0], [result])
        self.live.add(flat_tensors(result))
        return result

    def ref(self, tensor: Any, *, is_result: bool = False) -> Ref:
        return Ref(None, dtype_of(tensor.dtype), self._shape_of(tensor))

    def _in_parts(self, func: Any, args: Any, kwargs: Any, op: str, arguments: Mapping[str, Any]) -> Any:
        with self:
            return func.decompose(*args, **kwargs)

    def _note(self, op: str, arguments: Mapping[str, Any], result: Any) -> None:
        assert self.cause is not None
        if getattr(rule_for(op), "needs_mask", False) and (node := torch._C._current_autograd_node()) is not None:
            arguments = {**arguments, NEEDED: [edge is not None for edge, _ in node.next_functions]}
        call = Call(op, arguments, [self.ref(tensor) for tensor in flat_tensors(result)], ())
        index = self._indices.setdefault(repr(call), len(self.calls))
        if index == len(self.calls):
            self.calls.append(call)
        self.counts[self.cause, index] += 1

    def graph(self) -> Graph:
        """A node for each of the calls, with tensors of its own."""
        builder, keys = GraphBuilder("backward"), count()

        def own(item: Any) -> Any:
            if isinstance(item, Ref):
                return item._replace(key=next(keys))
            return list(map(own, item)) if isinstance(item, list) else item

        for op, arguments, results, stack in self.calls:
            builder.add_call(Call(op, {name: own(item) for name, item in arguments.items()}, own(results), stack))
        builder.graph.model.operators.update({(DOMAIN, op): rule for op, rule in self.classed.items()})
        return builder.graph
