"""Memory plans beside onnxsim's, and the time that planning and scheduling take.

python benchmarks/bench_memory.py DIR [NAME ...]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from bench_process import GRAPHKIT, measure, race, table
from bench_scale import in_own_process, write_chain

JOBS = [sys.executable, Path(__file__).resolve().with_name("bench_jobs.py")]


def compared(model: Path, folder: Path) -> list[object]:
    truth = json.loads(model.with_suffix(".truth.json").read_text())
    given = [f"--shape={name}={sizes}" for name, sizes in truth["inputs"].items()]
    if measure([GRAPHKIT, "memory", model, *given], folder) is None:  # Some of its sizes depend on data.
        given = [f"--inputs={model.with_suffix('.npz')}"]
    printed = subprocess.run([GRAPHKIT, "memory", model, *given, "--format=json"], capture_output=True, check=True)
    plan = json.loads(printed.stdout)
    memory, cost = race([[GRAPHKIT, command, model, *given] for command in ("memory", "cost")], folder)
    peer = measure([*JOBS, "onnxsim-plan", model], folder)
    assert memory is not None and cost is not None
    theirs = json.loads(peer.last_line) if peer else None
    return [
        model.stem,
        f"{plan['arena_bytes']:,}",
        f"{plan['arena_bytes'] / plan['lower_bound_bytes']:.3f}",
        "-" if theirs is None else f"{theirs / plan['arena_bytes']:.2f}",
        f"{memory.seconds / cost.seconds:.2f}",
    ]


def growth(folder: Path) -> list[list[object]]:
    models = [folder / f"chain{nodes}.onnx" for nodes in (10_000, 100_000)]
    for model, nodes in zip(models, (10_000, 100_000), strict=True):
        in_own_process(write_chain, model, nodes, 4)
    (folder / "schedule.yaml").write_text("passes: [schedule]")
    rows: list[list[object]] = []
    for command in (["memory"], ["run", "schedule.yaml"]):
        short, long = race([[GRAPHKIT, *command, model] for model in models], folder, rounds=2)
        assert short is not None and long is not None
        rows.append([f"`{' '.join(command)}`", f"{long.seconds / short.seconds:.1f}"])
    return rows


if __name__ == "__main__":
    corpus = Path(sys.argv[1]).resolve()
    names = sys.argv[2:] or sorted(path.name.removesuffix(".truth.json") for path in corpus.glob("*.truth.json"))
    with tempfile.TemporaryDirectory() as name:
        header = ["model", "arena bytes", "times its lower bound", "onnxsim's, times ours", "time, times `cost`'s"]
        print(table(header, [compared(corpus / f"{each}.onnx", Path(name)) for each in names]), end="\n\n")
        print(table(["100,000 nodes", "times as long as 10,000"], growth(Path(name))))
