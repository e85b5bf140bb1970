"""Runs aten calls on the meta device so that the model takes the path that it would take on a CPU."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from math import prod
from typing import Any

import torch
from torch.nn.attention import SDPBackend
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from graphkit.formats.torch.eager.elements import KnownElements
from graphkit.formats.torch.eager.schema import Signature, flat_tensors

_CHOOSERS = {
    "topk": "picks all candidates equally often, as a balanced router does",
    **dict.fromkeys(
        ("argmax", "max", "multinomial"), "picks ordinary candidates in turn, not one that ends a generation"
    ),
}
_ALWAYS_REAL = ("batch_sizes", "lengths")  # of a packed sequence
_SUM = 0  # among the modes of an embedding bag
_FROM_DATA = (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor)


class MetaDevice:
    def __init__(self) -> None:
        self.elements = KnownElements()

    def run(self, func: Any, signature: Signature, args: Any, kwargs: Any, tensors: list[Any]) -> Any:
        """Make the call, whose `tensors` may be real, meta or both."""
        on_meta = [tensor.is_meta for tensor in tensors]
        if not any(on_meta):
            result = func(*args, **kwargs)
        elif self._writes_known_elements_to_cpu(signature.written_in(args, kwargs), tensors):
            return self._on_cpu(func, signature, args, kwargs)
        else:
            try:
                result = self._on_meta(func, signature, args, kwargs, is_mixed=not all(on_meta))
            except RuntimeError:
                if signature.written or not all(map(self.elements.knows, tensors)):
                    raise
                return self._on_cpu(func, signature, args, kwargs)
        results = list(flat_tensors(result))
        if signature.written or all(map(self.elements.knows, tensors)):
            if any(on_meta) or any(each.is_meta for each in results):
                self.elements.follow(func, args, kwargs, signature.written_in(args, kwargs), results)
        elif signature.op in _CHOOSERS and (signature.op != "max" or len(results) == 2):
            self._assume_even_choices(signature.op, signature.named(args, kwargs), results[-1])
        return result

    def _writes_known_elements_to_cpu(self, written: list[Any], tensors: list[Any]) -> bool:
        return bool(written) and not any(each.is_meta for each in written) and all(map(self.elements.knows, tensors))

    def _assume_even_choices(self, op: str, given: dict[str, Any], indices: Any) -> None:
        """Which expert or token is chosen depends on the weights, but how much work follows hardly does."""
        scores, axis = given["self"], given.get("dim", None if op == "argmax" else -1)
        candidates = scores.numel() if axis is None or not scores.dim() else scores.size(axis)
        choices = partial(_even_choices, indices.shape, given.get("dim", -1) if op == "topk" else -1, candidates)
        self.elements.assume(indices, choices, f"{op} {_CHOOSERS[op]}")

    def _on_meta(self, func: Any, signature: Signature, args: Any, kwargs: Any, *, is_mixed: bool) -> Any:
        """Real tensors that meet meta ones become meta, so inputs and buffers may stay where they are."""
        if signature.op == "index" and any(each.dtype == torch.bool for each in flat_tensors(args[1])):
            args, is_mixed = (args[0], self._without_masks(args[1])), True
        kernel = partial(_KERNELS[signature.op], func) if signature.op in _KERNELS else func
        if not is_mixed:
            return kernel(*args, **kwargs)
        moved = {id(tensor): tensor.to("meta") for tensor in flat_tensors([args, list(kwargs.values())])}
        originals = {id(moved[id(tensor)]): tensor for tensor in signature.written_in(args, kwargs)}
        args = [
            item if name in _ALWAYS_REAL else tree_map_only(torch.Tensor, lambda tensor: moved[id(tensor)], item)
            for name, item in zip(signature.arguments, args, strict=False)
        ]
        result = kernel(*args, **tree_map_only(torch.Tensor, lambda tensor: moved[id(tensor)], kwargs))
        return originals.get(id(result), result)

    def _without_masks(self, indices: list[Any]) -> list[Any]:
        """A known mask becomes the positions that it picks, which fixes the size of the result."""
        positions: list[Any] = []
        for index in indices:
            is_mask = index is not None and index.dtype == torch.bool and self.elements.knows(index)
            positions += self.elements.on_cpu(index).nonzero(as_tuple=True) if is_mask else [index]
        return positions

    def _on_cpu(self, func: Any, signature: Signature, args: Any, kwargs: Any) -> Any:
        """Make a call that needs elements. Its results go back to the meta device, unless it asks for another."""
        args, kwargs = tree_map_only(torch.Tensor, self.elements.on_cpu, (args, kwargs))
        result = func(*args, **kwargs)
        if signature.written:
            return result
        if signature.op in ("to", "_to_copy"):
            return result.clone()
        return tree_map_only(torch.Tensor, self.moved_here, result)

    def moved_here(self, real: Any) -> Any:
        """The tensor on the meta device, with its elements known."""
        blank = real.to("meta")
        if blank is not real:
            self.elements.assume(blank, real.detach)
        return blank


class KeepingLiterals(TorchFunctionMode):  # type: ignore[misc]
    """`torch.tensor([1, 2], device="meta")` drops its numbers before any aten call is made. This keeps them.

    So does a list that indexes a meta tensor, and a meta scalar that is formatted into a name.
    """

    def __init__(self, elements: KnownElements) -> None:
        super().__init__()
        self.elements = elements

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.__getitem__ and args[0].is_meta and type(args[1]) is tuple:
            args = args[0], tuple(torch.tensor(each) if _is_positions(each) else each for each in args[1])
        elif func is torch.Tensor.__format__ and args[0].is_meta and not args[0].dim() and self.elements.knows(args[0]):
            return format(args[0].item(), *args[1:])
        result = func(*args, **(kwargs or {}))
        if func in _FROM_DATA and args and result.is_meta:
            data, dtype = args[-1], result.dtype
            if next(flat_tensors(data), None) is None:
                self.elements.assume(result, partial(torch.tensor, deepcopy(data), dtype=dtype, device="cpu"))
        return result


def _is_positions(index: Any) -> bool:
    return type(index) is list and bool(index) and all(type(each) is int for each in index)


def _even_choices(shape: Any, axis: int, candidates: int) -> Any:
    """Each candidate in turn. It starts in the middle, since a vocabulary has its special tokens at the ends."""
    turns = (candidates // 2 + torch.arange(prod(shape))) % candidates
    if not shape:
        return turns[0]
    rows = [size for each, size in enumerate(shape) if each != axis % len(shape)]
    return turns.reshape(*rows, shape[axis]).movedim(-1, axis)


def _grouped_product(func: Any, a: Any, b: Any, offs: Any = None, *_: Any, **__: Any) -> Any:
    """torch's own meta kernel refuses the types and strides that its CUDA kernel does, though the CPU takes them."""
    groups = () if a.dim() != b.dim() else a.shape[:1] if a.dim() == 3 else offs.shape
    return a.new_empty((*groups, a.shape[-2], b.shape[-1]), device="meta")


