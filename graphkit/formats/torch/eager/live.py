"""Costs a module by running it once under the recorder."""

from __future__ import annotations

import copy
import re
import sys
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from graphkit.errors import GraphkitError, ModelError
from graphkit.formats.torch.builder import GraphBuilder, Ref
from graphkit.formats.torch.eager.doubts import warn_if_data_decides, warn_if_work_leaves_torch
from graphkit.formats.torch.eager.recorder import Recorder
from graphkit.formats.torch.eager.script import is_frozen, run_marked
from graphkit.formats.torch.eager.snapshot import Snapshot, tensors_in
from graphkit.formats.torch.failure import in_brief
from graphkit.formats.torch.inputs.examples import Example
from graphkit.formats.torch.modules import Stored, add_modules, first_names, identities_by_weights
from graphkit.formats.torch.rules import Rules
from graphkit.ir import Graph
from graphkit.ops.aten import DOMAIN
from graphkit.pause import collector_paused


def record(module: Any, example: Example, rules: Rules, path: Path | None = None) -> Graph:
    """One run is recorded. If it fails in a way that another manner of running avoids, that one is tried."""
    run = _Run(module, example, rules)
    if run.is_lazy:
        example = example.made_real() or example
        return record(_initialized_copy(module, example), example, rules, path)
    error = run.attempt()
    if error is not None and not run.has_meta_weights and (real := example.made_real()):
        return record(module, real, rules, path)
    needs_grad = "require grad" in str(error)
    if needs_grad or (run.is_meta and "meta" in str(error).lower()):
        run = _Run(module, example, rules)
        error = run.attempt(with_autograd=needs_grad, is_fake=not needs_grad)
    if error is not None:
        raise ModelError(run.explained(error)) from error
    if run.recorder.elsewhere:
        raise ModelError(
            f"the module {run.recorder.elsewhere[0]!r} runs on another thread, where its work cannot be counted",
            hint="Cost the model without its parallel wrapper",
        )
    with collector_paused():
        graph = run.graph(path)
    warn_if_data_decides(graph, example.made_up)
    warn_if_work_leaves_torch(run.recorder.calls)
    return graph


def all_modules(root: Any) -> dict[str, Any]:
    """Every module under each of its names. A module that holds one of its parents does not lead back into it."""
    found: dict[str, Any] = {}
    pending: list[tuple[str, Any, tuple[int, ...]]] = [("", root, ())]
    while pending:
        name, module, parents = pending.pop()
        found[name] = module
        if id(module) not in parents:
            children = [(key, child) for key, child in module._modules.items() if child is not None]
            pending += [(_joined(name, key), child, (*parents, id(module))) for key, child in reversed(children)]
    return found


def _joined(parent: str, name: str) -> str:
    return f"{parent}.{name}" if parent else name


