"""A recorder whose tensors have formulas for their sizes."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from graphkit.formats.torch.builder import Ref, Sizes
from graphkit.formats.torch.eager.recorder import Recorder
from graphkit.formats.torch.eager.schema import Signature, flat_tensors
from graphkit.formats.torch.formulas.result_shapes import ResultShapes
from graphkit.formats.torch.formulas.sizes import SYMBOLIC, OpenSizes, number_of

_LAYOUT_QUESTIONS = ("is_contiguous", "sym_is_contiguous", "is_strides_like_format", "is_non_overlapping_and_dense")
_STRIDE_QUESTIONS = ("stride", "sym_stride")


class Sized(torch.Tensor):  # type: ignore[misc]
    """An ordinary tensor, seen with formulas for its sizes. Its elements may depend on the sizes in `size_names`."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    real_tensor: Any
    size_names: frozenset[str]
    open_sizes: OpenSizes

    def __new__(cls, real: Any, shape: Any, names: frozenset[str], sizes: OpenSizes) -> Any:
        strides = [1] * len(shape)
        for axis in reversed(range(1, len(shape))):
            strides[axis - 1] = strides[axis] * shape[axis]
        with sizes.in_operator():
            tensor = torch.Tensor._make_wrapper_subclass(
                cls, shape, strides, 0, dtype=real.dtype, device=real.device, dispatch_sizes_strides_policy="strides"
            )
        tensor.real_tensor, tensor.size_names, tensor.open_sizes = real, names, sizes
        return tensor

    def __init__(self, *_: Any) -> None:
        pass

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Only a tensor that outlives the recording gets here, or a question about a layout."""
        name = func._schema.name.removeprefix("aten::")
        if name in _STRIDE_QUESTIONS:
            if args[0].real_tensor.is_contiguous():
                return None  # its own strides then have the right formulas
            args[0].open_sizes.fix(args[0].size_names)
            return args[0].real_tensor.stride()
        args, kwargs = tree_map(plain, (args, kwargs or {}))
        if name in _LAYOUT_QUESTIONS[:2]:
            return args[0].is_contiguous(memory_format=args[1] if len(args) > 1 else torch.contiguous_format)
        return func(*args, **kwargs)

    def tolist(self) -> Any:
        self.open_sizes.fix(self.size_names)
        return self.real_tensor.tolist()

    def numpy(self, *, force: bool = False) -> Any:
        self.open_sizes.fix(self.size_names)
        return self.real_tensor.numpy(force=force)

    def __repr__(self, **_: Any) -> str:
        return repr(self.real_tensor)


def plain(item: Any) -> Any:
    """What a tensor or a number is in the run."""
    return item.real_tensor if isinstance(item, Sized) else number_of(item)


class FormulaRecorder(Recorder):
    def open(self, sizes: OpenSizes) -> None:
        self.sizes, self.result_shapes = sizes, ResultShapes(sizes)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(getattr(func, "_schema", None), "name", "").removeprefix("aten::")
        if name in (*_LAYOUT_QUESTIONS, *_STRIDE_QUESTIONS) and isinstance(args[0], Sized):
            return Sized.__torch_dispatch__(func, types, args, kwargs)
        if isinstance(func, torch._ops.HigherOrderOperator):
            self.sizes.fix(self._names_in(tree_leaves((args, kwargs))))
        return super().__torch_dispatch__(func, types, args, kwargs)

    def ref(self, tensor: Any, *, is_result: bool = False) -> Ref:
        if isinstance(tensor, Sized) and not is_result and not self._knows(tensor):
            self.snapshot.keep_tensor(tensor.real_tensor)
        return super().ref(tensor, is_result=is_result or isinstance(tensor, Sized))

    def run(self, func: Any, signature: Signature, args: Any, kwargs: Any, tensors: list[Any]) -> Any:
        leaves = tree_leaves((args, kwargs))
        if not any(isinstance(each, (Sized, *SYMBOLIC)) for each in leaves):
            return super().run(func, signature, args, kwargs, tensors)
        names = self._names_in(leaves)
        real_args, real_kwargs = tree_map(plain, (args, kwargs))
        result = super().run(func, signature, real_args, real_kwargs, list(map(plain, tensors)))
        reals = list(flat_tensors(result))
        if not reals:
            if not isinstance(result, bool | None):  # a number that is read from a tensor may become a size
                self.sizes.fix(names)
            return result
        shapes = self.result_shapes.of(func, signature, args, kwargs, reals)
        if shapes is None:
            self.sizes.fix(names)
        originals = {id(plain(tensor)): tensor for tensor in tensors}
        found = iter(shapes or [real.shape for real in reals])
        return tree_map_only(torch.Tensor, lambda real: self._seen(real, next(found), names, originals), result)

    def _seen(self, real: Any, shape: Any, names: frozenset[str], originals: Mapping[int, Any]) -> Any:
        """A result as the model gets it. A call that works in place, or has nothing to do, returns its operand."""
        original = originals.get(id(real))
        if original is None:
            return Sized(real, shape, names, self.sizes)
        if isinstance(original, Sized):
            original.size_names |= names
            if tuple(map(number_of, original.shape)) != real.shape:  # as after `unsqueeze_`
                original.data = Sized(real, shape, names, self.sizes)
        return original

    def _names_in(self, leaves: list[Any]) -> frozenset[str]:
        return self.sizes.names_in(leaves).union(*(each.size_names for each in leaves if isinstance(each, Sized)))

    def _shape_of(self, tensor: Any) -> Sizes | None:
        return tuple(map(self.sizes.text, tensor.shape)) if isinstance(tensor, Sized) else super()._shape_of(tensor)

    def _described(self, item: Any) -> Any:
        return self.sizes.text(item) if isinstance(item, torch.SymInt) else super()._described(number_of(item))

    def _has_elements(self, tensor: Any) -> bool:
        """Elements that come with one size say nothing about another."""
        return not isinstance(tensor, Sized) and super()._has_elements(tensor)

    def _in_parts(self, func: Any, args: Any, kwargs: Any, op: str, arguments: Mapping[str, Any]) -> Any:
        start = len(self.calls)
        try:
            return super()._in_parts(func, args, kwargs, op, arguments)
        except RuntimeError:  # some of torch's composite kernels take only numbers for sizes
            del self.calls[start:]
            self.sizes.fix(self._names_in(tree_leaves((args, kwargs))))
        for tensor in tree_leaves((args, kwargs)):
            if isinstance(tensor, Sized):
                self._keys[id(tensor.real_tensor)] = weakref.ref(tensor.real_tensor), self._keys[id(tensor)][1]
        return super()._in_parts(func, tree_map(plain, args), tree_map(plain, kwargs), op, arguments)
