"""Some operators choose their kernels by the device. On the meta device, these choose as a CPU does."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch.nn import functional

from graphkit.formats.torch.eager.meta import cpu_fuses_attention
from graphkit.formats.torch.eager.schema import Signature
from graphkit.formats.torch.training.autocast import lowered

_aten = torch.ops.aten
_LSTM = 2  # oneDNN's number for this kind of cell


def as_on_cpu(func: Any, signature: Signature) -> Any:
    """What to call in the place of `func`."""
    return partial(_CHOICES[signature.op], func, signature) if signature.op in _CHOICES else func


def _attention(func: Any, signature: Signature, *args: Any, **kwargs: Any) -> Any:
    with torch._C._DisableTorchDispatch():
        is_fused = cpu_fuses_attention(*args, **kwargs)
    if not is_fused:
        return func(*args, **kwargs)
    given = signature.named(args, kwargs)
    query, mask = args[0], given.get("attn_mask")
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, 0.0, torch.scalar_tensor(-torch.inf, dtype=query.dtype, device=mask.device))
    fused = _aten._scaled_dot_product_flash_attention_for_cpu
    is_batched = query.dim() == 4
    operands = (each if is_batched else each.unsqueeze(0) for each in args[:3])
    result = fused(*operands, 0.0, given.get("is_causal", False), attn_mask=mask, scale=given.get("scale"))[0]
    return result if is_batched else result.squeeze(0)


def _recurrent(func: Any, signature: Signature, *args: Any) -> Any:
    """Each direction of each layer in turn."""
    if func._overloadname == "input":
        x, states, weights, has_biases, layers, dropout, is_training, is_bidirectional, is_batch_first = args
        batch_sizes = None
    else:  # a packed sequence
        x, sizes, states, weights, has_biases, layers, dropout, is_training, is_bidirectional = args
        batch_sizes, is_batch_first = sizes.tolist(), False
    states, directions = states if signature.op == "lstm" else [states], 1 + is_bidirectional
    is_fused = signature.op == "lstm" and batch_sizes is None and _cpu_fuses_lstm(x, *states)
    x = x.transpose(0, 1) if is_batch_first else x
    x = x.contiguous() if is_fused else x
    weights = list(map(lowered, weights))
    step, finals = len(weights) // (layers * directions), []
    for layer in range(layers):
        outputs = []
        for index in range(layer * directions, (layer + 1) * directions):
            own = weights[index * step : (index + 1) * step], [state[index] for state in states], has_biases
            if is_fused:
                output, *final = _fused_layer(x, *own, is_training)
            else:  # A CPU multiplies the inputs of all steps at once.
                from_inputs = functional.linear(lowered(x), own[0][0], own[0][2] if has_biases else None)
                advance = partial(_advance, signature.op, own[0], has_biases)
                if batch_sizes is None:
                    output, *final = _stepped_layer(advance, from_inputs, own[1])
                else:
                    layer_of = _reversed_packed_layer if index % directions else _packed_layer
                    output, *final = layer_of(advance, from_inputs, own[1], batch_sizes)
            outputs.append(output)
            finals.append(final)
        x = torch.cat(outputs, -1) if is_bidirectional else outputs[0]
        if dropout and is_training and layer < layers - 1:
            x = torch.dropout(x, dropout, True)
    return x.transpose(0, 1) if is_batch_first else x, *map(torch.stack, zip(*finals, strict=True))


def _cpu_fuses_lstm(x: Any, hidden: Any, cell: Any) -> bool:
    if not (torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled) or hidden.shape != cell.shape:
        return False
    return bool(
        x.dtype == torch.float32 or (x.dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())
    )


def _fused_layer(x: Any, weights: list[Any], states: list[Any], has_biases: bool, is_training: bool) -> Any:
    weights = weights if has_biases else [*weights, *map(torch.zeros_like, weights)]
    settings: tuple[Any, ...] = False, [], _LSTM, states[0].size(-1), 1, has_biases, False, False, is_training
    return _aten.mkldnn_rnn_layer(lowered(x), *weights, *map(lowered, states), *settings)[:3]


def _advance(op: str, weights: list[Any], has_biases: bool, from_input: Any, states: list[Any]) -> list[Any]:
    """The states after one step."""
    from_hidden = functional.linear(lowered(states[0]), weights[1], weights[3] if has_biases else None)
    states = _CELLS[op](from_input, from_hidden, *states)
    if len(weights) % 2:  # an LSTM's projection
        states[0] = lowered(states[0]) @ weights[-1].t()
    return states


def _stepped_layer(advance: Any, from_inputs: Any, states: list[Any]) -> Any:
    outputs = []
    for from_input in from_inputs.unbind():
        states = advance(from_input, states)
        outputs.append(states[0])
    return torch.stack(outputs), *states


def _packed_layer(advance: Any, from_inputs: Any, states: list[Any], batch_sizes: list[int]) -> Any:
    """The batch shrinks as its sequences end."""
    outputs, ended = [], []
    for size, end in zip(batch_sizes, accumulate(batch_sizes), strict=True):
        from_input = from_inputs[end - size : end]
        if size < len(states[0]):
            ended.append([state[size:] for state in states])
            states = [state[:size] for state in states]
        states = advance(from_input, states)
        outputs.append(states[0])
    return torch.cat(outputs), *map(torch.cat, zip(states, *reversed(ended), strict=True))


def _reversed_packed_layer(advance: Any, from_inputs: Any, initial: list[Any], batch_sizes: list[int]) -> Any:
    """The batch grows as its sequences begin."""
    outputs, states = [], [state[: batch_sizes[-1]] for state in initial]
    for size, end in reversed(list(zip(batch_sizes, accumulate(batch_sizes), strict=True))):
        if size > len(states[0]):
            states = [torch.cat([own, first[len(own) : size]]) for own, first in zip(states, initial, strict=True)]
        states = advance(from_inputs[end - size : end], states)
        outputs.append(states[0])
    return torch.cat(outputs[::-1]), *states


def _lstm_cell(from_input: Any, from_hidden: Any, hidden: Any, cell: Any) -> list[Any]:
    admit, forget, new, emit = from_hidden.add_(from_input).unsafe_chunk(4, 1)
    admit, forget, new, emit = admit.sigmoid_(), forget.sigmoid_(), new.tanh_(), emit.sigmoid_()
    cell = (forget * cell).add_(admit * new)
    return [emit * cell.tanh(), cell]


def _gru_cell(from_input: Any, from_hidden: Any, hidden: Any) -> list[Any]:
    inputs, hiddens = from_input.unsafe_chunk(3, 1), from_hidden.unsafe_chunk(3, 1)
    reset, keep = (hiddens[gate].add_(inputs[gate]).sigmoid_() for gate in (0, 1))
    new = inputs[2].add(hiddens[2].mul_(reset)).tanh_()
    return [(hidden - new).mul_(keep).add_(new)]


_CELLS: dict[str, Callable[..., list[Any]]] = {
    "lstm": _lstm_cell,
    "gru": _gru_cell,
    "rnn_tanh": lambda from_input, from_hidden, _: [from_hidden.add_(from_input).tanh()],
    "rnn_relu": lambda from_input, from_hidden, _: [from_hidden.add_(from_input).relu()],
}
_CHOICES: dict[str, Callable[..., Any]] = {
    "scaled_dot_product_attention": _attention,
    **dict.fromkeys(_CELLS, _recurrent),
}
