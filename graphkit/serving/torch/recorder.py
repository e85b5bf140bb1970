"""A recorder that is quick enough to run a large model dozens of times.

A model's layers repeat their calls, so each distinct call is described, run on the meta device and costed only once.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import torch

from graphkit.analysis.cost.measure import measure
from graphkit.analysis.shapes.inference import infer
from graphkit.formats.torch import builder
from graphkit.formats.torch.builder import GraphBuilder, Ref
from graphkit.formats.torch.eager.meta import MetaDevice
from graphkit.formats.torch.eager.recorder import Recorder
from graphkit.formats.torch.eager.schema import Signature, signature_of
from graphkit.formats.torch.eager.snapshot import Snapshot
from graphkit.formats.torch.rules import Rules
from graphkit.ops.aten import DOMAIN, Move, rule_for
from graphkit.serving.trace import Call, Trace, Work, work_of


class TooManyCalls(BaseException):
    """Stops a pass. It is no Exception, so that the model's own code cannot catch it."""


class _Fresh(NamedTuple):
    """How to make a result that shares no memory with an argument."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any


class _RepeatingMeta(MetaDevice):
    """Many of torch's meta kernels are slow Python, so their results are made again from a recipe."""

    def __init__(self) -> None:
        super().__init__()
        self.key: Hashable = None  # of the call that is being made
        self.tensors: list[Any] = []  # its arguments
        self.recipes: dict[Hashable, _Fresh | int | list[_Fresh] | None] = {}  # an int names an argument

    def _on_meta(self, func: Any, signature: Signature, args: Any, kwargs: Any, *, is_mixed: bool) -> Any:
        recipe = self.recipes.get(self.key)
        if recipe is not None:
            if isinstance(recipe, int):
                return self.tensors[recipe]
            return _made(recipe) if isinstance(recipe, _Fresh) else tuple(map(_made, recipe))
        result = super()._on_meta(func, signature, args, kwargs, is_mixed=is_mixed)
        if self.key is not None and self.key not in self.recipes:
            self.recipes[self.key] = self._recipe(func, signature, result)
        return result

    def _recipe(self, func: Any, signature: Signature, result: Any) -> _Fresh | int | list[_Fresh] | None:
        picks_by_mask = signature.op == "index" and any(each.dtype == torch.bool for each in self.tensors[1:])
        if picks_by_mask or torch.Tag.inplace_view in func.tags or "resize" in signature.op:
            return None
        same = [index for index, each in enumerate(self.tensors) if each is result]
        if same:
            return same[0] if len(same) == 1 and "out" not in signature.written else None
        results = result if type(result) is tuple else (result,)
        storages = {each.untyped_storage()._cdata for each in self.tensors}
        for each in results:
            if type(each) is not torch.Tensor or not each.is_meta or each.untyped_storage()._cdata in storages:
                return None
        fresh = [_Fresh(tuple(each.shape), each.stride(), each.dtype) for each in results]
        return fresh if type(result) is tuple else fresh[0]


def _made(recipe: _Fresh) -> Any:
    return torch.empty_strided(recipe.shape, recipe.strides, dtype=recipe.dtype, device="meta")


def _key_of(items: Any, tensors: list[Any]) -> tuple[Hashable, ...]:
    """All that a meta kernel can see of these arguments. Their tensors are added to `tensors`."""
    key: list[Any] = []
    for item in items:
        if isinstance(item, torch.Tensor):
            tensors.append(item)
            key.append((item.dtype, item.shape, item.stride(), item.is_meta))
        elif isinstance(item, list | tuple):
            key.append(_key_of(item, tensors))
        else:
            key.append((type(item), item))
    return tuple(key)


