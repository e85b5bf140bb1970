"""Notes every aten call that runs, with its shapes and the modules that it runs in."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from functools import cache
from itertools import count
from threading import get_ident
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from graphkit.formats.torch.builder import Call, Ref, Sizes, dtype_named
from graphkit.formats.torch.eager.flop_formulas import FLOPS, Registered, registered_formula
from graphkit.formats.torch.eager.meta import MetaDevice
from graphkit.formats.torch.eager.schema import Signature, flat_tensors, signature_of
from graphkit.formats.torch.eager.snapshot import Snapshot
from graphkit.formats.torch.rules import Rules
from graphkit.ops import Operator
from graphkit.ops.aten import Move, Pointwise, View, rule_for

SCOPE_MARKER = "graphkit::scope"  # TorchScript calls it with a module's name on the way in, and with None after
_BOOKKEEPING = ("prim::", "profiler::")


@cache
def dtype_of(dtype: Any) -> int:
    return dtype_named(str(dtype))


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, snapshot: Snapshot, rules: Rules) -> None:
        super().__init__()
        self.snapshot, self.rules = snapshot, rules
        self.meta = MetaDevice()
        self.calls: list[Call] = []
        self.called: set[str] = set()
        self.stack: tuple[str, ...] = ()
        self.classed: dict[str, Operator] = {}  # what the pack lacks, but torch's tags and schemas describe
        self.elsewhere: list[str] = []  # modules that ran on another thread, where nothing is seen
        self.wrapper_types: set[type] = set()  # of the weights that hold their elements in other tensors
        self.has_real_inputs = True  # made-up tokens are all alike, and would all go to the same experts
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
        """Describe a tensor. One that is first seen as anything but a result was there before, and is protected."""
        if not self._knows(tensor):
            self._keys[id(tensor)] = weakref.ref(tensor), next(self._numbers)
            if not is_result:
                self.snapshot.keep_tensor(tensor)
        return Ref(self._keys[id(tensor)][1], dtype_of(tensor.dtype), self._shape_of(tensor))

    def _shape_of(self, tensor: Any) -> Sizes | None:
        return None if tensor.is_nested else tuple(tensor.shape)

    def _knows(self, tensor: Any) -> bool:
        entry = self._keys.get(id(tensor))
        return entry is not None and entry[0]() is tensor

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(func, torch._ops.HigherOrderOperator):
            return self._higher_order(func, args, kwargs)
        signature = signature_of(func)
        op, rule = signature.op, signature.rule
        if op == SCOPE_MARKER:
            return self.leave() if args[0] is None else self.enter(args[0])
        given = signature.named(args, kwargs)
        tensors = list(flat_tensors(list(given.values())))
        if op.startswith(_BOOKKEEPING) or (self.is_in_script and self._is_size_arithmetic(signature, tensors)):
            return func(*args, **kwargs)
        if not self.wrapper_types.isdisjoint(types):
            return NotImplemented  # the wrapper then makes the calls on its parts, and those are recorded
        arguments = {name: self._described(item) for name, item in given.items()}
        if op.startswith("quantized::"):
            arguments |= self._unpacked(given)
        has_rule = rule is not None or self.rules.key_for(op) is not None
        formula = None if has_rule else registered_formula(func)
        if formula is not None:
            self.classed[op] = Registered()
        elif not has_rule and signature.by_tags is not None:
            self.classed[op] = signature.by_tags
        elif not has_rule and signature.is_composite:
            return self._in_parts(func, args, kwargs, op, arguments)
        try:
            result = self.run(func, signature, args, kwargs, tensors)
        except Exception as error:
            self.failure = error
            raise
        if formula is not None:
            arguments[FLOPS] = str(int(formula(*args, **kwargs, out_val=result)))  # it may not fit 64 bits
        is_observed = rule is not None and (self.has_real_inputs or getattr(rule, "needs_observation", True))
        for name in (signature.arguments[index] for index in (rule.observes if rule and is_observed else ())):
            if torch.is_tensor(given.get(name)) and self._has_elements(given[name]):
                arguments[f"{name}_elements"] = given[name].flatten().tolist()
        self._note(_usual_name(op, arguments), arguments, result)
        return result

    def run(self, func: Any, signature: Signature, args: Any, kwargs: Any, tensors: list[Any]) -> Any:
        """Make a call that is being recorded. `tensors` are all those in its arguments."""
        for tensor in signature.written_in(args, kwargs):
            self.snapshot.before_writing(tensor)
        return self.meta.run(func, signature, args, kwargs, tensors)

    def _has_elements(self, tensor: Any) -> bool:
        return not tensor.is_meta

    def _note(self, op: str, arguments: Mapping[str, Any], result: Any) -> None:
        results = [self.ref(tensor, is_result=True) for tensor in flat_tensors(result)]
        self.calls.append(Call(op, arguments, results, self.stack))

    def _described(self, item: Any) -> Any:
        if isinstance(item, torch.Tensor):
            return self.ref(item)
        return [self._described(inner) for inner in item] if isinstance(item, list | tuple) else item

    def _unpacked(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Unpack a quantized layer's weight, bias and stride, which come in one opaque object."""
        for packed in given.values():
            if isinstance(packed, torch.ScriptObject) and packed._type().name().startswith(("Linear", "Conv")):
                named = zip(("weight", "bias"), packed.unpack(), strict=True)
                settings = ("stride", "dilation", "groups") if packed._type().name().startswith("Conv") else ()
                return {
                    n: self.ref(t, is_result=True)._replace(key=(hash(packed), n)) for n, t in named if t is not None
                } | {name: getattr(packed, name)() for name in settings}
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


def _usual_name(op: str, arguments: Mapping[str, Any]) -> str:
    """Undo a trace's renaming of `conv2d` and its kin to `_convolution`."""
    if op not in ("_convolution", "_convolution_mode"):
        return op
    return f"conv{'_transpose' if arguments.get('transposed') else ''}{len(arguments['weight'].shape) - 2}d"
