"""`dynamic_batch` beside sbi4onnx: right answers, time and peak memory.

    python benchmarks/batch_models.py DIR
    python benchmarks/bench_batch.py DIR [GLOB ...]

An answer is right if, in ONNX Runtime, a batch of 3 equals three stacked runs of the original. sbi4onnx does not check
its result, so graphkit is timed both without `verify` and as `convert`, which includes it. Run this in an environment
without torch, which sbi4onnx would import through onnxsim.
"""

import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

from bench_process import GRAPHKIT, Measurement, measure, race, table

SBI4ONNX = "import sys, sbi4onnx; sbi4onnx.initialize(sys.argv[1], None, sys.argv[2], 'batch')"
TOLERANCE = 1e-4  # relative error


class Score(NamedTuple):
    answers: list[str]  # of graphkit and sbi4onnx
    runs: list[Measurement | None]  # of the pass alone, `convert` and sbi4onnx


def judge(original: Path, converted: Path) -> str:
    """It runs in a process of its own, so that the timed processes have a small parent."""
    import numpy as np
    import onnxruntime

    def run(model: Path, arrays: list[Any]) -> Any:
        session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        return session.run(None, {each.name: data for each, data in zip(session.get_inputs(), arrays, strict=True)})

    samples = list(np.load(original.with_name(f"{original.name.partition('-')[0]}.npz")).values())
    singles = [run(original, [data[index : index + 1] for data in samples]) for index in range(3)]
    try:
        results = run(converted, [data[:3] for data in samples])
    except Exception:  # ONNX Runtime's errors have no common base.
        return "does not run"
    for result, *parts in zip(results, *singles, strict=True):
        expected = np.concatenate(parts)
        if result.shape != expected.shape or not np.linalg.norm(result - expected) <= TOLERANCE * np.linalg.norm(
            expected
        ):
            return "wrong"
    return "right"


def score(model: Path, folder: Path) -> Score:
    (folder / "passes.yaml").write_text("passes: [dynamic_batch]\n")
    runs = race(
        [
            [GRAPHKIT, "run", "passes.yaml", model, "-o", "alone.onnx"],
            [GRAPHKIT, "convert", model, "-o", "ours.onnx", "--dynamic-batch"],
            [sys.executable, "-c", SBI4ONNX, model, "peer.onnx"],
        ],
        folder,
    )
    answers = []
    for run, written in zip(runs[1:], ("ours.onnx", "peer.onnx"), strict=True):
        verdict = run and measure([sys.executable, Path(__file__).resolve(), "--judge", model, written], folder)
        answers.append(verdict.last_line if verdict else "fails")
    return Score(answers, runs)


def speedups(each: Score) -> list[float | None]:
    *ours, peer = each.runs
    return [peer.seconds / run.seconds if run and peer else None for run in ours]


def main() -> None:
    if sys.argv[1] == "--judge":
        print(judge(Path(sys.argv[2]), Path(sys.argv[3])))
        return
    if not find_spec("sbi4onnx"):
        raise SystemExit('sbi4onnx is not installed. Run `pip install ".[runtime,bench]"`.')
    if find_spec("torch"):
        print("torch is installed here, which may slow sbi4onnx down", file=sys.stderr)
    source, scores = Path(sys.argv[1]).resolve(), {}
    with tempfile.TemporaryDirectory() as folder:
        for model in sorted(path for glob in sys.argv[2:] or ["*"] for path in source.glob(f"{glob}.onnx")):
            print(f"measuring {model.stem}", file=sys.stderr, flush=True)
            scores[model.stem] = score(model, Path(folder))
    rows = [
        [
            name,
            *each.answers,
            *("-" if ratio is None else f"{ratio:.2f}" for ratio in speedups(each)),
            *(f"{run.mebibytes:,.0f}" if run else "-" for run in each.runs[::2]),
        ]
        for name, each in scores.items()
    ]
    right = [f"{sum(each.answers[tool] == 'right' for each in scores.values())} of {len(scores)}" for tool in (0, 1)]
    columns = [list(filter(None, column)) for column in zip(*map(speedups, scores.values()), strict=True)]
    means = [f"{geometric_mean(column):.2f}" if column else "-" for column in columns]
    header = ["model", "graphkit", "sbi4onnx", "times as fast", "with `verify`", "peak MiB", "sbi4onnx's"]
    print(table(header, [*rows, ["right, and geometric mean", *right, *means, "", ""]]))


if __name__ == "__main__":
    main()
