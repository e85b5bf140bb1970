"""graphkit beside onnxsim and onnx-tool on the corpus: right answers, time and peak memory.

    python benchmarks/bench.py DIR [NAME ...]

Run it in an environment without torch, which onnxsim would import. `make bench` does.
"""

import json
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from bench_process import GRAPHKIT, ROOT_PIPELINE, Measurement, measure, race, table

JOBS = [sys.executable, Path(__file__).resolve().with_name("bench_jobs.py")]
BIAS_ALLOWANCE = 0.05  # onnx-tool counts bias additions as MACs


class Score(NamedTuple):
    answers: list[str]  # of graphkit, onnxsim and onnx-tool
    speedups: list[float | None]  # of run, analyze and cost
    mebibytes: list[float | None]  # of graphkit run, onnxsim, graphkit cost and onnx-tool


def verdict(result: Measurement | None, truth: int, allowance: float = 0) -> str:
    if result is None:
        return "fails"
    answer = str(json.loads(result.last_line))
    if not answer.isdigit():
        return "no number"
    if int(answer) == truth:
        return "exact"
    return "near" if 0 < int(answer) / truth - 1 <= allowance else f"{int(answer) / truth:.1%} of it"


def score(model: Path, folder: Path) -> Score:
    truth = json.loads(model.with_suffix(".truth.json").read_text())
    shapes = [f"--shape={name}={sizes}" for name, sizes in truth["inputs"].items()]
    run, sim, cost, tool = race(
        [
            [GRAPHKIT, "run", ROOT_PIPELINE, model, *shapes],
            [*JOBS, "onnxsim", model, "peer.costs.onnx"],
            [GRAPHKIT, "cost", model, *shapes],
            [*JOBS, "onnx-tool", model],
        ],
        folder,
    )
    warm = measure([*JOBS, "graphkit-warm", model], folder)
    if run is None or cost is None or warm is None:
        raise SystemExit(f"graphkit fails on {model}")
    tool_warm = tool and measure([*JOBS, "onnx-tool-warm", model], folder)
    observed = measure([*JOBS, "graphkit-observed", model], folder)
    return Score(
        [verdict(observed, truth["macs"]), verdict(sim, truth["macs"]), verdict(tool, truth["macs"], BIAS_ALLOWANCE)],
        [
            sim.seconds / run.seconds if sim else None,
            float(tool_warm.last_line) / float(warm.last_line) if tool_warm else None,
            tool.seconds / cost.seconds if tool else None,
        ],
        [each.mebibytes if each else None for each in (run, sim, cost, tool)],
    )


def cells(numbers: list[float | None], style: str) -> list[str]:
    return ["-" if number is None else style.format(number) for number in numbers]


def main() -> None:
    if find_spec("torch"):
        raise SystemExit("torch is installed here, which slows onnxsim down. Run `make bench`.")
    corpus = Path(sys.argv[1]).resolve()
    names = sys.argv[2:] or sorted(path.name.removesuffix(".truth.json") for path in corpus.glob("*.truth.json"))
    scores = {}
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            print(f"measuring {name}", file=sys.stderr, flush=True)
            scores[name] = score(corpus / f"{name}.onnx", Path(folder))
    columns = [list(filter(None, column)) for column in zip(*(each.speedups for each in scores.values()), strict=True)]
    speeds = {name: each.speedups for name, each in scores.items()}
    speeds["geometric mean"] = [geometric_mean(column) if column else None for column in columns]
    print(table(["MACs", "graphkit", "onnxsim", "onnx-tool"], [[name, *each.answers] for name, each in scores.items()]))
    print()
    header = ["times as fast", "`run` against onnxsim", "`analyze` against onnx-tool", "`cost` against onnx-tool"]
    print(table(header, [[name, *cells(each, "{:.2f}")] for name, each in speeds.items()]))
    print()
    header = ["peak MiB", "`graphkit run`", "onnxsim", "`graphkit cost`", "onnx-tool"]
    print(table(header, [[name, *cells(each.mebibytes, "{:,.0f}")] for name, each in scores.items()]))


if __name__ == "__main__":
    main()
