"""Sets the figures of a training step against real steps, and its time beside torch's FlopCounterMode.

The truth comes from real steps on the CPU. graphkit gets each model on the meta device, with every optimizer, and
must have the backward MACs exactly, the saved bytes within 1% and the peak within 5%. Times are the least CPU time of
the repeats, on one thread. The 7B model runs in a process of its own, whose peak memory is shown.

    python benchmarks/bench_train.py [--repeats N] [--only answers|time|memory] [NAME...]
"""

import argparse
import copy
import resource
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torchvision
import transformers
from torch.utils.flop_counter import FlopCounterMode
from train_models import QUICK, SLOW, Case, build, on_meta
from train_truth import OPTIMIZERS, TOLERANCES, loss_of, real_step

import graphkit


def llama_7b() -> Case:
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(use_cache=False))
        tokens = torch.zeros(1, 2048, dtype=torch.int64)
        return model, {"input_ids": tokens, "labels": tokens, "attention_mask": torch.zeros(1, 1, 2048, 2048)}


def classifier(name: str, device: str) -> Case:
    with torch.device(device):
        return torchvision.models.get_model(name), {"x": torch.rand(2, 3, 224, 224)}


TIMED: dict[str, Callable[[], Case]] = {
    "resnet18, CPU": partial(classifier, "resnet18", "cpu"),
    "small llama, CPU": partial(build, "llama"),
    "resnet50, meta": partial(classifier, "resnet50", "meta"),
    "mobilenet_v2, meta": partial(classifier, "mobilenet_v2", "meta"),
    "llama 7B, meta": llama_7b,
}


def with_flop_counter(model: Any, inputs: dict[str, Any]) -> int:
    """The backward MACs."""
    with FlopCounterMode(display=False) as counter:
        loss = loss_of(model(**inputs))
        forward = counter.get_total_flops()
        loss.backward()
    model.zero_grad()
    return int(counter.get_total_flops() - forward) // 2


def with_graphkit(model: Any, inputs: dict[str, Any], optimizer: str = "adamw") -> dict[str, Any]:
    return dict(graphkit.analyze(model, kwargs=inputs, train=True, optimizer=optimizer).costs.totals)


def answers(names: list[str]) -> int:
    """Return how many models graphkit gets wrong."""
    print(f"{'as a share of the truth':26}{'backward MACs':>15}{'saved':>9}{'worst peak':>12}{'FlopCounterMode':>17}")
    wrong = peer_wrong = 0
    for name in names:
        model, inputs = build(name)
        worst = dict.fromkeys(TOLERANCES, 1.0)
        for optimizer in OPTIMIZERS:
            truth, found = real_step(model, inputs, optimizer), with_graphkit(on_meta(model), inputs, optimizer)
            for key in worst:
                ratio = found[key] / truth[key] if truth[key] else 1.0 + found[key]
                worst[key] = max(worst[key], ratio, key=lambda each: abs(each - 1))
        is_wrong = any(abs(worst[key] - 1) > tolerance for key, tolerance in TOLERANCES.items())
        try:
            peer = f"{with_flop_counter(*copy.deepcopy((model, inputs))) / truth['backward_macs']:.4f}"
        except (RuntimeError, AssertionError):
            peer = "fails"
        wrong, peer_wrong = wrong + is_wrong, peer_wrong + (peer != "1.0000")
        ours = f"{worst['backward_macs']:15.4f}{worst['saved_bytes']:9.4f}{worst['training_peak_bytes']:12.4f}"
        print(f"{name:26}{ours}{peer:>17}{'  WRONG' if is_wrong else ''}", flush=True)
    print(f"right of {len(names)}: graphkit {len(names) - wrong}, FlopCounterMode {len(names) - peer_wrong}\n")
    return wrong


def times(repeats: int) -> None:
    print(f"{'seconds':26}{'graphkit':>10}{'FlopCounterMode':>17}{'ratio':>8}")
    tools: tuple[Callable[..., object], ...] = with_graphkit, with_flop_counter
    for name, make in TIMED.items():
        case = make()
        spent: tuple[list[float], list[float]] = [], []
        for _ in range(repeats + 1):
            for tool, own in zip(tools, spent, strict=True):
                start = time.process_time()
                tool(*case)
                own.append(time.process_time() - start)
        ours, theirs = (min(own[1:]) for own in spent)
        print(f"{name:26}{ours:10.3f}{theirs:17.3f}{ours / theirs:8.2f}", flush=True)


def memory() -> None:
    code = "from bench_train import *; print(with_graphkit(*llama_7b())['training_peak_bytes'])"
    step = int(subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parent))
    used = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"llama 7B: a step that takes {step / 1e9:.1f} GB is costed in {used / 1e9:.2f} GB\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="check the answers of only these models")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=("answers", "time", "memory"))
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in QUICK | SLOW]:
        parser.error(f"there is no model {unknown[0]!r}")
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(1)
    if options.only in (None, "memory"):  # first, since a child starts with its parent's size
        memory()
    wrong = answers(options.names or [*QUICK, *SLOW]) if options.only in (None, "answers") else 0
    if options.only in (None, "time"):
        times(max(1, options.repeats))
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
