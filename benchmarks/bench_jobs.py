"""One tool's job on one corpus model, in a process of its own. The last line printed is JSON.

python benchmarks/bench_jobs.py JOB DIR/NAME.onnx [OUT.onnx]
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Feeds = dict[str, np.ndarray]
CONTRACTING = ("Conv", "MatMul", "Gemm", "Einsum", "Attention", "LSTM", "GRU", "RNN")
REPEATS = 3


def onnx_tool_cost(path: Path, feeds: Feeds) -> int:
    """It is given the inputs' values, not only their shapes. Its MACs include bias additions."""
    import onnx_tool

    graph = onnx_tool.Model(str(path)).graph
    graph.graph_reorder_nodes()
    graph.shape_infer(feeds)
    graph.profile()
    return int(sum(node.macs[0] for node in graph.nodemap.values() if any(w in node.op_type for w in CONTRACTING)))


def with_shapes(path: Path, feeds: Feeds) -> Any:
    import onnx

    model = onnx.load(path)
    for value in model.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, np.shape(feeds.get(value.name, 0)), strict=False):
            dim.dim_value = size
    del model.graph.value_info[:]
    return model


def onnxsim_plan(path: Path, feeds: Feeds) -> int | None:
    """The size of its arena, or None if it leaves tensors unplanned."""
    import onnxsim

    plan = onnxsim.plan_activation_memory(with_shapes(path, feeds))
    return None if plan.unplanned else int(plan.arena_bytes)


def onnxsim_run(path: Path, feeds: Feeds) -> str:
    """Simplify, annotate and save."""
    import onnx
    import onnxsim
    from onnxsim.model_info import annotate_metadata

    model = annotate_metadata(onnxsim.simplify(with_shapes(path, feeds))[0])
    onnx.save(model, sys.argv[3])
    return next(entry.value for entry in model.metadata_props if entry.key == "onnxsim.macs")


def graphkit_cost(path: Path, feeds: Feeds) -> str:
    import graphkit

    return str(graphkit.analyze(path, shapes={name: data.shape for name, data in feeds.items()}).total())


def graphkit_observed(path: Path, feeds: Feeds) -> str:
    import graphkit

    return str(graphkit.analyze(path, inputs=feeds).total())


def warmed_up(job: Callable[[Path, Feeds], Any]) -> Callable[[Path, Feeds], float]:
    """The job's best time in seconds, once its imports are done."""

    def timed(path: Path, feeds: Feeds) -> float:
        times = []
        for _ in range(1 + REPEATS):
            start = time.perf_counter()
            job(path, feeds)
            times.append(time.perf_counter() - start)
        return min(times[1:])

    return timed


JOBS: dict[str, Callable[[Path, Feeds], Any]] = {
    "onnx-tool": onnx_tool_cost,
    "onnx-tool-warm": warmed_up(onnx_tool_cost),
    "onnxsim": onnxsim_run,
    "onnxsim-plan": onnxsim_plan,
    "graphkit-warm": warmed_up(graphkit_cost),
    "graphkit-observed": graphkit_observed,
}

if __name__ == "__main__":
    model_path = Path(sys.argv[2])
    print(json.dumps(JOBS[sys.argv[1]](model_path, dict(np.load(model_path.with_suffix(".npz"))))))
