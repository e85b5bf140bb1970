"""`fuse` beside ONNX Runtime's transformer optimizer: what each fuses, whether the result is right, and the time.

    python benchmarks/fuse_models.py DIR
    python benchmarks/bench_fuse.py DIR [GLOB ...]

Each tool reads, fuses and writes in a process of its own, and is timed after its imports, since the optimizer needs
torch. The optimizer is told each model's type, heads and width; graphkit is told only the opset.
"""

import json
import sys
import tempfile
import time
from fnmatch import fnmatch
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from bench_process import Measurement, race, table

TOLERANCE = 1e-4  # This bounds each output's relative error.
HEADS, WIDTH = 4, 32
# These are the optimizer's nearest model types, by the first word of a model's name. The default is "bert".
MODEL_TYPES = {
    "clip": "clip", "detr": "bart", "gemma": "gpt2", "gemma2": "gpt2", "gpt": "gpt_neox", "gpt2": "gpt2",
    "gptj": "gpt2", "llama": "gpt2", "phi": "gpt2", "qwen3": "qwen3", "swin": "swin", "t5": "t5", "vit": "vit",
    "whisper": "bart",
}  # fmt: skip


class Score(NamedTuple):
    blocks: int
    rotations: int
    verdict: str


def with_graphkit(source: str, target: str) -> float:
    from graphkit.api import load, save
    from graphkit.passes.fuse import Fuse
    from graphkit.pipeline import Pipeline

    start = time.perf_counter()
    graph = load(source)
    Pipeline([Fuse(opset=23)]).run(graph)
    save(graph, target)
    return time.perf_counter() - start


def with_optimizer(source: str, target: str) -> float:
    import torch  # noqa: F401
    from onnxruntime.transformers.optimizer import FusionOptions, optimize_model

    family = Path(source).stem.replace("_", "-").partition("-")[0]
    kind = MODEL_TYPES.get(family, "bert")
    heads, width = (0, 0) if family == "swin" else (HEADS, WIDTH)  # Swin's differ by stage, and 0 has them detected.
    options = FusionOptions(kind)
    if kind == "bert":
        options.use_raw_attention_mask()  # By default it assumes padding on the right.
    start = time.perf_counter()
    optimize_model(source, kind, heads, width, options).save_model_to_file(target)
    return time.perf_counter() - start


JOBS = {"graphkit": with_graphkit, "optimizer": with_optimizer}


def score(source: Path, result: Path, blocks: int) -> Score:
    """A block counts as fused if its Softmax is gone."""
    import numpy as np
    import onnx
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    feeds = dict(np.load(source.with_suffix(".npz")))

    def outputs(path: Path) -> list[np.ndarray]:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        return session.run(None, {each.name: feeds[each.name] for each in session.get_inputs()})

    ops = [node.op_type for node in onnx.load(result).graph.node]
    expected = outputs(source)
    try:
        errors = [np.linalg.norm(b - a) / np.linalg.norm(a) for a, b in zip(expected, outputs(result), strict=True)]
        verdict = "right" if all(error <= TOLERANCE for error in errors) else "wrong"
    except Exception:  # ONNX Runtime has a class of its own for each kind of failure.
        verdict = "does not run"
    return Score(blocks - ops.count("Softmax"), ops.count("RotaryEmbedding"), verdict)


def main() -> None:
    if sys.argv[1] in JOBS:
        print(JOBS[sys.argv[1]](*sys.argv[2:]))
        return
    folder, globs = Path(sys.argv[1]).resolve(), sys.argv[2:] or ["*"]
    models = [path for path in sorted(folder.glob("*.onnx")) if any(fnmatch(path.stem, glob) for glob in globs)]
    rows: list[list[object]] = []
    totals, speedups = [0] * 6, []
    with tempfile.TemporaryDirectory() as scratch:
        results = [Path(scratch, f"{job}.onnx") for job in JOBS]
        for model in models:
            print(f"measuring {model.stem}", file=sys.stderr, flush=True)
            truth = json.loads(model.with_suffix(".json").read_text())
            commands = [[sys.executable, Path(__file__).resolve(), job, model, f"{job}.onnx"] for job in JOBS]
            runs: list[Measurement | None] = race(commands, Path(scratch), rounds=1)
            own, peer = (
                score(model, result, truth["Attention"]) if run else Score(0, 0, "fails")
                for run, result in zip(runs, results, strict=True)
            )
            counts = [
                truth["Attention"],
                own.blocks,
                peer.blocks,
                truth["RotaryEmbedding"],
                own.rotations,
                peer.rotations,
            ]
            totals = [a + b for a, b in zip(totals, counts, strict=True)]
            speedup = float(runs[1].last_line) / float(runs[0].last_line) if runs[0] and runs[1] else None
            speedups += [speedup] if speedup else []
            rows.append([model.stem, *counts, own.verdict, peer.verdict, f"{speedup:.2f}" if speedup else "-"])
    rows.append(["all", *totals, "", "", f"{geometric_mean(speedups):.2f}" if speedups else "-"])
    header = ["model", "attention blocks", *JOBS, "rotary embeddings", *JOBS]
    print(table([*header, "graphkit's result", "the optimizer's result", "times as fast"], rows))


if __name__ == "__main__":
    main()