class PassRecorder(Recorder):
    """Its `calls` hold each distinct call once, and its `trace` refers to them by their index."""

    def __init__(self) -> None:
        super().__init__(Snapshot(), Rules(None))
        self.meta: _RepeatingMeta = _RepeatingMeta()
        self.is_counting = False  # It is off between the model's passes, where `generate` does its bookkeeping.
        self.most_calls = 0
        self.choices: list[tuple[int, int, int]] = []  # each top-k: its call, its candidates and its k
        self._indices: dict[Hashable, dict[Hashable, int]] = {}  # by arguments, and then by the results' shapes
        self._works: dict[int, Work] = {}
        self._current: tuple[Hashable, list[Any]] = None, []
        self.begin()

    def begin(self) -> None:
        """Start a new trace."""
        self.trace = Trace(dict)
        self.trace.works = partial(self._costed, self.trace.calls)
        self.choices = []
        self._buffers: dict[int, int] = {}
        self._storages: list[Any] = []  # Keeping them alive keeps their addresses distinct.
        self._uniform: dict[int, Any] = {}  # by buffer, the one element that fills it

    def buffer(self, tensor: Any) -> int:
        storage = tensor.untyped_storage()
        number = self._buffers.get(storage._cdata)
        if number is None:
            number = self._buffers[storage._cdata] = len(self._storages)
            self._storages.append(storage)
            self.trace.sizes.append(storage.nbytes())
        return number

    def filled(self, shape: tuple[int, ...], element: int) -> Any:
        """A meta tensor of equal integers. Asking whether all or any are something takes no memory at any size."""
        tensor = torch.empty(shape, dtype=torch.long, device="meta")
        self._fill(tensor, torch.tensor(element))
        return tensor

    def _fill(self, tensor: Any, element: Any) -> None:
        self._uniform[self.buffer(tensor)] = element
        self.meta.elements.assume(tensor, lambda: element)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, tensors = kwargs or {}, list[Any]()
        if isinstance(func, torch._ops.HigherOrderOperator):
            self._current = None, tensors
            return super().__torch_dispatch__(func, types, args, kwargs)
        key = func, _key_of(args, tensors), _key_of(kwargs.items(), tensors) if kwargs else ()
        signature, indices = signature_of(func), self._indices.get(key)
        self.meta.key, self.meta.tensors = key, tensors
        if indices is None and self.is_counting:
            outer, self._current = self._current, (key, tensors)
            result = super().__torch_dispatch__(func, types, args, kwargs)
            self._current = outer
        else:
            result = self.meta.run(func, signature, args, kwargs, tensors)
            if indices is not None and self.is_counting:
                results: list[Any] = []
                index = indices.get(_key_of((result,), results) if signature.op != "item" else ())
                if index is None:  # The result's shape depends on the data.
                    self._current = key, tensors
                    named = signature.named(args, kwargs)
                    self._note(signature.op, {name: self._described(item) for name, item in named.items()}, result)
                else:
                    self._log(index, tensors, results)
        if signature.op == "topk":
            self.choices.append((len(self.trace.calls), args[0].size(args[2] if len(args) > 2 else -1), args[1]))
        if self._uniform and tensors and tensors[0].dtype in (torch.long, torch.bool):
            self._follow_uniform(func, signature, args, kwargs, tensors, result)
        return result

    def _in_parts(self, func: Any, args: Any, kwargs: Any, op: str, arguments: Mapping[str, Any]) -> Any:
        """A part that was seen before adds nothing to `calls`, so the trace must say what the parts were."""
        start = len(self.trace.calls)
        with self:
            result = func.decompose(*args, **kwargs)
        if all(isinstance(rule_for(self.calls[call.work].op), Move) for call in self.trace.calls[start:]):
            del self.trace.calls[start:]
            self._current = None, self._current[1]
            self._note(op, arguments, result)
        return result

    def _note(self, op: str, arguments: Mapping[str, Any], result: Any) -> None:
        super()._note(op, arguments, result)
        (key, tensors), results = self._current, list[Any]()
        shapes = _key_of((result,), results)
        if key is not None and not any(name.endswith("_elements") for name in arguments):
            self._indices.setdefault(key, {})[shapes if op != "item" else ()] = len(self.calls) - 1
        self._log(len(self.calls) - 1, tensors, results)

    def _log(self, index: int, tensors: list[Any], results: list[Any]) -> None:
        calls = self.trace.calls
        calls.append(Call(index, tuple(map(self.buffer, tensors)), tuple(map(self.buffer, results))))
        if len(calls) > self.most_calls:
            raise TooManyCalls

    def _follow_uniform(
        self, func: Any, signature: Signature, args: Any, kwargs: Any, tensors: list[Any], result: Any
    ) -> None:
        element = self._uniform.get(self.buffer(tensors[0]))
        if element is None:
            return
        if signature.written:
            del self._uniform[self.buffer(tensors[0])]
            return
        if not torch.is_tensor(result) or not result.is_meta or self.buffer(result) in self._uniform:
            return
        is_reduction = signature.op in ("all", "any", "max", "min") and len(tensors) == 1
        if is_reduction or (len(tensors) == 1 and signature.op == "to"):
            self._fill(result, element.to(result.dtype))
        elif signature.op == "sum" and not result.dim():
            self._fill(result, element.to(result.dtype) * tensors[0].numel())
        elif torch.Tag.pointwise in func.tags and len(tensors) == 1 and args and args[0] is tensors[0]:
            self._fill(result, func(element, *args[1:], **kwargs))

    def _costed(self, calls: list[Call]) -> dict[int, Work]:
        """Cost the calls that are new, in a graph that has each of them once."""
        new = sorted({call.work for call in calls} - self._works.keys())
        graph, keys = GraphBuilder("calls"), count()

        def apart(item: Any) -> Any:
            if isinstance(item, Ref):
                return item._replace(key=next(keys))
            return [apart(each) for each in item] if isinstance(item, list) else item

        for call in (self.calls[index] for index in new):
            arguments = {name: apart(item) for name, item in call.arguments.items()}
            graph.add_call(builder.Call(call.op, arguments, apart(call.results), ()))
        graph.graph.model.operators.update({(DOMAIN, op): rule for op, rule in self.classed.items()})
        costs = measure(infer(graph.graph, for_costs=True))
        for index, node, cost in zip(new, graph.graph.nodes, costs.nodes, strict=True):
            self._works[index] = work_of(node, cost, costs)
        return self._works
