"""Notes every aten call that runs, with its shapes and the modules that it runs in."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import count
from threading import get_ident
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from graphkit.formats.torch.builder import Call, Ref, dtype_named, operator_name
from graphkit.formats.torch.eager.snapshot import Snapshot
from graphkit.formats.torch.rules import Rules
from graphkit.ops import Operator
from graphkit.ops.aten import Move, Pointwise, Reduction, View, rule_for

SCOPE_MARKER = "graphkit::scope"  # TorchScript calls it with a module's name on the way in, and with None after
_BOOKKEEPING = ("prim::", "profiler::")
_STATISTICS = ("running_mean", "running_var")  # which batch norms overwrite without their schemas saying so


class Signature(NamedTuple):
    op: str
    arguments: tuple[str, ...]
    written: tuple[str, ...]
    rule: Operator | None  # the pack's
    by_tags: Operator | None
    is_composite: bool


@cache
def _signature(func: Any) -> Signature:
    schema = func._schema
    op, tags = operator_name(schema.name), func.tags
    kind = Pointwise if torch.Tag.pointwise in tags else Reduction if torch.Tag.reduction in tags else None
    is_view = func.is_view and func.namespace == "aten"
    is_composite = torch._C._dispatch_has_kernel(func.name()) and func.has_kernel_for_dispatch_key(
        torch._C.DispatchKey.CompositeImplicitAutograd
    )
    return Signature(
        op,
        tuple(argument.name for argument in schema.arguments),
        tuple(a.name for a in schema.arguments if (a.alias_info and a.alias_info.is_write) or a.name in _STATISTICS),
        rule_for(op),
        View() if is_view else kind() if kind else None,
        is_composite,
    )


@cache
def _dtype(dtype: Any) -> int:
    return dtype_named(str(dtype))


def _flat(item: Any) -> Iterator[Any]:
    """The tensors in an argument or a result."""
    if isinstance(item, torch.Tensor):
        yield item
    elif isinstance(item, list | tuple):
        for inner in item:
            yield from _flat(inner)


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, snapshot: Snapshot, rules: Rules) -> None:
        super().__init__()
        self.snapshot, self.rules = snapshot, rules
        self.calls: list[Call] = []
        self.called: set[str] = set()
        self.stack: tuple[str, ...] = ()
        self.classed: dict[str, Operator] = {}  # what the pack lacks, but torch's tags and schemas describe
        self.elsewhere: list[str] = []  # modules that ran on another thread, where nothing is seen
        self.is_in_script = False
        self.failure: Exception | None = None  # TorchScript's interpreter drops the message of one that passes it
        self._keys: dict[int, tuple[weakref.ref[Any], int]] = {}
        self._numbers = count()
        self._thread = get_ident()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it means importing it, which takes longer than costing most models

    def enter(self, module: str) -> None:
        if get_ident() != self._thread:
            self.elsewhere.append(module)
            return
        self.called.add(module)
        self.stack += (module,)

    def leave(self) -> None:
        if get_ident() == self._thread:
            self.stack = self.stack[:-1]

    def ref(self, tensor: Any, *, is_result: bool = False) -> Ref:
        if not self._knows(tensor):
            self._keys[id(tensor)] = weakref.ref(tensor), next(self._numbers)
            if not is_result:
                self.snapshot.keep_tensor(tensor)
        shape = None if tensor.is_nested else tuple(tensor.shape)
        return Ref(self._keys[id(tensor)][1], _dtype(tensor.dtype), shape)

    def _knows(self, tensor: Any) -> bool:
        entry = self._keys.get(id(tensor))
        return entry is not None and entry[0]() is tensor

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(func, torch._ops.HigherOrderOperator):
            return self._higher_order(func, args, kwargs)
        signature = _signature(func)
        op, rule = signature.op, signature.rule
        if op == SCOPE_MARKER:
            return self.leave() if args[0] is None else self.enter(args[0])
        given = dict(zip(signature.arguments, args, strict=False)) | kwargs
        tensors = list(_flat(list(given.values())))
        if op.startswith(_BOOKKEEPING) or (self.is_in_script and self._is_size_arithmetic(signature, tensors)):
            return func(*args, **kwargs)
        arguments = {name: self._described(item) for name, item in given.items()}
        if op.startswith("quantized::"):
            arguments |= self._unpacked(given)
        for name in signature.written:
            for tensor in _flat(given.get(name)):
                self.snapshot.before_writing(tensor)
        if rule is None and self.rules.key_for(op) is None:
            if signature.by_tags is not None:
                self.classed[op] = signature.by_tags
            elif signature.is_composite:
                return self._in_parts(func, args, kwargs, op, arguments)
        try:
            result = _run(func, args, kwargs, tensors)
        except Exception as error:
            self.failure = error
            raise
        for index in rule.observes if rule else ():
            if not args[index].is_meta:
                arguments[signature.arguments[index] + "_elements"] = args[index].flatten().tolist()
        self._note(_usual_name(op, arguments), arguments, result)
        return result

    def _note(self, op: str, arguments: Mapping[str, Any], result: Any) -> None:
        results = [self.ref(tensor, is_result=True) for tensor in _flat(result)]
        self.calls.append(Call(op, arguments, results, self.stack))

    def _described(self, item: Any) -> Any:
        if isinstance(item, torch.Tensor):
            return self.ref(item)
        return [self._described(inner) for inner in item] if isinstance(item, list | tuple) else item

    def _unpacked(self, given: Mapping[str, Any]) -> dict[str, Ref]:
        """A quantized layer's weight and bias, which come in one opaque object."""
        for packed in given.values():
            if isinstance(packed, torch.ScriptObject) and packed._type().name().startswith(("Linear", "Conv")):
                named = zip(("weight", "bias"), packed.unpack(), strict=True)
                return {
                    n: self.ref(t, is_result=True)._replace(key=(hash(packed), n)) for n, t in named if t is not None
                }
        return {}

    def _is_size_arithmetic(self, signature: Signature, tensors: list[Any]) -> bool:
        """A trace computes with scalar tensors where the Python that it was made from had plain numbers."""
        on_numbers = isinstance(signature.rule, Pointwise | View) or signature.op in ("item", "_local_scalar_dense")
        return on_numbers and all(not tensor.dim() and not self._knows(tensor) for tensor in tensors)

    def _in_parts(self, func: Any, args: Any, kwargs: Any, op: str, arguments: Mapping[str, Any]) -> Any:
        """An operator without a rule is counted as the operators that torch makes it of, if those all have one."""
        start = len(self.calls)
        with self:
            result = func.decompose(*args, **kwargs)
        rules = [self.rules.key_for(c.op) or rule_for(c.op) or self.classed.get(c.op) for c in self.calls[start:]]
        # With no arithmetic in any part, the kernel may have done the work itself.
        if None in rules or all(isinstance(rule, Move) for rule in rules):
            del self.calls[start:]
            self._note(op, arguments, result)
        return result

    def _higher_order(self, func: Any, args: Any, kwargs: Any) -> Any:
        name = func.name()
        if name == "cond":
            condition, then, otherwise, operands = args
            with self:
                return (then if condition else otherwise)(*operands)
        if name == "while_loop":
            goes_on, body, carried, others = args
            with self:
                while goes_on(*carried, *others):
                    carried = body(*carried, *others)
            return tuple(carried)
        arguments = {str(position): self._described(item) for position, item in enumerate(args)}
        result = func(*args, **kwargs)
        self._note(name, arguments, result)
        return result


