"""Drives a transformers model on the meta device as its own `generate` does, one pass at a time."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import GenerationConfig, GenerationMixin

from graphkit.errors import GraphkitError, ModelError
from graphkit.formats.torch.eager.caches import cached_tensors
from graphkit.formats.torch.eager.meta import KeepingLiterals
from graphkit.formats.torch.eager.run import plain_execution
from graphkit.formats.torch.eager.snapshot import Snapshot
from graphkit.formats.torch.failure import in_brief
from graphkit.formats.torch.named.configs import contained
from graphkit.formats.torch.named.usual_inputs import usual_shapes
from graphkit.pause import collector_paused
from graphkit.serving.torch.experts import expert_parameters, unused_parameters
from graphkit.serving.torch.masks import watching_masks
from graphkit.serving.torch.recorder import PassRecorder, TooManyCalls
from graphkit.serving.trace import Stored, TooLong, Trace, Weights
from graphkit.serving.windows import Window

_USUAL_CALLS = 40_000  # A pass that makes more is suspected of looping over its tokens.
_MOST_CALLS = 400_000  # of one pass, which takes about 20 seconds to record
_STRIDE = 64  # between the lengths that longer passes are extrapolated from; a multiple of the usual chunks
_POSITION_FIELDS = ("max_position_embeddings", "max_target_positions", "max_seq_len", "context_length")


class TransformersDecoder:
    fixed_batch: int | None = None
    takes_one_token = False

    def __init__(self, model: Any, name: str) -> None:
        if not isinstance(model, GenerationMixin):
            raise ModelError(f"a {type(model).__name__} cannot generate text")
        self.model, self.name = model, name
        config, text = model.config, model.config.get_text_config(decoder=True)
        self._stored = [(each, Stored(each.nbytes, each.numel())) for each in model.parameters()]
        self._stored += [(each, Stored(each.nbytes, 0)) for each in model.buffers()]
        limits = (getattr(text, field, None) for field in _POSITION_FIELDS)
        self.position_limit = next((each for each in limits if isinstance(each, int) and each > 0), None)
        self.restart = getattr(text, "original_max_position_embeddings", None)  # Rotary angles change there.
        self._is_seq2seq = bool(getattr(config, "is_encoder_decoder", False))
        self.has_source = self._is_seq2seq and model.main_input_name == "input_ids"
        self._token = (getattr(text, "vocab_size", None) or 2) // 2
        self.assumptions = list(self._assumptions())
        self._recorder, self._snapshot = PassRecorder(), Snapshot()
        self._longest: int | None = None  # the most tokens whose pass is recorded, once that has been in doubt
        self._widest_window = 0
        model.generation_config = GenerationConfig()  # Its beams, penalties and kind of cache are not asked about.
        for module in (model, model.get_encoder()) if self._is_seq2seq else (model,):
            module.register_forward_pre_hook(self._enter)
            module.register_forward_hook(self._leave, always_call=True)
        for module in model.modules():
            self._snapshot.keep_module(module)

    def _assumptions(self) -> Iterator[str]:
        model = self.model
        yield (
            f"The counts are those of {type(model).__name__}.generate in {str(model.dtype).removeprefix('torch.')}, "
            "with its default cache, one beam and no padding."
        )
        if self.has_source:
            yield "The prompt goes to the encoder, and the prefill includes the decoder's first token."
        elif self._is_seq2seq:
            shape = usual_shapes(model).get(model.main_input_name, [])[1:]
            yield f"The prompt is the decoder's. The prefill includes the encoder, on {model.main_input_name} {shape}."
        elif {"vision_config", "audio_config"} & set(model.config.sub_configs):
            yield "The prompt is text alone. The other towers count as parameters, but do not run."

    def weights(self) -> Weights:
        tensors = [stored for _, stored in self._stored]
        return Weights(sum(each.elements for each in tensors), self._inactive_params(), tensors)

    def _inactive_params(self) -> int:
        experts = expert_parameters(self.model)
        if not experts:
            return 0
        trace = next(self.passes(1, 0, 1))
        buffers = {name: self._recorder.buffer(tensor) for name, tensor in experts.items()}
        return unused_parameters(experts, buffers, trace, self._recorder.choices)

    def short_lengths(self) -> range:
        """They lie past every window, if passes that long can be recorded."""
        last = (self._longest or 0) // _STRIDE
        first = max(min(max(self._widest_window // _STRIDE + 1, last // 8), last - 4), 1)
        return range(first * _STRIDE, (first + 4) * _STRIDE, _STRIDE)

    def passes(self, prompt: int, generated: int, batch: int) -> Iterator[Trace]:
        while self._longest is None or prompt + generated <= self._longest:
            traces = self._passes(prompt, generated, batch, _USUAL_CALLS if self._longest is None else 4 * _MOST_CALLS)
            try:
                first = next(traces)
            except TooManyCalls:
                if self._longest is not None:
                    break
                self._longest = self._longest_recorded()
                continue
            yield first
            yield from traces
        raise TooLong(f"a pass of {self.name} over {prompt + generated:,} tokens makes too many calls to be recorded")

    def _longest_recorded(self) -> int:
        short, longer = (len(next(self._passes(n * _STRIDE, 0, 1, 2**62)).calls) for n in (1, 2))
        return max(_STRIDE * (1 + (_MOST_CALLS - short) // (longer - short)), 5 * _STRIDE) if longer > short else 2**62

    def _passes(self, prompt: int, generated: int, batch: int, most_calls: int) -> Iterator[Trace]:
        model, recorder = self.model, self._recorder
        self._snapshot.restore()  # Some models keep tables and state in their modules.
        recorder.most_calls = most_calls
        with self._recording(
            f"a prompt of {prompt + generated:,} tokens at batch {batch:,}", prompt + generated
        ) as trace:
            ids, config, kwargs = self._prepare(prompt, generated, batch)
            trace.encoder_calls = len(trace.calls)
            outputs = model._prefill(ids, config, kwargs)
            trace.tokens = range(ids.shape[1])
        recorder.most_calls = 2**62
        while True:
            trace.present = self._state(outputs, kwargs)
            trace.results = {recorder.buffer(outputs.logits)}
            yield trace
            length = ids.shape[1]
            with self._recording(f"the step after {length:,} tokens at batch {batch:,}", length + 1) as trace:
                trace.past = self._state(outputs, kwargs)
                kwargs = model._update_model_kwargs_for_generation(outputs, kwargs, self._is_seq2seq)
                ids = recorder.filled((batch, length + 1), self._token)
                inputs = model.prepare_inputs_for_generation(ids, next_sequence_length=1, **kwargs)
                fed = inputs.get("decoder_input_ids" if self._is_seq2seq else "input_ids")
                trace.tokens = range(max(length + 1 - (1 if fed is None else fed.shape[1]), 0), length + 1)
                outputs = model(**inputs, return_dict=True)

    def _prepare(self, prompt: int, generated: int, batch: int) -> tuple[Any, Any, dict[str, Any]]:
        """`generate` runs the encoder, makes the cache and hands over where its loop would begin."""
        model, filled = self.model, self._recorder.filled

        def hand_over(_: Any, ids: Any, logits_processor: Any, stopping_criteria: Any, **kwargs: Any) -> Any:
            return ids, kwargs.pop("generation_config"), kwargs

        length = generated + (1 if self.has_source else prompt)
        inputs = {"decoder_input_ids" if self._is_seq2seq else "input_ids": filled((batch, length), self._token)}
        if self.has_source:
            inputs["input_ids"] = filled((batch, prompt), self._token)
        elif self._is_seq2seq:
            if (shape := usual_shapes(model).get(model.main_input_name)) is None:
                raise ModelError(f"the config of {self.name} does not say how large its {model.main_input_name} are")
            inputs[model.main_input_name] = torch.empty(batch, *shape[1:], dtype=model.dtype, device="meta")
        if not self._is_seq2seq and "attention_mask" in inspect.signature(model.forward).parameters:
            inputs["attention_mask"] = filled(inputs["input_ids"].shape, 1)
        options = {"max_new_tokens": 1, "use_cache": True, "decoder_start_token_id": self._token}
        return GenerationMixin.generate(model, **inputs, **options, custom_generate=hand_over)

    @contextmanager
    def _recording(self, what: str, length: int) -> Iterator[Trace]:
        recorder = self._recorder
        recorder.begin()
        recorder.is_counting = False
        recorder.trace.weights = {recorder.buffer(tensor): stored for tensor, stored in self._stored}
        literals = KeepingLiterals(recorder.meta.elements)
        try:
            with contained(), plain_execution(False), watching_masks(self._note_mask), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                with collector_paused(), literals, recorder:
                    yield recorder.trace
        except GraphkitError:
            raise
        except Exception as error:
            raise ModelError(
                f"{self.name} fails on {what}: {in_brief(error)}", hint=self._hint(error, length)
            ) from error

    def _hint(self, error: Exception, length: int) -> str:
        if "meta" in str(error).lower():
            return "What it does depends on its weights' elements"
        if not self._is_seq2seq and self.model.main_input_name != "input_ids":
            return f"It generates from {self.model.main_input_name}, not from text alone. `cost` counts one pass of it"
        is_too_long = self.position_limit is not None and length > self.position_limit
        return f"It was made for {self.position_limit:,} positions" if is_too_long else ""

    def _enter(self, *_: Any) -> None:
        self._recorder.is_counting = True

    def _leave(self, *_: Any) -> None:
        self._recorder.is_counting = False

    def _note_mask(self, mask: Any, read_window: Callable[[], Window | None], keys: int) -> None:
        recorder = self._recorder
        was_counting, recorder.is_counting = recorder.is_counting, False
        window = read_window()
        recorder.is_counting = was_counting
        if window is not None:
            self._widest_window = max(self._widest_window, window.size or 0)
            if mask is not None:
                recorder.trace.masks[recorder.buffer(mask)] = window, keys

    def _state(self, outputs: Any, kwargs: dict[str, Any]) -> dict[int, Stored]:
        """A model may fill the cache that it was given without returning it. Slices of one buffer add up."""
        kwargs = {name: item for name, item in kwargs.items() if outputs.get(name) is None}
        state: dict[int, Stored] = {}
        for tensor in cached_tensors({"": outputs, **kwargs}).values():
            buffer = self._recorder.buffer(tensor)
            nbytes, elements = state.get(buffer, (0, 0))
            convertible = tensor.numel() if tensor.is_floating_point() else 0
            state[buffer] = Stored(nbytes + tensor.nbytes, elements + convertible)
        return state
