"""Runs a graph as a user would, and times the whole and each kernel."""

import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

from graphkit.errors import no_such
from graphkit.formats.onnx.reader import read_onnx
from graphkit.ir import Graph
from graphkit.runtime.session import CannotLoad, Session, load_apart, require_runtime

_SECONDS = 1.0  # that each phase may take once it has its least number of runs
_MOST_EVENTS = 60_000  # in the profile, which is read whole
_KERNEL = "_kernel_time"


class Profile(NamedTuple):
    seconds: list[float]  # of each whole run, with the profiler off
    warmups: int
    kernels: dict[str, tuple[str, float]]  # by name: the operator, and its median microseconds without its bodies'
    optimized: Graph | None  # None if the provider's graph cannot be saved
    provider: str


def find_provider(name: str) -> str:
    """The runtime's name for a provider such as `cuda`."""
    available = require_runtime("--measure").get_available_providers()
    by_name = {each.lower().removesuffix("executionprovider"): each for each in available}
    short = name.lower().removesuffix("executionprovider")
    if short not in by_name:
        raise no_such("provider in this build of ONNX Runtime named", name, by_name)
    return by_name[short]


def profile(graph: Graph, feeds: Mapping[str, Any], threads: int, provider: str) -> Profile:
    load_apart(graph, provider)
    with tempfile.TemporaryDirectory(prefix="graphkit-") as name:
        folder = Path(name)
        try:
            session = _session(graph, threads, provider, folder, saves=True)
        except CannotLoad:  # A provider that compiles nodes cannot save them.
            session = _session(graph, threads, provider, folder, saves=False)
        with session:
            session.require_provider(provider)
            warmups = len(_repeat(lambda: session.run(feeds), 2, 5))
            profiled = len(_repeat(lambda: session.run(feeds), 3, _MOST_EVENTS // (graph.count_nodes() + 1000)))
            events = json.loads(Path(session.end_profiling()).read_bytes())
            seconds = _repeat(lambda: session.run(feeds), 5, 200)
        saved = folder / "optimized.onnx"
        optimized = read_onnx(saved) if saved.exists() else None
        if optimized is not None:
            optimized.model.files.clear()  # This closes them, as Windows needs. Only the structure is used.
    return Profile(seconds, warmups, _kernel_times(events, warmups, profiled), optimized, provider)


def _session(graph: Graph, threads: int, provider: str, folder: Path, *, saves: bool) -> Session:
    def configure(options: Any) -> None:
        options.intra_op_num_threads = threads
        options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
        if saves:
            options.optimized_model_filepath = str(folder / "optimized.onnx")
            options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")

    return Session(graph, "--measure", configure=configure, provider=provider)


def _repeat(run: Callable[[], object], least: int, most: int) -> list[float]:
    seconds: list[float] = []
    while len(seconds) < least or (len(seconds) < most and sum(seconds) < _SECONDS):
        start = perf_counter()
        run()
        seconds.append(perf_counter() - start)
    return seconds


def _kernel_times(events: list[dict[str, Any]], warmups: int, runs: int) -> dict[str, tuple[str, float]]:
    """Events are logged as they end, so a run follows its kernels, and an If or Loop follows those of its body."""
    by_run: list[dict[str, float]] = [{}]
    ops: dict[str, str] = {}
    finished: list[tuple[int, int]] = []  # the start and duration of each kernel that no other has enclosed yet
    for event in events:
        if event["name"] == "model_run":
            by_run.append({})
            finished.clear()
        elif event.get("cat") == "Node" and event["name"].endswith(_KERNEL):
            name, own = event["name"].removesuffix(_KERNEL), event["dur"]
            ops[name] = event["args"].get("op_name", "")
            while finished and finished[-1][0] >= event["ts"] and sum(finished[-1]) > event["ts"]:
                own -= finished.pop()[1]
            finished.append((event["ts"], event["dur"]))
            # Durations are cut to whole microseconds, so half of one is added back.
            by_run[-1][name] = by_run[-1].get(name, 0) + max(own, 0) + 0.5
    kept = by_run[:-1][warmups : warmups + runs] or by_run[-2:-1] or by_run  # A profiler that is full stops logging.
    return {name: (op, median(run.get(name, 0) for run in kept)) for name, op in ops.items()}
