"""One run of a model under the recorder, and the graph of its calls."""

from __future__ import annotations

import re
import sys
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch

from graphkit.errors import GraphkitError, ModelError
from graphkit.formats.torch.builder import GraphBuilder, Ref
from graphkit.formats.torch.eager.caches import cached_tensors, is_counter, state_in_attributes
from graphkit.formats.torch.eager.meta import KeepingLiterals
from graphkit.formats.torch.eager.recorder import Recorder
from graphkit.formats.torch.eager.script import is_frozen, run_marked
from graphkit.formats.torch.eager.snapshot import Snapshot, tensors_in
from graphkit.formats.torch.eager.target import Target, all_modules, joined, uncompiled
from graphkit.formats.torch.eager.wrapped import is_wrapper, parts_of
from graphkit.formats.torch.failure import NeedsWeights, in_brief
from graphkit.formats.torch.inputs.examples import DICT_HINT, Example, is_one_dict
from graphkit.formats.torch.inputs.made_inputs import with_elements
from graphkit.formats.torch.modules import Stored, add_modules, first_names, identities_by_weights
from graphkit.formats.torch.rules import Rules
from graphkit.ir import Graph
from graphkit.ops.aten import DOMAIN

Placement = Literal["as given", "meta", "fake"]


class Run:
    """A subclass may record more by overriding `record` or `execute`, and have its own `recorder_class`.

    `with_autograd` runs the model above autograd, where the recorder sees the kernels that `linear` is made of.
    `placement` says where its inputs go: they stay "as given", move to the "meta" device with their elements known,
    or become "fake" tensors, whose elements libraries do not try to read.
    """

    recorder_class = Recorder

    def __init__(
        self,
        target: Target,
        example: Example,
        rules: Rules,
        *,
        with_autograd: bool = False,
        placement: Placement = "as given",
    ) -> None:
        self.target, self.example = target, example
        self.with_autograd, self.placement = with_autograd, placement
        self.snapshot = Snapshot()
        self.recorder = self.recorder_class(self.snapshot, rules)
        self.recorder.has_real_inputs = not example.made_up
        self.modules = all_modules(target.root)
        self.weights = [
            (uncompiled(joined(name, key)), tensor, is_parameter)
            for name, module in self.modules.items()
            for is_parameter, held in ((True, module._parameters), (False, module._buffers))
            for key, tensor in held.items()
            if tensor is not None
        ]
        self.is_lazy = any(torch.nn.parameter.is_lazy(tensor) for _, tensor, _ in self.weights)
        self.has_meta_weights = any(tensor.is_meta for _, tensor, _ in self.weights)
        self.is_meta = self.has_meta_weights or any(each.is_meta for each in tensors_in(example.by_name).values())
        self.strangers: dict[int, Any] = {}  # modules that a function called, but that its root does not hold
        self._failed_in: tuple[BaseException | None, str] = None, ""  # the latest error, and where it began

    def attempt(self) -> Exception | None:
        """Run the model, and leave it as it was. Return its error, if it raises one."""
        try:
            with ExitStack() as stack:
                stack.callback(self.snapshot.restore)
                example = self.prepare(stack)
                stack.enter_context(plain_execution(self.with_autograd))
                self.record(example)
        except GraphkitError:
            raise
        except Exception as error:
            return error
        return None

    def prepare(self, stack: ExitStack) -> Example:
        """Note the weights and the inputs, and hook the modules. Return the arguments to call the model with."""
        recorder, example = self.recorder, self.example
        self.stored = [part for weight in self.weights for part in self._stored(*weight)]
        with_grads = ((name, tensor) for name, tensor, _ in self.weights if tensor.is_leaf and tensor.grad is not None)
        self.gradients = {recorder.ref(tensor.grad): f"{name}.grad" for name, tensor in with_grads}
        self.aliases = {name: uncompiled(first) for name, first in first_names(self._identities()).items()}
        self.aliases |= {uncompiled(name): first for name, first in self.aliases.items()}
        self.snapshot.keep_arguments(example.by_name)
        example = self.placed(example, stack)
        self.inputs = {name: recorder.ref(tensor) for name, tensor in tensors_in(example.by_name).items()}
        self._watch_modules(stack)
        return example

    def placed(self, example: Example, stack: ExitStack) -> Example:
        """The arguments as the model is to get them."""
        if self.placement == "fake":
            fake = torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True)
            example = example.mapped(lambda tensor: fake.from_tensor(tensor.to("meta")))
            stack.enter_context(fake)
        elif self.has_meta_weights:
            self._assume_elements(example)
            if self.placement == "meta":
                example = example.mapped(self.recorder.meta.moved_here)
            stack.enter_context(KeepingLiterals(self.recorder.meta.elements))
        return example

    def record(self, example: Example) -> None:
        self.note_results(example, self.execute(example))

    def execute(self, example: Example) -> Any:
        """Make the calls that are to be recorded, and return the model's result."""
        with self.recorder:
            return self.target(*example.args, **example.kwargs)

    def _stored(self, name: str, tensor: Any, is_parameter: bool) -> list[Stored]:
        """A quantized weight is stored as its parts. The largest stands for its parameters, and the rest are scales."""
        if is_wrapper(tensor):
            self.recorder.wrapper_types.add(type(tensor))
        return [
            Stored(part_name, self.recorder.ref(part), is_parameter and not position, tensor.numel())
            for position, (part_name, part) in enumerate(parts_of(name, tensor))
        ]

    def _assume_elements(self, example: Example) -> None:
        """An input on the meta device is taken to hold what a made-up one would, such as a mask that hides nothing."""
        for name, tensor in example.by_name.items():
            if torch.is_tensor(tensor) and not self.recorder.meta.elements.knows(tensor):
                elements = partial(torch.ones, tensor.shape) if "mask" in name else partial(with_elements, tensor)
                guess = "" if name in example.made_up else f"the meta input {name!r} holds made-up elements"
                self.recorder.meta.elements.assume(tensor, elements, guess)

    def note_results(self, example: Example, result: Any) -> None:
        """A cache that was passed in holds its new tensors only until the snapshot puts the old ones back."""
        ref = partial(self.recorder.ref, is_result=True)
        self.outputs = [ref(tensor) for tensor in tensors_in({"": result}).values()]
        held = tensors_in(example.by_name)
        renewed = {name: each for name, each in held.items() if name not in self.inputs or self._is_renewed(name, each)}
        state = {name: tensor for name, tensor in renewed.items() if not is_counter(tensor)}
        state |= cached_tensors({**example.by_name, "": result})
        state |= self._state_in_modules()
        self.state: dict[Hashable, tuple[str, Ref]] = {}  # by key, since an argument is often returned too
        for name, tensor in state.items():
            self.state.setdefault(ref(tensor).key, (name.removeprefix("."), ref(tensor)))

    def _state_in_modules(self) -> dict[str, Any]:
        """Only what the run has computed from its inputs is state. A cached table of positions is not."""
        held = state_in_attributes(self.modules)
        from_inputs = {ref.key for ref in self.inputs.values()}
        for call in self.recorder.calls if held else ():
            if any(ref.key in from_inputs for ref in call.operands):
                from_inputs.update(ref.key for ref in call.results)
        return {name: each for name, each in held.items() if self.recorder.ref(each, is_result=True).key in from_inputs}

    def _is_renewed(self, name: str, tensor: Any) -> bool:
        return self.recorder.ref(tensor, is_result=True).key != self.inputs[name].key

    def graph(self, path: Path | None) -> Graph:
        builder = GraphBuilder(self.target.name, path)
        table = add_modules(builder, self.aliases, self.stored)
        table.called = self.recorder.called
        if is_frozen(self.target.root):
            table.parameters, table.module_params = None, {}
        weights = {each.ref.key for each in self.stored}
        for name, ref in self.inputs.items():
            if ref.key not in weights:
                builder.add_input(name, ref)
        read = {ref for call in self.recorder.calls for ref in call.operands} if self.gradients else set()
        for ref, name in self.gradients.items():  # a step that adds to them takes them as inputs; they are no weights
            if ref in read:
                builder.add_input(name, ref)
        for call in self.recorder.calls:
            builder.add_call(call)
        builder.set_outputs(dict.fromkeys([*self.outputs, *(ref for _, ref in self.state.values())]))
        table.state = tuple(builder.rename(ref, f"present.{name}") for name, ref in self.state.values())
        builder.graph.model.operators.update({(DOMAIN, op): rule for op, rule in self.recorder.classed.items()})
        return builder.graph

    def explained(self, error: Exception) -> ModelError:
        """The model's own error, with where it arose, on which inputs, and what may help."""
        inputs = tensors_in(self.example.by_name).items()
        shown = ", ".join(f"{name} {str(t.dtype).removeprefix('torch.')}{list(t.shape)}" for name, t in inputs)
        where = f" in {self._failed_in[1]}" if self._failed_in[0] is error and self._failed_in[1] else ""
        problem = f"the model fails{where} on {shown[:300] or 'its arguments'}: {in_brief(error)}"
        if is_one_dict(self.example.args):
            return ModelError(problem, hint=DICT_HINT)
        if self.is_meta and re.search("(?i)meta|DataDependent|DynamicOutput", repr(error)):
            hint = "What it does depends on its tensors' elements, so it needs real weights, not meta ones"
            return NeedsWeights(problem, hint=hint)
        hint = "Check --shape and --dtype, or give real --inputs" if self.example.made_up else ""
        return ModelError(problem, hint=hint)

    def _identities(self) -> dict[str, Hashable]:
        scripts = {name: each.original_name for name, each in self.modules.items() if _is_script(each)}
        without_code = {name for name in scripts if not self.modules[name]._c._method_names()}
        by_weights = identities_by_weights(scripts, self.stored, without_code) if scripts else {}
        first = first_names({name: id(module) for name, module in self.modules.items()})
        return {name: by_weights.get(first[name], first[name]) for name in self.modules}

    def _watch_modules(self, stack: ExitStack) -> None:
        """Hook each module, so that the recorder knows which one runs. The snapshot removes the hooks again."""
        for name in dict.fromkeys(first_names({name: id(each) for name, each in self.modules.items()}).values()):
            module = self.modules[name]
            self.snapshot.keep_module(module)
            if _is_script(module):
                vars(module)["forward"] = partial(self._call_script, name)
            else:
                enter = partial(self._enter, self.aliases[name])
                module.register_forward_pre_hook(enter, prepend=True)
                module.register_forward_hook(self._leave, always_call=True)
        if self.target.function is not None:
            known = {id(module) for module in self.modules.values()}
            hook = torch.nn.modules.module.register_module_forward_pre_hook(partial(self._meet_stranger, known))
            stack.callback(hook.remove)

    def _meet_stranger(self, known: set[int], module: Any, _: Any) -> None:
        if id(module) not in known and any(True for _ in module.parameters()):
            self.strangers[id(module)] = module
            for inner in module.modules():
                known.add(id(inner))
                self.snapshot.keep_module(inner)

    def _enter(self, name: str, *_: Any) -> None:
        self.recorder.enter(name)

    def _leave(self, *_: Any) -> None:
        if sys.exception() is not self._failed_in[0] and self.recorder.stack:
            self._failed_in = sys.exception(), self.recorder.stack[-1]
        self.recorder.leave()

    def _call_script(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        recorder = self.recorder
        before = recorder.stack, recorder.is_in_script
        recorder.enter(self.aliases[name])
        recorder.is_in_script, recorder.failure = True, None
        try:
            return run_marked(self.modules[name], name, self.aliases, args, kwargs)
        except RuntimeError:
            if recorder.failure is not None:
                raise recorder.failure from None
            raise
        finally:
            self._leave()
            recorder.stack, recorder.is_in_script = before


def _is_script(module: Any) -> bool:
    return isinstance(module, torch.jit.ScriptModule)


@contextmanager
def plain_execution(with_autograd: bool) -> Iterator[None]:
    """Run the model eagerly and unfused, on random numbers of its own.

    Below autograd, the recorder sees `linear` and `lstm` rather than the kernels that they are made of.
    inference_mode would do that too, but the tensors that a model caches in it break later training.
    """
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(range(torch.cuda.device_count() * torch.cuda.is_initialized())))
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        if with_autograd:
            stack.enter_context(torch.inference_mode(False))
        else:
            stack.enter_context(torch._C._AutoDispatchBelowADInplaceOrView())
        stack.enter_context(torch.set_grad_enabled(with_autograd))
        yield
