"""The figures of real training steps on the CPU, taken with torch alone."""

import copy
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

OPTIMIZERS: dict[str, Callable[..., Any]] = {
    "sgd": partial(torch.optim.SGD, lr=1e-6),
    "momentum": partial(torch.optim.SGD, lr=1e-6, momentum=0.9),
    "adam": partial(torch.optim.Adam, lr=1e-6),
    "adamw": partial(torch.optim.AdamW, lr=1e-6),
}
TOLERANCES = {
    "backward_macs": 0, "gradient_bytes": 0, "optimizer_bytes": 0, "saved_bytes": 0.01, "training_peak_bytes": 0.05,
}  # fmt: skip


def tensors(tree: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(tree) if torch.is_tensor(leaf)]


def loss_of(output: Any) -> Any:
    if isinstance(output, Mapping) and output.get("loss") is not None:
        return output["loss"]
    return sum(each.sum() for each in tensors(output) if each.is_floating_point())


class Products(TorchDispatchMode):  # type: ignore[misc]
    """Counts the MACs of matrix products and convolutions."""

    macs = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), func.overloadpacket.__name__
        if name in ("mm", "bmm", "mv", "dot", "addmm", "baddbmm"):
            self.macs += result.numel() * args[name.endswith("addmm") or name == "baddbmm"].size(-1)
        elif name == "_grouped_mm":
            self.macs += args[0].numel() * args[1].size(-1)
        elif name == "convolution":
            self.macs += (args[0] if args[6] else result).numel() * prod(args[1].shape[1:])
        elif name == "convolution_backward":
            self.macs += args[1 if args[7] else 0].numel() * prod(args[2].shape[1:]) * sum(args[10][:2])
        return result


class Storages(TorchDispatchMode):  # type: ignore[misc]
    """After each kernel, adds up the storages that are still alive."""

    def __init__(self, standing: list[Any]) -> None:
        super().__init__()
        self.alive = weakref.WeakSet(each.untyped_storage() for each in standing)
        self.peak = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.alive.update(each.untyped_storage() for each in tensors(result))
        self.peak = max(self.peak, sum(storage.nbytes() for storage in self.alive))
        return result


def backward_macs(model: Any, inputs: dict[str, Any]) -> int:
    """Fused kernels are switched off, so that the products of their decompositions are seen."""
    with sdpa_kernel(SDPBackend.MATH), torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        loss = loss_of(model(**inputs))
        with Products() as products:
            loss.backward()
    return products.macs


def saved_bytes(model: Any, inputs: dict[str, Any]) -> int:
    kept = set()

    def pack(tensor: Any) -> Any:
        kept.add(tensor.untyped_storage())
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        loss_of(model(**inputs))
    kept -= {each.untyped_storage() for each in (*model.parameters(), *model.buffers())}
    return sum(storage.nbytes() for storage in kept)


def real_step(model: Any, inputs: dict[str, Any], optimizer_name: str) -> dict[str, int]:
    """The metrics of the second of two steps, on a copy of the model."""
    model, inputs = copy.deepcopy((model, inputs))
    optimizer = OPTIMIZERS[optimizer_name]([each for each in model.parameters() if each.requires_grad])
    found = {"saved_bytes": saved_bytes(model, inputs), "backward_macs": backward_macs(model, inputs)}
    optimizer.step()
    found["gradient_bytes"] = sum(each.grad.nbytes for each in model.parameters() if each.grad is not None)
    for each in (*model.parameters(), *tensors(inputs)):
        each.grad = None
    state = tensors(list(optimizer.state.values()))
    with Storages([*model.parameters(), *model.buffers(), *state, *tensors(inputs)]) as storages:
        loss_of(model(**inputs)).backward()
        optimizer.step()
    moments = [item for own in optimizer.state.values() for key, item in own.items() if key != "step"]
    found["optimizer_bytes"] = sum(each.nbytes for each in tensors(moments))
    return found | {"training_peak_bytes": storages.peak}
