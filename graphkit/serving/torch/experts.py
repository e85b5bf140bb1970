"""The parameters of the experts that one token leaves unused, from what a pass over one token reads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from graphkit.serving.tally import stored_reads
from graphkit.serving.trace import Trace


def expert_parameters(model: Any) -> dict[str, Any]:
    """The parameters that may be experts': those under that name, and those beside a stack of matrices."""
    found: dict[str, Any] = {}
    for name, module in model.named_modules():
        own = dict(module.named_parameters(name, recurse=False))
        is_stacked = any(each.dim() == 3 and min(each.shape) > 1 for each in own.values())
        if (is_stacked or "expert" in name) and not isinstance(module, torch.nn.Embedding):
            found |= own
    return found


def unused_parameters(
    experts: Mapping[str, Any], buffers: Mapping[str, int], trace: Trace, choices: Sequence[tuple[int, int, int]]
) -> int:
    """`buffers` has each expert parameter's buffer in the trace, and `choices` are the trace's top-k calls."""
    reads = stored_reads(trace, trace.works())
    first_use = {buffer: index for index, call in reversed(list(enumerate(trace.calls))) for buffer in call.inputs}
    in_use = {_group(name) for name in experts if buffers[name] in reads}
    unused = 0
    for buffer, name in {buffer: name for name, buffer in buffers.items()}.items():
        tensor = experts[name]
        if _group(name) not in in_use:  # The whole layer is idle, as a vision tower is.
            continue
        if not choices and "expert" not in name:  # With nothing to choose among them, stacked matrices are heads.
            continue
        read = reads.get(buffer, 0) // tensor.element_size()
        if read == tensor.numel() and tensor.dim() == 3 and "expert" in name:
            # Some models run every expert and weigh the unchosen ones by zero.
            chosen = [k for at, candidates, k in choices if at <= first_use[buffer] and candidates == len(tensor)]
            read = read * chosen[-1] // len(tensor) if chosen else read
        unused += tensor.numel() - read
    return unused


def _group(name: str) -> str:
    """The module that holds all the experts of the layer, which may be a list with a module for each."""
    parts = name.split(".")[:-1]
    named = [index for index, part in enumerate(parts) if "expert" in part]
    return ".".join(parts[: named[0] + 1] if named else parts)
