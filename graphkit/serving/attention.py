"""Finds the attention in a pass, fused or spelled out, and how much of it the masks leave."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import prod
from typing import NamedTuple

from graphkit.serving.trace import Trace, Work
from graphkit.serving.windows import Window


class Attention(NamedTuple):
    macs: int  # of both products, with every query meeting every key
    keys: int
    compute_type: str
    window: Window | None  # None if every key is visible, as in an encoder or in cross-attention

    def macs_per_pair(self, trace: Trace) -> int:
        return self.macs // max(len(trace.tokens) * self.keys, 1)

    def masked_macs(self, trace: Trace) -> int:
        if self.window is None:
            return self.macs
        return min(self.macs, self.macs_per_pair(trace) * self.window.pairs(trace.tokens))


def attention_in(trace: Trace, works: Mapping[int, Work]) -> Iterator[Attention]:
    """Spelled out, attention is a product of activations, a softmax of its result, and a product with that."""
    masks = dict(trace.masks)
    scores: dict[int, tuple[Work, bool]] = {}  # by buffer: their product, and whether they have been through a softmax

    def attention(index: int, macs: int, keys: int, work: Work, mask: tuple[Window, int] | None) -> Attention:
        window = mask[0] if mask and mask[1] == keys else Window() if keys == trace.tokens.stop else None
        return Attention(macs, keys, work.compute_type, None if index < trace.encoder_calls else window)

    for index, call in enumerate(trace.calls):
        work = works[call.work]
        mask = next((masks[each] for each in call.inputs if each in masks), None) if masks else None
        earlier = [scores[each] for each in call.inputs if each in scores]
        first, is_normalized = max(earlier, key=lambda each: each[1], default=(None, False))
        if work.attention:
            macs, keys = work.attention
            own = trace.windows.get(call.work)
            yield attention(index, macs, keys, work, (own, keys) if own else mask)
        elif work.macs:
            if not trace.weights.keys().isdisjoint(call.inputs) or not work.shape:
                continue
            if first and is_normalized:
                yield attention(index, first.macs + work.macs, first.shape[-1], work, mask)
            else:
                scores.update(dict.fromkeys(call.outputs, (work, False)))
        else:
            if mask:
                masks.update(dict.fromkeys(call.outputs, mask))
            if first and prod(first.shape) <= prod(work.shape) <= 2 * prod(first.shape):  # a sink adds a column
                scores.update(dict.fromkeys(call.outputs, (first, is_normalized or work.is_softmax)))