def cpu_fuses_attention(*args: Any, **kwargs: Any) -> bool:
    """Whether a CPU would use its fused kernel for these arguments of `scaled_dot_product_attention`."""

    def stand_in(tensor: Any) -> Any:
        """One row, repeated: torch's choice looks only at the sizes, the type and the last stride."""
        step = tensor.stride(-1)
        row = torch.empty(tensor.size(-1) * min(step, 2) + 1, dtype=tensor.dtype, device="cpu")
        strides = [0] * (tensor.dim() - 1) + [min(step, 2)]
        return row.as_strided(tensor.shape, strides).requires_grad_(tensor.requires_grad)

    args, kwargs = tree_map_only(torch.Tensor, stand_in, (args, kwargs))
    return bool(torch._fused_sdp_choice(*args, **kwargs) == SDPBackend.FLASH_ATTENTION.value)


def _attention(func: Any, query: Any, key: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
    """The fused kernel lays its result out like the query, which spares the model a copy afterwards."""
    result = func(query, key, value, *args, **kwargs)
    is_fused = type(result) is torch.Tensor and cpu_fuses_attention(query, key, value, *args, **kwargs)
    return torch.empty_like(query) if is_fused else result


def _recurrent(func: Any, *args: Any) -> Any:
    """torch's meta kernel takes every step, which is slow. One step shows all the sizes."""
    sequence, *others, is_batch_first = args
    axis = 1 if is_batch_first else 0
    if func._overloadname != "input" or sequence.dim() != 3 or sequence.size(axis) < 2:
        return func(*args)
    step, *states = func(sequence.narrow(axis, 0, 1), *others, is_batch_first)
    steps = step.new_empty(sequence.size(axis), sequence.size(1 - axis), step.size(2))
    return steps.transpose(0, axis), *states


def _lstm_layer(func: Any, x: Any, *args: Any) -> Any:
    """For the backward pass, oneDNN fills a workspace with the gates, the states and room for their gradients."""
    *results, workspace = func(x, *args)
    (steps, batch, width), hidden, size = x.shape, results[0].size(-1), x.element_size()

    def padded(length: int, size: int) -> int:
        length += -length % (64 // size)
        return size * (length if length % 256 else length + 64 // size)

    widest, states = max(width, hidden), 2 * (steps + 1) * batch
    parts = [steps * batch * padded(length, size) for length in (4 * hidden, hidden)]
    parts += [states * padded(widest, each) for each in (size, 4, 4)] + [states * hidden * each for each in (size, 4)]
    return *results, workspace.new_empty(sum(part + -part % 4096 for part in parts), dtype=torch.uint8)


def _batch_norm(func: Any, *args: Any) -> Any:
    """With fixed statistics, a CPU returns none for the backward pass."""
    output, *statistics = func(*args)
    return output, *(each if args[5] else each.new_empty(0) for each in statistics)


def _embedding_bag(func: Any, weight: Any, indices: Any, *args: Any) -> Any:
    """A CPU notes each index's bag only if it has no fast kernel, and keeps a second table with an entry per bag."""
    output, bags, sizes, largest = func(weight, indices, *args)
    mode = args[2] if len(args) > 2 else _SUM
    is_fast = mode == _SUM and weight.dtype != torch.float64 and weight.stride(1) == 1
    bags = bags.new_empty(0) if is_fast else bags.new_empty(len(indices) + 1)[:-1]
    return output, bags, sizes, largest if largest.numel() else sizes.new_empty(len(output))


def _keeping_entries(func: Any, *args: Any, **kwargs: Any) -> Any:
    """A copy or sum of sparse tensors has room for all their entries, which torch's meta kernels drop."""
    result = func(*args, **kwargs)
    if not (torch.is_tensor(result) and result.is_sparse):
        return result
    parts = list(flat_tensors(args))
    indices, values = torch.cat([each._indices() for each in parts], 1), torch.cat([each._values() for each in parts])
    return torch.sparse_coo_tensor(indices, values, result.shape, check_invariants=False)


# torch has no meta kernels for these. Each gives a gradient that is shaped like its second argument.
_PLAIN_GRADIENTS = (
    "_ctc_loss",
    "_masked_softmax",
    "fractional_max_pool3d",
    "multi_margin_loss",
    "multilabel_margin_loss",
)
_KERNELS: dict[str, Callable[..., Any]] = {
    **{f"{name}_backward": lambda _, *args: torch.empty_like(args[1]) for name in _PLAIN_GRADIENTS},
    **dict.fromkeys(("add", "clone"), _keeping_entries),
    "_embedding_bag": _embedding_bag,
    "native_batch_norm": _batch_norm,
    "mkldnn_rnn_layer": _lstm_layer,
    "_grouped_mm": _grouped_product,
    "scaled_dot_product_attention": _attention,
    **dict.fromkeys(("lstm", "gru", "rnn_tanh", "rnn_relu"), _recurrent),
}
