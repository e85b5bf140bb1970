"""Benchmarks `graphkit.llm`: its cache beside hf-mem's, and its time and memory beside one `analyze`.

    python benchmarks/bench_llm.py [--quick]

The true cache is the one that transformers holds after a pass on fake tensors, without graphkit. Each timed job runs
in a process of its own, after a warm-up on one layer, and includes building the model. The time is CPU time.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

from bench_process import measure, table

PROMPT = 8192
FAMILIES = ("llama", "mistral", "gemma3_text", "gpt_oss", "deepseek_v3", "qwen3_next", "jamba")
JOBS: dict[str, dict[str, Any] | None] = {
    "analyze": None,
    "llm, generate 128": {"generate": 128},
    "llm, generate 1,000,000": {"generate": 1_000_000},
    "llm, generate 128, 16 x h200": {"generate": 128, "device": "h200", "devices": 16},
    "llm, generate 100,000, 16 x h200": {"generate": 100_000, "device": "h200", "devices": 16},
}


def default_config(family: str, layers: int | None = None) -> Any:
    import transformers

    return transformers.CONFIG_MAPPING[family](dtype="bfloat16", **({"num_hidden_layers": layers} if layers else {}))


def timed_job(name: str, layers: int | None) -> float:
    import graphkit

    def run(folder: str, size: int | None) -> float:
        default_config("deepseek_v3", size).save_pretrained(folder)
        start, options = time.process_time(), JOBS[name]
        if options is None:
            graphkit.analyze(folder, shapes={"input_ids": (1, 1024)})
        else:
            graphkit.llm(folder, prompt=1024, **options)
        return time.process_time() - start

    with tempfile.TemporaryDirectory() as folder:
        run(folder, 1)
        return run(folder, layers)


def speed_table(is_quick: bool) -> str:
    rows, base = [], 0.0
    for name in JOBS:
        command = [sys.executable, Path(__file__).resolve(), "--job", name, *(["--quick"] if is_quick else [])]
        if (result := measure(command, Path.cwd())) is None:
            sys.exit(f"the job {name!r} failed")
        seconds = float(result.last_line)
        base = base or seconds
        rows.append([name, f"{seconds:.2f}", f"{seconds / base:.1f}", f"{result.mebibytes:.0f}"])
    return table(["DeepSeek-V3", "seconds", "times analyze", "peak MiB"], rows)


def true_cache(config: Any, prompt: int) -> int:
    import torch
    import transformers
    from llm_families import held_bytes

    with torch._subclasses.FakeTensorMode(), torch.no_grad():
        model = transformers.AutoModelForCausalLM.from_config(config, experts_implementation="batched_mm")
        return held_bytes(model(torch.zeros(1, prompt, dtype=torch.long), use_cache=True).cache, set())


def hf_mem_cache(config: Any, prompt: int) -> int | None:
    try:
        from hf_mem.safetensors.kv_cache import compute_safetensors_kv_cache_size
    except ImportError:
        return None
    return compute_safetensors_kv_cache_size(config.to_dict(), "BF16", prompt)


def cache_table(is_quick: bool) -> str:
    import graphkit

    rows = []
    for family in FAMILIES:
        config = default_config(family, 8 if is_quick or family == "jamba" else None)
        prompt = 256 if is_quick or family == "jamba" else PROMPT  # Jamba loops over its tokens in Python.
        truth, peer = true_cache(config, prompt), hf_mem_cache(config, prompt)
        ours = graphkit.llm(config, prompt=prompt, generate=1).prefill.state_bytes
        ratios = ["not installed" if each is None else f"{each / truth:.4g}" for each in (ours, peer)]
        rows.append(
            [family, config.num_hidden_layers, prompt, f"{truth:,}", "equal" if ours == truth else ratios[0], ratios[1]]
        )
    return table(["config", "layers", "tokens", "cache, bytes", "graphkit", "hf-mem, times that"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="few layers and tokens, to see that it runs")
    parser.add_argument("--only", choices=("speed", "cache"))
    parser.add_argument("--job", choices=JOBS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.job:
        print(timed_job(options.job, 4 if options.quick else None))
        return
    for name, make in (
        ("speed", speed_table),
        ("cache", cache_table),
    ):  # Speed comes first, while this process is small.
        if options.only in (None, name):
            print(make(options.quick), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