def _run(func: Any, args: Any, kwargs: Any, tensors: list[Any]) -> Any:
    """Real tensors that meet meta ones become meta, so inputs and buffers may stay where they are."""
    if _signature(func).op == "_grouped_mm" and any(tensor.is_meta for tensor in tensors):
        return _grouped_product(args[0], args[1], args[2] if len(args) > 2 else kwargs.get("offs"))
    if len({tensor.is_meta for tensor in tensors}) < 2:
        return func(*args, **kwargs)
    moved = {id(tensor): tensor if tensor.is_meta else tensor.to("meta") for tensor in tensors}
    originals = {id(moved[id(tensor)]): tensor for tensor in tensors}
    names = _signature(func).arguments
    args = [
        item if name == "batch_sizes" else tree_map_only(torch.Tensor, lambda tensor: moved[id(tensor)], item)
        for name, item in zip(names, args, strict=False)
    ]
    result = func(*args, **tree_map_only(torch.Tensor, lambda tensor: moved[id(tensor)], kwargs))
    return originals.get(id(result), result) if _signature(func).written else result


def _grouped_product(a: Any, b: Any, offsets: Any) -> Any:
    """torch's own meta kernel refuses the types and strides that its CUDA kernel does, though the CPU takes them."""
    groups = () if a.dim() != b.dim() else a.shape[:1] if a.dim() == 3 else offsets.shape
    return a.new_empty((*groups, a.shape[-2], b.shape[-1]), device="meta")


def _usual_name(op: str, arguments: Mapping[str, Any]) -> str:
    """A trace has `_convolution` where its module called `conv2d`."""
    if op not in ("_convolution", "_convolution_mode"):
        return op
    return f"conv{'_transpose' if arguments.get('transposed') else ''}{len(arguments['weight'].shape) - 2}d"
