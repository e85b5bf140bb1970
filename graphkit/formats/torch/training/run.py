"""One training step under the recorder: forward, loss and backward."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch

from graphkit.analysis.training.optimizers import Optimizer
from graphkit.analysis.training.step import Caused, RecordedStep, Setting
from graphkit.errors import ModelError, UsageError
from graphkit.formats.torch.eager.caches import cached_tensors
from graphkit.formats.torch.eager.run import Run
from graphkit.formats.torch.eager.snapshot import refill, tensors_in
from graphkit.formats.torch.inputs.examples import Example
from graphkit.formats.torch.spelled_out import join_activations
from graphkit.formats.torch.training.autocast import outside_autocast
from graphkit.formats.torch.training.causes import Causes, Event
from graphkit.formats.torch.training.history import harms_earlier_graph
from graphkit.formats.torch.training.recorder import StepRecorder
from graphkit.formats.torch.training.storages import Saved, storages_of
from graphkit.ir import Graph


class StepRun(Run):
    recorder_class = StepRecorder
    recorder: StepRecorder

    def prepare(self, stack: ExitStack) -> Example:
        self.with_autograd = True
        self.trainable = list(
            {id(t): t for _, t, is_parameter in self.weights if is_parameter and t.requires_grad}.values()
        )
        if not self.trainable and self.target.function is None:
            hint = "Set requires_grad on the parameters that are to learn"
            raise UsageError(f"{self.target.name} has nothing to train: no parameter needs a gradient", hint=hint)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "A saved_tensors_hooks context")  # The recorder's own is meant.
        example = super().prepare(stack)
        for parameter in filter(lambda tensor: tensor.is_leaf, self.trainable):
            stack.callback(setattr, parameter, "grad", parameter.grad)
            parameter.grad = None
            # Such a hook may step an optimizer, or send the gradient to other processes.
            for hooks in filter(None, (parameter._backward_hooks, parameter._post_accumulate_grad_hooks)):
                stack.callback(refill, hooks, dict(hooks))
                hooks.clear()
        for module in self.modules.values():
            if isinstance(module, torch.nn.parallel.DistributedDataParallel):
                module.require_backward_grad_sync = False
        return example

    def placed(self, example: Example, stack: ExitStack) -> Example:
        """The inputs are cut off from the caller's own graph and gradients, and join weights that are on meta."""
        if self.has_meta_weights and self.placement == "as given":
            self.placement = "meta"
        twins: dict[int, Any] = {id(tensor): tensor for _, tensor, _ in self.weights}

        def twin(tensor: Any) -> Any:
            own = tensor.clone() if tensor.is_inference() else tensor
            own = self.recorder.meta.moved_here(own) if self.placement == "meta" else own
            return own.detach().requires_grad_(tensor.requires_grad)

        example = example.mapped(lambda t: twins[id(t)] if id(t) in twins else twins.setdefault(id(t), twin(t)))
        return super().placed(example, stack)

    def record(self, example: Example) -> None:
        recorder, live = self.recorder, self.recorder.kernels.live
        recorder.is_meta, recorder.kernels.has_real_inputs = self.is_meta, recorder.has_real_inputs
        weights = [tensor for _, tensor, _ in self.weights]
        live.meet([*weights, *tensors_in(example.by_name).values()])
        torch.clear_autocast_cache()
        first_node = torch._C._autograd._get_sequence_nr()
        with torch._C._AutoDispatchBelowADInplaceOrView(), torch.autograd.set_multithreading_enabled(False):
            with (
                recorder,
                recorder.above_other_modes(),
                torch.autograd.graph.saved_tensors_hooks(recorder.pack, Saved.unpack),
            ):
                result = self.target(*example.args, **example.kwargs)
            self.note_results(example, result)
            if self.strangers:  # The run is made again, with their gradients kept safe.
                return
            forward_calls = len(recorder.calls)
            terms, self.has_own_loss = _loss_terms(result)
            with recorder:
                loss = self._loss(terms)
            del result, terms, recorder.calls[forward_calls:]
            if harms_earlier_graph(loss, first_node, self.trainable):
                raise ModelError(
                    f"{self.target.name} uses a tensor from an earlier forward pass, whose graph the step would use up",
                    hint="Detach the state that it keeps between calls, or pass that tensor as an argument",
                )
            torch.clear_autocast_cache()
            recorder.autocast.weights.clear()
            self.saved = recorder.saved_bytes(weights)
            recorder.is_forward = False
            with outside_autocast(), recorder, recorder.above_other_modes():
                # `loss.backward()` would switch off the function modes, which a checkpoint's repetition needs too.
                seed = torch.scalar_tensor(1, dtype=loss.dtype, device=loss.device).detach()
                torch.autograd.graph._engine_run_backward((loss,), (seed,), False, False, (), True, True)
        self._note_gradients()

    def _leave(self, *_: Any) -> None:
        """The exception that ends a checkpoint's repetition must not be kept, since its frames hold tensors."""
        (super()._leave if self.recorder.is_forward else self.recorder.leave)()

    def _loss(self, terms: list[Any]) -> Any:
        sums = [term.sum() if term.dim() else term for term in terms if term.requires_grad]
        if not sums:
            raise self._nothing_learns()
        return sum(sums[1:], sums[0])

    def _nothing_learns(self) -> ModelError:
        what = "its loss does not depend" if self.has_own_loss else "none of its floating-point outputs depends"
        return ModelError(
            f"{self.target.name} has nothing to train: {what} on a parameter that needs a gradient",
            hint="Look for no_grad, detach, or a reentrant checkpoint whose inputs need no gradient",
        )

    def _note_gradients(self) -> None:
        self.learning = [tensor for tensor in self.trainable if tensor.is_leaf and tensor.grad is not None]
        if not self.learning:
            raise self._nothing_learns()
        gradients = [tensor.grad for tensor in self.learning]
        self.gradient_bytes = sum(
            sum(storage.nbytes() for storage in storages_of([each])) if each.is_sparse else each.nbytes
            for each in gradients
        )
        self.bytes_after_backward = self.recorder.kernels.live.now

    def totals(self, optimizer: Optimizer) -> dict[str, int]:
        live, sizes = self.recorder.kernels.live, [tensor.nbytes for tensor in self.learning]
        state = optimizer.states * sum(sizes)
        passing = max(live.peak, self.bytes_after_backward + optimizer.scratch_bytes(sizes))
        return {
            "optimizer_flops": optimizer.flops * sum(tensor.numel() for tensor in self.learning),
            "trainable_params": sum(tensor.numel() for tensor in self.trainable),
            "gradient_bytes": self.gradient_bytes,
            "optimizer_bytes": state,
            "training_peak_bytes": live.standing + state + optimizer.counter_bytes(len(sizes)) + passing,
        }

    def step(self, graph: Graph, optimizer: Optimizer) -> RecordedStep:
        """What the step adds to `graph`, which is this run's."""
        names, causes = _final_names(graph), Causes(self.recorder.events)
        owner_of, last = cache(causes.owner_of), len(names) - 1  # the sum of the outputs counts as the last call
        counts: Counter[tuple[str, int, bool]] = Counter()
        for (cause, kernel), times in self.recorder.kernels.counts.items():
            owner = cause.owner if isinstance(cause, Event) else owner_of(cause)
            counts[names[min(owner, last)], kernel, isinstance(cause, Event)] += times
        caused: dict[str, list[Caused]] = {}
        for (name, kernel, is_recomputed), times in counts.items():
            caused.setdefault(name, []).append(Caused(kernel, is_recomputed, times))
        saved: Counter[str] = Counter()
        for owner, size in self.saved.items():
            saved[names[min(owner, last)]] += size
        called = {self.modules[name].training for name in self.recorder.called if name in self.modules}
        setting = Setting(
            optimizer.name,
            "mixed" if len(called) > 1 else "eval" if called == {False} else "train",
            "model" if self.has_own_loss else "sum of outputs",
        )
        return RecordedStep(setting, self.totals(optimizer), self.recorder.kernels.graph(), caused, saved)


