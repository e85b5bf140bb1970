"""Times graphkit.analyze beside fvcore's FlopCountAnalysis, on the same models and inputs.

The two take turns on one thread. The time is the least CPU time of the repeats, after one run that is not timed.

    python benchmarks/bench_torch.py [--repeats N]
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torchvision
import transformers
from fvcore.nn import FlopCountAnalysis

import graphkit


class Logits(torch.nn.Module):  # type: ignore[misc]
    """fvcore's tracer takes nothing but tensors back."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Any) -> Any:
        return self.model(tokens, use_cache=False).logits


def cases() -> Iterator[tuple[str, Any, Any]]:
    yield "resnet18", torchvision.models.resnet18().eval(), torch.rand(1, 3, 224, 224)
    config = transformers.LlamaConfig(
        vocab_size=1000, hidden_size=256, intermediate_size=688, num_hidden_layers=4, num_attention_heads=8
    )
    yield "llama, 4 layers", Logits(transformers.LlamaForCausalLM(config)).eval(), torch.randint(1000, (1, 128))


def with_graphkit(model: Any, example: Any) -> int:
    return int(graphkit.analyze(model, (example,)).by_module()[""])


def with_fvcore(model: Any, example: Any) -> int:
    analysis = FlopCountAnalysis(model, (example,)).unsupported_ops_warnings(False).uncalled_modules_warnings(False)
    return int(analysis.by_module()[""])


def seconds(work: Callable[[], int]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=7)
    repeats = max(1, parser.parse_args().repeats)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    print(f"{'model':18}{'graphkit':>11}{'fvcore':>11}{'ratio':>8}{'graphkit MACs':>18}{'fvcore count':>18}")
    for name, model, example in cases():
        works = [partial(tool, model, example) for tool in (with_graphkit, with_fvcore)]
        our_count, their_count = (work() for work in works)
        ours, theirs = map(min, zip(*([seconds(work) for work in works] for _ in range(repeats)), strict=True))
        print(f"{name:18}{ours:9.3f} s{theirs:9.3f} s{ours / theirs:8.2f}{our_count:18,}{their_count:18,}")


if __name__ == "__main__":
    main()