class _Run:
    def __init__(self, root: Any, example: Example, rules: Rules) -> None:
        self.root, self.example = root, example
        self.snapshot = Snapshot()
        self.recorder = Recorder(self.snapshot, rules)
        self.modules = all_modules(root)
        self.weights = [
            (_joined(name, key), tensor, is_parameter)
            for name, module in self.modules.items()
            for is_parameter, held in ((True, module._parameters), (False, module._buffers))
            for key, tensor in held.items()
            if tensor is not None
        ]
        self.is_lazy = any(torch.nn.parameter.is_lazy(tensor) for _, tensor, _ in self.weights)
        self.has_meta_weights = any(tensor.is_meta for _, tensor, _ in self.weights)
        self.is_meta = self.has_meta_weights or any(each.is_meta for each in tensors_in(example.by_name).values())
        self.failed_in: tuple[BaseException | None, str] = None, ""  # the latest error, and where it began

    def attempt(self, *, with_autograd: bool = False, is_fake: bool = False) -> Exception | None:
        """Returns the model's error, if it raises one."""
        try:
            self.outputs = self._call(with_autograd, is_fake)
        except GraphkitError:
            raise
        except Exception as error:
            return error
        return None

    def _call(self, with_autograd: bool, is_fake: bool) -> list[Ref]:
        recorder, example = self.recorder, self.example
        self.stored = [Stored(name, recorder.ref(tensor), is_parameter) for name, tensor, is_parameter in self.weights]
        self.aliases = first_names(self._identities())
        with ExitStack() as stack:
            stack.callback(self.snapshot.restore)
            self.snapshot.keep_arguments(example.by_name)
            if is_fake:  # libraries avoid reading the elements of fake tensors, as they do not for meta ones
                fake = torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True)
                args, kwargs = tree_map_only(torch.Tensor, lambda t: fake.from_tensor(t.to("meta")), example[:2])
                example = example._replace(args=args, kwargs=kwargs)
                stack.enter_context(fake)
            self.inputs = {name: recorder.ref(tensor) for name, tensor in tensors_in(example.by_name).items()}
            self._watch_modules()
            stack.enter_context(_plain_execution(with_autograd))
            with recorder:
                result = self.root(*example.args, **example.kwargs)
            # A cache that was passed in now holds other tensors, until the snapshot puts it back.
            held = {name: recorder.ref(tensor, is_result=True) for name, tensor in tensors_in(example.by_name).items()}
            self.renewed = {name: ref for name, ref in held.items() if ref.key != self.inputs.get(name, ref).key}
            return [recorder.ref(tensor, is_result=True) for tensor in tensors_in({"": result}).values()]

    def graph(self, path: Path | None) -> Graph:
        builder = GraphBuilder(getattr(self.root, "original_name", type(self.root).__name__), path)
        table = add_modules(builder, self.aliases, self.stored)
        table.called = self.recorder.called
        if is_frozen(self.root):
            table.parameters, table.module_params = None, {}
        weights = {each.ref.key for each in self.stored}
        for name, ref in self.inputs.items():
            if ref.key not in weights:
                builder.add_input(name, ref)
        for call in self.recorder.calls:
            builder.add_call(call)
        builder.set_outputs(dict.fromkeys([*self.outputs, *self.renewed.values()]))
        for name, ref in self.renewed.items():
            builder.rename(ref, f"present.{name}")  # as ONNX models name their state
        builder.graph.model.operators.update({(DOMAIN, op): rule for op, rule in self.recorder.classed.items()})
        return builder.graph

    def explained(self, error: Exception) -> str:
        inputs = tensors_in(self.example.by_name).items()
        shown = ", ".join(f"{name} {str(t.dtype).removeprefix('torch.')}{list(t.shape)}" for name, t in inputs)
        where = f" in {self.failed_in[1]}" if self.failed_in[0] is error and self.failed_in[1] else ""
        problem = f"the model fails{where} on {shown[:300] or 'its arguments'}: {in_brief(error)}"
        if self.is_meta and re.search("(?i)meta|DataDependent|DynamicOutput", repr(error)):
            return f"{problem}. What it does depends on its tensors' elements, so it needs real weights, not meta ones"
        return problem + (". Check --shape and --dtype, or give real --inputs" if self.example.made_up else "")

    def _identities(self) -> dict[str, Hashable]:
        scripts = {name: each.original_name for name, each in self.modules.items() if _is_script(each)}
        without_code = {name for name in scripts if not self.modules[name]._c._method_names()}
        by_weights = identities_by_weights(scripts, self.stored, without_code) if scripts else {}
        first = first_names({name: id(module) for name, module in self.modules.items()})
        return {name: by_weights.get(first[name], first[name]) for name in self.modules}

    def _watch_modules(self) -> None:
        """The snapshot takes out again what is put in here."""
        for name in dict.fromkeys(first_names({name: id(each) for name, each in self.modules.items()}).values()):
            module = self.modules[name]
            self.snapshot.keep_module(module)
            if _is_script(module):
                vars(module)["forward"] = partial(self._call_script, name)
            else:
                module.register_forward_pre_hook(lambda *_, name=name: self.recorder.enter(name), prepend=True)
                module.register_forward_hook(lambda *_: self._leave(), always_call=True)

    def _leave(self) -> None:
        if sys.exception() is not self.failed_in[0] and self.recorder.stack:
            self.failed_in = sys.exception(), self.recorder.stack[-1]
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
def _plain_execution(with_autograd: bool) -> Iterator[None]:
    """Eager and unfused, on random numbers of its own.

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


def _initialized_copy(module: Any, example: Example) -> Any:
    """A lazy module makes its parameters on its first call, which must not be the user's module's."""
    lazy = (each for each in module.buffers() if torch.nn.parameter.is_lazy(each))
    twin = copy.deepcopy(module, {id(each): type(each)(dtype=each.dtype, device=each.device) for each in lazy})
    args, kwargs = copy.deepcopy(tree_map_only(torch.Tensor, torch.Tensor.detach, example[:2]))
    try:
        with torch.random.fork_rng([]), torch.no_grad():
            twin(*args, **kwargs)
    except Exception as error:
        raise ModelError(f"the model fails on its arguments: {in_brief(error)}") from error
    for name, tensor in (*twin.named_parameters(), *twin.named_buffers()):
        if torch.nn.parameter.is_lazy(tensor):
            raise ModelError(
                f"{name} has no shape, because its lazy module is never called", hint="Initialize or remove it"
            )
    return twin