def _loss_terms(result: Any) -> tuple[list[Any], bool]:
    """The tensors whose sum is the loss, and whether that is the model's own. A cache is state, not an output."""
    own = result.get("loss") if isinstance(result, Mapping) else getattr(result, "loss", None)
    if torch.is_tensor(own):
        return [own], True
    state = {id(tensor) for tensor in cached_tensors({"": result}).values()}
    return [
        each for each in tensors_in({"": result}).values() if each.is_floating_point() and id(each) not in state
    ], False


def _final_names(graph: Graph) -> list[str]:
    """The name of each call's node, once the parts of an activation have been joined."""
    calls = [(node, node.outputs[:1]) for node in graph.nodes]
    join_activations(graph)
    kept, names = set(graph.nodes), [""]
    for node, outputs in reversed(calls):
        heir = outputs[0].producer if outputs else node
        names.append(node.name if node in kept else heir.name if heir is not None and heir in kept else names[-1])
    return names[:0:-1]


@contextmanager
def meta_parameters(modules: Iterable[Any]) -> Iterator[None]:
    """Within this block, real parameters are replaced by their twins on the meta device."""
    blanks: dict[int, Any] = {}  # by identity, so that tied weights stay tied
    with ExitStack() as stack:
        for table in (module._parameters for module in modules):
            stack.callback(refill, table, dict(table))
            for key, real in list(table.items()):
                if real is not None and not (real.is_meta or torch.nn.parameter.is_lazy(real)):
                    blank = torch.nn.Parameter(real.detach().to("meta"), real.requires_grad)
                    table[key] = blanks.setdefault(id(real), blank)
        yield
