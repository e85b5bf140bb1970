"""Puts the passes of a generation together into its costs, its memory and its bounds on time."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import pairwise
from math import ceil
from numbers import Integral
from operator import sub
from typing import NamedTuple

from graphkit.analysis.cost.device import Device
from graphkit.errors import ModelError, UsageError
from graphkit.formats.yaml_file import choose
from graphkit.ir import dtypes
from graphkit.serving.fit import fullest_passes, largest_batch, longest_prompt
from graphkit.serving.passes import Pass, Passes
from graphkit.serving.result import Bound, Fit, Phase, Serving, Time
from graphkit.serving.series import Piece, pieces
from graphkit.serving.tally import Counts, Number, Storage
from graphkit.serving.trace import Decoder, Weights

_BITS = {name: dtypes.BITS[number] for number, name in dtypes.NAMES.items() if "float" in name or "int" in name}
_BITS |= {"float8": 8, "float4": 4, "fp32": 32, "fp16": 16, "bf16": 16, "fp8": 8, "fp4": 4, "nf4": 4}
_BITS |= {f"int{bits}": bits for bits in (2, 3, 5, 6)}
_MOST_CALLS = 500_000  # of the steps that are recorded in search of a generation's pieces: about a minute's work


@dataclass(frozen=True)
class Workload:
    prompt: int
    generate: int
    batch: int
    weights: str | None = None
    cache: str | None = None
    device: Device | None = None
    devices: int = 1

    def __post_init__(self) -> None:
        for name in ("prompt", "generate", "batch", "devices"):
            size = getattr(self, name)
            if not isinstance(size, Integral) or isinstance(size, bool) or not 1 <= int(size) <= 2**40:
                raise UsageError(f"{name} must be a whole number from 1 to 2^40, not {size!r}")
            object.__setattr__(self, name, int(size))
        if self.devices > 1 and self.device is None:
            raise UsageError("a number of devices needs their kind", hint="Name a device too, such as h100")
        for name in ("weights", "cache"):
            if (given := getattr(self, name)) is not None:
                object.__setattr__(self, name, choose(str(given).removeprefix("torch."), _BITS, "type", name))


class _Sum(NamedTuple):
    counts: Counts
    seconds: Number


def serve(decoder: Decoder, workload: Workload) -> Serving:
    return _Plan(decoder, workload).serving()


class _Plan:
    def __init__(self, decoder: Decoder, workload: Workload) -> None:
        self.decoder, self.workload = decoder, workload
        storage = Storage(_BITS.get(workload.weights or ""), _BITS.get(workload.cache or ""))
        self.passes = Passes(decoder, storage, workload.device)
        self.estimates: list[str] = []
        self.is_largest_extrapolated = False
        self.cached = workload.prompt  # the tokens before the first step

    def serving(self) -> Serving:
        decoder, workload = self.decoder, self.workload
        prompt = self._steps(range(1 - workload.prompt, 1)) if decoder.takes_one_token else [self._single(0)]
        prefill, decode = self._sum(prompt), self._sum([self._first_step()])
        restarts = [each for each in self.passes.restarts(workload.prompt) if 0 < each < workload.generate]
        ends = [1, *(end for each in restarts for end in (each, each + 1)), workload.generate]
        generate = self._sum([*prompt, *(piece for span in pairwise(ends) for piece in self._steps(range(*span)))])
        if self.passes.is_estimated:
            self.estimates.append(
                "The model loops over its tokens in Python, so passes this long were extrapolated from shorter ones."
            )
        elif self.passes.extrapolated and workload.device:
            self.estimates.append(
                "The model loops over its tokens in Python, so its memory and times were extrapolated from shorter "
                "passes. The counts are exact."
            )
        weights = decoder.weights()
        weight_bytes = ceil(sum(each.size(self.passes.storage.weight_bits) for each in weights.tensors))
        fit = self._fit(workload.device, weight_bytes, prefill, decode, generate) if workload.device else None
        uncounted = dict.fromkeys(reason for each in self.passes.tallies.values() for reason in each.uncounted)
        missing = [f"The counts are lower bounds: {reason}." for reason in list(uncounted)[:3]]
        return Serving(
            decoder.name,
            "incomplete" if missing else "estimated" if self.estimates else "exact",
            workload.prompt,
            workload.generate,
            workload.batch,
            workload.weights,
            workload.cache,
            weights.params,
            weights.params - weights.inactive_params,
            weight_bytes,
            decoder.position_limit,
            _phase(prefill.counts),
            _phase(decode.counts),
            _phase(generate.counts),
            fit,
            tuple(self._assumptions(weights)),
            (*missing, *self.estimates, *self._position_warnings()),
        )

    @property
    def has_cache(self) -> bool:
        number = 2 if 1 in self.passes.restarts(self.workload.prompt) else 1
        return self.passes.tally(self._pass(number)).tokens == 1

    def _pass(self, number: int) -> Pass:
        return Pass(self.cached if number > 0 else self.workload.prompt, self.workload.batch, number)

    def _counts(self, number: int) -> Counts:
        return self.passes.tally(self._pass(number)).counts

    def _single(self, number: int) -> Piece:
        return Piece(range(number, number + 1), [self._counts(number)])

    def _first_step(self) -> Piece:
        """A prompt that takes the last position still gives one token, though no step can follow it."""
        try:
            return self._single(1)
        except ModelError:
            if self.workload.generate > 1 or self.cached != self.decoder.position_limit:
                raise
        self.cached -= 1
        return self._single(1)

    def _steps(self, numbers: range) -> list[Piece]:
        """With a cache a step's cost is linear in its context. Without one, attention makes it quadratic."""
        limit = self.passes.recorded_calls + _MOST_CALLS
        degree = 1 if self.has_cache else 2
        found = list(pieces(self._counts, numbers, degree, lambda: self.passes.recorded_calls < limit))
        if found and not found[-1].is_checked:
            self.estimates.append(
                f"A step's cost changes its form too often to follow, so the generation's sums are interpolated "
                f"after step {found[-1].points.start:,}."
            )
        return found

    def _sum(self, parts: list[Piece]) -> _Sum:
        counts = Counts(*map(sum, zip(*(piece.total() for piece in parts), strict=True)))
        seconds: Number = 0
        masked = counts.masked_macs
        for piece in parts:
            numbers, tallies = piece.points, [self.passes.tally(self._pass(each)) for each in piece.points[:2]]
            # Within a piece a step's roofline is convex, so the line through its first two steps stays below it.
            seconds += Piece.through(numbers, [[each.seconds] for each in tallies]).total()[0]
            first = numbers.start + (0 if self.decoder.has_source else self.workload.prompt - 1)
            masked += sum(n * each.pairs(range(first, first + len(numbers))) for each, n in tallies[0].chunked.items())
        state = self._counts(parts[-1].points[-1]).state_bytes
        return _Sum(counts._replace(state_bytes=state, masked_macs=masked), seconds)

    def _fit(self, device: Device, weight_bytes: int, *phases: _Sum) -> Fit:
        workload, passes = self.workload, self.passes
        sizes, memory = (workload.prompt, workload.batch, workload.generate), workload.devices * device.memory_bytes
        candidates, room = fullest_passes(passes, *sizes), memory - weight_bytes
        fullest = max(candidates, key=passes.memory)
        peak, state = passes.memory(fullest)
        prompt, batch = longest_prompt(passes, room, *sizes), largest_batch(passes, room, *sizes)
        self.is_largest_extrapolated = prompt.is_extrapolated or batch.is_extrapolated
        prefill, decode, generate = map(partial(_time, device, workload.devices), phases)
        rest = _time(device, workload.devices, _Sum(Counts(*map(sub, phases[2].counts, phases[0].counts)), 0))
        fused = prefill.fused_seconds_lower_bound + rest.fused_seconds_lower_bound  # The steps wait for the prefill.
        whole = max(generate.seconds_lower_bound, prefill.seconds_lower_bound + rest.seconds_lower_bound)
        return Fit(
            name=device.name,
            devices=workload.devices,
            memory_bytes=memory,
            fits=peak <= room,
            total_bytes=weight_bytes + peak,
            weight_bytes=weight_bytes,
            state_bytes=state,
            activation_bytes=peak - state,
            fullest_phase="decode" if fullest.number else "prefill",
            decode_bytes=weight_bytes + passes.memory(self._pass(max(workload.generate - 1, 1))).peak_bytes,
            max_prompt=prompt.size,
            max_prompt_limited_by=prompt.limited_by,
            max_batch=batch.size,
            max_batch_limited_by=batch.limited_by,
            prefill=prefill,
            decode=decode,
            generate=replace(generate, seconds_lower_bound=whole, fused_seconds_lower_bound=fused),
        )

    def _position_warnings(self) -> Iterable[str]:
        workload, limit = self.workload, self.decoder.position_limit
        needed = workload.prompt + workload.generate - 1
        needed = max(workload.prompt, workload.generate) if self.decoder.has_source else needed
        if limit and needed > limit:
            yield f"This generation takes {needed:,} positions, but the model was made for {limit:,}."

    def _assumptions(self, weights: Weights) -> Iterable[str]:
        workload, device = self.workload, self.workload.device
        yield from self.decoder.assumptions
        if self.cached < workload.prompt:
            yield "No step can follow so long a prompt, so the decode step is that of its last token."
        if weights.inactive_params:
            yield "Tokens are spread evenly over the experts."
        if not self.has_cache:
            yield "The model takes no cache, so each step computes the whole sequence again."
        for what, kind in (("Every parameter", workload.weights), ("The cache", workload.cache)):
            if kind:
                yield f"{what} is taken to be stored as {kind}, with no added scales. The arithmetic stays as it is."
        if device is None:
            return
        yield (
            "Memory is the peak of the prefill or of the last step. The prompt goes through in one pass, a tensor is "
            "freed after its last use, and the runtime itself takes nothing."
        )
        if self.is_largest_extrapolated:
            yield "The largest sizes are extrapolated from shorter passes, since the model loops over its tokens."
        types = sorted(frozenset().union(*(each.compute_types for each in self.passes.tallies.values())))
        yield (
            f"Times are bounds, not predictions. They assume {device.bandwidth / 1e9:g} GB/s and "
            f"{' and '.join(device.rates_in_words(types))}."
        )
        if workload.devices > 1:
            yield f"Memory and work are divided evenly among {workload.devices} devices, and communication is ignored."


def _phase(counts: Counts) -> Phase:
    return Phase(*(ceil(each) for each in counts[:6]))


def _time(device: Device, devices: int, phase: _Sum) -> Time:
    def longer(compute: Number, moved: Number) -> tuple[Number, Bound]:
        memory = Fraction(moved, device.bandwidth)
        return (memory, "memory") if memory >= compute else (compute, "compute")

    counts = phase.counts
    alone, bound = longer(counts.compute_seconds, counts.traffic_bytes)
    fused, fused_bound = longer(counts.product_seconds, counts.stored_traffic_bytes)
    return Time(float(max(phase.seconds, alone) / devices), bound, float(fused / devices), fused_bound)
