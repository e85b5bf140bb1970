"""The shapes of a call's results as formulas. They come from torch's fake tensors, or from the few rules here."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from math import prod
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_flatten, tree_unflatten

from graphkit.formats.torch.eager.schema import Signature, flat_tensors
from graphkit.formats.torch.formulas.sizes import SYMBOLIC, OpenSizes, number_of

Shapes = list[tuple[Any, ...]]


class ResultShapes:
    def __init__(self, sizes: OpenSizes) -> None:
        self.sizes = sizes
        self._fake = FakeTensorMode(shape_env=sizes.environment)
        self._fake.cache_enabled = False
        self._known: dict[Hashable, Shapes | None] = {}  # layers repeat

    def of(self, func: Any, signature: Signature, args: Any, kwargs: Any, results: list[Any]) -> Shapes | None:
        """None if there are no formulas, as when data decides a size. `results` are those of the real call."""
        leaves, structure = tree_flatten((args, kwargs))
        key = func, structure, tuple(map(_identity, leaves)), tuple(each.shape for each in results)
        if key not in self._known:
            with self.sizes.in_operator():
                if signature.op in _RULES:
                    shapes = _RULES[signature.op](signature.named(args, kwargs), results)
                else:
                    shapes = self._on_fakes(func, leaves, structure)
            numbers = [tuple(map(number_of, shape)) for shape in shapes or ()]
            is_right = shapes is not None and numbers == [each.shape for each in results]
            self._known[key] = [tuple(map(self.sizes.simplified, each)) for each in shapes or ()] if is_right else None
        return self._known[key]

    def _on_fakes(self, func: Any, leaves: list[Any], structure: Any) -> Shapes | None:
        def fake(item: Any) -> Any:
            if isinstance(item, torch.Tensor):
                return torch.empty(item.shape, dtype=item.dtype, device="meta")
            return torch.device("meta") if isinstance(item, torch.device) else item

        try:
            with self._fake, enable_python_dispatcher():
                args, kwargs = tree_unflatten(list(map(fake, leaves)), structure)
                return [tuple(each.shape) for each in flat_tensors(func(*args, **kwargs))]
        except Exception:  # the real call has worked, so this only means that torch has no formula
            return None


def _identity(item: Any) -> Hashable:
    if isinstance(item, torch.Tensor):
        return item.dtype, tuple(map(_identity, item.shape))
    if isinstance(item, SYMBOLIC):
        return item.node.expr
    return (type(item), item) if isinstance(item, Hashable) else id(item)


def _require(fact: Any) -> None:
    """Note that the call works only at sizes where this holds. Asking whether it does is what notes it."""
    bool(fact)


def _reshaped(given: dict[str, Any], results: list[Any]) -> Shapes:
    """torch's rule works out strides too, and asks much about the sizes for that."""
    if "dtype" in given:
        *leading, last = given["self"].shape or (1,)
        last = last * given["self"].element_size() // results[0].element_size()
        return [(*leading, last)[: results[0].dim()]]
    wanted, elements = given["shape" if "shape" in given else "size"], prod(given["self"].shape)
    known = prod(size for size in wanted if number_of(size) != -1)
    shape = tuple(elements // known if number_of(size) == -1 else size for size in wanted)
    _require(prod(shape) == elements)
    return [shape]


def _recurrent(given: dict[str, Any], results: list[Any]) -> Shapes | None:
    """torch's rule takes the steps one by one, which fixes their number."""
    if "batch_sizes" in given:
        return None
    batch = given["input"].shape[0 if given["batch_first"] else 1]
    for state in flat_tensors(given["hx"]):
        _require(state.shape[1] == batch)
    states = [(each.shape[0], batch, each.shape[2]) for each in results[1:]]
    return [(*given["input"].shape[:2], results[0].shape[2]), *states]


def _attended(given: dict[str, Any], results: list[Any]) -> Shapes | None:
    query, key, value = (given[name].shape for name in ("query", "key", "value"))
    _require(key[-2] == value[-2])
    return [(*query[:-1], value[-1])]


def _grouped(given: dict[str, Any], results: list[Any]) -> Shapes | None:
    a, b = (each.shape for each in list(given.values())[:2])
    return [(*results[0].shape[:-2], a[-2], b[-1])]


def _projected(given: dict[str, Any], results: list[Any]) -> Shapes | None:
    x, weight = given["input"].shape, given["weight"].shape
    _require(x[-1] == weight[-1])
    return [(*x[:-1], *weight[:-1])]


def _unchanged(given: dict[str, Any], results: list[Any]) -> Shapes:
    x, *others = given.values()
    if "normalized_shape" in given:
        for size, wanted in zip(reversed(x.shape), reversed(given["normalized_shape"]), strict=False):
            _require(size == wanted)
    else:
        for channels in flat_tensors(others):
            _require(x.shape[1] == channels.shape[0])
    return [tuple(x.shape)]


def _stepped(given: dict[str, Any], results: list[Any]) -> Shapes:
    """A recurrent cell returns states like those that it is given."""
    states = [tuple(each.shape) for each in flat_tensors(given["hx"])]
    _require(states[0][0] == given["input"].shape[0])
    return states


_RULES: dict[str, Callable[[dict[str, Any], list[Any]], Shapes | None]] = {
    **dict.fromkeys(("view", "reshape", "_unsafe_view"), _reshaped),
    **dict.fromkeys(("lstm", "gru", "rnn_tanh", "rnn_relu"), _recurrent),
    **dict.fromkeys(("lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell"), _stepped),
    **dict.fromkeys(("batch_norm", "group_norm", "instance_norm", "layer_norm", "rms_norm"), _unchanged),
    **dict.fromkeys(("contiguous", "dropout", "roll", "softmax", "log_softmax"), _unchanged),
    "scaled_dot_product_attention": _attended,
    "_grouped_mm": _grouped,
    "linear": _projected,
}
